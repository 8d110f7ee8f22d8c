//! OffsetCommit.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use crate::api::{Context, Handler};

impl Handler for OffsetCommitRequest {
    const VERSIONS: RangeInclusive<i16> = 2..=9;

    async fn handle(self, context: &Context) -> OffsetCommitResponse {
        let (request, version) = (Arc::new(self), context.version);
        let shared = Arc::clone(&request);
        let outcome = context.shard.with_group(&request.group_id, move |groups, step| {
            Ok(groups.commit(version, &shared, step))
        });
        outcome.await.unwrap_or_else(|error| refusal(&request, error))
    }
}

fn refusal(request: &OffsetCommitRequest, error: ResponseError) -> OffsetCommitResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(error.code())
        });
        OffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}
