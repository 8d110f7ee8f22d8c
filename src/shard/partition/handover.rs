//! What a partition takes along to another shard: its log, its role, and all that waits on it.

use std::rc::Rc;

use kring_log::MovingLog;
use kring_wire::ids::Offset;

use super::refusals::FirstBatches;
use super::waiters::Waiters;
use super::{Partition, Role};
use crate::shard::Shard;
use crate::shard::fetch::Watchers;

pub struct MovingPartition {
    log: MovingLog,
    directory: usize,
    role: Role,
    write_waiters: Waiters,
    commit_waiters: Waiters,
    first_batches: FirstBatches,
    watchers: Watchers,
    flush_is_scheduled: bool,
    durable_start: Offset,
}

impl Partition {
    /// A coordinator's timers and waiting requests are bound to their shard, as is a move
    /// between log directories.
    pub(in crate::shard) fn can_move(&self) -> bool {
        self.coordinator().is_none()
            && self.log.failure().is_none()
            && !self.is_damaged()
            && !self.relocation.is_running()
    }

    /// Succeeds only if nothing else has the partition or its log: no read, write or proposal.
    pub(in crate::shard) fn depart(self: Rc<Self>) -> Result<MovingPartition, Rc<Self>> {
        if Rc::strong_count(&self.log) > 1 || !self.can_move() {
            return Err(self);
        }
        let partition = Rc::try_unwrap(self)?;
        Ok(MovingPartition {
            log: Rc::into_inner(partition.log).expect("it is not shared").depart(),
            directory: partition.directory.get(),
            role: partition.role.into_inner(),
            write_waiters: partition.write_waiters,
            commit_waiters: partition.commit_waiters,
            first_batches: partition.first_batches,
            watchers: partition.watchers,
            flush_is_scheduled: partition.flush_is_scheduled.get(),
            durable_start: partition.durable_start.get(),
        })
    }

    pub(in crate::shard) fn pause_following(&self) {
        if let Some((source, _)) = self.following() {
            self.shard.stop_following(source, self.id());
        }
    }

    pub(in crate::shard) fn resume_following(self: &Rc<Self>) {
        if let Some((source, _)) = self.following() {
            self.shard.start_following(source, self);
        }
    }
}

impl MovingPartition {
    pub(in crate::shard) fn arrive(self, shard: &Rc<Shard>) -> Rc<Partition> {
        let log = self.log.arrive(Rc::clone(&shard.storage));
        let partition = Partition::observing_its_log(Partition {
            role: self.role.into(),
            write_waiters: self.write_waiters,
            commit_waiters: self.commit_waiters,
            first_batches: self.first_batches,
            watchers: self.watchers,
            durable_start: self.durable_start.into(),
            ..Partition::idle(shard, log, self.directory)
        });
        // These set the timers that stayed behind.
        partition.reconcile();
        if self.flush_is_scheduled {
            partition.log.request_sync();
        }
        partition.resume_following();
        partition
    }
}
