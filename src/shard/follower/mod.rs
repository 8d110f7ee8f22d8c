//! A shard's fetchers, which copy its followed partitions from their leaders.

mod exchange;
mod fetcher;

use std::cell::RefCell;
use std::rc::Rc;

use kring_rules::replication::{Lane, Source};
use kring_runtime as runtime;
use kring_runtime::hash::HashMap;
use kring_wire::ids::PartitionId;

use self::fetcher::Fetcher;
use super::{Partition, Shard, View};

/// What `lane` is held to, in bytes a second.
fn rate_of(lane: Lane, view: &View) -> Option<u64> {
    let Lane::Throttled { by_setting, by_plan } = lane else { return None };
    let set = view.config.follower_replication_throttled_rate;
    let set = (by_setting && set < i64::MAX).then_some(set as u64);
    let paced = view.image.balancing.running().filter(|_| by_plan);
    set.into_iter().chain(paced.map(|run| run.bytes_per_sec)).min()
}

#[derive(Default)]
pub(super) struct Fetchers(RefCell<HashMap<Source, Rc<Fetcher>>>);

impl Shard {
    /// Also makes the fetcher send a followed partition's position again.
    pub(super) fn start_following(self: &Rc<Self>, source: Source, partition: &Rc<Partition>) {
        let mut fetchers = self.fetchers.0.borrow_mut();
        let fetcher = fetchers.entry(source).or_insert_with(|| {
            let fetcher = Rc::new(Fetcher::new(Rc::clone(self), source));
            match source.lane {
                Lane::InSync => runtime::spawn(Rc::clone(&fetcher).run()),
                _ => runtime::spawn_background(Rc::clone(&fetcher).run()),
            }
            fetcher
        });
        fetcher.add(partition);
    }

    pub(super) fn stop_following(&self, source: Source, id: PartitionId) {
        let mut fetchers = self.fetchers.0.borrow_mut();
        if fetchers.get(&source).is_some_and(|fetcher| fetcher.remove(id) == 0) {
            fetchers.remove(&source);
        }
    }
}
