//! The file that will replace a group of segments.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use kring_runtime::File;
use kring_wire::Batch;
use kring_wire::ids::Offset;

use crate::error::During;
use crate::layout::{CLEANED, file_at};
use crate::segment::Segment;
use crate::{Disk, StorageError};

/// Keeps dirty pages from piling up into one long sync.
const SYNC_BYTES: u64 = 32 << 20;

pub struct Output {
    pub path: PathBuf,
    pub segment: Segment,
    file: File,
}

/// The name is never used twice, since a checkpoint may still call an earlier file finished.
pub fn new_path(directory: &Path, base: Offset) -> PathBuf {
    file_at(directory, base, &format!("{}.{CLEANED}", uuid::Uuid::new_v4().simple()))
}

impl Output {
    pub async fn create(disk: &Disk, path: PathBuf, base: Offset) -> Result<Self, StorageError> {
        let file = File::open_or_create(&path, disk.files()).await.during("create", &path)?;
        Ok(Self { path, segment: Segment::empty_at(base), file })
    }

    pub async fn append(
        &mut self,
        disk: &Disk,
        batches: Vec<Batch>,
        index_interval_bytes: u32,
    ) -> Result<(), StorageError> {
        let position = self.segment.written;
        let mut bytes = Vec::with_capacity(batches.iter().map(|batch| batch.header.size).sum());
        for batch in batches {
            if !self.segment.can_index(&batch.header) {
                return Err(StorageError::damaged(&self.path, "it has grown beyond 2 GiB"));
            }
            self.segment.push(&batch.header, index_interval_bytes, 0);
            bytes.extend_from_slice(&batch.header.encode());
            bytes.extend_from_slice(&batch.body);
        }
        if bytes.is_empty() {
            return Ok(());
        }
        disk.write_all(&self.file, || self.path.clone(), position, &mut vec![Bytes::from(bytes)])
            .await?;
        self.segment.written = self.segment.summary.size;
        if self.segment.written / SYNC_BYTES > position / SYNC_BYTES {
            self.sync(disk).await?;
        }
        Ok(())
    }

    pub async fn sync(&self, disk: &Disk) -> Result<(), StorageError> {
        disk.sync_open(&self.file, &self.path).await
    }
}
