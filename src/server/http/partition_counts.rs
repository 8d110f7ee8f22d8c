//! Counts over the partitions of an image.

use std::collections::BTreeMap;

use kring_rules::metadata::Image;
use kring_wire::ids::BrokerId;

#[derive(Default)]
pub struct PartitionCounts {
    pub active_brokers: usize,
    pub partitions: usize,
    pub offline: usize,
    /// A replica that a move is still adding does not make it so.
    pub under_replicated: usize,
    pub moving: usize,
    pub leaders: BTreeMap<BrokerId, usize>,
    pub replicas: BTreeMap<BrokerId, usize>,
}

impl PartitionCounts {
    pub fn of(image: &Image) -> Self {
        let active_brokers = image.brokers.keys().filter(|&&id| image.is_active(id)).count();
        let mut counts = Self { active_brokers, ..Self::default() };
        for (_, state) in image.partitions() {
            counts.partitions += 1;
            counts.moving += usize::from(state.is_moving());
            counts.under_replicated +=
                usize::from(state.isr.len() + state.adding.len() < state.replicas.len());
            match state.leader {
                Some(leader) => *counts.leaders.entry(leader).or_default() += 1,
                None => counts.offline += 1,
            }
            state.replicas.iter().for_each(|&id| *counts.replicas.entry(id).or_default() += 1);
        }
        counts
    }
}
