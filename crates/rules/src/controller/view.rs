//! What a broker makes of the controller's images.

use std::collections::BTreeMap;
use std::sync::Arc;

use kring_wire::ids::{BrokerId, LogEnd, Offset};

use super::recovery::{absent_replicas, has_no_complete_replica};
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
            if !image.history.contains(image.version.sequence, current.revision()) {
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

/// Whether `broker` must have `next` in its sequence mark before it acts on it: records will depend
/// on its new replicas.
pub fn must_be_marked(current: Option<&Image>, next: &Image, broker: BrokerId) -> bool {
    let Some(current) = current else { return true };
    let gains_a_member = |topic: &Arc<Topic>| match current.topics.get(&topic.id) {
        Some(old) if Arc::ptr_eq(old, topic) => false,
        old => (0..).zip(&topic.partitions).any(|(index, state)| {
            let former = old.and_then(|old| old.partition(index));
            state.replicas.contains(&broker)
                && !state.adding.contains(&broker)
                && !former.is_some_and(|former| former.replicas.contains(&broker))
        }),
    };
    next.topics.values().any(gains_a_member)
}

/// The brokers without which a partition that has no complete replica gets no leader.
pub fn awaited_brokers(image: &Image, state: &PartitionState) -> Vec<BrokerId> {
    if has_no_complete_replica(state) { absent_replicas(image, state) } else { Vec::new() }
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
            let empty = ReplicaPosition { partition, end: LogEnd::EMPTY, committed: Offset(0) };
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
