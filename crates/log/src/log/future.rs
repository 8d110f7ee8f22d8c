//! The copy of a log that grows in another log directory while the log is in use.
//!
//! Segments are copied byte for byte. A segment's file only grows, or is cut for good, so what
//! was copied stays right for as long as the segment keeps its lineage.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use kring_runtime::{self as runtime, File, fs};
use kring_wire::ids::Offset;

use super::Log;
use super::replace::backdate;
use crate::checkpoint::Checkpoint;
use crate::error::During;
use crate::incarnation::Incarnation;
use crate::index::IndexDigest;
use crate::layout::{
    CHECKPOINT, LOG, OFFSET_INDEX, TIME_INDEX, entries, file_at, parse_file_name, remove_segment,
};
use crate::segment::SegmentId;
use crate::{Disk, StorageError, StoredLog};

const SLICE_BYTES: u64 = 512 << 10;
/// Keeps dirty pages from piling up into one long sync.
const SYNC_BYTES: u64 = 32 << 20;

/// Says in which of the two log directories something failed.
#[derive(Debug, thiserror::Error)]
pub enum MoveError {
    #[error(transparent)]
    Original(StorageError),
    #[error(transparent)]
    Copy(StorageError),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CopyProgress {
    pub size_bytes: u64,
    /// Within a segment, an estimate from the share of its bytes.
    pub end: Offset,
    /// The copy has all that was written when its last step began.
    pub is_caught_up: bool,
}

pub struct FutureLog<'a> {
    pub(super) log: &'a Rc<Log>,
    pub(super) stored: StoredLog,
    pub(super) incarnation: Option<Incarnation>,
    copies: BTreeMap<Offset, Copied>,
    /// The only segment that may have unsynced bytes.
    open: Option<OpenCopy>,
    has_unsynced_names: bool,
    bytes_written: u64,
}

/// A segment as it was when a step began.
struct Original {
    id: SegmentId,
    lineage: SegmentId,
    base: Offset,
    end: Offset,
    written: u64,
    appended_ms: i64,
    /// Absent while its index files may still change.
    index: Option<IndexDigest>,
}

struct Copied {
    lineage: SegmentId,
    bytes: u64,
    index: Option<IndexDigest>,
}

struct OpenCopy {
    base: Offset,
    file: File,
    unsynced_bytes: u64,
}

impl<'a> FutureLog<'a> {
    pub async fn create(log: &'a Rc<Log>, log_directory: &Path) -> Result<Self, MoveError> {
        let (original, parent) = (log.stored(), log_directory.to_owned());
        let creation = log.disk().run(move |disk| original.create_future(disk, &parent));
        let (stored, incarnation) = creation.await.map_err(MoveError::Copy)?;
        Ok(Self {
            log,
            stored,
            incarnation,
            copies: BTreeMap::new(),
            open: None,
            has_unsynced_names: true,
            bytes_written: 0,
        })
    }

    /// All that was copied, also what the log has dropped since.
    pub fn bytes_written(&self) -> u64 {
        self.bytes_written
    }

    /// One step, which copies up to `max_bytes` of the oldest records that the copy lacks.
    pub async fn copy(&mut self, max_bytes: u64) -> Result<CopyProgress, MoveError> {
        let originals = self.originals()?;
        self.remove_outdated(&originals).await.map_err(MoveError::Copy)?;
        let limit = self.bytes_written.saturating_add(max_bytes);
        let mut progress = CopyProgress::default();
        for original in &originals {
            let bytes = self.extend(original, limit).await?;
            progress.size_bytes += bytes;
            if bytes < original.written {
                let share = bytes as f64 / original.written as f64;
                let records = (original.end - original.base) as f64 * share;
                return Ok(CopyProgress { end: original.base + records as i64, ..progress });
            }
            progress.end = original.end;
            self.seal(original).await?;
        }
        Ok(CopyProgress { is_caught_up: true, ..progress })
    }

