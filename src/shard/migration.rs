//! Moves a partition between two shards while it is in use.
//!
//! First every shard holds back new requests for the partition. Those that were routed before are
//! then in the owner's mailbox, ahead of the order to let go. The others wait at their connections,
//! in their order, until each shard has the view with the new location. For this to hold, a request is
//! routed and posted with no `await` between the two, and a job looks up its partitions at once.

use std::cell::Cell;
use std::future::ready;
use std::rc::Rc;

use kring_runtime::Event;
use kring_wire::ids::PartitionId;

use super::partition::MovingPartition;
use super::{Mailboxes, Shard, Timers};

/// Requests are held back for no longer than this. A partition that is still in use then stays.
const DEPARTURE_TIMEOUT_MS: u64 = 50;
/// Before that, and while requests go on, a checkpoint is waited for this long.
const MAINTENANCE_TIMEOUT_MS: u64 = 2000;

#[derive(Default)]
pub(super) struct Migration {
    held: Cell<Option<PartitionId>>,
    ended: Event,
}

impl Mailboxes {
    /// Waits for a good moment to move a partition, and returns false if it cannot move.
    pub async fn prepare_migration(&self, id: PartitionId, from: usize) -> bool {
        let prepare = move |shard: &Rc<Shard>| {
            let (partition, timers) = (shard.partition(id), shard.timers.clone());
            async move {
                let Ok(partition) = partition else { return false };
                partition.log().flush_journalled();
                let deadline_ms = Timers::deadline_in(MAINTENANCE_TIMEOUT_MS);
                timers.before(deadline_ms, partition.log().maintenance_ended()).await.is_some()
                    && partition.can_move()
            }
        };
        self.call(from, prepare).await
    }

    /// Returns whether the partition has moved. Either way its requests wait for
    /// [`Self::end_migration`]. No view may be published meanwhile, but the one with its new location.
    pub async fn start_migration(&self, id: PartitionId, from: usize, to: usize) -> bool {
        let hold = move |shard: &Rc<Shard>| {
            shard.post_appends();
            ready(shard.migration.held.replace(Some(id)))
        };
        self.call_all(hold).await;
        let departure = self.call(from, move |shard| Rc::clone(shard).let_go(id));
        let Some(moving) = departure.await else { return false };
        let take_in = move |shard: &Rc<Shard>| {
            let partition = moving.arrive(shard);
            shard.partitions.borrow_mut().insert(id, partition);
            shard.counters.partitions_moved.add(1);
            ready(true)
        };
        self.call(to, take_in).await
    }

    pub fn end_migration(&self) {
        for shard in 0..self.shards() {
            self.post(shard, |shard| {
                shard.migration.held.set(None);
                shard.migration.ended.notify();
                shard.streams.admit_waiting();
            });
        }
    }
}

impl Shard {
    /// Waits while a partition that `is_wanted` is between two shards.
    pub async fn await_migration(&self, is_wanted: impl Fn(PartitionId) -> bool) {
        let is_held = || self.migration.held.get().is_some_and(&is_wanted);
        if is_held() {
            kring_runtime::boxed(|| self.migration.ended.until(|| !is_held())).await;
        }
    }

    pub(super) fn is_migrating(&self, id: PartitionId) -> bool {
        self.migration.held.get() == Some(id)
    }

    /// Where a partition's requests go. Post them before any `await`.
    pub(super) fn route(&self, id: PartitionId) -> usize {
        if self.services.mailboxes.shards() == 1 {
            return self.index;
        }
        // Any shard can refuse a partition that has left the broker.
        self.view.borrow().location_of(id).map_or(self.index, |location| location.shard)
    }

    async fn let_go(self: Rc<Self>, id: PartitionId) -> Option<MovingPartition> {
        let deadline_ms = Timers::deadline_in(DEPARTURE_TIMEOUT_MS);
        let mut partition = self.partition(id).ok()?;
        partition.leave_streams();
        partition.log().flush_journalled();
        self.timers.before(deadline_ms, partition.log().left_journal()).await;
        loop {
            // The end of a job, or of a back-off, subscribes again.
            partition.leave_streams();
            self.partitions.borrow_mut().remove(&id);
            partition = match partition.depart() {
                Ok(moving) => return Some(moving),
                Err(in_use) => in_use,
            };
            self.partitions.borrow_mut().insert(id, Rc::clone(&partition));
            if Timers::now_ms() >= deadline_ms {
                partition.subscribe(self.index);
                return None;
            }
            partition.log().flush_journalled();
            self.timers.sleep(1).await;
        }
    }
}
