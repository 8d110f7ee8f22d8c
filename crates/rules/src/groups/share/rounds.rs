//! Creating, resetting and deleting a group's states at the share coordinators.
//!
//! The intent to create or delete is logged first, so a new coordinator finishes what its predecessor
//! began. A group has one round of calls under way at a time, so none overtakes another. A call that
//! comes late all the same is fenced by its state epoch.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kring_wire::ids::{Offset, PartitionId, TopicId};

use super::group::ShareGroup;
use super::records::{States, TopicStates};
use crate::coordinator::Ticket;
use crate::groups::coordinator::{Effect, GroupCoordinator, Step};
use crate::groups::key::{SharePart, Subject};
use crate::groups::name::Name;

/// State epochs count the seconds from 2020 on, because a deleted group leaves no record.
const EPOCH_ORIGIN_S: i64 = 1_577_836_800;
/// Leaves room for resets.
const MAX_FIRST_EPOCH: i32 = i32::MAX - (1 << 24);

/// The calls to make, each with its state epoch. The driver takes out those that fail, and hands it back.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Round {
    pub group: Arc<str>,
    /// With the start, if that is known.
    pub initializations: BTreeMap<PartitionId, (i32, Offset)>,
    /// Which of those an operator has asked for.
    pub resets: BTreeSet<PartitionId>,
    pub deletions: BTreeMap<PartitionId, i32>,
}

/// What is not logged of the rounds.
#[derive(Default)]
pub struct Rounds {
    /// The groups that have one under way, with the requests that wait.
    waiting: BTreeMap<Name, Vec<Ticket>>,
    /// For a group's next round.
    resets: BTreeMap<Name, BTreeMap<PartitionId, (i32, Offset)>>,
    /// No state that has been deleted had a higher one.
    spent_epoch: i32,
}

fn epoch_at(now_ms: i64) -> i32 {
    (now_ms / 1000 - EPOCH_ORIGIN_S).clamp(0, MAX_FIRST_EPOCH.into()) as i32
}

impl GroupCoordinator {
    /// Logs the change. [`Self::start_round`] then makes the calls that it needs.
    fn change_states(&mut self, id: &Name, step: &mut Step, change: impl FnOnce(&mut States)) {
        let old = &self.store.share[id].states;
        let mut states = old.clone();
        change(&mut states);
        // The share coordinators forget a deleted topic by themselves.
        states.topics.retain(|topic, it| {
            self.image.topics.contains_key(topic)
                && !(it.initializing.is_empty() && it.initialized.is_empty())
        });
        if states != *old {
            self.log_share(id, SharePart::States, &states, step);
        }
    }

    /// For those of `partitions` that have no state. A topic's deletion is finished first.
    pub(super) fn initialize(
        &mut self,
        id: &Name,
        partitions: impl Iterator<Item = PartitionId>,
        step: &mut Step,
    ) {
        let unspent = self.rounds.spent_epoch.saturating_add(1).min(MAX_FIRST_EPOCH);
        let (image, first_epoch) = (Arc::clone(&self.image), epoch_at(step.now_ms).max(unspent));
        self.change_states(id, step, |states| {
            for partition in partitions {
                let known = &image.topics[&partition.topic];
                let topic = states.topics.entry(partition.topic).or_insert_with(|| TopicStates {
                    name: Name::trusted(&known.name),
                    first_epoch,
                    last_epoch: first_epoch,
                    first_size: known.partitions.len() as i32,
                    ..TopicStates::default()
                });
                if !topic.is_deleting && !topic.initialized.contains(&partition.index) {
                    topic.initializing.insert(partition.index);
                }
            }
        });
    }

    /// All of these partitions exist, and none is being deleted.
    pub(super) fn reset_states(
        &mut self,
        id: &Name,
        starts: &BTreeMap<PartitionId, Offset>,
        step: &mut Step,
    ) {
        self.initialize(id, starts.keys().copied(), step);
        self.change_states(id, step, |states| {
            for (&topic, it) in &mut states.topics {
                let mut later = starts.range(PartitionId { topic, index: 0 }..);
                let is_reset = later.next().is_some_and(|(first, _)| first.topic == topic);
                it.last_epoch = it.last_epoch.saturating_add(is_reset.into());
            }
        });
        let topics = &self.store.share[id].states.topics;
        let resets = starts.iter().map(|(&it, &start)| (it, (topics[&it.topic].last_epoch, start)));
        self.rounds.resets.entry(id.clone()).or_default().extend(resets);
        self.start_round(id, step);
    }