    /// Gives the move up. The files are removed in the background.
    pub async fn discard(self) -> Result<(), StorageError> {
        drop(self.open);
        self.stored.delete(self.log.disk()).await
    }

    fn originals(&self) -> Result<Vec<Original>, MoveError> {
        let state = self.log.state.borrow();
        // A full disk is a reason to move, so a shortage is none to stop.
        state.health.check_unless_shortage().map_err(MoveError::Original)?;
        let segments = state.contents.segments.iter().enumerate();
        let originals = segments.map(|(place, segment)| Original {
            id: segment.id,
            lineage: segment.lineage,
            base: segment.base(),
            end: state.contents.end_of(place).min(state.written),
            written: segment.written,
            appended_ms: segment.summary.appended_ms,
            index: segment.index.is_none().then_some(segment.summary.index),
        });
        Ok(originals.collect())
    }

    /// Removes the copies of segments that retention, compaction or truncation has changed.
    async fn remove_outdated(&mut self, originals: &[Original]) -> Result<(), StorageError> {
        let is_outdated = |base: &Offset, copied: &mut Copied| {
            let place = originals.binary_search_by_key(base, |original| original.base).ok();
            let original = place.map(|place| &originals[place]);
            original.is_none_or(|it| it.lineage != copied.lineage || it.written < copied.bytes)
        };
        let bases: Vec<_> = self.copies.extract_if(.., is_outdated).map(|(base, _)| base).collect();
        if bases.is_empty() {
            return Ok(());
        }
        self.open.take_if(|open| bases.contains(&open.base));
        self.has_unsynced_names = true;
        let path = self.stored.path.clone();
        let remove =
            move |disk: &Disk| bases.iter().try_for_each(|&base| remove_segment(disk, &path, base));
        self.log.disk().run(remove).await
    }

    /// Copies until `bytes_written` reaches `limit`, and returns how much of the segment is there.
    async fn extend(&mut self, original: &Original, limit: u64) -> Result<u64, MoveError> {
        let base = original.base;
        if !self.copies.contains_key(&base) {
            // An empty segment needs its file too, or recovery would take it for lost.
            self.open(base).await.map_err(MoveError::Copy)?;
            self.has_unsynced_names = true;
            self.copies.insert(base, Copied { lineage: original.lineage, bytes: 0, index: None });
        }
        let mut position = self.copies[&base].bytes;
        while let length =
            SLICE_BYTES.min(original.written - position).min(limit - self.bytes_written)
            && length > 0
            && let Some(slice) = self.read(original, position, length).await?
        {
            self.write(base, position, slice).await.map_err(MoveError::Copy)?;
            (position, self.bytes_written) = (position + length, self.bytes_written + length);
            self.copied(base).bytes = position;
            runtime::yield_if_needed().await;
        }
        Ok(position)
    }

    fn copied(&mut self, base: Offset) -> &mut Copied {
        self.copies.get_mut(&base).expect("its file was made")
    }

    /// Gives nothing if the segment has changed since the step began.
    async fn read(
        &self,
        original: &Original,
        position: u64,
        length: u64,
    ) -> Result<Option<Bytes>, MoveError> {
        let (log, &Original { id, base, .. }) = (self.log, original);
        let reading = log.consistently(async || {
            if !log.has_segment(id, base) {
                return Ok(None);
            }
            log.read_bytes(id, base, position..position + length).await.map(Some)
        });
        reading.await.map_err(MoveError::Original)
    }

    async fn write(
        &mut self,
        base: Offset,
        position: u64,
        slice: Bytes,
    ) -> Result<(), StorageError> {
        let (disk, path) = (self.log.disk(), self.segment_path(base));
        let open = self.open(base).await?;
        open.unsynced_bytes += slice.len() as u64;
        disk.write_all(&open.file, || path.clone(), position, &mut vec![slice]).await?;
        if open.unsynced_bytes >= SYNC_BYTES { self.sync_open().await } else { Ok(()) }
    }

