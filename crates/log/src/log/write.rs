//! Appending: one write is in flight, and the batches that arrive meanwhile share the next.

use std::rc::Rc;

use bytes::Bytes;
use kring_runtime::{self as runtime, File};
use kring_wire::ids::{LogEnd, Offset};
use kring_wire::{Batch, BatchHeader};

use super::Log;
use super::state::{CheckpointState, Directory, Phase, State};
use crate::StorageError;
use crate::error::During;
use crate::segment::SegmentId;
use crate::tail::TailBatch;

/// A batch up to this size is copied into the tail; a larger one is cheaper to send from its file.
const KEPT_BATCH_BYTES: usize = 16 << 10;
/// Writeback is started in steps of this size, so that dirty pages never pile up into a stall.
const WRITEBACK_BYTES: u64 = 8 << 20;
/// About the most that recovery has to read of one log.
const CHECKPOINT_BYTES: u64 = 256 << 20;

/// Adjacent batches of one segment.
pub(super) struct Write {
    segment: SegmentId,
    base: Offset,
    position: u64,
    buffers: Vec<Bytes>,
    size: u64,
    end: LogEnd,
}

impl Log {
    /// Appends a batch that has its offsets, which start at or after the assigned end.
    pub fn append(self: &Rc<Self>, batch: Batch, now_ms: i64) -> Result<(), StorageError> {
        let is_kept = self.storage.keeps_batches && batch.header.size <= KEPT_BATCH_BYTES;
        self.push(batch, is_kept, now_ms)
    }

    /// The same for a batch that is unlikely to be read soon, and so is not kept in memory.
    pub fn append_unread(self: &Rc<Self>, batch: Batch, now_ms: i64) -> Result<(), StorageError> {
        self.push(batch, false, now_ms)
    }

    fn push(self: &Rc<Self>, batch: Batch, is_kept: bool, now_ms: i64) -> Result<(), StorageError> {
        let mut guard = self.state.borrow_mut();
        let state = &mut *guard;
        state.health.check()?;
        let (header, from) = (batch.header, state.contents.end);
        assert!(header.base_offset >= from, "offsets only rise");
        if state.must_roll_for(&header) {
            state.contents.roll();
            state.checkpoint = CheckpointState::Stale;
        }
        if !state.contents.active().can_index(&header) {
            let fault = format!("offset {} is too far beyond its end", header.base_offset);
            return Err(StorageError::damaged(&self.stored().path, fault));
        }
        let position = state.contents.push(&batch, state.settings.index_interval_bytes, now_ms);
        state.bytes_since_checkpoint += header.size as u64;

        let bytes = is_kept.then(|| batch.to_bytes());
        let buffers = &mut state.write_ending_at(position, &header).buffers;
        match &bytes {
            Some(whole) => buffers.push(whole.clone()),
            None => buffers.extend([Bytes::copy_from_slice(&header.encode()), batch.body]),
        }
        let tail_batch = TailBatch {
            from,
            until: header.next_offset(),
            segment: state.contents.active().base(),
            position: position as u32,
            size: header.size as u32,
            appended_ms: now_ms,
            bytes,
        };
        self.storage.tails.push(&self.tail.borrow(), tail_batch);
        let rolled = position == 0 && state.contents.segments.len() > 1;
        let wants_checkpoint = rolled || state.bytes_since_checkpoint >= CHECKPOINT_BYTES;
        drop(guard);

        self.sync_if_due(from);
        self.start_writer();
        if wants_checkpoint {
            self.checkpoint_soon();
        }
        Ok(())
    }

    pub(super) fn start_writer(self: &Rc<Self>) {
        let mut state = self.state.borrow_mut();
        if state.phase() == Phase::Held || !state.writer.activate() {
            return;
        }
        drop(state);
        let log = Rc::clone(self);
        runtime::spawn(async move {
            let result = log.write_queue().await;
            log.state.borrow_mut().writer.end();
            match result {
                Ok(()) => log.changed.notify(),
                Err(error) => log.fail(error),
            }
        });
    }

