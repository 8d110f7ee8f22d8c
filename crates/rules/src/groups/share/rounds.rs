//! Creating and deleting a group's states at the share coordinators.
//!
//! The intent is logged first, so a new coordinator finishes what its predecessor began. A group has
//! one round of calls under way at a time, so no deletion overtakes the creation that follows it.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kring_wire::ids::{Offset, PartitionId, TopicId};

use super::records::{States, TopicStates};
use crate::coordinator::Ticket;
use crate::groups::coordinator::{Effect, GroupCoordinator, Step};
use crate::groups::key::SharePart;
use crate::groups::name::Name;

/// Leaves room for the resets.
const FIRST_EPOCHS: std::ops::Range<i32> = 0..1 << 30;

/// The calls to make. The driver takes out those that fail, and hands it back.
#[derive(Clone, Debug, PartialEq)]
pub struct Round {
    pub group: Arc<str>,
    /// Each with its state epoch, and its start if that is known.
    pub initializations: Vec<(PartitionId, i32, Offset)>,
    pub deletions: Vec<PartitionId>,
}

impl GroupCoordinator {
    /// Logs the change, and starts the calls that it needs.
    pub(super) fn change_states(
        &mut self,
        id: &Name,
        step: &mut Step,
        change: impl FnOnce(&mut States),
    ) {
        let old = &self.store.share[id].states;
        let mut states = old.clone();
        change(&mut states);
        // The share coordinators forget a deleted topic by themselves.
        states.0.retain(|topic, it| {
            self.image.topics.contains_key(topic)
                && !(it.initializing.is_empty() && it.initialized.is_empty())
        });
        if states != *old {
            self.log_share(id, SharePart::States, &states, step);
        }
        self.start_round(id, step);
    }

    /// For those of `partitions` that have no state. A topic's deletion is finished first.
    pub(super) fn initialize(&mut self, id: &Name, partitions: &[PartitionId], step: &mut Step) {
        let (image, first_epoch) = (Arc::clone(&self.image), self.random.i32(FIRST_EPOCHS));
        self.change_states(id, step, |states| {
            for partition in partitions {
                let topic = states.0.entry(partition.topic).or_insert_with(|| TopicStates {
                    name: Name::trusted(&image.topics[&partition.topic].name),
                    first_epoch,
                    last_epoch: first_epoch,
                    first_size: image.topics[&partition.topic].partitions.len() as i32,
                    ..TopicStates::default()
                });
                if !topic.is_deleting && !topic.initialized.contains(&partition.index) {
                    topic.initializing.insert(partition.index);
                }
            }
        });
    }

    pub(super) fn delete_states(
        &mut self,
        id: &Name,
        is_doomed: impl Fn(&TopicId) -> bool,
        step: &mut Step,
    ) {
        self.change_states(id, step, |states| {
            states.0.iter_mut().for_each(|(topic, it)| it.is_deleting |= is_doomed(topic));
        });
    }

    pub(super) fn start_round(&mut self, id: &Name, step: &mut Step) {
        if self.rounds.contains_key(id) {
            return;
        }
        let mut round =
            Round { group: (**id).into(), initializations: Vec::new(), deletions: Vec::new() };
        for (&topic, it) in &self.store.share[id].states.0 {
            let partition = |&index| PartitionId { topic, index };
            if it.is_deleting {
                round.deletions.extend(it.initialized.union(&it.initializing).map(partition));
            } else {
                round.initializations.extend(it.initializing.iter().map(|index| {
                    let start = if *index < it.first_size { Offset::NONE } else { Offset(0) };
                    (partition(index), it.first_epoch, start)
                }));
            }
        }
        if !(round.initializations.is_empty() && round.deletions.is_empty()) {
            self.rounds.insert(id.clone(), Vec::new());
            step.effects.push(Effect::Call(round));
        }
    }

    /// `done` has the calls that succeeded, and `failure` is the error of one that did not.
    pub fn end_round(&mut self, done: &Round, failure: Option<ResponseError>, step: &mut Step) {
        let Some((id, waiting)) = self.rounds.remove_entry(&*done.group) else { return };
        self.resolved.remove(&id);
        self.change_states(&id, step, |states| {
            for (partition, ..) in &done.initializations {
                if let Some(topic) = states.0.get_mut(&partition.topic) {
                    topic.initializing.remove(&partition.index);
                    topic.initialized.insert(partition.index);
                }
            }
            for partition in &done.deletions {
                if let Some(topic) = states.0.get_mut(&partition.topic) {
                    topic.initializing.remove(&partition.index);
                    topic.initialized.remove(&partition.index);
                }
            }
        });
        for ticket in waiting {
            match failure {
                Some(error) => step.reply(ticket, Err(error)),
                None => self.await_states(&id, ticket, step),
            }
        }
    }

    /// Replies once no state of the group is left to create or delete, or a round has failed.
    pub fn await_states(&mut self, group: &str, ticket: Ticket, step: &mut Step) {
        match self.rounds.get_mut(group) {
            Some(waiting) => waiting.push(ticket),
            None => step.reply(ticket, Ok(().into())),
        }
    }
}
