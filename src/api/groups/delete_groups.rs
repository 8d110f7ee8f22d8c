//! DeleteGroups.

use std::ops::RangeInclusive;

use futures_util::future::join_all;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};
use kring_rules::metadata::ResourceType::Group;

use super::distinct;
use crate::api::{Context, Handler, code_of};

impl Handler for DeleteGroupsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, context: &Context) -> DeleteGroupsResponse {
        let results = distinct(self.groups_names, Clone::clone).map(async |id| {
            let outcome = match context.check(Group, &id) {
                Ok(()) => context.coordinators().delete_group(&id).await,
                Err(error) => Err(error),
            };
            DeletableGroupResult::default().with_group_id(id).with_error_code(code_of(&outcome))
        });
        DeleteGroupsResponse::default().with_results(join_all(results).await)
    }
}
