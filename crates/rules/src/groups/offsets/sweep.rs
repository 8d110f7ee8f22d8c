//! A walk through all groups that removes the offsets of deleted topics, and what has expired.

use std::mem::take;
use std::ops::Bound;

use super::record::Committed;
use crate::groups::coordinator::{GroupCoordinator, Step, Timer};
use crate::groups::name::Name;

/// A sweep shares its shard with the data path, so it pauses after about this many offsets.
const SLICE: usize = 1000;

#[derive(Default)]
pub struct Sweep {
    last_visited: Option<Name>,
    /// Only the periodic sweep drops empty groups. A consumer that was dropped from one rejoins
    /// when it hears that it is unknown, but gives up when it hears that its group is.
    expires: bool,
}

impl GroupCoordinator {
    pub(in crate::groups) fn start_sweep(&mut self, step: &mut Step) {
        self.sweep.last_visited = None;
        step.schedule(Timer::Sweep, 0);
    }

    pub(in crate::groups) fn start_expiry(&mut self, step: &mut Step) {
        self.sweep.expires = true;
        self.start_sweep(step);
    }

    pub(in crate::groups) fn continue_sweep(&mut self, step: &mut Step) {
        let mut visited = 0;
        while visited < SLICE {
            let Some(group) = self.next_to_sweep() else {
                if take(&mut self.sweep).expires {
                    step.schedule(Timer::Retention, self.settings.retention_check_interval_ms);
                }
                return;
            };
            visited += self.store.offsets.of(&group).map_or(1, |offsets| offsets.all().count());
            let is_orphan = |this: &Self, _: &str, _, it: &Committed| !this.topic_exists(it);
            if !self.remove_offsets(&group, is_orphan, step)
                || self.sweep.expires && !self.expire(&group, step)
            {
                break;
            }
            self.sweep.last_visited = Some(group);
        }
        step.schedule(Timer::Sweep, 1);
    }

    fn next_to_sweep(&self) -> Option<Name> {
        let start = self.sweep.last_visited.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
        let rest = (start, Bound::Unbounded);
        let classic = self.classic.range::<Name, _>(rest).next().map(|(id, _)| id);
        let consumer = self.store.consumer.range::<Name, _>(rest).next().map(|(id, _)| id);
        classic.into_iter().chain(consumer).min().cloned()
    }

    /// Returns false if it has to go on in another step.
    fn expire(&mut self, group: &str, step: &mut Step) -> bool {
        let classic = self.classic.get(group);
        if classic.is_some_and(|classic| classic.is_rebalancing()) {
            return true;
        }
        let Some(subscribed) = self.subscribed_topics(group) else { return true };
        let empty_since_ms = classic.and_then(|classic| classic.empty_since_ms());
        let (now_ms, retention_ms) = (step.now_ms, self.settings.offsets_retention_ms);
        let expired = |this: &Self, topic: &str, partition, committed: &Committed| {
            let idle_since_ms = empty_since_ms.unwrap_or(i64::MIN).max(committed.committed_at_ms);
            now_ms >= committed.expires_at_ms.unwrap_or(idle_since_ms.saturating_add(retention_ms))
                && !subscribed.contains(topic)
                && this.store.offsets.of(group).is_none_or(|it| !it.is_pending(topic, partition))
        };
        let is_done = self.remove_offsets(group, expired, step);
        if self.is_empty(group) && self.store.offsets.of(group).is_none() {
            self.dissolve(group, step);
        }
        is_done
    }
}
