//! Heartbeat, of the classic protocol.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::named;
use crate::api::{Context, Handler, code_of};

impl Handler for HeartbeatRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=4;

    async fn handle(self, context: &Context) -> HeartbeatResponse {
        let id = self.group_id.clone();
        let outcome = async {
            context
                .coordinators()
                .with_group(named(&id)?, move |groups, step| groups.heartbeat(&self, step))
                .await
        };
        let outcome = match outcome.await {
            // Clients take this error for fatal here. Sessions start only when loading ends.
            Err(ResponseError::CoordinatorLoadInProgress) => Ok(()),
            other => other,
        };
        HeartbeatResponse::default().with_error_code(code_of(&outcome))
    }
}
