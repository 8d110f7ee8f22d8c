//! Sends a log's pages to the disk early, and takes a follower's out of the page cache.
//!
//! Nobody reads what a follower writes. Left in the cache, it would push out the leaders' records,
//! and a copy of a large partition would push out all of them.

use std::ops::Range;
use std::time::{Duration, Instant};

use kring_runtime::{self as runtime, File, clock};

use super::Log;
use crate::segment::SegmentId;

/// Writeback is started in steps of this size, so that dirty pages never pile up into a stall.
const STEP_BYTES: u64 = 1 << 20;
/// The kernel drops only clean pages, and looks on every CPU when it meets others.
const CLEAN_AFTER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Writeback {
    is_follower: bool,
    /// The next to leave the cache.
    started: Option<Started>,
}

struct Started {
    segment: SegmentId,
    until: u64,
    at: Instant,
}

impl Writeback {
    /// Notes a step, and gives the segment and length of an earlier one that may leave the cache.
    fn on_step(&mut self, step: Started, is_read: bool) -> Option<(SegmentId, Option<u64>)> {
        if !self.is_follower || is_read {
            self.started = None;
            return None;
        }
        let (segment, clean) =
            (step.segment, self.started.take_if(|it| step.at >= it.at + CLEAN_AFTER));
        self.started.get_or_insert(step);
        clean.map(|it| (it.segment, (it.segment == segment).then_some(it.until)))
    }
}

impl Log {
    pub fn set_follower(&self, is_follower: bool) {
        self.state.borrow_mut().writeback.is_follower = is_follower;
    }

    /// Skipped when the disk is already behind; the kernel then writes the pages in its own time.
    pub(super) fn write_back(
        &self,
        segment: SegmentId,
        file: File,
        written: Range<u64>,
        is_read: bool,
    ) {
        let [from, until] = [written.start, written.end].map(|it| it - it % STEP_BYTES);
        if from == until {
            return;
        }
        let (step, storage) = (Started { segment, until, at: clock::now() }, self.storage.clone());
        let clean = self.state.borrow_mut().writeback.on_step(step, is_read);
        runtime::spawn_background(async move {
            let Ok(_slot) = storage.sync_slots.try_acquire() else { return };
            file.start_writeback(from, (until - from) as u32).await;
            if let Some((segment, length)) = clean
                && let Some(file) = storage.file(segment)
            {
                file.uncache(length).await;
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unread_follower_drops_pages_and_only_clean_ones() {
        let (first, second, start) = (SegmentId::next(), SegmentId::next(), Instant::now());
        let step =
            |segment, until, ms| Started { segment, until, at: start + Duration::from_millis(ms) };
        let mut writeback = Writeback::default();
        assert_eq!(writeback.on_step(step(first, 1, 0), false), None);
        assert_eq!(writeback.on_step(step(first, 2, 1000), false), None, "a leader");
        writeback.is_follower = true;
        assert_eq!(writeback.on_step(step(first, 3, 2000), false), None);
        assert_eq!(writeback.on_step(step(first, 4, 2100), false), None, "still on its way");
        assert_eq!(writeback.on_step(step(first, 5, 2500), false), Some((first, Some(3))));
        assert_eq!(writeback.on_step(step(second, 1, 3000), false), Some((first, None)));
        assert_eq!(writeback.on_step(step(second, 2, 4000), true), None, "a consumer reads it");
    }
}
