//! What the logs of one shard share: descriptors, indexes of sealed segments, and the tail.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use kring_runtime::File;
use kring_runtime::hash::RandomState;
use lru::LruCache;
use tokio::sync::Semaphore;

use super::Disk;
use super::index::Index;
use super::segment::SegmentId;
use super::tail::Tails;

const INDEX_CACHE_BYTES: usize = 32 << 20;
/// Covers the cache's own cost, so that empty indexes are not kept without limit.
const INDEX_OVERHEAD_BYTES: usize = 256;
/// Well below the ring's kernel workers, so that a write never queues behind syncs.
const CONCURRENT_SYNCS: usize = 32;

pub struct ShardStorage {
    pub(super) disk: Disk,
    pub(super) tails: Tails,
    pub(super) sync_slots: Semaphore,
    /// Whether small batches are kept in memory for fetches.
    pub(super) keeps_batches: bool,
    files: RefCell<LruCache<SegmentId, File, RandomState>>,
    max_open_files: usize,
    indexes: RefCell<LruCache<SegmentId, Arc<Index>, RandomState>>,
    index_bytes: Cell<usize>,
}

impl ShardStorage {
    pub fn new(disk: Disk, max_open_files: usize, keeps_batches: bool) -> Self {
        Self {
            disk,
            tails: Tails::default(),
            sync_slots: Semaphore::new(CONCURRENT_SYNCS),
            keeps_batches,
            files: RefCell::new(LruCache::unbounded_with_hasher(RandomState::default())),
            max_open_files,
            indexes: RefCell::new(LruCache::unbounded_with_hasher(RandomState::default())),
            index_bytes: Cell::new(0),
        }
    }

    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    pub(super) fn file(&self, segment: SegmentId) -> Option<File> {
        self.files.borrow_mut().get(&segment).cloned()
    }

    pub(super) fn keep_file(&self, segment: SegmentId, file: File) {
        let mut files = self.files.borrow_mut();
        files.put(segment, file);
        if files.len() > self.max_open_files {
            files.pop_lru();
        }
    }

    pub(super) fn index(&self, segment: SegmentId) -> Option<Arc<Index>> {
        self.indexes.borrow_mut().get(&segment).cloned()
    }

    pub(super) fn keep_index(&self, segment: SegmentId, index: Arc<Index>) {
        let mut indexes = self.indexes.borrow_mut();
        self.index_bytes.update(|bytes| bytes + index.bytes() + INDEX_OVERHEAD_BYTES);
        self.uncharge(indexes.put(segment, index));
        while self.index_bytes.get() > INDEX_CACHE_BYTES && indexes.len() > 1 {
            self.uncharge(indexes.pop_lru().map(|(_, index)| index));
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
        self.files.borrow_mut().pop(&segment);
        self.uncharge(self.indexes.borrow_mut().pop(&segment));
    }
}
