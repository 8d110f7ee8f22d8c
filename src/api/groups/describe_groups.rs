//! DescribeGroups, for classic groups.

use std::ops::RangeInclusive;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};
use kring_rules::groups::Explained;
use kring_rules::metadata::ResourceType::Group;

use super::distinct;
use crate::api::{Context, Handler};

/// Before it, a group that does not exist is only said to be dead.
const NOT_FOUND_VERSION: i16 = 6;

impl Handler for DescribeGroupsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=6;

    async fn handle(self, context: &Context) -> DescribeGroupsResponse {
        let groups = distinct(self.groups, Clone::clone).map(async |id| {
            let wanted = id.clone();
            let outcome = async {
                context.check(Group, &id)?;
                context
                    .coordinators()
                    .in_group(&id, move |groups, _| groups.describe_classic(&wanted))
                    .await?
            };
            let mut group = outcome.await.unwrap_or_else(|error| refusal(error, context.version));
            let is_asked = self.include_authorized_operations && group.error_code == 0;
            group.authorized_operations = context.operations(is_asked, Group, &id);
            group.with_group_id(id)
        });
        DescribeGroupsResponse::default().with_groups(join_all(groups).await)
    }
}

fn refusal(refusal: Explained, version: i16) -> DescribedGroup {
    let error = refusal.0;
    if error != ResponseError::GroupIdNotFound {
        return DescribedGroup::default().with_error_code(error.code());
    }
    let dead = DescribedGroup::default().with_group_state("Dead".into());
    if version < NOT_FOUND_VERSION {
        return dead;
    }
    dead.with_error_code(error.code()).with_error_message(refusal.message())
}
