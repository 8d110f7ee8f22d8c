//! Describing and deleting share groups, and this coordinator's part in changing their offsets.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::share_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kring_wire::ids::{Offset, PartitionId, TopicId};

use super::assignor;
use super::records::GroupEpoch;
use crate::groups::answer::{Explained, Outcome, refuse};
use crate::groups::consumer::by_topic;
use crate::groups::coordinator::{GroupCoordinator, Step};
use crate::groups::key::SharePart;
use crate::groups::name::{Name, wire};

impl GroupCoordinator {
    pub fn describe_share(&self, id: &str) -> Result<DescribedGroup, Explained> {
        let (_, group) = self.find_share_group(id)?;
        let members = group.profiles.iter().filter_map(|(id, profile)| {
            let progress = group.progress.get(id)?;
            let topics = by_topic(&progress.assigned).into_iter().filter_map(|(topic, indexes)| {
                let name = wire(&self.image.topics.get(&topic)?.name).into();
                Some(
                    TopicPartitions::default()
                        .with_topic_id(topic.0)
                        .with_topic_name(name)
                        .with_partitions(indexes),
                )
            });
            let member = Member::default()
                .with_member_id(id.wire())
                .with_rack_id(profile.rack.as_ref().map(Name::wire))
                .with_member_epoch(progress.epoch)
                .with_client_id(profile.client_id.wire())
                .with_client_host(profile.client_host.wire())
                .with_subscribed_topic_names(
                    profile.topics.iter().map(|it| it.wire().into()).collect(),
                );
            Some(
                member
                    .with_assignment(Assignment::default().with_topic_partitions(topics.collect())),
            )
        });
        Ok(DescribedGroup::default()
            .with_group_state(group.state_name().into())
            .with_group_epoch(group.epoch())
            .with_assignment_epoch(group.target_epoch())
            .with_assignor_name(assignor::NAME.into())
            .with_members(members.collect()))
    }

    /// Those for which the group has a state, in order.
    pub fn share_partitions(&self, id: &str) -> Vec<PartitionId> {
        self.store.share.get(id).map(|group| group.initialized().collect()).unwrap_or_default()
    }

    /// The group has these offsets once [`Self::await_states`] has replied. It is created if need be.
    pub fn begin_reset(
        &mut self,
        id: &str,
        starts: &BTreeMap<PartitionId, Offset>,
        step: &mut Step,
    ) -> Result<(), Explained> {
        let id = self.admit_share_group(id)?;
        if self.store.share.get(&id).is_none_or(|group| group.epoch.is_none()) {
            self.log_share(&id, SharePart::Epoch, &GroupEpoch { number: 1, hash: 0 }, step);
        }
        self.check_empty(&id)?;
        let topics = &self.store.share[&id].states.topics;
        let is_deleting =
            |it: &PartitionId| topics.get(&it.topic).is_some_and(|topic| topic.is_deleting);
        if starts.keys().any(|it| is_deleting(it) || self.image.partition(*it).is_none()) {
            return Err(ResponseError::CoordinatorLoadInProgress.into());
        }
        self.reset_states(&id, starts, step);
        Ok(())
    }

    /// Gives those of `topics` that have offsets. They are gone once [`Self::await_states`] replies.
    pub fn begin_offset_deletion(
        &mut self,
        id: &str,
        topics: BTreeSet<TopicId>,
        step: &mut Step,
    ) -> Result<Vec<TopicId>, Explained> {
        let (id, group) = self.find_share_group(id)?;
        self.check_empty(&id)?;
        let topics =
            Vec::from_iter(topics.into_iter().filter(|it| group.states.topics.contains_key(it)));
        self.delete_states(&id, Some(&topics), step);
        Ok(topics)
    }

    pub(in crate::groups) fn delete_share_group(
        &mut self,
        id: &str,
        step: &mut Step,
    ) -> Outcome<()> {
        let id = Name::trusted(id);
        self.check_empty(&id).map_err(|refusal| refusal.0)?;
        self.delete_states(&id, None, step);
        Ok(())
    }

    fn check_empty(&self, id: &Name) -> Result<(), Explained> {
        match self.store.share[id].is_empty() {
            true => Ok(()),
            false => refuse(ResponseError::NonEmptyGroup, "The group is not empty."),
        }
    }
}
