//! Moves a partition's log to another log directory, in the low-share queue.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kring_log::{CopyProgress, FutureLog, MoveError, Switchover};
use kring_rules::replication::Input;
use tracing::{info, warn};

use super::Partition;
use crate::shard::{DirectoryEvent, Timers};

/// A step copies no more than this, so a move can be cancelled and shows its progress.
const STEP_BYTES: usize = 8 << 20;
/// A move that waits looks this often whether its throttle or its log has changed.
const LONGEST_PAUSE_MS: u64 = 100;

/// The copy of a log in the directory that it is moving to.
pub struct FutureReplica {
    /// A place in `log.dirs`.
    pub directory: usize,
    pub size_bytes: u64,
    pub lag_records: i64,
}

impl Partition {
    /// Starts a move in place of any other. Naming the log's own directory cancels one.
    pub fn move_to(self: &Rc<Self>, directory: usize) -> Result<(), ResponseError> {
        if self.is_offline() {
            return Err(ResponseError::KafkaStorageError);
        }
        self.step(Input::Relocate { to: directory });
        Ok(())
    }

    pub fn future_replica(&self) -> Option<FutureReplica> {
        let CopyProgress { size_bytes, end, .. } = self.relocation_progress.get();
        let lag_records = (self.log.readable_end() - end.max(self.log.start())).max(0);
        self.destination().map(|directory| FutureReplica { directory, size_bytes, lag_records })
    }

    fn destination(&self) -> Option<usize> {
        let wanted = self.replica.borrow().destination(&self.log_status());
        wanted.filter(|&to| !self.shard.services.log_directories[to].is_offline())
    }

    pub(super) async fn relocate(self: Rc<Self>) {
        while let Some(to) = self.destination() {
            if let Err(error) = self.move_log(to).await {
                self.give_up(to, error);
            }
            self.relocation_progress.take();
        }
        self.step(Input::RelocationEnded);
    }

    async fn move_log(self: &Rc<Self>, to: usize) -> Result<(), MoveError> {
        let path = &self.shard.services.log_directories[to].path;
        let mut future = FutureLog::create(&self.log, path).await?;
        let outcome = self.copy_in_turn(&mut future, to).await;
        // What a stop leaves behind tells the next start to move the log.
        if self.directory() == to || self.shard.is_stopping.get() {
            return outcome;
        }
        let discarded = future.discard().await;
        outcome.and(discarded.map_err(MoveError::Copy))
    }

    /// A shard copies one log at a time, so that few take up room twice.
    async fn copy_in_turn(
        self: &Rc<Self>,
        future: &mut FutureLog<'_>,
        to: usize,
    ) -> Result<(), MoveError> {
        let is_wanted = || self.destination() == Some(to);
        // A move that a start takes up again needs the throttle, which comes with the first image.
        self.shard.ready().await;
        let _turn = tokio::select! {
            turn = self.shard.move_turn.lock() => turn,
            () = self.relocation_changed.until(|| !is_wanted()) => return Ok(()),
        };
        let from = self.directory();
        while is_wanted() {
            if !(self.copy_step(future).await? && is_wanted()) {
                continue;
            }
            match future.take_over(|| self.note_switch(to)).await? {
                Some(switchover) => return self.complete(switchover, from).await,
                None => self.shard.timers.sleep(LONGEST_PAUSE_MS).await,
            }
        }
        Ok(())
    }

    /// Copies what the throttle allows, or waits for it. Returns whether the copy has caught up.
    async fn copy_step(&self, future: &mut FutureLog<'_>) -> Result<bool, MoveError> {
        let (throttle, now_ms) = (&self.shard.services.move_throttle, Timers::now_ms());
        if let Some(until_ms) = throttle.blocked_until_ms(now_ms) {
            self.shard.timers.sleep_until(until_ms.min(now_ms + LONGEST_PAUSE_MS)).await;
            return Ok(false);
        }
        let rate_limit =
            throttle.rate_limit(self.shard.view().config.log_dir_move_bytes_per_second as u64);
        let before = future.bytes_written();
        let progress = future.copy(rate_limit.transfer_bytes().min(STEP_BYTES) as u64).await?;
        throttle.charge(now_ms, (future.bytes_written() - before) as usize, rate_limit);
        self.relocation_progress.set(progress);
        Ok(progress.is_caught_up)
    }

    fn note_switch(self: &Rc<Self>, to: usize) {
        let (id, from) = (self.id(), self.directory());
        self.step(Input::Switched { to });
        drop(self.shard.services.directory_events.send(DirectoryEvent::Moved { id, from, to }));
    }

    async fn complete(&self, switchover: Switchover<'_>, from: usize) -> Result<(), MoveError> {
        let stored = self.log.stored();
        info!(partition = %stored.name, to = ?stored.log_directory(), "moved to another log directory");
        if let Err(error) =
            self.shard.delete_patiently(async || switchover.delete_original().await).await
        {
            self.shard.report_failure(from, error);
            return Ok(());
        }
        switchover.finish().await.map_err(MoveError::Copy)
    }

    fn give_up(self: &Rc<Self>, to: usize, error: MoveError) {
        self.step(Input::RelocationFailed { to });
        if self.directory() != to && !self.is_offline() {
            warn!(partition = %self.log.stored().name, "a move to another log directory is given up: {error}");
        }
        match error {
            MoveError::Original(error) if error.is_device_error() => self.log.fail(error),
            MoveError::Copy(error) if error.is_disk_failure() => {
                self.shard.report_failure(to, error);
            }
            _ => {}
        }
    }
}
