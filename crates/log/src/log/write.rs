//! Appending, and writing the tail to the segments.
//!
//! A small batch goes into the journal, and its segment gets it later, with many others. Any other
//! batch is written to its segment at once. One such write is in flight, and the batches that
//! arrive meanwhile share the next.

use std::rc::Rc;

use kring_runtime::{self as runtime, File};
use kring_wire::ids::Offset;
use kring_wire::{Batch, BatchHeader};

use super::Log;
use super::journal::Standing;
use super::state::{CheckpointState, Directory, Phase, State};
use crate::checkpoint::Checkpoint;
use crate::error::During;
use crate::incarnation::Incarnation;
use crate::manifest::Entry;
use crate::segment::SegmentId;
use crate::tail::{Place, Write};
use crate::{Disk, StorageError};

/// Above this, copying a batch twice costs more than a write of its own.
const SMALL_BATCH_BYTES: usize = 16 << 10;
/// The same for one that is to be synced, and would need a sync of its own too.
const SMALL_SYNCED_BATCH_BYTES: usize = 64 << 10;
/// A log writes its journalled batches without being asked once they take this much.
const WRITE_BEHIND_BYTES: usize = 64 << 10;
/// Such writes take turns, so that smaller ones never queue behind many.
const LARGE_WRITE_BYTES: usize = 128 << 10;
/// A log that nobody has read for so long keeps nothing in memory that its segments have.
const READER_GONE_MS: i64 = 5_000;
/// About the most that recovery has to read of one log.
const CHECKPOINT_BYTES: u64 = 256 << 20;

impl Log {
    /// Asks for the memory that an append of so many bytes will touch, beside the log's own.
    pub fn prefetch_for_append(&self, batch_bytes: usize) {
        let state = self.state.borrow();
        state.tail.prefetch(batch_bytes);
        state.contents.prefetch();
        self.with_entry(Entry::prefetch);
    }

    /// Appends a batch that has its offsets, which start at or after the assigned end.
    pub fn append(self: &Rc<Self>, batch: Batch, now_ms: i64) -> Result<(), StorageError> {
        let mut guard = self.state.borrow_mut();
        let state = &mut *guard;
        state.health.check()?;
        let (header, from) = (batch.header, state.contents.end);
        assert!(header.base_offset >= from, "offsets only rise");
        if state.must_roll_for(&header) {
            state.contents.roll();
            state.checkpoint = CheckpointState::Stale;
            if !state.contents.active().can_index(&header) {
                let fault = format!("offset {} is too far beyond its end", header.base_offset);
                return Err(StorageError::damaged(&self.stored().path, fault));
            }
        }
        let position = state.contents.push(&batch, state.settings.index_interval_bytes, now_ms);
        let place = Place { segment: state.contents.active().base(), position, from, now_ms };
        state.bytes_since_checkpoint += header.size as u64;

        let is_journalled = if header.size <= state.small_batch_bytes() {
            self.push_small(state, &batch, place)
        } else {
            state.tail.push_large(batch, place);
            false
        };
        if !is_journalled {
            state.bypass_journal();
        } else if state.tail.added_bytes() >= WRITE_BEHIND_BYTES {
            state.write_wanted = state.contents.end;
        }
        let wants_write = state.in_segments < state.write_wanted;
        let rolled = position == 0 && state.contents.segments.len() > 1;
        let wants_checkpoint = rolled || state.bytes_since_checkpoint >= CHECKPOINT_BYTES;
        drop(guard);

        self.sync_if_due(from);
        if wants_write {
            self.start_writer();
        }
        if wants_checkpoint {
            self.checkpoint_soon();
        }
        Ok(())
    }

    /// Starts to write all that was appended to its segments.
    pub(super) fn write_behind(&self) {
        let mut state = self.state.borrow_mut();
        state.write_wanted = state.contents.end;
        drop(state);
        self.start_writer();
    }

    /// Waits until all that was appended is in its segments.
    pub async fn written_behind(&self) -> Result<(), StorageError> {
        let end = self.assigned_end();
        self.write_behind();
        self.wait_for(|state| state.in_segments >= end.min(state.contents.end)).await
    }

    pub(super) fn start_writer(&self) {
        let mut state = self.state.borrow_mut();
        if !(state.has_something_to_write() && state.writer.activate()) {
            return;
        }
        drop(state);
        let log = self.shared();
        runtime::spawn(async move {
            let result = log.write_what_is_wanted().await;
            log.state.borrow_mut().writer.end();
            match result {
                Ok(()) => log.changed.notify(),
                Err(error) => log.fail(error),
            }
        });
    }

    async fn write_what_is_wanted(&self) -> Result<(), StorageError> {
        if self.state.borrow().directory == Directory::Missing {
            Box::pin(self.create_directory()).await?;
        }
        while self.state.borrow().has_something_to_write() {
            let write = self.state.borrow_mut().next_write();
            match write {
                Some(write) => self.write(write).await?,
                None => Box::pin(self.renew_incarnation()).await?,
            }
            self.start_syncer();
            self.progress();
            self.tell_journal();
        }
        Ok(())
    }

