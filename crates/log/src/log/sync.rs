//! Syncing. Where the journal has all that is not durable yet, its one sync serves every log.
//! Otherwise the segments are synced, and one sync serves all that was in them when it began.

use std::path::Path;
use std::rc::Rc;

use kring_runtime as runtime;
use kring_wire::ids::Offset;

use super::Log;
use super::state::{Directory, State};
use crate::StorageError;
use crate::disk::Priority;
use crate::segment::SegmentId;

impl Log {
    /// Asks for everything appended so far to be synced, without holding anything back for it.
    pub fn request_sync(self: &Rc<Self>) {
        let mut state = self.state.borrow_mut();
        let end = state.contents.end;
        (state.sync_wanted, state.flush_counted_from) = (end, end);
        if state.synced < end && !self.request_journal_sync(&mut state) {
            drop(state);
            self.request_segment_sync(end);
        }
    }

    /// If `flush.messages` is reached, what follows `from` is not readable until it is synced.
    pub(super) fn sync_if_due(self: &Rc<Self>, from: Offset) {
        let mut state = self.state.borrow_mut();
        let end = state.contents.end;
        if end - state.flush_counted_from >= state.settings.flush_messages.max(1) {
            state.barriers.push_back((from, end));
            drop(state);
            self.request_sync();
        }
    }

    pub(super) fn request_segment_sync(&self, until: Offset) {
        let mut state = self.state.borrow_mut();
        state.segment_sync_wanted = state.segment_sync_wanted.max(until);
        state.write_wanted = state.write_wanted.max(until);
        drop(state);
        self.start_writer();
        self.start_syncer();
    }

    pub(super) fn start_syncer(&self) {
        if !(self.has_something_to_sync() && self.state.borrow_mut().syncer.activate()) {
            return;
        }
        let log = self.shared();
        runtime::spawn(async move {
            while log.has_something_to_sync() {
                if let Err(error) = log.sync_segments().await {
                    log.fail(error);
                }
            }
            log.state.borrow_mut().syncer.end();
            log.changed.notify();
        });
    }

    fn has_something_to_sync(&self) -> bool {
        let state = self.state.borrow();
        state.segments_synced < state.segment_sync_wanted.min(state.in_segments)
            && state.health.failure().is_none()
            && state.phase().allows_syncs()
    }

    async fn sync_segments(&self) -> Result<(), StorageError> {
        // Retention could take a segment away, but not while the closing checkpoint has the lock.
        let is_closing = self.is_closing.get();
        let _slot = if is_closing { None } else { self.storage.sync_slots.acquire().await.ok() };
        let (target, segments, directory) = {
            let mut state = self.state.borrow_mut();
            let directory = std::mem::replace(&mut state.directory, Directory::Synced);
            (state.in_segments, state.unsynced_segments(), directory)
        };
        let (disk, stored) = (self.disk(), self.stored());
        let directory = (directory == Directory::Unsynced).then_some(&*stored.path);
        if is_closing {
            let segments = segments.iter().map(|&(_, base)| self.segment_path(base));
            let paths = segments.chain(directory.map(Path::to_owned)).collect();
            let syncing = disk.sync_together(stored.log_directory(), paths, Priority::Normal);
            syncing.await.map_err(StorageError::absence_as_damage)?;
        } else {
            self.sync_each(segments, directory).await?;
        }
        let mut state = self.state.borrow_mut();
        state.health.check()?;
        (state.segments_synced, state.synced) = (target, state.synced.max(target));
        drop(state);
        self.with_entry(|entry| entry.set_has_files(true));
        self.progress();
        self.tell_journal();
        Ok(())
    }

    async fn sync_each(
        &self,
        segments: Vec<(SegmentId, Offset)>,
        directory: Option<&Path>,
    ) -> Result<(), StorageError> {
        for (id, base) in segments {
            match self.segment_file(id, base).await {
                Ok(file) => self.disk().sync_open(&file, &self.segment_path(base)).await?,
                Err(error) if self.has_segment(id, base) => return Err(error),
                Err(_) => {}
            }
        }
        match directory {
            Some(directory) => self.disk().sync_directory(directory).await,
            None => Ok(()),
        }
    }
}

impl State {
    pub(super) fn unsynced_segments(&self) -> Vec<(SegmentId, Offset)> {
        let later = self.contents.segments.range(self.contents.place_of(self.segments_synced)..);
        let written = later.filter(|segment| segment.written > 0);
        written.map(|segment| (segment.id, segment.base())).collect()
    }
}
