//! What a broker makes of the controller's images.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::election::has_no_complete_replica;
use crate::ids::{BrokerId, LeaderEpoch, Offset};
use crate::link::{AwaitedPosition, Update};
use crate::metadata::{Image, PartitionState, Topic};
use crate::replication::ReplicaPosition;

#[derive(Debug, PartialEq)]
pub enum Acceptance {
    Newer(Arc<Image>),
    /// Late, repeated, or from a deposed controller.
    Ignored,
    /// A newer controller knows less than an older one stored: the store was put back in time.
    StoreTooOld,
}

pub fn accept(current: Option<&Arc<Image>>, update: Update) -> Acceptance {
    match (current, update) {
        (None, Update::Whole(image)) => Acceptance::Newer(image),
        (Some(current), Update::Whole(image)) if image.version > current.version => {
            if image.version.sequence < current.version.sequence {
                return Acceptance::StoreTooOld;
            }
            Acceptance::Newer(share_unchanged_topics(current, image))
        }
        (Some(current), Update::Changes { from, to, changes }) if from == current.version => {
            let mut image = Image::clone(current);
            changes.iter().flat_map(|commit| commit.iter()).for_each(|change| image.apply(change));
            image.version = to;
            Acceptance::Newer(Arc::new(image))
        }
        _ => Acceptance::Ignored,
    }
}

fn share_unchanged_topics(current: &Image, mut image: Arc<Image>) -> Arc<Image> {
    for (id, topic) in &mut Arc::make_mut(&mut image).topics {
        if let Some(known) = current.topics.get(id).filter(|known| *known == topic) {
            *topic = known.clone();
        }
    }
    image
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gain {
    /// Replicas that are being moved here, on which no record depends yet.
    Copies,
    Members,
}

/// The replicas that `broker` has in `next` and did not have in `current`.
pub fn gained_replicas(current: Option<&Image>, next: &Image, broker: BrokerId) -> Option<Gain> {
    let holds = |state: &PartitionState| state.replicas.contains(&broker);
    let gain_in = |topic: &Arc<Topic>| match current.and_then(|old| old.topics.get(&topic.id)) {
        Some(old) if Arc::ptr_eq(old, topic) => None,
        old => {
            let held = |index| old.and_then(|old| old.partitions.get(index)).is_some_and(holds);
            let states = topic.partitions.iter().enumerate();
            let gained = states.filter(|&(index, state)| holds(state) && !held(index));
            let is_copy = |state: &PartitionState| state.adding.contains(&broker);
            gained.map(|(_, state)| if is_copy(state) { Gain::Copies } else { Gain::Members }).max()
        }
    };
    next.topics.values().filter_map(gain_in).max()
}

/// Whether the controller needs this broker's positions to choose a leader.
pub fn awaits_positions(image: &Image, broker: BrokerId) -> bool {
    image.partitions().any(|(_, state)| is_awaited(state, broker))
}

/// The report for the controller. Take `positions` while serving under `image`.
pub fn awaited_positions(
    image: &Image,
    broker: BrokerId,
    positions: &[ReplicaPosition],
) -> Vec<AwaitedPosition> {
    let known: BTreeMap<_, _> = positions.iter().map(|log| (log.partition, *log)).collect();
    let awaited = image.partitions().filter(|(_, state)| is_awaited(state, broker));
    awaited
        .map(|(partition, state)| {
            let empty =
                ReplicaPosition { partition, last_epoch: LeaderEpoch::NONE, end: Offset(0) };
            let position = known.get(&partition).copied().unwrap_or(empty);
            AwaitedPosition { leader_epoch: state.leader_epoch, position }
        })
        .collect()
}

fn is_awaited(state: &PartitionState, broker: BrokerId) -> bool {
    has_no_complete_replica(state)
        && state.replicas.contains(&broker)
        && !state.offline.contains(&broker)
}
