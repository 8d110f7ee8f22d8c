//! OffsetCommit.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use crate::api::access::Refuse;
use crate::api::{Context, Handler};

impl Handler for OffsetCommitRequest {
    const VERSIONS: RangeInclusive<i16> = 2..=9;

    async fn handle(mut self, context: &Context) -> OffsetCommitResponse {
        let denied = context.withhold(&mut self.topics, |topic| &topic.name);
        let (request, version) = (Arc::new(self), context.version);
        let shared = Arc::clone(&request);
        let outcome = context.coordinators().with_group(&request.group_id, move |groups, step| {
            Ok(groups.commit(version, &shared, step))
        });
        let mut response = outcome.await.unwrap_or_else(|error| request.refuse(error, version));
        let deny = |topic| refuse_topic(topic, ResponseError::TopicAuthorizationFailed);
        response.topics.extend(denied.iter().map(deny));
        response
    }
}

impl Refuse for OffsetCommitRequest {
    fn refuse(&self, error: ResponseError, _: i16) -> OffsetCommitResponse {
        let topics = self.topics.iter().map(|topic| refuse_topic(topic, error));
        OffsetCommitResponse::default().with_topics(topics.collect())
    }
}

fn refuse_topic(
    topic: &OffsetCommitRequestTopic,
    error: ResponseError,
) -> OffsetCommitResponseTopic {
    let partitions = topic.partitions.iter().map(|partition| {
        OffsetCommitResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_error_code(error.code())
    });
    OffsetCommitResponseTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(partitions.collect())
}
