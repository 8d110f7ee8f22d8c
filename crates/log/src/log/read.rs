//! Reading: finds whole batches, and answers with where they are instead of their bytes.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use kring_runtime::{DescriptorSlot, FileRange, Piece, boxed};
use kring_wire::ids::Offset;
use kring_wire::{Batch, BatchError};
use smallvec::SmallVec;

use super::Log;
use crate::StorageError;
use crate::error::During;
use crate::segment::SegmentId;
use crate::tail::{Limit, MEMORY_REPLY_BYTES, Span};

/// How long a written page is taken to stay in the page cache.
const RESIDENT_MS: i64 = 5_000;

pub(super) type Pieces = SmallVec<[Piece; 2]>;

/// Whole, adjacent batches of one segment.
#[derive(Debug, Default)]
pub struct Records {
    /// If some are in a file, those come first.
    pub pieces: Pieces,
    pub size: usize,
    /// No record in them has this offset or a higher one, and reading goes on from here.
    pub until: Offset,
}

impl Records {
    pub(super) fn none(until: Offset) -> Self {
        Self { until, ..Self::default() }
    }
}

impl Log {
    /// Reads from the batch that holds `offsets.start`, up to `offsets.end` or the readable end.
    /// With `at_least_one`, the first batch is returned even if it is above `max_bytes`.
    /// A read from a file waits until replies may keep one more open.
    pub async fn read(
        &self,
        offsets: Range<Offset>,
        max_bytes: usize,
        at_least_one: bool,
        now_ms: i64,
    ) -> Result<Records, StorageError> {
        let slot = async || Some(self.disk().reply_files().take().await);
        let records = self.read_with(offsets, (max_bytes, at_least_one), now_ms, slot).await?;
        Ok(records.expect("it has waited"))
    }

    /// The same, but it gives nothing instead of waiting. That is for a reader that holds other
    /// files meanwhile, since two such could wait for each other.
    pub async fn try_read(
        &self,
        offsets: Range<Offset>,
        max_bytes: usize,
        at_least_one: bool,
        now_ms: i64,
    ) -> Result<Option<Records>, StorageError> {
        let slot = async || self.disk().reply_files().try_take();
        self.read_with(offsets, (max_bytes, at_least_one), now_ms, slot).await
    }

    async fn read_with(
        &self,
        offsets: Range<Offset>,
        (bytes, first_batch_is_exempt): (usize, bool),
        now_ms: i64,
        take_slot: impl AsyncFnOnce() -> Option<DescriptorSlot>,
    ) -> Result<Option<Records>, StorageError> {
        let limit =
            || Limit { until: offsets.end.min(self.readable_end()), bytes, first_batch_is_exempt };
        if let Some(records) = self.read_memory(offsets.start, limit(), now_ms) {
            return Ok(Some(records));
        }
        let read_files = async || {
            let Some(slot) = take_slot().await else { return Ok(None) };
            let read = async || self.read_files(offsets.start, limit(), now_ms).await;
            let mut records = self.consistently(read).await?;
            if let Some(Piece::File(range)) = records.pieces.first_mut() {
                range.slot = Some(slot);
            }
            Ok(Some(records))
        };
        boxed(read_files).await
    }

    /// Like [`Log::read`] for the broker's own use: at least one batch, in memory and checked.
    pub async fn read_batches(
        &self,
        offsets: Range<Offset>,
        max_bytes: usize,
    ) -> Result<Vec<Batch>, StorageError> {
        self.consistently(async || {
            let until = offsets.end.min(self.readable_end());
            let limit = Limit { until, bytes: max_bytes, first_batch_is_exempt: true };
            let records = match self.read_memory(offsets.start, limit, 0) {
                Some(records) => records,
                None => Box::pin(self.read_files(offsets.start, limit, 0)).await?,
            };
            load_batches(&self.stored().path, records).await
        })
        .await
    }

    /// Repeats `attempt` until no segment has gone away under it, and notes the damage that it met.
    pub(super) async fn consistently<T>(
        &self,
        attempt: impl AsyncFn() -> Result<T, StorageError>,
    ) -> Result<T, StorageError> {
        loop {
            self.changed.until(|| self.state.borrow().phase().allows_reads()).await;
            let generation = self.state.borrow().generation;
            let result = attempt().await;
            if generation == self.state.borrow().generation {
                return match result {
                    Err(error) => Err(Box::pin(self.note_if_damage(error)).await),
                    sound => sound,
                };
            }
        }
    }

