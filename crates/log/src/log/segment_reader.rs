//! Finding batches in a segment, by its index and by their headers.

use std::sync::Arc;

use bytes::Bytes;
use kring_runtime as runtime;
use kring_wire::ids::Offset;
use kring_wire::{BATCH_HEADER_BYTES, BatchHeader};

use super::{Log, Records};
use crate::StorageError;
use crate::index::Index;
use crate::scan::load_index;
use crate::segment::{SegmentId, Summary};
use crate::tail::Limit;

/// Reaches the next index entry in one read, at the default interval.
const SCAN_BYTES: u64 = 4096 + 2 * BATCH_HEADER_BYTES as u64;
/// A walk that goes on through batches of up to a quarter of this reads so much at a time.
const LONG_SCAN_BYTES: u64 = 64 << 10;

/// A segment as it was when a read began.
pub(super) struct SegmentReader<'a> {
    log: &'a Log,
    id: SegmentId,
    pub summary: Summary,
    pub written: u64,
    /// The end of what is written in it.
    pub until: Offset,
    /// Absent for the active segment, whose index would be copied by the next append if shared.
    sealed_index: Option<Arc<Index>>,
}

impl Log {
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
        Ok(Some(SegmentReader { log: self, id, summary, written, until, sealed_index }))
    }
}

impl SegmentReader<'_> {
    /// A position from the index. An index that has gone meanwhile gives 0, which is only slower.
    pub fn look_up(&self, look_up: impl FnOnce(&Index) -> u64) -> u64 {
        let state = self.log.state.borrow();
        let segment = state.contents.segment_at(self.summary.base);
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

    /// No checksum covers an offset, so every header is checked, up to the first that is left out.
    pub async fn read(
        &self,
        from: Offset,
        position: u64,
        first: BatchHeader,
        limit: Limit,
    ) -> Result<Records, StorageError> {
        if first.base_offset >= limit.until {
            return Ok(Records::none(limit.until));
        }
        if !limit.allows(0, &first) {
            return Ok(Records::none(from));
        }
        let is_beyond =
            |at: u64, batch: &BatchHeader| !limit.allows((at - position) as usize, batch);
        let left_out = self.find(position, is_beyond).await?;
        let (end, until) =
            left_out.map_or((self.written, self.until), |(at, it)| (at, it.base_offset));
        let pieces = self.log.pieces(self.id, self.summary.base, position..end, false).await?;
        Ok(Records { pieces, size: (end - position) as usize, until: until.min(limit.until) })
    }

    /// Walks the batch headers from `position` to the first that is `wanted`.
    pub async fn find(
        &self,
        mut position: u64,
        mut wanted: impl FnMut(u64, &BatchHeader) -> bool,
    ) -> Result<Option<(u64, BatchHeader)>, StorageError> {
        let (mut next, mut window_bytes) = (self.summary.base, SCAN_BYTES);
        while position < self.written {
            let start = position;
            let window =
                self.read_at(start, window_bytes.min(self.written - start) as usize).await?;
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
                    let is_small = header.size as u64 <= LONG_SCAN_BYTES / 4;
                    window_bytes = if is_small { LONG_SCAN_BYTES } else { SCAN_BYTES };
                    break;
                }
            }
            runtime::yield_if_needed().await;
        }
        Ok(None)
    }

    pub async fn read_at(&self, position: u64, length: usize) -> Result<Bytes, StorageError> {
        self.log.read_bytes(self.id, self.summary.base, position..position + length as u64).await
    }

    pub fn damaged(&self, position: u64, fault: impl std::fmt::Display) -> StorageError {
        let path = self.log.segment_path(self.summary.base);
        StorageError::damaged(&path, format!("at position {position}, {fault}"))
    }
}
