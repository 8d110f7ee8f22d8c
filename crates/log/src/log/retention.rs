//! Moving the log's start forward, and deleting the segments that it has passed.

use std::rc::Rc;

use kring_wire::ids::Offset;

use super::Log;
use super::state::{CheckpointState, State};
use crate::StorageError;
use crate::error::if_there_is_room;
use crate::layout::{ensure_segment, remove_segment};
use crate::segment::SegmentId;

#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    pub ms: Option<i64>,
    pub bytes: Option<u64>,
}

impl Log {
    /// Deletes the oldest segments that are committed, and too old or beyond the size.
    pub async fn enforce(
        self: &Rc<Self>,
        retention: Retention,
        now_ms: i64,
    ) -> Result<(), StorageError> {
        let start = self.state.borrow().start_under(retention, now_ms);
        if start > self.start() { self.delete_before(start).await } else { Ok(()) }
    }

    /// Raises the start, at most to the high watermark, and returns once that is durable.
    pub async fn delete_before(self: &Rc<Self>, start: Offset) -> Result<(), StorageError> {
        let _maintenance = self.maintenance.lock().await;
        // Only a log that agrees with its files can store a checkpoint.
        if_there_is_room(self.roll_back().await)?;
        // No write may be on its way to a segment that is deleted.
        let start = start.min(self.high_watermark());
        if if_there_is_room(self.written_behind().await)?.is_none() {
            self.idle().await;
        }
        let passed = self.state.borrow_mut().raise_start(start)?;
        passed.iter().for_each(|&(id, _)| self.storage.forget(id));
        self.progress();
        self.tell_journal();
        // The checkpoint comes first, because it holds the producers of the deleted batches. But on
        // a full disk it cannot be written before they are deleted.
        let stored = self.checkpoint_if_stale().await;
        let Some(&(_, last)) = passed.last() else { return stored };
        let is_stored = if_there_is_room(stored)?.is_some();
        let (path, first_kept) =
            (self.stored().path, self.state.borrow().contents.segments[0].base());
        let removal = self.storage.disk.run(move |disk| {
            for (_, base) in passed {
                // Without the checkpoint, only the next file's name says where the log goes on.
                if base == last && !is_stored {
                    ensure_segment(&path, first_kept)?;
                    disk.sync(&path)?;
                }
                remove_segment(disk, &path, base)?;
            }
            disk.sync(&path)
        });
        self.failing_unless_shortage(removal.await)?;
        self.roll_back().await?;
        self.checkpoint_if_stale().await
    }
}

impl State {
    fn start_under(&self, retention: Retention, now_ms: i64) -> Offset {
        let contents = &self.contents;
        let mut size: u64 = contents.segments.iter().map(|segment| segment.summary.size).sum();
        let mut start = contents.start;
        for (place, segment) in contents.segments.iter().enumerate() {
            size -= segment.summary.size;
            let age_ms = now_ms - segment.summary.retained_since_ms();
            let expired = retention.ms.is_some_and(|limit| age_ms > limit)
                || retention.bytes.is_some_and(|limit| size >= limit);
            if !expired || contents.end_of(place) > self.high_watermark {
                break;
            }
            start = start.max(contents.end_of(place));
        }
        start
    }

    /// Returns the segments that are no longer part of the log.
    fn raise_start(&mut self, start: Offset) -> Result<Vec<(SegmentId, Offset)>, StorageError> {
        self.health.check_unless_shortage()?;
        if start <= self.contents.start {
            return Ok(Vec::new());
        }
        self.contents.raise_start(start);
        self.checkpoint = CheckpointState::Stale;
        if start == self.contents.end {
            self.contents.roll();
        }
        let passed = self.contents.place_of(start);
        let first_kept = self.contents.segments[passed].base();
        self.tail.forget_segments_before(first_kept);
        self.in_segments = self.in_segments.max(first_kept);
        self.generation += u64::from(passed > 0);
        Ok(self.contents.segments.drain(..passed).map(|it| (it.id, it.base())).collect())
    }
}
