//! Reading: finds whole batches, and answers with where they are instead of their bytes.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use kring_runtime::{self as runtime, File, FileRange, Piece};
use kring_wire::ids::Offset;
use kring_wire::{BATCH_HEADER_BYTES, Batch, BatchError, BatchHeader};
use smallvec::SmallVec;

use super::Log;
use crate::StorageError;
use crate::error::During;
use crate::index::Index;
use crate::scan::load_index;
use crate::segment::Summary;
use crate::tail::place_in;

/// Above this, sending from the file costs less than copying from memory.
const MEMORY_REPLY_BYTES: usize = 64 << 10;
/// How long a written page is taken to stay in the page cache.
const RESIDENT_MS: i64 = 5_000;
/// Reaches the next index entry in one read, at the default interval.
const SCAN_BYTES: u64 = 4096 + 2 * BATCH_HEADER_BYTES as u64;

/// Whole, adjacent batches of one segment.
#[derive(Debug, Default)]
pub struct Records {
    pub pieces: SmallVec<[Piece; 1]>,
    pub size: usize,
    /// No record in them has this offset or a higher one, and reading goes on from here.
    pub until: Offset,
}

/// What a read may return.
#[derive(Clone, Copy)]
struct Limit {
    until: Offset,
    bytes: usize,
    first_batch_is_exempt: bool,
}

impl Limit {
    fn allows(&self, size_so_far: usize, batch_size: usize) -> bool {
        size_so_far + batch_size <= self.bytes || (size_so_far == 0 && self.first_batch_is_exempt)
    }
}

/// A segment as it was when a read began.
pub(super) struct SegmentReader<'a> {
    log: &'a Log,
    pub summary: Summary,
    pub written: u64,
    /// The end of what is written in it.
    pub until: Offset,
    pub file: File,
    /// Absent for the active segment, whose index would be copied by the next append if shared.
    sealed_index: Option<Arc<Index>>,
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
        let from = offsets.start;
        self.consistently(async || {
            let until = offsets.end.min(self.readable_end());
            let limit = Limit { until, bytes: max_bytes, first_batch_is_exempt: at_least_one };
            if from >= until {
                return Ok(Records { until: from, ..Records::default() });
            }
            match self.read_tail(from, limit, now_ms).await? {
                Some(records) => Ok(records),
                None => Box::pin(self.read_segments(from, limit)).await,
            }
        })
        .await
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

    async fn read_tail(
        &self,
        from: Offset,
        limit: Limit,
        now_ms: i64,
    ) -> Result<Option<Records>, StorageError> {
        let mut records = Records { until: from, ..Records::default() };
        let (id, base, position) = {
            let (state, tail) = (self.state.borrow(), self.tail.borrow());
            let tail = tail.borrow();
            let place = place_in(&tail, from);
            let Some(first) = tail.get(place).filter(|first| first.from <= from) else {
                return Ok(None);
            };
            let mut count = 0;
            for batch in tail.range(place..) {
                let fits =
                    batch.until <= limit.until && limit.allows(records.size, batch.size as usize);
                if !fits || batch.segment != first.segment {
                    break;
                }
                (records.size, records.until) = (records.size + batch.size as usize, batch.until);
                count += 1;
            }
            let batches = tail.range(place..place + count);
            if records.size <= MEMORY_REPLY_BYTES && batches.clone().all(|it| it.bytes.is_some()) {
                records.pieces =
                    batches.flat_map(|it| it.bytes.clone()).map(Piece::Memory).collect();
                return Ok(Some(records));
            }
            let segment = &state.contents.segments[state.contents.place_of(first.segment)];
            // What may come from the disk again has its headers checked.
            if segment.base() != first.segment || now_ms - first.appended_ms >= RESIDENT_MS {
                return Ok(None);
            }
            (segment.id, first.segment, first.position.into())
        };
        if records.size > 0 {
            let file = self.segment_file(id, base).await?;
            let range = FileRange { file, position, length: records.size, resident: true };
            records.pieces.push(Piece::File(range));
        }
        Ok(Some(records))
    }

    async fn read_segments(&self, mut from: Offset, limit: Limit) -> Result<Records, StorageError> {
        while from < limit.until
            && let Some(segment) = self.reader_from(from).await?
        {
            match segment.find_offset(from).await? {
                Some((position, first)) => return segment.read(from, position, first, limit).await,
                // Compaction has removed the rest of this segment.
                None => from = segment.until.max(from.next()),
            }
        }
        Ok(Records { until: limit.until, ..Records::default() })
    }

    /// The first segment that holds data and could hold `offset` or a later one.
    pub(super) async fn reader_from(
        &self,
        offset: Offset,
    ) -> Result<Option<SegmentReader<'_>>, StorageError> {
        let (id, summary, written, until, is_held) = {
            let state = self.state.borrow();
            let contents = &state.contents;
            let mut places = contents.place_of(offset)..contents.segments.len();
            let Some(place) = places.find(|&place| contents.segments[place].written > 0) else {
                return Ok(None);
            };
            let (segment, until) = (&contents.segments[place], contents.end_of(place));
            let until = until.min(state.written);
            (segment.id, segment.summary, segment.written, until, segment.index.is_some())
        };
        let mut sealed_index = self.storage.index(id);
        if !is_held && sealed_index.is_none() {
            let path = self.stored().path;
            let load = self.storage.disk.run(move |disk| load_index(disk, &path, summary));
            let index = Arc::new(load.await?);
            self.storage.keep_index(id, Arc::clone(&index));
            sealed_index = Some(index);
        }
        let file = self.segment_file(id, summary.base).await?;
        Ok(Some(SegmentReader { log: self, summary, written, until, file, sealed_index }))
    }
}

