//! DescribeShareGroupOffsets: how far a group has come, by its share coordinators.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup as Asked;
use kafka_protocol::messages::describe_share_group_offsets_response::{
    DescribeShareGroupOffsetsResponseGroup as Group,
    DescribeShareGroupOffsetsResponsePartition as Partition,
    DescribeShareGroupOffsetsResponseTopic as Topic,
};
use kafka_protocol::messages::{
    DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsResponse,
    ReadShareGroupStateSummaryRequest, TopicName,
};
use kring_rules::metadata::ResourceType;
use kring_rules::share;
use kring_wire::ids::PartitionId;

use crate::api::access::message_of;
use crate::api::groups::distinct;
use crate::api::{Context, Handler};
use crate::shard::latest_offsets;

impl Handler for DescribeShareGroupOffsetsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, context: &Context) -> DescribeShareGroupOffsetsResponse {
        let mut response = DescribeShareGroupOffsetsResponse::default();
        for asked in distinct(self.groups, |asked| asked.group_id.clone()) {
            let group = Group::default().with_group_id(asked.group_id.clone());
            response.groups.push(match describe(context, asked).await {
                Ok(topics) => group.with_topics(topics),
                Err(error) => {
                    group.with_error_code(error.code()).with_error_message(message_of(error))
                }
            });
        }
        response
    }
}

async fn describe(context: &Context, asked: Asked) -> Result<Vec<Topic>, ResponseError> {
    context.check(ResourceType::Group, &asked.group_id)?;
    let group: Arc<str> = asked.group_id.as_str().into();
    let wanted = match asked.topics {
        Some(topics) => topics.into_iter().map(|it| (it.topic_name, it.partitions)).collect(),
        None => all_topics(context, &group).await?,
    };
    let image = context.shard.image();
    let found = |name: &str| {
        context.check(ResourceType::Topic, name).map(|()| image.topic_named(name).map(|it| it.id))
    };
    let wanted =
        Vec::from_iter(wanted.into_iter().map(|(name, indexes)| (found(&name), name, indexes)));
    let ids = wanted.iter().filter_map(|(found, _, indexes)| Some((found.ok()??, indexes)));
    let ids = ids.flat_map(|(topic, indexes)| {
        indexes.iter().map(move |&index| PartitionId { topic, index })
    });
    let positions =
        positions(context, &group, ids.filter(|&id| image.partition(id).is_some()).collect()).await;

    let topics = wanted.into_iter().map(|(found, name, indexes)| {
        let topic = found.ok().flatten();
        let partitions = indexes.into_iter().map(|index| {
            let position = topic.and_then(|topic| positions.get(&PartitionId { topic, index }));
            let absent = || found.map_or_else(refusal, |_| without_offset());
            position.cloned().unwrap_or_else(absent).with_partition_index(index)
        });
        let id = topic.map(|topic| topic.0).unwrap_or_default();
        Topic::default()
            .with_topic_name(name)
            .with_topic_id(id)
            .with_partitions(partitions.collect())
    });
    Ok(topics.collect())
}

/// Those that the caller may see.
async fn all_topics(
    context: &Context,
    group: &Arc<str>,
) -> Result<Vec<(TopicName, Vec<i32>)>, ResponseError> {
    let wanted = Arc::clone(group);
    let ids = context
        .coordinators()
        .in_group(group, move |groups, _| groups.share_partitions(&wanted))
        .await?;
    let image = context.shard.image();
    let topics = ids.chunk_by(|one, next| one.topic == next.topic).filter_map(|ids| {
        let name = &image.topics.get(&ids[0].topic)?.name;
        let indexes = ids.iter().map(|id| id.index).collect();
        context
            .shows(ResourceType::Topic, name)
            .then(|| (TopicName(name.to_string().into()), indexes))
    });
    Ok(topics.collect())
}

async fn positions(
    context: &Context,
    group: &Arc<str>,
    ids: BTreeSet<PartitionId>,
) -> BTreeMap<PartitionId, Partition> {
    if context.shard.image().topic_named(share::TOPIC).is_none() {
        return BTreeMap::new();
    }
    let parts = ids.iter().map(|&id| (id, Default::default())).collect();
    let summaries =
        context.coordinators().insist::<ReadShareGroupStateSummaryRequest>(group, parts).await;
    let ends = latest_offsets(&context.shard, ids).await;
    let position =
        |id, summary: <ReadShareGroupStateSummaryRequest as share::StateCall>::Result| {
            let (start, done) = (summary.start_offset, i64::from(summary.delivery_complete_count));
            let lag = ends
                .get(&id)
                .filter(|_| start >= 0)
                .map_or(-1, |end| (end - start).saturating_sub(done));
            Partition::default()
                .with_start_offset(start)
                .with_leader_epoch(summary.leader_epoch)
                .with_lag(lag)
        };
    summaries
        .into_iter()
        .map(|(id, it)| (id, it.map_or_else(refusal, |it| position(id, it))))
        .collect()
}

fn without_offset() -> Partition {
    Partition::default().with_start_offset(-1)
}

fn refusal(error: ResponseError) -> Partition {
    without_offset().with_error_code(error.code()).with_error_message(message_of(error))
}
