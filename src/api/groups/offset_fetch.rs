//! OffsetFetch, for one group or several.

use std::ops::RangeInclusive;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use kring_rules::metadata::ResourceType;

use super::distinct;
use crate::api::{Context, Handler};

/// Before it, only partitions have an error code.
const GROUP_ERROR_VERSION: i16 = 2;
const BATCH_VERSION: i16 = 8;

impl Handler for OffsetFetchRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=9;

    async fn handle(self, context: &Context) -> OffsetFetchResponse {
        let response = OffsetFetchResponse::default();
        if context.version >= BATCH_VERSION {
            let fetches = distinct(self.groups, |group| group.group_id.clone())
                .map(|group| fetch(context, group, self.require_stable));
            return response.with_groups(join_all(fetches).await);
        }
        let topics = self.topics.as_ref().map(|topics| topics.iter().map(batched_topic).collect());
        let group =
            OffsetFetchRequestGroup::default().with_group_id(self.group_id).with_topics(topics);
        let fetched = fetch(context, group, self.require_stable).await;
        if fetched.error_code != 0 && context.version < GROUP_ERROR_VERSION {
            let topics = self.topics.into_iter().flatten();
            return response
                .with_topics(topics.map(|it| refused_topic(it, fetched.error_code)).collect());
        }
        response
            .with_error_code(fetched.error_code)
            .with_topics(fetched.topics.into_iter().map(single_topic).collect())
    }
}

async fn fetch(
    context: &Context,
    mut request: OffsetFetchRequestGroup,
    require_stable: bool,
) -> OffsetFetchResponseGroup {
    let id = request.group_id.clone();
    let outcome = async {
        context.check(ResourceType::Group, &id)?;
        let denied = request.topics.as_mut().map(|topics| context.withhold(topics, |it| &it.name));
        let mut topics = context
            .coordinators()
            .with_group(&id, move |groups, _| groups.fetch(&request, require_stable))
            .await?;
        match denied {
            Some(denied) => topics.extend(denied.into_iter().map(denied_topic)),
            None => topics.retain(|topic| context.shows(ResourceType::Topic, &topic.name)),
        }
        Ok(topics)
    };
    let outcome: Result<_, ResponseError> = outcome.await;
    let response = OffsetFetchResponseGroup::default().with_group_id(id);
    match outcome {
        Ok(topics) => response.with_topics(topics),
        // Older Java clients take it for fatal here, and try again after the other.
        Err(ResponseError::CoordinatorNotAvailable) => {
            response.with_error_code(ResponseError::NotCoordinator.code())
        }
        Err(error) => response.with_error_code(error.code()),
    }
}

fn denied_topic(topic: OffsetFetchRequestTopics) -> OffsetFetchResponseTopics {
    let denied = OffsetFetchResponsePartitions::default()
        .with_committed_offset(-1)
        .with_error_code(ResponseError::TopicAuthorizationFailed.code());
    let partitions =
        topic.partition_indexes.iter().map(|&it| denied.clone().with_partition_index(it));
    OffsetFetchResponseTopics::default().with_partitions(partitions.collect()).with_name(topic.name)
}

fn batched_topic(topic: &OffsetFetchRequestTopic) -> OffsetFetchRequestTopics {
    OffsetFetchRequestTopics::default()
        .with_name(topic.name.clone())
        .with_partition_indexes(topic.partition_indexes.clone())
}

fn single_topic(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(partition.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}

fn refused_topic(topic: OffsetFetchRequestTopic, error_code: i16) -> OffsetFetchResponseTopic {
    let partitions = topic.partition_indexes.into_iter().map(|index| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(index)
            .with_committed_offset(-1)
            .with_error_code(error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}
