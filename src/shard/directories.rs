//! What the shards and the control thread share about the log directories.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use hashlink::LruCache;
use kring_log::{LogName, StorageError};
use kring_runtime::hash::RandomState;
use kring_wire::ids::PartitionId;

const MAX_PREFERENCES: usize = 100_000;

pub struct DirectoryStatus {
    /// Absolute, and spelled as Kafka spells it: without a slash at its end.
    pub path: PathBuf,
    pub is_offline: AtomicBool,
}

impl DirectoryStatus {
    pub fn new(path: &Path) -> Self {
        Self { path: path.components().collect(), is_offline: AtomicBool::new(false) }
    }

    pub fn is_offline(&self) -> bool {
        self.is_offline.load(Ordering::Relaxed)
    }
}

/// What a shard tells the control thread. Directories are places in `log.dirs`.
pub enum DirectoryEvent {
    Failed { directory: usize, error: StorageError },
    Moved { id: PartitionId, from: usize, to: usize },
}

/// Where replicas that are not here yet should go. They are known by name, because their topics
/// may not exist yet either.
pub struct PreferredDirectories(Mutex<LruCache<LogName, usize, RandomState>>);

impl Default for PreferredDirectories {
    fn default() -> Self {
        Self(Mutex::new(LruCache::with_hasher(MAX_PREFERENCES, RandomState::default())))
    }
}

impl PreferredDirectories {
    /// At the limit, the oldest wish is forgotten.
    pub fn set(&self, name: LogName, directory: usize) {
        self.lock().insert(name, directory);
    }

    pub fn take(&self, name: &LogName) -> Option<usize> {
        self.lock().remove(name)
    }

    fn lock(&self) -> MutexGuard<'_, LruCache<LogName, usize, RandomState>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
