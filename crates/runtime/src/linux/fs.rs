//! Blocking calls on files, for worker threads. Those that the standard library has keep its names.

pub use std::fs::{
    DirEntry, File, OpenOptions, TryLockError, create_dir, create_dir_all, exists, hard_link,
    metadata, read, read_dir, read_to_string, remove_dir, remove_dir_all, remove_file, rename,
    write,
};
use std::io;
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate};

use crate::Space;

/// From so many files on, [`sync_file_system`] costs less than a sync of each.
pub const FILES_WORTH_A_FILE_SYSTEM_SYNC: usize = 128;

/// Syncs all that is on this file's file system. It fails if any write there has failed since
/// `file` was opened or last passed here, whoever has made that write.
pub fn sync_file_system(file: &File) -> io::Result<()> {
    Ok(rustix::fs::syncfs(file)?)
}

/// Like [`File::create`], for a file that only its owner may read.
pub fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

/// Allocates as much of `range` as it can without changing the file's length, and says how far it got.
pub fn reserve(file: &File, range: Range<u64>) -> u64 {
    // An allocation that fails may give back what its range already had.
    const STEP_BYTES: u64 = 128 << 10;
    let fails =
        |&start: &u64| fallocate(file, FallocateFlags::KEEP_SIZE, start, STEP_BYTES).is_err();
    range.clone().step_by(STEP_BYTES as usize).find(fails).unwrap_or(range.end)
}

/// False for a path that cannot be examined, too.
pub fn is_dir(path: impl AsRef<Path>) -> bool {
    path.as_ref().is_dir()
}

/// The same for all paths on one file system.
pub fn device(path: &Path) -> io::Result<u64> {
    Ok(rustix::fs::stat(path)?.st_dev)
}

pub fn space(path: &Path) -> io::Result<Space> {
    let (device, space) = (rustix::fs::stat(path)?.st_dev, rustix::fs::statvfs(path)?);
    let bytes = |blocks: u64| blocks.saturating_mul(space.f_frsize);
    Ok(Space { device, total_bytes: bytes(space.f_blocks), free_bytes: bytes(space.f_bavail) })
}