    async fn write_queue(self: &Rc<Self>) -> Result<(), StorageError> {
        if self.state.borrow().directory == Directory::Missing {
            let stored = self.stored();
            let entry =
                self.storage.disk.run_in_background(move |disk| stored.create(disk)).await?;
            self.entry.replace(entry);
            self.state.borrow_mut().directory = Directory::Synced;
        }
        loop {
            let Some(write) = self.state.borrow_mut().next_write() else { return Ok(()) };
            self.write(write).await?;
            self.start_syncer();
            self.progress();
        }
    }

    async fn write(&self, write: Write) -> Result<(), StorageError> {
        let Write { segment, base, position, buffers, size, end } = write;
        let file = match position {
            0 => self.create_segment(segment, base).await?,
            _ => self.segment_file(segment, base).await?,
        };
        self.storage.disk.write_all(&file, || self.segment_path(base), position, buffers).await?;

        let mut state = self.state.borrow_mut();
        state.health.check()?;
        let place = state.contents.place_of(base);
        state.contents.segments[place].written = position + size;
        state.written = end.offset;
        self.with_entry(|entry| entry.set_written(end));
        let full_steps = (position + size) / WRITEBACK_BYTES * WRITEBACK_BYTES;
        if full_steps > position {
            let from = position / WRITEBACK_BYTES * WRITEBACK_BYTES;
            self.start_writeback(file, from, (full_steps - from) as u32);
        }
        Ok(())
    }

    async fn create_segment(&self, id: SegmentId, base: Offset) -> Result<File, StorageError> {
        let path = self.segment_path(base);
        let file = File::open_or_create(&path).await.during("create", &path)?;
        self.storage.keep_file(id, file.clone());
        self.state.borrow_mut().directory = Directory::Unsynced;
        Ok(file)
    }

    /// Skipped when the disk is already behind; the kernel then writes the pages in its own time.
    fn start_writeback(&self, file: File, position: u64, length: u32) {
        let storage = Rc::clone(&self.storage);
        runtime::spawn_background(async move {
            if let Ok(_slot) = storage.sync_slots.try_acquire() {
                file.start_writeback(position, length).await;
            }
        });
    }
}

impl State {
    fn next_write(&mut self) -> Option<Write> {
        if self.phase() == Phase::Held { None } else { self.queue.pop_front() }
    }

    /// Follows a change of the segments' ids.
    pub(super) fn renew_queued_ids(&mut self) {
        for write in &mut self.queue {
            write.segment = self.contents.segments[self.contents.place_of(write.base)].id;
        }
    }

    fn must_roll_for(&self, batch: &BatchHeader) -> bool {
        let (active, settings) = (self.contents.active(), &self.settings);
        let summary = &active.summary;
        let age_ms = batch.max_timestamp.saturating_sub(summary.first_timestamp);
        summary.size + batch.size as u64 > settings.segment_bytes
            || (summary.first_timestamp >= 0 && age_ms > settings.segment_ms)
            || !active.can_index(batch)
            || active.index.as_ref().is_some_and(|it| it.is_full(settings.segment_index_bytes))
    }

    /// The queued write that `batch`, at `position` of the active segment, is now the end of.
    fn write_ending_at(&mut self, position: u64, batch: &BatchHeader) -> &mut Write {
        let active = self.contents.active();
        let end = LogEnd { epoch: batch.leader_epoch, offset: batch.next_offset() };
        let joins = |write: &Write| {
            write.segment == active.id && write.buffers.len() + 2 <= File::MAX_BUFFERS
        };
        if !self.queue.back().is_some_and(joins) {
            let (segment, base, buffers) = (active.id, active.base(), Vec::new());
            self.queue.push_back(Write { segment, base, position, buffers, size: 0, end });
        }
        let write = self.queue.back_mut().expect("one was found or added");
        write.size += batch.size as u64;
        write.end = end;
        write
    }
}
