//! The leaders that change from one image to the next.

use std::sync::Arc;

use kring_wire::ids::{BrokerId, PartitionId};

use crate::metadata::Image;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LeaderChange {
    pub partition: PartitionId,
    pub successor: BrokerId,
    /// The former leader still runs, and so can commit what it has taken.
    pub is_handover: bool,
}

pub fn leader_changes(current: &Image, next: &Image) -> Vec<LeaderChange> {
    let runs_on = |id| match (current.brokers.get(&id), next.brokers.get(&id)) {
        (Some(before), Some(after)) => before.epoch == after.epoch && !after.fenced,
        _ => false,
    };
    let mut changes = Vec::new();
    for (&topic, after) in &next.topics {
        let Some(before) = current.topics.get(&topic).filter(|it| !Arc::ptr_eq(it, after)) else {
            continue;
        };
        for (index, (before, after)) in (0..).zip(before.partitions.iter().zip(&after.partitions)) {
            if let Some(successor) = after.leader.filter(|_| after.leader != before.leader) {
                let is_handover = before.leader.is_some_and(runs_on);
                changes.push(LeaderChange {
                    partition: PartitionId { topic, index },
                    successor,
                    is_handover,
                });
            }
        }
    }
    changes
}