    /// Of these topics, or without any of the whole group, which then goes too.
    pub(super) fn delete_states(&mut self, id: &Name, topics: Option<&[TopicId]>, step: &mut Step) {
        self.change_states(id, step, |states| {
            states.is_doomed |= topics.is_none();
            for (topic, it) in &mut states.topics {
                it.is_deleting |= topics.is_none_or(|topics| topics.contains(topic));
            }
        });
        self.start_round(id, step);
    }

    pub(super) fn resume_rounds(&mut self, step: &mut Step) {
        self.rounds.spent_epoch = epoch_at(step.now_ms);
        for id in Vec::from_iter(self.store.share.keys().cloned()) {
            self.start_round(&id, step);
        }
    }

    /// Unless one is under way.
    pub(super) fn start_round(&mut self, id: &Name, step: &mut Step) {
        let group = self.store.share.get(id).filter(|_| !self.rounds.waiting.contains_key(id));
        let Some(ShareGroup { states, .. }) = group else { return };
        let mut round = Round { group: (**id).into(), ..Round::default() };
        for (&topic, it) in &states.topics {
            let partition = |&index| PartitionId { topic, index };
            if it.is_deleting {
                self.rounds.spent_epoch = self.rounds.spent_epoch.max(it.last_epoch);
                let indexes = it.initialized.union(&it.initializing);
                round.deletions.extend(indexes.map(|index| (partition(index), it.last_epoch)));
            } else {
                round.initializations.extend(it.initializing.iter().map(|index| {
                    let start = if *index < it.first_size { Offset::NONE } else { Offset(0) };
                    (partition(index), (it.first_epoch, start))
                }));
            }
        }
        let is_kept =
            |it: &PartitionId| states.topics.get(&it.topic).is_some_and(|topic| !topic.is_deleting);
        let mut resets = self.rounds.resets.remove(id).unwrap_or_default();
        resets.retain(|partition, _| is_kept(partition));
        round.resets.extend(resets.keys());
        round.initializations.extend(resets);

        if !(round.initializations.is_empty() && round.deletions.is_empty()) {
            self.rounds.waiting.insert(id.clone(), Vec::new());
            step.effects.push(Effect::Call(round));
        } else if states.is_doomed {
            for part in [SharePart::States, SharePart::TargetEpoch, SharePart::Epoch] {
                self.log(id, Subject::Share(part), None, step);
            }
            self.resolved.remove(id);
        }
    }

    /// `done` has the calls that succeeded, and `failure` is the error of one that did not.
    pub fn end_round(&mut self, done: &Round, failure: Option<ResponseError>, step: &mut Step) {
        let Some((id, waiting)) = self.rounds.waiting.remove_entry(&*done.group) else { return };
        self.resolved.remove(&id);
        self.change_states(&id, step, |states| {
            let initialized = done.initializations.keys().map(|partition| (partition, true));
            for (partition, exists) in
                initialized.chain(done.deletions.keys().map(|it| (it, false)))
            {
                let Some(topic) = states.topics.get_mut(&partition.topic) else { continue };
                topic.initializing.remove(&partition.index);
                topic.initialized.remove(&partition.index);
                topic.initialized.extend(exists.then_some(partition.index));
            }
        });
        if failure.is_some() {
            // Those who asked for them are told so.
            self.rounds.resets.remove(&id);
        }
        self.start_round(&id, step);
        for ticket in waiting {
            match failure {
                Some(error) => step.reply(ticket, Err(error)),
                None => self.await_states(&id, ticket, step),
            }
        }
    }

    /// Replies once the group has no calls left to make, or a round has failed.
    pub fn await_states(&mut self, group: &str, ticket: Ticket, step: &mut Step) {
        match self.rounds.waiting.get_mut(group) {
            Some(waiting) => waiting.push(ticket),
            None => step.reply(ticket, Ok(().into())),
        }
    }
}
