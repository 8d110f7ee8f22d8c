//! What the logs of one shard share: journals, descriptors, indexes of sealed segments, and the
//! memory for their tails.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use hashlink::LruCache;
use kring_runtime::hash::RandomState;
use kring_runtime::{Event, File};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::index::Index;
use super::journal::Journal;
use super::segment::SegmentId;
use super::tail::{TailCache, WRITE_BYTES};
use super::{Disk, Log, StorageError};

/// Covers the cache's own cost, so that empty indexes are not kept without limit.
const INDEX_OVERHEAD_BYTES: usize = 256;
/// The kernel starts no further worker while one runs, so a journal's write waits for those before it.
const LARGE_WRITES_BYTES: usize = 4 * WRITE_BYTES;

#[derive(Clone, Copy, Debug)]
pub struct StorageSettings {
    pub max_open_files: usize,
    pub journal_bytes: usize,
    pub index_bytes: usize,
    pub tail_bytes: usize,
    /// Well below the ring's kernel workers, so that a write never queues behind syncs.
    pub concurrent_syncs: usize,
    /// Whether reads are served from memory where that has their batches.
    pub reads_memory: bool,
}

impl Default for StorageSettings {
    fn default() -> Self {
        Self {
            max_open_files: 256,
            journal_bytes: 32 << 20,
            index_bytes: 32 << 20,
            tail_bytes: 16 << 20,
            concurrent_syncs: 32,
            reads_memory: true,
        }
    }
}

pub struct ShardStorage {
    pub(super) disk: Disk,
    pub(super) settings: StorageSettings,
    pub(super) tails: TailCache,
    pub(super) sync_slots: Semaphore,
    /// One of each for each log directory.
    large_writes: RefCell<Vec<(PathBuf, Arc<Semaphore>)>>,
    journals: RefCell<Vec<Rc<Journal>>>,
    /// Signalled when a journal stops being idle.
    journalled: Rc<Event>,
    files: RefCell<LruCache<SegmentId, File, RandomState>>,
    indexes: RefCell<LruCache<SegmentId, Arc<Index>, RandomState>>,
    index_bytes: Cell<usize>,
}

impl Drop for ShardStorage {
    fn drop(&mut self) {
        self.stop_journals();
    }
}

impl ShardStorage {
    pub fn new(disk: Disk, settings: StorageSettings) -> Self {
        let files = LruCache::with_hasher(settings.max_open_files, RandomState::default());
        Self {
            disk,
            settings,
            tails: TailCache::new(settings.tail_bytes),
            sync_slots: Semaphore::new(settings.concurrent_syncs),
            large_writes: RefCell::default(),
            journals: RefCell::default(),
            journalled: Rc::default(),
            files: RefCell::new(files),
            indexes: RefCell::new(LruCache::with_hasher(usize::MAX, RandomState::default())),
            index_bytes: Cell::new(0),
        }
    }

    pub(super) fn journal_in(&self, directory: &Path) -> Option<Rc<Journal>> {
        let mut journals = self.journals.borrow_mut();
        let found = journals.iter().find(|journal| journal.directory() == directory).cloned();
        found.or_else(|| {
            let start = || {
                Journal::start(
                    self.disk.clone(),
                    directory,
                    self.settings.journal_bytes,
                    Rc::clone(&self.journalled),
                )
            };
            let journal = self.disk.allows_journals(directory).then(start)?;
            Some(Rc::clone(journals.push_mut(journal)))
        })
    }

    pub(super) async fn turn_for_large_write(
        &self,
        directory: &Path,
        bytes: usize,
    ) -> OwnedSemaphorePermit {
        let turns = {
            let mut all = self.large_writes.borrow_mut();
            let found = all.iter().find(|(path, _)| path == directory).map(|it| Arc::clone(&it.1));
            let new = || (directory.into(), Arc::new(Semaphore::new(LARGE_WRITES_BYTES)));
            found.unwrap_or_else(|| Arc::clone(&all.push_mut(new()).1))
        };
        turns.acquire_many_owned(bytes.min(WRITE_BYTES) as u32).await.expect("it is never closed")
    }

    /// Waits until [`Self::write_behind`] has something to do.
    pub async fn until_journalled(&self) {
        self.journalled.until(|| !self.journals.borrow().iter().all(|it| it.is_idle())).await;
    }

    /// Starts to write all that the journals hold to its segments. A log does that by itself only
    /// for a large enough write, or when its journal is half full.
    pub fn write_behind(&self) {
        self.journals.borrow().iter().for_each(Journal::tick);
    }

    /// The same, and waits until their space is free again.
    pub async fn empty_journals(&self) {
        self.write_behind();
        let journals = self.journals.borrow().clone();
        for journal in journals {
            journal.released().await;
        }
    }

    /// As the end of the process does.
    pub fn stop_journals(&self) {
        self.journals.borrow().iter().for_each(|journal| journal.stop());
    }

    /// Deletes the journals that none of `logs` needs. Those are all of the shard's, and closed.
    pub async fn close_journals(&self, logs: &[Rc<Log>]) -> Vec<StorageError> {
        let (journals, mut errors) = (self.journals.borrow().clone(), Vec::new());
        for journal in journals {
            errors.extend(journal.close(logs).await.err());
        }
        errors
    }

    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    pub(super) fn file(&self, segment: SegmentId) -> Option<File> {
        self.files.borrow_mut().get(&segment).cloned()
    }

    pub(super) fn keep_file(&self, segment: SegmentId, file: File) {
        self.files.borrow_mut().insert(segment, file);
    }

    pub(super) fn index(&self, segment: SegmentId) -> Option<Arc<Index>> {
        self.indexes.borrow_mut().get(&segment).cloned()
    }

    pub(super) fn keep_index(&self, segment: SegmentId, index: Arc<Index>) {
        let mut indexes = self.indexes.borrow_mut();
        self.index_bytes.update(|bytes| bytes + index.bytes() + INDEX_OVERHEAD_BYTES);
        self.uncharge(indexes.insert(segment, index));
        while self.index_bytes.get() > self.settings.index_bytes && indexes.len() > 1 {
            self.uncharge(indexes.remove_lru().map(|(_, index)| index));
        }
    }

    fn uncharge(&self, index: Option<Arc<Index>>) {
        if let Some(index) = index {
            self.index_bytes.update(|bytes| bytes - index.bytes() - INDEX_OVERHEAD_BYTES);
        }
    }

    /// Call it before deleting the segment: the last close of a deleted file frees its blocks,
    /// which must not happen on the shard.
    pub(super) fn forget(&self, segment: SegmentId) {
        self.files.borrow_mut().remove(&segment);
        self.uncharge(self.indexes.borrow_mut().remove(&segment));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DiskSettings;

    #[test]
    fn the_least_used_index_is_dropped_past_the_limit() {
        let index = Arc::new(Index::default());
        let index_bytes = 3 * (index.bytes() + INDEX_OVERHEAD_BYTES);
        let disk = Disk::start(DiskSettings::default(), None).unwrap();
        let storage =
            ShardStorage::new(disk, StorageSettings { index_bytes, ..Default::default() });
        let segments = [(); 4].map(|()| SegmentId::next());
        segments[..3].iter().for_each(|&id| storage.keep_index(id, Arc::clone(&index)));
        assert!(storage.index(segments[0]).is_some());
        storage.keep_index(segments[3], index);
        assert_eq!(segments.map(|id| storage.index(id).is_some()), [true, false, true, true]);
    }
}
