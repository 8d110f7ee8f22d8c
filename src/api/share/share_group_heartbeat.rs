//! ShareGroupHeartbeat.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};
use kring_rules::groups::Explained;
use kring_rules::metadata::ResourceType::Topic;

use super::parts::check_member_id;
use crate::api::groups::caller;
use crate::api::{Context, Handler};

impl Handler for ShareGroupHeartbeatRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=1;

    async fn handle(self, context: &Context) -> ShareGroupHeartbeatResponse {
        let outcome = async {
            check_member_id(Some(&self.member_id))?;
            let mut names = self.subscribed_topic_names.iter().flatten();
            names.try_for_each(|name| context.check(Topic, name))?;
            let (id, caller) = (self.group_id.clone(), caller(context));
            let heard = context
                .coordinators()
                .in_group(&id, move |groups, step| groups.share_heartbeat(&caller, &self, step));
            Ok::<_, Explained>(heard.await?)
        };
        outcome.await.unwrap_or_else(|refusal| {
            ShareGroupHeartbeatResponse::default()
                .with_error_code(refusal.0.code())
                .with_error_message(refusal.message())
        })
    }
}