    /// The common read, of a few batches at the end.
    fn read_memory(&self, from: Offset, limit: Limit, now_ms: i64) -> Option<Records> {
        let mut state = self.state.borrow_mut();
        state.last_read_ms = state.last_read_ms.max(now_ms);
        if !(self.storage.settings.reads_memory && state.phase().allows_reads()) {
            return None;
        }
        let Span { segment, positions, until, .. } = state.tail.find(from, limit)?;
        state.tail.note_read(until);
        let size = (positions.end - positions.start) as usize;
        if size > MEMORY_REPLY_BYTES {
            return None;
        }
        let (mut pieces, mut found) = (Pieces::new(), 0);
        for bytes in state.tail.slices(segment, positions) {
            found += bytes.len();
            pieces.push(Piece::Memory(bytes));
        }
        (found == size).then_some(Records { pieces, size, until })
    }

    async fn read_files(
        &self,
        mut from: Offset,
        limit: Limit,
        now_ms: i64,
    ) -> Result<Records, StorageError> {
        if from >= limit.until {
            return Ok(Records::none(from));
        }
        if !self.storage.settings.reads_memory {
            // A log that cannot write is read from memory all the same.
            _ = self.written_behind().await;
        }
        // What may come from the disk again has its headers checked.
        let span = self.state.borrow_mut().tail.find(from, limit);
        if let Some(span) = span.filter(|span| now_ms - span.appended_ms < RESIDENT_MS) {
            let id = self.state.borrow().contents.segment_at(span.segment).id;
            let size = (span.positions.end - span.positions.start) as usize;
            let pieces = self.pieces(id, span.segment, span.positions, true).await?;
            return Ok(Records { pieces, size, until: span.until });
        }
        while from < limit.until
            && let Some(segment) = self.reader_from(from).await?
        {
            match segment.find_offset(from).await? {
                Some((position, first)) => return segment.read(from, position, first, limit).await,
                // Compaction has removed the rest of this segment.
                None => from = segment.until.max(from.next()),
            }
        }
        Ok(Records::none(limit.until))
    }

    /// Written bytes of a segment: in its file, and in memory those that are not there yet.
    pub(super) async fn pieces(
        &self,
        id: SegmentId,
        base: Offset,
        Range { start, end }: Range<u64>,
        resident: bool,
    ) -> Result<Pieces, StorageError> {
        let (stored, mut pieces) = {
            let tail = &mut self.state.borrow_mut().tail;
            let stored = tail.stored_bytes_of(base).unwrap_or(end).clamp(start, end);
            (stored, tail.slices(base, stored..end).map(Piece::Memory).collect::<Pieces>())
        };
        if start < stored {
            let (file, length) = (self.segment_file(id, base).await?, (stored - start) as usize);
            let range = FileRange { file, position: start, length, resident, slot: None };
            pieces.insert(0, Piece::File(range));
        }
        Ok(pieces)
    }

    /// The same in one buffer.
    pub(super) async fn read_bytes(
        &self,
        id: SegmentId,
        base: Offset,
        positions: Range<u64>,
    ) -> Result<Bytes, StorageError> {
        let mut parts = Vec::new();
        for piece in self.pieces(id, base, positions, false).await? {
            match load(piece).await {
                Ok(bytes) => parts.push(bytes),
                failed => return failed.during("read", &self.segment_path(base)),
            }
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() })
    }
}

async fn load(piece: Piece) -> std::io::Result<Bytes> {
    match piece {
        Piece::Framing(bytes) | Piece::Memory(bytes) => Ok(bytes),
        Piece::File(range) => range.file.read_exact_at(range.position, range.length).await,
    }
}

/// No checksum covers a batch's length or its first offset, so they must fit their neighbours.
async fn load_batches(log: &Path, records: Records) -> Result<Vec<Batch>, StorageError> {
    let (mut batches, mut next) = (Vec::new(), Offset(0));
    for piece in records.pieces {
        let mut bytes = load(piece).await.during("read", log)?;
        while !bytes.is_empty() {
            let batch =
                Batch::split_from(&mut bytes).and_then(|it| it.ok_or(BatchError::Truncated));
            let batch = batch.map_err(|fault| StorageError::damaged(log, fault))?;
            let first = batch.header.base_offset;
            if first < next || batch.header.next_offset() > records.until {
                return Err(StorageError::damaged(log, format!("offset {first} is out of order")));
            }
            next = batch.header.next_offset();
            batches.push(batch);
        }
    }
    Ok(batches)
}
