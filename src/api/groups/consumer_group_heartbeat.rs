//! ConsumerGroupHeartbeat.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use kring_rules::metadata::ResourceType::Topic;

use super::caller;
use crate::api::{Context, Handler};

impl Handler for ConsumerGroupHeartbeatRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, context: &Context) -> ConsumerGroupHeartbeatResponse {
        let mut names = self.subscribed_topic_names.iter().flatten();
        if let Err(error) = names.try_for_each(|name| context.check(Topic, name)) {
            return ConsumerGroupHeartbeatResponse::default().with_error_code(error.code());
        }
        let (id, caller) = (self.group_id.clone(), caller(context));
        let outcome = context.coordinators().with_group(&id, move |groups, step| {
            Ok(groups.consumer_heartbeat(&caller, &self, step))
        });
        outcome.await.unwrap_or_else(|error| {
            ConsumerGroupHeartbeatResponse::default().with_error_code(error.code())
        })
    }
}
