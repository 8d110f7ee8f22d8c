//! Checkpoints, truncation, closing and deletion. Their blocking calls run on worker threads.

use std::path::Path;
use std::rc::Rc;

use kring_runtime as runtime;
use kring_wire::ids::Offset;
use tracing::warn;

use super::health::Health;
use super::journal::Standing;
use super::state::{CheckpointState, Compaction, Directory, Origin, Phase, State};
use super::{Log, Replacement};
use crate::checkpoint::Checkpoint;
use crate::error::if_there_is_room;
use crate::recovery::{self, Recovered};
use crate::segment::Summary;
use crate::{Disk, StorageError};

/// Less than this is quicker to replay than to checkpoint every minute.
const WORTH_A_CHECKPOINT_BYTES: u64 = 4 << 20;

impl Log {
    /// Syncs the log and stores its state, so that recovery reads nothing before this point.
    pub async fn checkpoint(self: &Rc<Self>) -> Result<(), StorageError> {
        let _maintenance = self.maintenance.lock().await;
        self.checkpoint_if_stale().await
    }

    /// Whether the periodic checkpoint should include this log. One that is synced anyway is
    /// included, so that damage to its flushed records is not taken for a torn tail.
    pub fn is_worth_a_checkpoint(&self) -> bool {
        let state = self.state.borrow();
        state.checkpoint == CheckpointState::Stale
            || state.bytes_since_checkpoint >= WORTH_A_CHECKPOINT_BYTES
            || state.synced > state.checkpointed
    }

    pub(super) fn checkpoint_soon(self: &Rc<Self>) {
        if !self.state.borrow_mut().checkpointer.activate() {
            return;
        }
        let log = Rc::clone(self);
        runtime::spawn_background(async move {
            let _maintenance = log.maintenance.lock().await;
            log.state.borrow_mut().checkpointer.end();
            if let Err(error) = log.checkpoint_if_stale().await
                && log.failure().is_none()
            {
                warn!("a checkpoint has to wait: {error}");
            }
        });
    }

    pub(super) async fn checkpoint_if_stale(self: &Rc<Self>) -> Result<(), StorageError> {
        let is_stale = {
            let state = self.state.borrow();
            state.checkpoint == CheckpointState::Stale || state.checkpointed < state.contents.end
        };
        if is_stale {
            self.store_checkpoint(None).await
        } else {
            self.state.borrow().health.check()
        }
    }

    /// The caller holds the maintenance lock. With a `replacement`, this is what commits it.
    pub(super) async fn store_checkpoint(
        self: &Rc<Self>,
        replacement: Option<&Replacement>,
    ) -> Result<(), StorageError> {
        let mut checkpoint = {
            let mut state = self.state.borrow_mut();
            state.health.check()?;
            state.bytes_since_checkpoint = 0;
            state.checkpoint = CheckpointState::Current;
            Checkpoint::of(&state.contents, state.high_watermark)
        };
        replacement.inspect(|replacement| replacement.amend(&mut checkpoint));
        let (end, log) = (checkpoint.end, self.stored());
        self.state.borrow_mut().flush_counted_from = end;
        let stored = async {
            // A sync that began before the write would have to be done again.
            self.written_behind().await?;
            self.request_segment_sync(end);
            let is_synced = |state: &State| {
                state.directory != Directory::Missing && state.segments_synced >= end
            };
            self.wait_for(is_synced).await?;
            match self.is_closing.get() {
                true => checkpoint.store_together(self.disk(), &log).await,
                false => self.disk().run(move |disk| checkpoint.store(disk, &log.path)).await,
            }
        };
        match stored.await {
            Ok(segments) => {
                self.state.borrow_mut().checkpointed = end;
                if replacement.is_none() {
                    self.release_indexes(&segments[..segments.len() - 1]);
                }
                Ok(())
            }
            Err(error) => {
                self.state.borrow_mut().checkpoint = CheckpointState::Stale;
                self.failing_unless_shortage(Err(error))
            }
        }
    }

