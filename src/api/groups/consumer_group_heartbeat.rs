//! ConsumerGroupHeartbeat.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::caller;
use crate::api::{Context, Handler};
use crate::ids::TopicId;
use crate::metadata::ResourceType::Topic;

impl Handler for ConsumerGroupHeartbeatRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, context: &Context) -> ConsumerGroupHeartbeatResponse {
        let mut names = self.subscribed_topic_names.iter().flatten();
        if let Err(error) = names.try_for_each(|name| context.check(Topic, name)) {
            return ConsumerGroupHeartbeatResponse::default().with_error_code(error.code());
        }
        let (id, caller) = (self.group_id.clone(), caller(context));
        let outcome = context.shard.with_group(&id, move |groups, step| {
            Ok(groups.consumer_heartbeat(&caller, &self, step))
        });
        let mut response = outcome.await.unwrap_or_else(|error| {
            ConsumerGroupHeartbeatResponse::default().with_error_code(error.code())
        });
        // Members that share a pattern share its topics, whatever rights each of them has.
        if let Some(assignment) = response.assignment.as_mut().filter(|_| !context.is_waived()) {
            let view = context.shard.view();
            assignment.topic_partitions.retain(|assigned| {
                let topic = view.topic(TopicId(assigned.topic_id)).ok();
                topic.is_none_or(|it| context.shows(Topic, &it.topic.name))
            });
        }
        response
    }
}
