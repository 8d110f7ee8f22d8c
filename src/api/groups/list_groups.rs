//! ListGroups: the groups that this broker coordinates.

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use kring_rules::groups::GroupCoordinator;
use kring_rules::metadata::ResourceType;

use crate::api::{Context, Handler};

impl Handler for ListGroupsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, context: &Context) -> ListGroupsResponse {
        let (request, shard) = (Arc::new(self), &context.shard);
        let lists =
            shard.coordinators().coordinated::<GroupCoordinator>().into_iter().map(async |index| {
                let request = Arc::clone(&request);
                let answer = shard.coordinators().coordinate(
                    index,
                    move |groups: &mut GroupCoordinator, ticket, step| {
                        step.reply(ticket, Ok(groups.list(&request).into()));
                    },
                );
                answer.await??.try_into()
            });
        let mut response = ListGroupsResponse::default();
        for outcome in join_all(lists).await {
            match outcome {
                Ok(mut groups) => response.groups.append(&mut groups),
                // The partition has just moved, and its new leader lists it.
                Err(ResponseError::NotCoordinator) => {}
                Err(error) => return ListGroupsResponse::default().with_error_code(error.code()),
            }
        }
        if !context.is_waived() {
            response.groups.retain(|group| context.shows(ResourceType::Group, &group.group_id));
        }
        response
    }
}