    /// Hands the indexes of sealed segments, which are now in their files, to the shard's cache.
    fn release_indexes(&self, sealed: &[Summary]) {
        for (segment, stored) in self.state.borrow_mut().contents.segments.iter_mut().zip(sealed) {
            if let Some(index) = segment.index.take() {
                segment.summary.index = stored.index;
                self.storage.keep_index(segment.id, index);
            }
        }
    }

    pub(super) fn failing_unless_shortage<T>(
        &self,
        result: Result<T, StorageError>,
    ) -> Result<T, StorageError> {
        if let Err(error) = &result
            && !error.is_shortage()
        {
            self.fail(error.clone());
        }
        result
    }

    /// Durably removes every batch that reaches `offset`. Nothing may be appended meanwhile.
    pub async fn truncate(self: &Rc<Self>, offset: Offset) -> Result<(), StorageError> {
        let _maintenance = self.maintenance.lock().await;
        if offset < self.start() { self.reset(offset).await } else { self.cut(offset).await }
    }

    async fn cut(self: &Rc<Self>, offset: Offset) -> Result<(), StorageError> {
        let cut = move |disk: &Disk, path: &Path, written: Offset| {
            recovery::truncate(disk, path, offset.min(written))
        };
        self.rebuild(offset, true, cut).await
    }

    /// Durably empties the log, and makes it start at `offset`.
    pub async fn restart_at(self: &Rc<Self>, offset: Offset) -> Result<(), StorageError> {
        let _maintenance = self.maintenance.lock().await;
        self.reset(offset).await
    }

    async fn reset(self: &Rc<Self>, offset: Offset) -> Result<(), StorageError> {
        self.rebuild(offset, false, move |disk, path, _| recovery::reset(disk, path, offset)).await
    }

    /// After a shortage, rolls back everything that was not readable and takes appends again.
    pub async fn repair(self: &Rc<Self>) -> Result<(), StorageError> {
        let _maintenance = self.maintenance.lock().await;
        self.roll_back().await
    }

    /// Does nothing unless the log has failed. The caller holds the maintenance lock.
    pub(super) async fn roll_back(self: &Rc<Self>) -> Result<(), StorageError> {
        let kept = self.readable_end().max(self.state.borrow().recovered_end);
        if self.failure().is_some() { self.cut(kept).await } else { Ok(()) }
    }

    /// `job` is given the log's directory, and the end of what is written there. The caller holds
    /// the maintenance lock.
    async fn rebuild(
        self: &Rc<Self>,
        end: Offset,
        keeps_start: bool,
        job: impl FnOnce(&Disk, &Path, Offset) -> Result<Recovered, StorageError> + Send + 'static,
    ) -> Result<(), StorageError> {
        self.state.borrow().health.check_unless_shortage()?;
        self.write_acknowledged().await.inspect_err(|error| self.fail(error.clone()))?;
        self.state.borrow().health.check_unless_shortage()?;
        self.begin(Phase::Rebuilding);
        let (stored, directory) = (self.stored(), self.state.borrow().directory);
        let written = self.state.borrow().written;
        let mut standing = Standing::Outside;
        let rebuilding = async {
            if directory == Directory::Missing {
                let stored = stored.clone();
                self.adopt_created(self.disk().run(move |disk| stored.create(disk)).await?);
            } else {
                self.renew_incarnation().await?;
            }
            // Until the cut, the log's ends are not those of its new incarnation.
            standing = std::mem::take(&mut self.state.borrow_mut().journal.standing);
            let entry = self.entry.borrow().clone();
            let job = move |disk: &Disk| {
                entry.map_or(Ok(()), |entry| entry.prepare_cut(disk, end))?;
                job(disk, &stored.path, written)
            };
            self.disk().run(job).await
        };
        let result = rebuilding.await.and_then(|recovered| self.adopt(recovered, keeps_start));
        self.state.borrow_mut().leave(Phase::Rebuilding);
        match &result {
            Ok(()) => {
                self.state.borrow_mut().journal.standing = standing;
                self.configure(self.settings());
                let wanted = self.state.borrow().sync_wanted;
                self.request_segment_sync(wanted);
            }
            Err(error) => self.fail(error.clone()),
        }
        result
    }

