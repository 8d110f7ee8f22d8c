//! The file system under a launched cluster.

use std::fs::File;
use std::io;
use std::num::NonZeroU64;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{Advice, fadvise, syncfs};

/// Memory pressure would spare the page that is being appended to. Without it, each partition's next
/// write would have to read from the disk.
const LIVE_END_BYTES: u64 = 4096;

pub fn free_bytes(path: &Path) -> Result<u64> {
    let status =
        rustix::fs::statvfs(path).with_context(|| format!("cannot examine {}", path.display()))?;
    Ok(status.f_bavail.saturating_mul(status.f_frsize))
}

/// Drops the segments of a log directory from the page cache. Only clean pages can go.
pub fn evict_segments(logs: &Path) -> io::Result<()> {
    syncfs(File::open(logs)?)?;
    // The broker goes on, so a file or a partition may vanish meanwhile.
    let files = logs.read_dir()?.flatten().flat_map(|partition| partition.path().read_dir());
    let segments = files.flatten().flatten().map(|file| file.path());
    for segment in
        segments.filter(|path| path.extension() == Some("log".as_ref())).flat_map(File::open)
    {
        let old_bytes = segment.metadata()?.len().saturating_sub(LIVE_END_BYTES);
        if let Some(length) = NonZeroU64::new(old_bytes) {
            fadvise(segment, 0, Some(length), Advice::DontNeed)?;
        }
    }
    Ok(())
}

/// Its type, such as `ext4`. `path` is canonical.
pub fn kind(path: &Path) -> String {
    let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let above = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let point = fields.next()?.replace("\\040", " ");
        path.starts_with(&point).then_some((point.len(), fields.next()?))
    });
    above
        .max_by_key(|(length, _)| *length)
        .map_or("an unknown file system", |(_, kind)| kind)
        .to_owned()
}
