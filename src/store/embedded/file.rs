//! The embedded store's file, which can still be written when the logs have filled the disk.
//!
//! A start needs the store, and so does deleting a topic or lowering its retention to make room.
//! So the file holds blocks for more than its length. The log directory's lock covers it.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::thread::{self, ThreadId};
use std::time::Duration;

use redb::{BackendError, StorageBackend};
use tracing::warn;

/// Beyond twice the file's length, which is the step by which redb grows it.
const SPARE_BYTES: u64 = 1 << 20;
const STAT_BLOCK_BYTES: u64 = 512;
const RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(super) struct StoreFile {
    file: File,
    /// It opens and closes the store, and must never wait for room.
    control_thread: ThreadId,
}

impl StoreFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let opened = Self { file, control_thread: thread::current().id() };
        opened.reserve()?;
        Ok(opened)
    }

    /// Takes what it can get: the disk may be full already, or unable to allocate ahead.
    fn reserve(&self) -> io::Result<()> {
        let metadata = self.file.metadata()?;
        let wanted = 2 * metadata.len() + SPARE_BYTES;
        if metadata.blocks() * STAT_BLOCK_BYTES < wanted {
            kring_runtime::fs::reserve(&self.file, 0..wanted);
        }
        Ok(())
    }

    /// After one failed write redb takes no other, which would end the broker.
    fn when_there_is_room(&self, write: impl Fn() -> io::Result<()>) -> io::Result<()> {
        let must_wait = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
                && thread::current().id() != self.control_thread
        };
        let mut outcome = write();
        if outcome.as_ref().is_err_and(must_wait) {
            warn!("the metadata store's disk is full; changes wait until there is room");
        }
        while outcome.as_ref().is_err_and(must_wait) {
            thread::sleep(RETRY_DELAY);
            outcome = write();
        }
        outcome
    }
}

impl StorageBackend for StoreFile {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.file.metadata()?.len())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.file.read_exact_at(out, offset)?)
    }

    /// Shrinking a file frees the blocks beyond its end.
    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.when_there_is_room(|| self.file.set_len(len))?;
        Ok(self.reserve()?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.reserve()?;
        Ok(self.file.sync_data()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.when_there_is_room(|| self.file.write_all_at(data, offset))?)
    }
}
