//! DeleteRecords.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::DeleteRecordsPartition;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use kring_rules::metadata::ResourceType;
use kring_wire::ids::{Offset, PartitionId};

use crate::api::{Context, Handler, code_of, is_internal};
use crate::shard::{Timers, View};

const HIGH_WATERMARK: i64 = -1;

impl Handler for DeleteRecordsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, context: &Context) -> DeleteRecordsResponse {
        let view = &context.shard.view();
        let deadline_ms = Timers::deadline_in(self.timeout_ms.max(0) as u64);
        let requests = self.topics.iter().flat_map(|topic| {
            let permit = context.check(ResourceType::Topic, &topic.name);
            topic.partitions.iter().map(move |partition| {
                permit?;
                let offset =
                    (partition.offset != HIGH_WATERMARK).then_some(Offset(partition.offset));
                Ok((deletable(view, &topic.name, partition)?, (offset, deadline_ms)))
            })
        });
        let starts = context
            .shard
            .with_partitions(requests.collect(), |partition, (offset, deadline_ms)| {
                partition.delete_records(offset, deadline_ms)
            });

        let mut starts = starts.await.into_iter();
        let topics = self.topics.iter().map(|topic| {
            let results = topic.partitions.iter().zip(&mut starts).map(|(partition, start)| {
                DeleteRecordsPartitionResult::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(code_of(&start))
                    .with_low_watermark(start.unwrap_or(Offset::NONE).0)
            });
            DeleteRecordsTopicResult::default()
                .with_name(topic.name.clone())
                .with_partitions(results.collect())
        });
        DeleteRecordsResponse::default().with_topics(topics.collect())
    }
}

fn deletable(
    view: &View,
    topic: &str,
    partition: &DeleteRecordsPartition,
) -> Result<PartitionId, ResponseError> {
    let id = view.partition_named(topic, partition.partition_index)?;
    let policy = view.topic(id.topic)?.config.cleanup_policy;
    if is_internal(topic) {
        Err(ResponseError::InvalidTopicException)
    } else if policy.compact && !policy.delete {
        Err(ResponseError::PolicyViolation)
    } else {
        Ok(id)
    }
}