/// No checksum covers a batch's length or its first offset, so they must fit their neighbours.
async fn load_batches(log: &Path, records: Records) -> Result<Vec<Batch>, StorageError> {
    let (mut batches, mut next) = (Vec::new(), Offset(0));
    for piece in records.pieces {
        let mut bytes = match piece {
            Piece::Framing(bytes) | Piece::Memory(bytes) => bytes,
            Piece::File(FileRange { file, position, length, .. }) => {
                file.read_exact_at(position, length).await.during("read", log)?
            }
        };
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

impl SegmentReader<'_> {
    /// A position from the index. An index that has gone meanwhile gives 0, which is only slower.
    pub fn look_up(&self, look_up: impl FnOnce(&Index) -> u64) -> u64 {
        let state = self.log.state.borrow();
        let segment = &state.contents.segments[state.contents.place_of(self.summary.base)];
        let current = (segment.base() == self.summary.base)
            .then(|| segment.index.clone().or_else(|| self.log.storage.index(segment.id)));
        self.sealed_index.clone().or(current.flatten()).map_or(0, |index| look_up(&index))
    }

    /// The batch that holds `offset`, or the first after it.
    pub async fn find_offset(
        &self,
        offset: Offset,
    ) -> Result<Option<(u64, BatchHeader)>, StorageError> {
        let base = self.summary.base;
        let start = self.look_up(|index| index.position_for_offset(offset - base - 1));
        let (mut expected, mut is_adjacent) = ((start == 0).then_some(base), false);
        let reaches = |_, batch: &BatchHeader| {
            is_adjacent = expected.replace(batch.next_offset()) == Some(batch.base_offset);
            batch.last_offset() >= offset
        };
        let found = self.find(start, reaches).await?;
        // Only the next batch tells a gap from a flipped bit, and a reader may not be sent that one.
        if let Some((position, _)) = found
            && !is_adjacent
        {
            self.find(position, |at, _| at > position).await?;
        }
        Ok(found)
    }

    async fn read(
        &self,
        from: Offset,
        position: u64,
        first: BatchHeader,
        limit: Limit,
    ) -> Result<Records, StorageError> {
        if first.base_offset >= limit.until {
            return Ok(Records { until: limit.until, ..Records::default() });
        }
        if first.next_offset() > limit.until || !limit.allows(0, first.size) {
            return Ok(Records { until: from, ..Records::default() });
        }
        let cap = position.saturating_add(limit.bytes.max(first.size) as u64);
        let mut left_out = None;
        if cap < self.written || limit.until < self.until {
            let start = self.look_up(|index| {
                index
                    .batch_before(cap)
                    .min(index.position_for_offset(limit.until - self.summary.base))
            });
            let is_beyond = |at: u64, batch: &BatchHeader| {
                at + batch.size as u64 > cap || batch.next_offset() > limit.until
            };
            left_out = self.find(start.max(position + first.size as u64), is_beyond).await?;
        }
        let (end, until) =
            left_out.map_or((self.written, self.until), |(at, it)| (at, it.base_offset));
        let length = (end - position) as usize;
        let range = FileRange { file: self.file.clone(), position, length, resident: false };
        let pieces = [Piece::File(range)].into();
        Ok(Records { pieces, size: length, until: until.min(limit.until) })
    }

    /// Walks the batch headers from `position` to the first that is `wanted`.
    pub async fn find(
        &self,
        mut position: u64,
        mut wanted: impl FnMut(u64, &BatchHeader) -> bool,
    ) -> Result<Option<(u64, BatchHeader)>, StorageError> {
        let mut next = self.summary.base;
        while position < self.written {
            let start = position;
            let window = self.read_at(start, SCAN_BYTES.min(self.written - start) as usize).await?;
            loop {
                let header = BatchHeader::parse(&window[(position - start) as usize..])
                    .map_err(|fault| self.damaged(position, fault))?;
                if position + header.size as u64 > self.written {
                    return Err(self.damaged(position, "a batch is longer than the segment"));
                }
                if header.base_offset < next || header.next_offset() > self.until {
                    return Err(self.damaged(position, "a batch's offset is out of order"));
                }
                next = header.next_offset();
                if wanted(position, &header) {
                    return Ok(Some((position, header)));
                }
                position += header.size as u64;
                if position - start + BATCH_HEADER_BYTES as u64 > window.len() as u64 {
                    break;
                }
            }
            runtime::yield_if_needed().await;
        }
        Ok(None)
    }

    pub async fn read_at(&self, position: u64, length: usize) -> Result<Bytes, StorageError> {
        match self.file.read_exact_at(position, length).await {
            Ok(bytes) => Ok(bytes),
            failed => failed.during("read", &self.log.segment_path(self.summary.base)),
        }
    }

    pub fn damaged(&self, position: u64, fault: impl std::fmt::Display) -> StorageError {
        let path = self.log.segment_path(self.summary.base);
        StorageError::damaged(&path, format!("at position {position}, {fault}"))
    }
}