    async fn open(&mut self, base: Offset) -> Result<&mut OpenCopy, StorageError> {
        if self.open.as_ref().is_none_or(|open| open.base != base) {
            self.sync_open().await?;
            let path = self.segment_path(base);
            let file = File::open_or_create(&path, self.log.disk().files())
                .await
                .during("create", &path)?;
            self.open = Some(OpenCopy { base, file, unsynced_bytes: 0 });
        }
        Ok(self.open.as_mut().expect("it was found or opened"))
    }

    /// Gives the whole copy of a sealed segment its indexes and its age.
    async fn seal(&mut self, original: &Original) -> Result<(), MoveError> {
        let &Original { base, index, appended_ms, .. } = original;
        if index.is_some() && self.copied(base).index != index {
            self.copy_indexes(base).await?;
            let path = self.segment_path(base);
            let dating = self.log.disk().run(move |_| backdate(&path, appended_ms));
            dating.await.map_err(MoveError::Copy)?;
            self.copied(base).index = index;
        }
        Ok(())
    }

    /// Copies the checkpoints, and the indexes that only they can change. The caller holds the
    /// maintenance lock from here until the copy has taken over.
    pub(super) async fn copy_checkpoints(&mut self) -> Result<(), MoveError> {
        for original in self.originals()?.iter().filter(|original| original.index.is_none()) {
            self.copy_indexes(original.base).await?;
        }
        let path = self.log.stored().path;
        let listed = self.log.disk().run(move |_| entries(&path)).await;
        for (name, _) in listed.map_err(MoveError::Original)? {
            if let Some((end, CHECKPOINT)) = parse_file_name(&name) {
                self.copy_file(end, CHECKPOINT).await?;
            }
        }
        // The log's first write may make this one at any moment.
        if self.log.state.borrow().checkpointed == Offset(0) {
            self.has_unsynced_names = true;
            let path = self.stored.path.clone();
            let making = self.log.disk().run(move |_| Checkpoint::ensure_first(&path));
            making.await.map_err(MoveError::Copy)?;
        }
        Ok(())
    }

    /// One that is missing or caught in a change is rebuilt when it is first used.
    async fn copy_indexes(&mut self, base: Offset) -> Result<(), MoveError> {
        self.copy_file(base, OFFSET_INDEX).await?;
        self.copy_file(base, TIME_INDEX).await
    }

    async fn copy_file(&mut self, offset: Offset, extension: &str) -> Result<(), MoveError> {
        self.has_unsynced_names = true;
        let from = file_at(&self.log.stored().path, offset, extension);
        let to = file_at(&self.stored.path, offset, extension);
        let copy = move |disk: &Disk| {
            let contents = match fs::read(&from) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                result => result.during("read", &from).map_err(MoveError::Original)?,
            };
            disk.overwrite(&to, &contents).map_err(MoveError::Copy)
        };
        self.log.disk().run(copy).await
    }

    /// Makes the copy durable up to what is written now. The caller holds the maintenance lock.
    pub(super) async fn catch_up(&mut self) -> Result<(), MoveError> {
        let progress = self.copy(u64::MAX).await?;
        assert!(progress.is_caught_up, "no segment goes away under the maintenance lock");
        self.sync().await.map_err(MoveError::Copy)
    }

    pub(super) async fn sync(&mut self) -> Result<(), StorageError> {
        self.sync_open().await?;
        if std::mem::take(&mut self.has_unsynced_names) {
            let path = self.stored.path.clone();
            self.log.disk().run(move |disk| disk.sync(&path)).await?;
        }
        Ok(())
    }

    async fn sync_open(&mut self) -> Result<(), StorageError> {
        if let Some(open) = self.open.as_mut().filter(|open| open.unsynced_bytes > 0) {
            open.unsynced_bytes = 0;
            let path = file_at(&self.stored.path, open.base, LOG);
            self.log.disk().sync_open(&open.file, &path).await?;
        }
        Ok(())
    }

    fn segment_path(&self, base: Offset) -> PathBuf {
        file_at(&self.stored.path, base, LOG)
    }
}
