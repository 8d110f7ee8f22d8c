//! Times in which something held records up, as the clients, the brokers or the host have told.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::clock::Nanos;

/// The longest are kept.
const MAX_OBSERVATIONS: usize = 2000;

/// Where two cover a spike, the first explains it: a slow disk also makes a follower late.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Backlog,
    Generator,
    /// The broker no longer answered as the leader, and another did.
    Leader,
    /// The same, until it was back itself.
    Unavailable,
    Quota,
    Disk,
    Sync,
    Follower,
    Stopped,
    GarbageCollection,
    Stall,
    Memory,
    Election,
    Commit,
    Rebalance,
    Unknown,
}

/// `T` is a time on the run's clock, or seconds since the end of the warm-up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observation<T = Nanos> {
    pub cause: Cause,
    pub broker: Option<i32>,
    /// It delayed no acknowledgement.
    pub only_consumers: bool,
    pub from: T,
    pub to: T,
}

impl Observation {
    pub fn new(cause: Cause, broker: Option<i32>, from: Nanos, to: Nanos) -> Self {
        Self { cause, broker, only_consumers: false, from, to }
    }

    pub fn of_consumers(self) -> Self {
        Self { only_consumers: true, ..self }
    }

    fn kind(&self) -> (Cause, Option<i32>, bool) {
        (self.cause, self.broker, self.only_consumers)
    }
}

#[derive(Default)]
pub struct Observations(Vec<Observation>);

impl Observations {
    pub fn add(&mut self, observation: Observation) {
        if self.0.len() >= 2 * MAX_OBSERVATIONS {
            self.condense();
        }
        self.0.push(observation);
    }

    /// Those of one kind are apart from each other.
    pub fn take(&mut self) -> Vec<Observation> {
        self.condense();
        self.0.sort_by_key(|it| it.from);
        std::mem::take(&mut self.0)
    }

    fn condense(&mut self) {
        self.0.sort_unstable_by_key(|it| (it.kind(), it.from));
        self.0.dedup_by(|later, kept| {
            let overlaps = later.kind() == kept.kind() && later.from <= kept.to;
            kept.to = if overlaps { kept.to.max(later.to) } else { kept.to };
            overlaps
        });
        self.0.sort_unstable_by_key(|it| Reverse(it.to.saturating_sub(it.from)));
        self.0.truncate(MAX_OBSERVATIONS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlaps_are_joined_and_a_flood_leaves_the_longest() {
        let mut all = Observations::default();
        let mut add = |cause, from, to| all.add(Observation::new(cause, Some(1), from, to));
        (0..100).for_each(|from| add(Cause::Disk, from, from + 2));
        (0..10_000).for_each(|number| add(Cause::Quota, 1 + 3 * number, 2 + 3 * number));
        let kept = all.take();
        assert_eq!(kept.len(), MAX_OBSERVATIONS);
        assert_eq!(kept[0], Observation::new(Cause::Disk, Some(1), 0, 101));
    }
}
