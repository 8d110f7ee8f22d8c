//! Everything that is derived from a log's batches. Appending and recovery both build it here.

use std::collections::VecDeque;

use kring_runtime::prefetch;
use kring_wire::ids::Offset;
use kring_wire::{Batch, Epochs};

use super::producers::Producers;
use super::segment::Segment;

#[derive(Clone, Debug)]
pub struct Contents {
    /// Never empty. The last is the active segment.
    pub segments: VecDeque<Segment>,
    pub start: Offset,
    pub end: Offset,
    pub epochs: Epochs,
    pub producers: Producers,
}

impl Contents {
    pub fn empty_at(offset: Offset) -> Self {
        Self {
            segments: [Segment::empty_at(offset)].into(),
            start: offset,
            end: offset,
            epochs: Epochs::default(),
            producers: Producers::default(),
        }
    }

    pub fn active(&self) -> &Segment {
        self.segments.back().expect("a log has an active segment")
    }

    pub fn active_mut(&mut self) -> &mut Segment {
        self.segments.back_mut().expect("a log has an active segment")
    }

    /// The place in `segments` of the one that would hold `offset`.
    pub fn place_of(&self, offset: Offset) -> usize {
        if self.active().base() <= offset {
            return self.segments.len() - 1;
        }
        self.segments.partition_point(|segment| segment.base() <= offset).saturating_sub(1)
    }

    pub fn segment_at(&self, offset: Offset) -> &Segment {
        &self.segments[self.place_of(offset)]
    }

    /// The offset at which the segment at `place` ends.
    pub fn end_of(&self, place: usize) -> Offset {
        self.segments.get(place + 1).map_or(self.end, Segment::base)
    }

    /// A segment starts where the one before ends, so recovery can tell when a tail was lost.
    pub fn roll(&mut self) {
        if self.active().base() < self.end {
            self.segments.push_back(Segment::empty_at(self.end));
        }
    }

    /// Accounts for a batch at the end of the active segment, and returns its position.
    pub fn push(&mut self, batch: &Batch, index_interval_bytes: u32, now_ms: i64) -> u64 {
        let header = &batch.header;
        self.epochs.observe(header.leader_epoch, header.base_offset);
        self.producers.observe(header, batch.marker(), now_ms);
        self.end = header.next_offset();
        self.active_mut().push(header, index_interval_bytes, now_ms)
    }

    pub fn prefetch(&self) {
        prefetch(self.active(), size_of::<Segment>());
        // The load is not waited for, since nothing depends on it.
        std::hint::black_box(self.epochs.last());
    }

    /// Marks the segments that are what a cut has left of those in `before`.
    pub fn inherit_lineages(&mut self, before: &Self) {
        for segment in self.segments.iter_mut().filter(|segment| segment.written > 0) {
            let former = &before.segments[before.place_of(segment.base())];
            if former.base() == segment.base() {
                segment.lineage = former.lineage;
            }
        }
    }

    /// Moves the start forward. Producers are kept, because they may still resend.
    pub fn raise_start(&mut self, start: Offset) {
        if start > self.start {
            self.start = start;
            self.epochs.forget_before(start);
            self.producers.forget_aborted(|aborted| aborted.marker < start);
        }
    }
}
