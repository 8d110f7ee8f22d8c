//! The share coordinator of one partition of `__share_group_state`.
//!
//! It logs a snapshot of a share partition, and then updates. Nothing compacts those. Instead the
//! coordinator now and then logs every snapshot anew, and has the log before them deleted.

mod calls;
mod record;
mod requests;
#[cfg(test)]
pub(super) mod tests;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use kring_config::Config;
use kring_wire::ids::{Offset, PartitionId};

pub use self::calls::StateCall;
pub use self::record::Delivery;
use self::record::{Change, Key, State};
use crate::coordinator::{Coordinator, Entry, UnreadableRecord};
use crate::metadata::Image;

/// Bounds what a new coordinator reads beside the snapshots.
const MAX_PRUNE_BYTES: usize = 16 << 20;
/// What a record's own batch adds to it.
const BATCH_BYTES: usize = 70;
/// A sweep shares its shard with the data path, so it pauses after about this many runs.
const SLICE: usize = 1000;

pub type Step = crate::coordinator::Step<ShareCoordinator>;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub updates_per_snapshot: u32,
    /// The log is not pruned before it has grown by this much.
    pub prune_bytes: usize,
}

pub struct ShareCoordinator {
    settings: Settings,
    image: Arc<Image>,
    states: BTreeMap<Key, State>,
    /// Of their keys.
    key_bytes: usize,
    /// Logged since the last pruning began, and how much of that was its own snapshots.
    logged_bytes: usize,
    pruning_bytes: usize,
    sweep: Option<Sweep>,
}

/// A walk through all states, which removes those of deleted topics.
#[derive(Default)]
struct Sweep {
    last_visited: Option<Key>,
    /// It also renews the snapshots before this offset.
    prunes_before: Option<Offset>,
}

/// Nothing before this offset is needed any more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prune(pub Offset);

impl From<&Config> for Settings {
    fn from(config: &Config) -> Self {
        let segment_bytes = config.share_coordinator_state_topic_segment_bytes as usize;
        Self {
            updates_per_snapshot: config.share_coordinator_snapshot_update_records_per_snapshot
                as u32,
            prune_bytes: segment_bytes.min(MAX_PRUNE_BYTES),
        }
    }
}

impl ShareCoordinator {
    pub fn new(settings: Settings, image: Arc<Image>) -> Self {
        let states = BTreeMap::new();
        Self {
            settings,
            image,
            states,
            key_bytes: 0,
            logged_bytes: 0,
            pruning_bytes: 0,
            sweep: None,
        }
    }

    /// Kafka's key for a share partition, by whose hash its coordinator is chosen.
    pub fn key_of(group: &str, partition: PartitionId) -> String {
        format!("{group}:{}:{}", partition.topic, partition.index)
    }

    pub fn follow(&mut self, image: Arc<Image>, step: &mut Step) {
        let old = std::mem::replace(&mut self.image, image);
        if !self.states.is_empty()
            && old.topics.keys().any(|id| !self.image.topics.contains_key(id))
        {
            self.start_sweep(step);
        }
    }

    fn log(&mut self, key: &Key, change: &Change, step: &mut Step) {
        step.log(self, change.record(key));
        let is_pruning = self.sweep.as_ref().is_some_and(|sweep| sweep.prunes_before.is_some());
        if !is_pruning && self.logged_bytes > self.settings.prune_bytes.max(4 * self.pruning_bytes)
        {
            self.logged_bytes = 0;
            self.start_sweep(step).prunes_before = Some(step.base_offset);
        }
    }

    fn start_sweep(&mut self, step: &mut Step) -> &mut Sweep {
        step.schedule((), 0);
        let sweep = self.sweep.get_or_insert_default();
        sweep.last_visited = None;
        sweep
    }

    fn continue_sweep(&mut self, mut sweep: Sweep, step: &mut Step) {
        let mut visited = 0;
        while visited < SLICE {
            let after = sweep.last_visited.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
            let Some((key, state)) = self.states.range((after, Bound::Unbounded)).next() else {
                if let Some(offset) = sweep.prunes_before {
                    self.pruning_bytes = self.logged_bytes;
                    step.effects.push(Prune(offset));
                }
                return;
            };
            visited += 1 + state.runs.count();
            let record = if !self.image.topics.contains_key(&key.partition.topic) {
                Some(Change::Deletion.record(key))
            } else {
                let is_old = sweep.prunes_before.is_some_and(|end| state.snapshot_offset < end);
                is_old.then(|| Change::Snapshot(state.snapshot(step.now_ms)).record(key))
            };
            sweep.last_visited = Some(key.clone());
            record.into_iter().for_each(|record| step.log(self, record));
        }
        self.sweep = Some(sweep);
        step.schedule((), 1);
    }
}

impl Coordinator for ShareCoordinator {
    /// A caller takes its result from the step, and waits for this.
    type Reply = ();
    type Effect = Prune;
    /// The next slice of a sweep.
    type Timer = ();

    fn replay(&mut self, offset: Offset, entry: Entry) -> Result<(), UnreadableRecord> {
        let Entry::Record { record, .. } = entry else { return Ok(()) };
        self.logged_bytes +=
            BATCH_BYTES + record.key.len() + record.value.as_ref().map_or(0, |it| it.len());
        let (key, change) = Change::read(&record)?;
        let (key_bytes, count) = (key.bytes(), self.states.len());
        match change {
            Change::Snapshot(snapshot) => {
                drop(self.states.insert(key, State::new(snapshot, offset)))
            }
            // If its snapshot is pruned, a later one follows.
            Change::Update(update) => {
                self.states.get_mut(&key).into_iter().for_each(|it| it.apply(&update))
            }
            Change::Deletion => drop(self.states.remove(&key)),
        }
        self.key_bytes = self.key_bytes + key_bytes * self.states.len() - key_bytes * count;
        Ok(())
    }

    fn on_loaded(&mut self, step: &mut Step) {
        // Topics may have been deleted while nobody coordinated.
        if !self.states.is_empty() {
            self.start_sweep(step);
        }
    }

    fn on_timer(&mut self, (): (), step: &mut Step) {
        if let Some(sweep) = self.sweep.take() {
            self.continue_sweep(sweep, step);
        }
    }
}
