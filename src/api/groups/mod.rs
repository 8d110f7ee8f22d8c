//! The APIs of consumer groups. Each fits the coordinator's answer to the request's version.

mod consumer_group_describe;
mod consumer_group_heartbeat;
mod delete_groups;
mod describe_groups;
mod find_coordinator;
mod heartbeat;
mod join_group;
mod leave_group;
mod list_groups;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod sync_group;

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest, DeleteGroupsRequest,
    DescribeGroupsRequest, FindCoordinatorRequest, GroupId, HeartbeatRequest, JoinGroupRequest,
    LeaveGroupRequest, ListGroupsRequest, OffsetCommitRequest, OffsetDeleteRequest,
    OffsetFetchRequest, SyncGroupRequest,
};
use kring_rules::groups::{Caller, Explained, Outcome};
use kring_rules::metadata::ResourceType;

use super::{Api, Context};

pub(super) const APIS: &[Api] = &[
    Api::of::<FindCoordinatorRequest>(),
    Api::of::<JoinGroupRequest>(),
    Api::of::<SyncGroupRequest>(),
    Api::of::<HeartbeatRequest>(),
    Api::of::<LeaveGroupRequest>(),
    Api::of::<OffsetCommitRequest>(),
    Api::of::<OffsetFetchRequest>(),
    Api::of::<OffsetDeleteRequest>(),
    Api::of::<ListGroupsRequest>(),
    Api::of::<DescribeGroupsRequest>(),
    Api::of::<DeleteGroupsRequest>(),
    Api::of::<ConsumerGroupHeartbeatRequest>(),
    Api::of::<ConsumerGroupDescribeRequest>(),
];

pub(super) fn caller(context: &Context) -> Caller {
    Caller {
        version: context.version,
        client_id: context.client_id.clone(),
        address: context.peer.ip().to_canonical(),
        access: context.access.clone(),
    }
}

/// A group is answered once however often it is asked for, so what is stored bounds the reply.
pub(super) fn distinct<T>(asked: Vec<T>, id: impl Fn(&T) -> GroupId) -> impl Iterator<Item = T> {
    let mut seen = BTreeSet::new();
    asked.into_iter().filter(move |each| seen.insert(id(each)))
}

/// The group with the empty id can hold offsets, for old clients, but has no members.
pub(super) fn named(group: &str) -> Outcome<&str> {
    if group.is_empty() { Err(ResponseError::InvalidGroupId) } else { Ok(group) }
}

/// A description is given whole or not at all.
pub(super) fn check_assigned<'a>(
    context: &Context,
    mut topics: impl Iterator<Item = &'a str>,
) -> Result<(), Explained> {
    let message = "The group has topics that the client may not describe.";
    let checked = topics.try_for_each(|topic| context.check(ResourceType::Topic, topic));
    checked.map_err(|error| Explained(error, Some(message.into())))
}
