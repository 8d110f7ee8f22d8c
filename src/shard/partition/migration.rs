//! What a partition takes along to another shard: its log, its replica, and all that waits on it.

use std::rc::Rc;

use kring_log::MovingLog;
use kring_rules::replication::{Input, Replica};

use super::Partition;
use super::receipts::Waiters;
use super::refusals::Uncommitted;
use crate::shard::Shard;
use crate::shard::fetch::Watchers;

pub struct MovingPartition {
    log: MovingLog,
    replica: Replica,
    write_waiters: Waiters,
    commit_waiters: Waiters,
    uncommitted: Uncommitted,
    watchers: Watchers,
}

impl Partition {
    /// The timers and waiting requests of a coordinator and of share groups are bound to their shard.
    pub(in crate::shard) fn can_move(&self) -> bool {
        self.coordinator().is_none()
            && self.share_groups.is_empty()
            && self.replica.borrow().can_move(&self.log_status())
    }

    /// Succeeds only if nothing else has the partition or its log: no read, write or proposal.
    pub(in crate::shard) fn depart(self: Rc<Self>) -> Result<MovingPartition, Rc<Self>> {
        let is_free = self.can_move() && self.replica.borrow().can_depart(&self.log_status());
        if !is_free || !self.log.is_out_of_journal() || Rc::strong_count(&self.log) > 1 {
            return Err(self);
        }
        let partition = Rc::try_unwrap(self)?;
        let effects = partition.decide(Input::Depart);
        assert!(effects.is_empty(), "nothing is left here to carry them out");
        Ok(MovingPartition {
            log: Rc::into_inner(partition.log).expect("it is not shared").depart(),
            replica: partition.replica.into_inner(),
            write_waiters: partition.write_waiters,
            commit_waiters: partition.commit_waiters,
            uncommitted: partition.uncommitted,
            watchers: partition.watchers,
        })
    }

    /// Streams are bound to their shard. Its followers subscribe again wherever it ends up.
    pub(in crate::shard) fn leave_streams(&self) {
        self.unsubscribe();
        self.dismiss_followers();
    }
}

impl MovingPartition {
    pub(in crate::shard) fn arrive(self, shard: &Rc<Shard>) -> Rc<Partition> {
        let log = self.log.arrive(Rc::clone(&shard.storage));
        let partition = Partition::observing_its_log(Partition {
            write_waiters: self.write_waiters,
            commit_waiters: self.commit_waiters,
            uncommitted: self.uncommitted,
            watchers: self.watchers,
            ..Partition::unobserved(shard, log, self.replica)
        });
        partition.step(Input::Arrive);
        partition
    }
}
