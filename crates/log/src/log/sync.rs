//! Syncing: one sync serves everything that was written when it began.

use std::rc::Rc;

use kring_runtime::{self as runtime, File};
use kring_wire::ids::Offset;

use super::Log;
use super::state::Directory;
use crate::StorageError;
use crate::error::During;

impl Log {
    /// Asks for everything appended so far to be synced, without holding anything back for it.
    pub fn request_sync(self: &Rc<Self>) {
        let mut state = self.state.borrow_mut();
        state.sync_wanted = state.contents.end;
        state.flush_counted_from = state.contents.end;
        drop(state);
        self.start_syncer();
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

    pub(super) fn start_syncer(self: &Rc<Self>) {
        if !(self.has_something_to_sync() && self.state.borrow_mut().syncer.activate()) {
            return;
        }
        let log = Rc::clone(self);
        runtime::spawn(async move {
            while log.has_something_to_sync() {
                if let Err(error) = log.sync_written().await {
                    log.fail(error);
                }
            }
            log.state.borrow_mut().syncer.end();
            log.changed.notify();
        });
    }

    fn has_something_to_sync(&self) -> bool {
        let state = self.state.borrow();
        state.synced < state.sync_wanted.min(state.written)
            && state.health.failure().is_none()
            && state.phase().allows_syncs()
    }

    async fn sync_written(&self) -> Result<(), StorageError> {
        let _slot = self.storage.sync_slots.acquire().await;
        let (target, segments, directory) = {
            let mut state = self.state.borrow_mut();
            let unsynced = state.contents.segments.range(state.contents.place_of(state.synced)..);
            let written = unsynced.filter(|segment| segment.written > 0);
            let segments: Vec<_> = written.map(|segment| (segment.id, segment.base())).collect();
            (state.written, segments, std::mem::replace(&mut state.directory, Directory::Synced))
        };
        let disk = &self.storage.disk;
        for (id, base) in segments {
            match self.segment_file(id, base).await {
                Ok(file) => disk.sync_open(&file, &self.segment_path(base)).await?,
                Err(error) if self.has_segment(id, base) => return Err(error),
                Err(_) => {}
            }
        }
        if directory == Directory::Unsynced {
            let path = &self.stored().path;
            disk.sync_open(&File::open_directory(path).await.during("open", path)?, path).await?;
        }
        let mut state = self.state.borrow_mut();
        state.health.check()?;
        state.synced = target;
        drop(state);
        self.progress();
        Ok(())
    }
}
