//! A shard's fetchers, which copy its followed partitions from their leaders.

mod exchange;
mod fetcher;

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;

use self::fetcher::Fetcher;
use super::{Partition, Shard, TopicView};
use crate::ids::{BrokerId, PartitionId};
use crate::metadata::PartitionState;
use crate::runtime;

/// Each source has one fetcher and one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Source {
    pub leader: BrokerId,
    pub lane: Lane,
}

/// Keeps bulk copying from delaying the fetches that acknowledgements wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Lane {
    InSync,
    CatchUp,
    Throttled,
}

impl Lane {
    pub fn for_replica(
        topic: &TopicView,
        index: i32,
        state: &PartitionState,
        me: BrokerId,
    ) -> Self {
        if state.isr.contains(&me) {
            Self::InSync
        } else if topic.config.follower_replication_throttled_replicas.contains(index, me) {
            Self::Throttled
        } else {
            Self::CatchUp
        }
    }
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
