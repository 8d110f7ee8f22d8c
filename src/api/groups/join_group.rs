//! JoinGroup, which waits until the group's members are known.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::{caller, named};
use crate::api::access::Refuse;
use crate::api::{Context, Handler};
use crate::metrics::Cause;

const NULLABLE_PROTOCOL_VERSION: i16 = 7;

impl Refuse for JoinGroupRequest {
    fn refuse(&self, error: ResponseError, version: i16) -> JoinGroupResponse {
        JoinGroupResponse::default()
            .with_error_code(error.code())
            .with_protocol_name((version < NULLABLE_PROTOCOL_VERSION).then(StrBytes::new))
    }
}

impl Handler for JoinGroupRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=9;

    async fn handle(self, context: &Context) -> JoinGroupResponse {
        let (id, member, caller) = (self.group_id.clone(), self.member_id.clone(), caller(context));
        let outcome = async {
            context
                .coordinators()
                .wait_in_group(named(&id)?, move |groups, ticket, step| {
                    groups.join(ticket, &caller, &self, step)
                })
                .await
        };
        let mut response =
            context.caller.waits.during(Cause::Rebalance, outcome).await.unwrap_or_else(|error| {
                let was_turned_away = error == ResponseError::GroupMaxSizeReached;
                JoinGroupResponse::default()
                    .with_error_code(error.code())
                    .with_member_id(if was_turned_away { StrBytes::new() } else { member })
            });
        if response.error_code != 0 && context.version >= NULLABLE_PROTOCOL_VERSION {
            response.protocol_name = None;
        }
        response
    }
}
