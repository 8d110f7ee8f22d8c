//! SyncGroup, which waits for the leader's assignment.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::named;
use crate::api::{Context, Handler};
use crate::metrics::Cause;

const NAMED_PROTOCOL_VERSION: i16 = 5;

impl Handler for SyncGroupRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, context: &Context) -> SyncGroupResponse {
        let id = self.group_id.clone();
        let names_protocol = self.protocol_type.is_some() && self.protocol_name.is_some();
        let outcome = async {
            if context.version >= NAMED_PROTOCOL_VERSION && !names_protocol {
                return Err(ResponseError::InconsistentGroupProtocol);
            }
            context
                .coordinators()
                .wait_in_group(named(&id)?, move |groups, ticket, step| {
                    groups.sync(ticket, &self, step)
                })
                .await
        };
        context.caller.waits.during(Cause::Rebalance, outcome).await.unwrap_or_else(|error| {
            // A rebalance does not survive a move, and clients expect no other word of it here.
            let error = match error {
                ResponseError::CoordinatorLoadInProgress => ResponseError::RebalanceInProgress,
                other => other,
            };
            SyncGroupResponse::default().with_error_code(error.code())
        })
    }
}
