//! OffsetDelete.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_request::OffsetDeleteRequestTopic;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::named;
use crate::api::{Context, Handler};

impl Handler for OffsetDeleteRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(mut self, context: &Context) -> OffsetDeleteResponse {
        let denied = context.withhold(&mut self.topics, |topic| &topic.name);
        let id = self.group_id.clone();
        let outcome = async {
            context
                .coordinators()
                .with_group(named(&id)?, move |groups, step| groups.delete_offsets(&self, step))
                .await
        };
        match outcome.await {
            Ok(mut response) => {
                response.topics.extend(denied.into_iter().map(deny));
                response
            }
            Err(error) => OffsetDeleteResponse::default().with_error_code(error.code()),
        }
    }
}

fn deny(topic: OffsetDeleteRequestTopic) -> OffsetDeleteResponseTopic {
    let denied = OffsetDeleteResponsePartition::default()
        .with_error_code(ResponseError::TopicAuthorizationFailed.code());
    let partitions =
        topic.partitions.iter().map(|it| denied.clone().with_partition_index(it.partition_index));
    OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
}
