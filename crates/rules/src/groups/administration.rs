//! Listing and deleting groups of any type.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ListGroupsRequest;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::protocol::StrBytes;

use super::answer::Outcome;
use super::coordinator::{GroupCoordinator, Step};
use super::key::Subject;
use super::mixed::CONSUMER_PROTOCOL;
use super::name::wire;
use super::share;

impl GroupCoordinator {
    pub fn list(&self, request: &ListGroupsRequest) -> Vec<ListedGroup> {
        let passes = |filter: &[StrBytes], value: &str| {
            filter.is_empty() || filter.iter().any(|each| each.trim().eq_ignore_ascii_case(value))
        };
        let classic = (self.classic.iter())
            .map(|(id, group)| (id, "classic", group.state_name(), group.protocol_type()));
        let consumer = (self.store.consumer.iter())
            .map(|(id, group)| (id, "consumer", group.state_name(), CONSUMER_PROTOCOL));
        let share = (self.store.share.iter())
            .map(|(id, group)| (id, "share", group.state_name(), share::PROTOCOL));
        (classic.chain(consumer).chain(share))
            .filter(|(_, kind, state, _)| {
                passes(&request.types_filter, kind) && passes(&request.states_filter, state)
            })
            .map(|(id, kind, state, protocol_type)| {
                ListedGroup::default()
                    .with_group_id(id.wire().into())
                    .with_group_type(kind.into())
                    .with_group_state(state.into())
                    .with_protocol_type(wire(protocol_type))
            })
            .collect()
    }

    /// Says whether this step was the last. A group with very many offsets takes several, and a share
    /// group is gone only once [`Self::await_states`] has replied.
    pub fn delete(&mut self, group: &str, step: &mut Step) -> Outcome<bool> {
        if !self.exists(group) {
            return Err(ResponseError::GroupIdNotFound);
        }
        if self.is_share(group) {
            return self.delete_share_group(group, step).map(|()| true);
        }
        if !self.is_empty(group) {
            return Err(ResponseError::NonEmptyGroup);
        }
        let is_bare = self.remove_offsets(group, |_, _, _, _| true, step);
        if is_bare {
            self.dissolve(group, step);
        }
        Ok(is_bare)
    }

    pub(super) fn is_empty(&self, group: &str) -> bool {
        self.classic.get(group).is_none_or(|group| group.is_empty())
            && self.store.consumer.get(group).is_none_or(|group| group.is_empty())
    }

    /// Removes all of a group but its offsets.
    pub(super) fn dissolve(&mut self, group: &str, step: &mut Step) {
        if let Some(classic) = self.classic.remove(group) {
            classic.disband(step);
        }
        if self.store.classic.contains_key(group) {
            self.log(group, Subject::Classic, None, step);
        }
        self.dissolve_consumer_group(group, step);
    }
}