    fn adopt(&self, recovered: Recovered, keeps_start: bool) -> Result<(), StorageError> {
        let mut state = self.state.borrow_mut();
        state.health.check_unless_shortage()?;
        let mut new = State::new(recovered, state.settings);
        let end = new.contents.end;
        if keeps_start {
            // Segments that retention has deleted without a checkpoint are not missed.
            let is_missed = new.contents.start > state.contents.start;
            let damage = state.health.damage().or(new.health.damage().filter(|_| is_missed));
            new.health = Health::with_damage(damage.cloned());
            let start = state.contents.start.min(end);
            new.checkpoint =
                if start > new.contents.start { CheckpointState::Stale } else { state.checkpoint };
            new.contents.raise_start(start);
            new.high_watermark = state.high_watermark.clamp(new.contents.start, end);
            new.committed_before = state.committed_before.min(end);
            new.contents.producers.settle(new.high_watermark);
            new.readable = new.readable.max(state.readable.min(end));
        }
        if state.compaction == Compaction::Settled {
            new.contents.inherit_lineages(&state.contents);
        }
        // An earlier cut may have rolled in memory only, and a cut file never grows again.
        new.contents.roll();
        new.sync_wanted = state.sync_wanted.min(end);
        state.replace_with(new);
        Ok(())
    }

    /// Enters a phase that allows no reads.
    pub(super) fn begin(&self, phase: Phase) {
        self.state.borrow_mut().enter(phase);
        self.close_files();
    }

    /// A read in progress starts again.
    pub(super) fn close_files(&self) {
        let mut state = self.state.borrow_mut();
        state.generation += 1;
        state.contents.segments.iter().for_each(|segment| self.storage.forget(segment.id));
    }

    pub(super) async fn idle(&self) {
        let is_idle = || {
            let state = self.state.borrow();
            !state.has_io_in_flight() && state.phase() != Phase::Rebuilding
        };
        self.changed.until(is_idle).await;
    }

    /// Makes everything durable, and stores a checkpoint if there is room, so that the next start
    /// reads no batch. Nothing may be appended.
    pub async fn close(self: &Rc<Self>) -> Result<(), StorageError> {
        let result = async {
            let _maintenance = self.maintenance.lock().await;
            self.roll_back().await?;
            self.is_closing.set(true);
            self.checkpoint_if_stale().await
        };
        let result = result.await;
        self.fail(StorageError::Closed);
        self.idle().await;
        if if_there_is_room(result)?.is_some() {
            return Ok(());
        }
        let is_synced = self.state.borrow().synced >= self.readable_end();
        if is_synced { Ok(()) } else { self.sync_with_journals().await }
    }

    /// For a log that the image does not assign here. Returns once its name is free. Its files
    /// are removed in the background, unless no image has ever assigned it: those are set aside.
    pub async fn delete(&self) -> Result<(), StorageError> {
        self.fail(StorageError::Closed);
        let _maintenance = self.maintenance.lock().await;
        self.idle().await;
        self.begin(Phase::Rearranging);
        self.entry.take();
        let (stored, origin) = (self.stored(), self.state.borrow().origin);
        let result = match origin {
            Origin::Assigned => stored.delete(self.disk()).await,
            Origin::Unknown => if_there_is_room(stored.set_aside(self.disk()).await).map(|moved| {
                let path = moved.unwrap_or(stored.path.to_path_buf());
                warn!(partition = %stored.name, ?path, "set aside a log that the cluster does not know");
            }),
        };
        let mut state = self.state.borrow_mut();
        state.leave(Phase::Rearranging);
        if result.is_ok() {
            state.journal.standing = Standing::Outside;
        }
        self.changed.notify();
        self.tell_journal();
        result
    }
}
