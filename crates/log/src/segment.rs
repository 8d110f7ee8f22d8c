//! What is known of one segment without reading it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use kring_wire::BatchHeader;
use kring_wire::ids::Offset;
use serde::{Deserialize, Serialize};

use super::compaction::Progress;
use super::index::{Index, IndexDigest};

/// Names one file for the life of the process, whatever later takes its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SegmentId(u64);

impl SegmentId {
    pub(crate) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// The part that a checkpoint stores.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub base: Offset,
    pub size: u64,
    /// The first batch's timestamp, from which `segment.ms` counts.
    pub first_timestamp: i64,
    pub max_timestamp: i64,
    /// The last offset of the first batch that has `max_timestamp`.
    pub max_timestamp_offset: Offset,
    /// When the last batch arrived, by the broker's clock.
    pub appended_ms: i64,
    pub index_interval_bytes: u32,
    /// Describes the index files, which lag behind an index that is held in memory.
    pub index: IndexDigest,
    /// Set on the last segment of a pass, and so lost when truncation cuts into that.
    pub compaction: Progress,
}

#[derive(Clone, Debug)]
pub struct Segment {
    pub id: SegmentId,
    /// Its first id. Unlike `id` it outlasts a cut, which changes none of the bytes that stay.
    pub lineage: SegmentId,
    pub summary: Summary,
    /// How much of `summary.size` is in the file or in the journal.
    pub written: u64,
    /// Held while the segment is active, and then until a checkpoint has stored it.
    pub index: Option<Arc<Index>>,
    /// Up to this size it is known to need no entry in its index, which need not be looked at.
    unindexed_until: u64,
}

impl Segment {
    pub fn empty_at(base: Offset) -> Self {
        let index = Index::default();
        let summary = Summary {
            base,
            size: 0,
            first_timestamp: -1,
            max_timestamp: -1,
            max_timestamp_offset: base,
            appended_ms: 0,
            index_interval_bytes: 0,
            index: index.digest(),
            compaction: Progress::default(),
        };
        Self { index: Some(Arc::new(index)), ..Self::stored(summary) }
    }

    pub fn stored(summary: Summary) -> Self {
        let id = SegmentId::next();
        Self { id, lineage: id, summary, written: summary.size, index: None, unindexed_until: 0 }
    }

    pub fn renew_id(&mut self) {
        self.id = SegmentId::next();
    }

    pub fn base(&self) -> Offset {
        self.summary.base
    }

    /// Whether the index's 31-bit offsets and positions can describe this batch.
    pub fn can_index(&self, batch: &BatchHeader) -> bool {
        batch.last_offset() - self.base() <= i64::from(i32::MAX)
            && self.summary.size + batch.size as u64 <= i32::MAX as u64
    }

    /// Whether the next batch would need an entry for which the index has no room.
    pub fn has_full_index(&self, max_file_bytes: usize) -> bool {
        self.summary.size > self.unindexed_until
            && self.index.as_ref().is_some_and(|index| index.is_full(max_file_bytes))
    }

    /// Accounts for a batch at the end, and returns its position.
    pub fn push(&mut self, batch: &BatchHeader, index_interval_bytes: u32, now_ms: i64) -> u64 {
        let summary = &mut self.summary;
        let position = summary.size;
        if position == 0 {
            summary.first_timestamp = batch.max_timestamp;
            summary.index_interval_bytes = index_interval_bytes;
        }
        if batch.max_timestamp > summary.max_timestamp {
            summary.max_timestamp = batch.max_timestamp;
            summary.max_timestamp_offset = batch.last_offset();
        }
        summary.size += batch.size as u64;
        // A produce that has had to wait brings an earlier reading of the clock.
        summary.appended_ms = summary.appended_ms.max(now_ms);

        if position <= self.unindexed_until {
            return position;
        }
        let index = self.index.as_mut().expect("a segment that grows holds its index");
        let interval = u64::from(summary.index_interval_bytes);
        if position - index.last_position() > interval {
            let highest = (summary.max_timestamp, summary.max_timestamp_offset - summary.base);
            Arc::make_mut(index).push(batch.last_offset() - summary.base, position, highest);
        }
        self.unindexed_until = index.last_position() + interval;
        position
    }
}

impl Summary {
    /// The time from which retention counts. A timestamp in the future does not pin the segment.
    pub fn retained_since_ms(&self) -> i64 {
        match self.max_timestamp {
            ..0 => self.appended_ms,
            timestamp => timestamp.min(self.appended_ms),
        }
    }
}

#[cfg(test)]
mod tests {
    use kring_wire::BatchBuilder;

    use super::*;

    #[test]
    fn a_batch_that_has_waited_does_not_make_its_segment_older() {
        let (mut segment, mut builder) = (Segment::empty_at(Offset(0)), BatchBuilder::new());
        builder.push(5000, None, None);
        let batch = builder.finish().header;
        [2000, 1000].into_iter().for_each(|now_ms| _ = segment.push(&batch, 4096, now_ms));
        assert_eq!(segment.summary.retained_since_ms(), 2000);
    }
}
