//! DescribeTopicPartitions: topics by name and their partitions by index, a page at a time.

use std::collections::BTreeSet;
use std::ops::{Bound, RangeInclusive};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::{
    DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, TopicName,
};
use kring_rules::metadata::ResourceType::Topic;
use kring_rules::metadata::{PartitionState, check_topic_name};
use kring_wire::ids::BrokerId;

use super::directory::{Directory, wire_id, wire_text};
use crate::api::{Context, Handler, is_internal};

/// A topic's name and the index of one of its partitions.
type Place<'a> = (&'a str, usize);

impl Handler for DescribeTopicPartitionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, context: &Context) -> DescribeTopicPartitionsResponse {
        let image = context.shard.image();
        let directory = Directory { image: &image, listener: &context.listener };
        let own_limit = context.shard.config().max_request_partition_size_limit;
        let limit = self.response_partition_limit.clamp(1, own_limit) as usize;

        let mut asked: BTreeSet<_> = self.topics.iter().map(|topic| topic.name.as_str()).collect();
        let Some(start) = start(&self, &asked) else {
            let refused = asked.iter().map(|name| refuse(name, ResponseError::InvalidRequest));
            return DescribeTopicPartitionsResponse::default().with_topics(refused.collect());
        };
        let mut denied = Vec::new();
        let mut response = if asked.is_empty() {
            let all = image.topic_ids.range::<str, _>((Bound::Included(start.0), Bound::Unbounded));
            let shown = all.map(|(name, _)| &**name).filter(|name| context.shows(Topic, name));
            page(shown, start, limit, directory)
        } else {
            denied.extend(asked.extract_if(start.0.., |name| context.check(Topic, name).is_err()));
            page(asked.range(start.0..).copied(), start, limit, directory)
        };
        for topic in &mut response.topics {
            let name = topic.name.as_ref().map_or("", |name| name.as_str());
            topic.topic_authorized_operations = context.operations(true, Topic, name);
        }
        let deny =
            |name| refuse(name, ResponseError::TopicAuthorizationFailed).with_is_internal(false);
        response.topics.extend(denied.into_iter().map(deny));
        response
    }
}

/// `None` if the cursor points outside what is asked for.
fn start<'a>(
    request: &'a DescribeTopicPartitionsRequest,
    asked: &BTreeSet<&str>,
) -> Option<Place<'a>> {
    let Some(cursor) = &request.cursor else { return Some(("", 0)) };
    let (name, index) = (cursor.topic_name.as_str(), cursor.partition_index.try_into().ok()?);
    (asked.is_empty() || asked.contains(name)).then_some((name, index))
}

/// `names` ascend, and none comes before `start`.
fn page<'a>(
    names: impl Iterator<Item = &'a str>,
    start: Place,
    limit: usize,
    directory: Directory,
) -> DescribeTopicPartitionsResponse {
    let (mut response, mut room) = (DescribeTopicPartitionsResponse::default(), limit);
    for name in names {
        if room == 0 {
            return response.with_next_cursor(Some(cursor((name, 0))));
        }
        let Some(topic) = directory.image.topic_named(name) else {
            response.topics.push(match check_topic_name(name) {
                Ok(()) => refuse(name, ResponseError::UnknownTopicOrPartition),
                Err(_) => refuse(name, ResponseError::InvalidTopicException),
            });
            continue;
        };
        let first = if name == start.0 { start.1 } else { 0 };
        let shown = first..topic.partitions.len().min(first + room);
        let partitions = (shown.clone())
            .map(|index| describe_partition(index, &topic.partitions[index], directory));
        let described = named(name).with_topic_id(topic.id.0).with_partitions(partitions.collect());
        response.topics.push(described);
        if shown.end < topic.partitions.len() {
            return response.with_next_cursor(Some(cursor((name, shown.end))));
        }
        room -= shown.len();
    }
    response
}

fn cursor((name, index): Place) -> Cursor {
    Cursor::default().with_topic_name(TopicName(wire_text(name))).with_partition_index(index as i32)
}

fn named(name: &str) -> DescribeTopicPartitionsResponseTopic {
    DescribeTopicPartitionsResponseTopic::default()
        .with_name(Some(TopicName(wire_text(name))))
        .with_is_internal(is_internal(name))
}

fn refuse(name: &str, error: ResponseError) -> DescribeTopicPartitionsResponseTopic {
    named(name).with_error_code(error.code())
}

fn describe_partition(
    index: usize,
    state: &PartitionState,
    directory: Directory,
) -> DescribeTopicPartitionsResponsePartition {
    let wire = |ids: &[BrokerId]| ids.iter().copied().map(wire_id).collect();
    let leader = state.leader.filter(|leader| directory.is_listed(*leader));
    DescribeTopicPartitionsResponsePartition::default()
        .with_partition_index(index as i32)
        .with_leader_id(wire_id(leader.unwrap_or(BrokerId::NONE)))
        .with_leader_epoch(state.leader_epoch.0)
        .with_replica_nodes(wire(&state.replicas))
        .with_isr_nodes(wire(&state.isr))
        .with_eligible_leader_replicas(Some(wire(&state.eligible)))
        .with_last_known_elr(Some(wire(&state.last_known)))
        .with_offline_replicas(directory.offline_replicas(state))
}