    async fn create_directory(&self) -> Result<(), StorageError> {
        let stored = self.stored();
        let entry = self.disk().run_in_background(move |disk| stored.create_unsynced(disk)).await?;
        self.stored().sync_created(self.disk(), entry.as_ref()).await?;
        self.adopt_created(entry);
        Ok(())
    }

    /// Gives a log what it needs from its first batch on. The segment's first sync covers these names.
    async fn prepare_segment(&self, base: Offset) -> Result<(), StorageError> {
        let (path, is_first) = (self.stored().path, base == Offset(0));
        let is_outside = self.state.borrow().journal.standing == Standing::Outside;
        if !(is_first || is_outside) {
            return Ok(());
        }
        let prepare = move |_: &Disk| {
            is_first.then(|| Checkpoint::ensure_first(&path)).transpose()?;
            if is_outside { Incarnation::create(&path) } else { Ok(None) }
        };
        if let Some(incarnation) = self.disk().run(prepare).await? {
            self.state.borrow_mut().journal.standing = Standing::Current(incarnation);
        }
        Ok(())
    }

    /// Writes what a log that has failed has left in the journal. The caller holds the maintenance
    /// lock, and nothing may be appended.
    pub(super) async fn write_acknowledged(&self) -> Result<(), StorageError> {
        self.write_behind();
        self.idle().await;
        self.state.borrow().health.check_unless_mendable()?;
        loop {
            let Some(write) = self.state.borrow_mut().next_write() else { return Ok(()) };
            self.write(write).await?;
        }
    }

    async fn write(&self, write: Write) -> Result<(), StorageError> {
        let _turn = match write.size() {
            ..=LARGE_WRITE_BYTES => None,
            bytes => {
                Some(self.storage.turn_for_large_write(self.stored().log_directory(), bytes).await)
            }
        };
        let Write { segment: base, positions, end, mut buffers } = write;
        let id = self.state.borrow().contents.segment_at(base).id;
        let file = match positions.start {
            0 => Box::pin(self.create_segment(id, base)).await?,
            _ => self.segment_file(id, base).await?,
        };
        let path = || self.segment_path(base);
        self.storage.disk.write_all(&file, path, positions.start, &mut buffers).await?;

        let mut state = self.state.borrow_mut();
        if state.health.failure().is_none() {
            self.note_written(&mut state, end, base, positions.end);
        }
        let in_segments = end.offset.min(state.written);
        let idle_ms =
            state.contents.active().summary.appended_ms.saturating_sub(state.last_read_ms);
        let is_kept = idle_ms < READER_GONE_MS;
        let charge = state.tail.note_stored(in_segments, is_kept);
        state.in_segments = in_segments;
        drop(state);
        match is_kept {
            true => self.storage.tails.keep(self.this.clone(), in_segments, charge),
            false => self.evict_before(in_segments),
        }

        self.write_back(id, file, positions, is_kept);
        Ok(())
    }

    pub(crate) fn evict_before(&self, offset: Offset) {
        self.state.borrow_mut().tail.evict_before(offset);
    }

    async fn create_segment(&self, id: SegmentId, base: Offset) -> Result<File, StorageError> {
        self.prepare_segment(base).await?;
        let path = self.segment_path(base);
        let file =
            File::open_or_create(&path, self.disk().files()).await.during("create", &path)?;
        self.storage.keep_file(id, file.clone());
        self.state.borrow_mut().directory = Directory::Unsynced;
        Ok(file)
    }
}

impl State {
    fn has_something_to_write(&self) -> bool {
        (self.in_segments < self.write_wanted || self.directory == Directory::Missing)
            && self.health.failure().is_none()
            && self.phase() != Phase::Held
    }

    /// Gives nothing if the log needs a new incarnation first.
    fn next_write(&mut self) -> Option<Write> {
        let is_stale = matches!(self.journal.standing, Standing::Stale);
        self.tail.next_write(if is_stale { self.recovered_end } else { self.contents.end })
    }

    fn small_batch_bytes(&self) -> usize {
        if self.settings.flush_messages == 1 { SMALL_SYNCED_BATCH_BYTES } else { SMALL_BATCH_BYTES }
    }

    fn must_roll_for(&self, batch: &BatchHeader) -> bool {
        let (active, settings) = (self.contents.active(), &self.settings);
        let summary = &active.summary;
        let age_ms = batch.max_timestamp.saturating_sub(summary.first_timestamp);
        summary.size + batch.size as u64 > settings.segment_bytes
            || (summary.first_timestamp >= 0 && age_ms > settings.segment_ms)
            || !active.can_index(batch)
            || active.has_full_index(settings.segment_index_bytes)
    }
}
