//! Reading: finds whole batches, and answers with where they are instead of their bytes.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use kring_runtime::{FileRange, Piece};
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

/// What a read does when replies keep too many files open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortage {
    /// It gives nothing.
    Skip,
    /// It copies the records into memory.
    Copy,
    /// The same once half of those files are open. That is for a reader that cannot be closed if
    /// it stops taking its records.
    CopyEarly,
}

impl Records {
    pub(super) fn none(until: Offset) -> Self {
        Self { until, ..Self::default() }
    }
}

impl Log {
    /// Reads from the batch that holds `offsets.start`, up to `offsets.end` or the readable end.
    /// With `at_least_one`, the first batch is returned even if it is above `max_bytes`.
    pub async fn read(
        &self,
        offsets: Range<Offset>,
        max_bytes: usize,
        at_least_one: bool,
        now_ms: i64,
    ) -> Result<Records, StorageError> {
        self.read_or(Shortage::CopyEarly, offsets, max_bytes, at_least_one, now_ms).await
    }

    /// No read waits for replies to close their files, since those may be waiting for it.
    pub async fn read_or(
        &self,
        shortage: Shortage,
        offsets: Range<Offset>,
        max_bytes: usize,
        at_least_one: bool,
        now_ms: i64,
    ) -> Result<Records, StorageError> {
        let limit = || Limit {
            until: offsets.end.min(self.readable_end()),
            bytes: max_bytes,
            first_batch_is_exempt: at_least_one,
        };
        if let Some(records) = self.read_memory(offsets.start, limit(), now_ms) {
            return Ok(records);
        }
        let budget = self.disk().reply_files();
        let slot =
            budget.try_take().filter(|_| shortage != Shortage::CopyEarly || !budget.is_short());
        if slot.is_none() && shortage == Shortage::Skip {
            return Ok(Records::none(offsets.start));
        }
        let read = async || {
            let mut records = self.read_files(offsets.start, limit(), now_ms).await?;
            match records.pieces.first_mut() {
                Some(Piece::File(range)) if slot.is_some() => range.slot.clone_from(&slot),
                Some(piece @ Piece::File(_)) => {
                    let bytes = load(piece.clone()).await.during("read", &self.stored().path)?;
                    *piece = Piece::Memory(bytes);
                }
                _ => {}
            }
            Ok(records)
        };
        Box::pin(self.consistently(read)).await
    }

    /// Like [`Log::read`] for the broker's own use: at least one batch, in memory and checked.
    pub async fn read_batches(
        &self,
        offsets: Range<Offset>,
        max_bytes: usize,
    ) -> Result<Vec<Batch>, StorageError> {
        self.consistently(async || {
            let records = self.read(offsets.clone(), max_bytes, true, 0).await?;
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
