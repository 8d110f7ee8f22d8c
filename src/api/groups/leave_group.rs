//! LeaveGroup, for one member or several.

use std::ops::RangeInclusive;

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::named;
use crate::api::{Context, Handler};

const BATCH_VERSION: i16 = 3;

impl Handler for LeaveGroupRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, context: &Context) -> LeaveGroupResponse {
        let is_batch = context.version >= BATCH_VERSION;
        let Self { group_id, member_id, mut members, .. } = self;
        if !is_batch {
            members = vec![MemberIdentity::default().with_member_id(member_id)];
        }
        let id = group_id.clone();
        let outcome = async {
            context
                .coordinators()
                .with_group(named(&id)?, move |groups, step| {
                    Ok(groups.leave(&group_id, &members, step))
                })
                .await
        };
        let response = LeaveGroupResponse::default();
        match outcome.await {
            Ok(members) if is_batch => response.with_members(members),
            Ok(members) => response.with_error_code(members.first().map_or(0, |it| it.error_code)),
            Err(error) => response.with_error_code(error.code()),
        }
    }
}
