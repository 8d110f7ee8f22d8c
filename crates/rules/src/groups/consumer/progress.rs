//! How one member moves to its target without ever sharing a partition with another.

use std::collections::BTreeMap;

use kring_wire::ids::PartitionId;

use super::records::Assignment;

/// Partitions, each with the member's epoch when it was given.
pub type Held = BTreeMap<PartitionId, i32>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    pub epoch: i32,
    pub previous_epoch: i32,
    pub stage: Stage,
    pub assigned: Held,
    /// Taken from the member, which has not yet confirmed it.
    pub revoking: Held,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Stage {
    #[default]
    Stable = 0,
    /// It stays in its epoch until it has let go of some partitions.
    Revoking = 1,
    /// It is in the target's epoch, but others still have some of its partitions.
    Waiting = 2,
}

impl Progress {
    pub fn owned(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    pub fn held_since(&self, partition: PartitionId) -> Option<i32> {
        self.assigned.get(&partition).or(self.revoking.get(&partition)).copied()
    }

    /// `reported` is what the member says it has, or `None` if that has not changed. Gives `None`
    /// while the member has yet to let go of something.
    pub fn advance(
        &self,
        target_epoch: i32,
        goal: &Assignment,
        reported: Option<&Assignment>,
        is_owned: impl Fn(&PartitionId) -> bool,
    ) -> Option<Self> {
        let still_has = |partitions: &Held| {
            partitions.keys().any(|partition| reported.is_none_or(|all| all.contains(partition)))
        };
        if still_has(&self.revoking) {
            return None;
        }
        let (mut assigned, revoking): (Held, Held) =
            self.assigned.iter().partition(|(partition, _)| goal.contains(partition));
        if still_has(&revoking) {
            return Some(Self { stage: Stage::Revoking, assigned, revoking, ..*self });
        }
        let mut stage = Stage::Stable;
        for partition in goal.iter().filter(|it| !self.assigned.contains_key(it)) {
            if is_owned(partition) && !self.revoking.contains_key(partition) {
                stage = Stage::Waiting;
            } else {
                assigned.insert(*partition, target_epoch);
            }
        }
        let previous_epoch =
            if target_epoch == self.epoch { self.previous_epoch } else { self.epoch };
        Some(Self { epoch: target_epoch, previous_epoch, stage, assigned, revoking: Held::new() })
    }

    /// A member whose last answer was lost is one epoch behind, which does no harm as long as it
    /// uses only partitions that are still its own.
    pub fn accepts_epoch(&self, epoch: i32, reported: Option<&Assignment>) -> bool {
        let is_harmless = |all: &Assignment| all.iter().all(|it| self.assigned.contains_key(it));
        epoch == self.epoch
            || epoch < self.epoch
                && epoch == self.previous_epoch
                && reported.is_some_and(is_harmless)
    }
}
