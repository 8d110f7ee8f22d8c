//! A checkpoint: a log's state at an offset up to which everything is on disk.
//!
//! The file is `KRCP`, the format version and a CRC-32C of the rest (both big-endian `u32`), and
//! then [`Checkpoint`] in the postcard encoding. Changing any type inside it needs a new version.
//! A log's first checkpoint, at offset 0, has nothing to say and may be an empty file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kring_runtime::fs;
use kring_wire::Epochs;
use kring_wire::ids::Offset;
use serde::{Deserialize, Serialize};

use super::contents::Contents;
use super::disk::Priority;
use super::error::{During, StorageError};
use super::index::Index;
use super::layout::{CHECKPOINT, TEMPORARY, ensure_segment, entries, file_at, parse_file_name};
use super::producers::Producers;
use super::segment::{Segment, Summary};
use super::{Disk, StoredLog};

const MAGIC: [u8; 4] = *b"KRCP";
const VERSION: u32 = 1;
/// A start needs the active segment's index, which a power cut may take unless it is synced. Any
/// other is rebuilt when it is first used.
const QUICK_TO_INDEX_BYTES: u64 = 16 << 20;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub start: Offset,
    /// The recovery point.
    pub end: Offset,
    pub high_watermark: Offset,
    pub segments: Vec<Summary>,
    pub epochs: Epochs,
    pub producers: Producers,
    /// The name of a compacted file that is listed here, but may not have been renamed yet.
    pub replacement: Option<String>,
    /// Indexes that are newer than their files, each with its place in `segments`.
    #[serde(skip)]
    pub indexes: Vec<(usize, Arc<Index>)>,
}

impl Checkpoint {
    pub fn of(contents: &Contents, high_watermark: Offset) -> Self {
        let held = |(place, segment): (usize, &Segment)| Some((place, segment.index.clone()?));
        Self {
            start: contents.start,
            end: contents.end,
            high_watermark: high_watermark.min(contents.end),
            segments: contents.segments.iter().map(|segment| segment.summary).collect(),
            epochs: contents.epochs.clone(),
            producers: contents.producers.clone(),
            replacement: None,
            indexes: contents.segments.iter().enumerate().filter_map(held).collect(),
        }
    }

    pub fn into_contents(self) -> Contents {
        let Self { start, end, segments, epochs, producers, .. } = self;
        let segments = segments.into_iter().map(Segment::stored).collect();
        Contents { segments, start, end, epochs, producers }
    }

    /// Being empty, it cannot be torn, and so needs no sync of its own.
    pub fn ensure_first(directory: &Path) -> Result<(), StorageError> {
        let path = file_at(directory, Offset(0), CHECKPOINT);
        fs::File::options().append(true).create(true).open(&path).map(drop).during("create", &path)
    }

    pub fn load(directory: &Path, end: Offset) -> Result<Self, StorageError> {
        let path = file_at(directory, end, CHECKPOINT);
        match fs::read(&path).during("read", &path)? {
            file if file.is_empty() && end == Offset(0) => {
                Ok(Self::of(&Contents::empty_at(end), end))
            }
            file => decode(&path, &file),
        }
    }

    /// Makes this the log's latest checkpoint; its segments must be synced already. Returns the
    /// segments as stored.
    pub fn store(mut self, disk: &Disk, directory: &Path) -> Result<Vec<Summary>, StorageError> {
        self.draft(disk, directory)?.iter().try_for_each(|path| disk.sync(path))?;
        disk.rename(&self.draft_path(directory), &file_at(directory, self.end, CHECKPOINT))?;
        self.remove_others(disk, directory)?;
        Ok(self.segments)
    }

    /// The same for one of many, which share their syncs. After a failure either checkpoint may be
    /// the latest, so it must not commit a replacement.
    pub async fn store_together(
        mut self,
        disk: &Disk,
        log: &StoredLog,
    ) -> Result<Vec<Summary>, StorageError> {
        let sync = |paths| disk.sync_together(log.log_directory(), paths, Priority::Normal);
        let directory = Arc::clone(&log.path);
        let draft = move |disk: &Disk| self.draft(disk, &directory).map(|it| (self, directory, it));
        let (this, directory, unsynced) = disk.run(draft).await?;
        sync(unsynced).await?;
        let commit = move |disk: &Disk| {
            let path = file_at(&directory, this.end, CHECKPOINT);
            disk.rename_unsynced(&this.draft_path(&directory), &path)?;
            this.remove_others(disk, &directory).map(|()| this.segments)
        };
        let segments = disk.run(commit).await?;
        sync(vec![log.path.to_path_buf()]).await.map(|()| segments)
    }

    /// Writes it under another name, and returns the files to be synced before it gets its own.
    fn draft(&mut self, disk: &Disk, directory: &Path) -> Result<Vec<PathBuf>, StorageError> {
        let mut unsynced = Vec::new();
        for (place, index) in &self.indexes {
            let is_active = place + 1 == self.segments.len();
            let summary = &mut self.segments[*place];
            summary.index = index.digest();
            index.store(disk, directory, summary.base)?;
            if is_active && summary.size > QUICK_TO_INDEX_BYTES {
                unsynced.extend(index.filled_files(directory, summary.base));
            }
        }
        if let Some(active) = self.segments.last().filter(|active| active.size == 0) {
            ensure_segment(directory, active.base)?;
        }
        disk.overwrite_unsynced(unsynced.push_mut(self.draft_path(directory)), &encode(self))?;
        Ok(unsynced)
    }

    fn draft_path(&self, directory: &Path) -> PathBuf {
        file_at(directory, self.end, CHECKPOINT).with_added_extension(TEMPORARY)
    }

    /// One earlier checkpoint is kept, from which a truncation finds the producers' state.
    fn remove_others(&self, disk: &Disk, directory: &Path) -> Result<(), StorageError> {
        let names = entries(directory)?;
        let ends = names.iter().filter_map(|(name, _)| match parse_file_name(name)? {
            (end, CHECKPOINT) if end != self.end => Some(end),
            _ => None,
        });
        // An earlier checkpoint lists segments that a replacement does away with.
        let earlier = ends.clone().filter(|&end| end < self.end && self.replacement.is_none());
        let kept = earlier.max();
        let mut misleading = self.replacement.is_some();
        for end in ends.filter(|&end| Some(end) != kept) {
            disk.remove_if_present(&file_at(directory, end, CHECKPOINT))?;
            misleading |= end > self.end;
        }
        if misleading { disk.sync(directory) } else { Ok(()) }
    }
}

pub fn encode(checkpoint: &Checkpoint) -> Vec<u8> {
    let body = postcard::to_stdvec(checkpoint).expect("a checkpoint has no unencodable type");
    let checksum = crc_fast::crc32_iscsi(&body);
    [MAGIC.as_slice(), &VERSION.to_be_bytes(), &checksum.to_be_bytes(), &body].concat()
}

fn decode(path: &Path, file: &[u8]) -> Result<Checkpoint, StorageError> {
    let damaged = |fault: &str| StorageError::damaged(path, fault);
    let ([MAGIC, version, checksum, ..], _) = file.as_chunks::<4>() else {
        return Err(damaged("it is not a checkpoint"));
    };
    let body = &file[12..];
    if u32::from_be_bytes(*checksum) != crc_fast::crc32_iscsi(body) {
        return Err(damaged("its checksum is wrong"));
    }
    match u32::from_be_bytes(*version) {
        VERSION => postcard::from_bytes(body)
            .ok()
            .filter(|checkpoint: &Checkpoint| !checkpoint.segments.is_empty())
            .ok_or_else(|| damaged("it cannot be decoded")),
        version => Err(StorageError::NewerFormat { path: path.into(), version }),
    }
}

#[cfg(test)]
mod tests {
    use kring_wire::ids::{LeaderEpoch, ProducerEpoch, ProducerId};
    use kring_wire::{Batch, BatchBuilder, Marker};

    use super::*;

    /// Stored logs hold these bytes, so every later version must read them.
    const VERSION_1: &str = "4b52435000000001312ee14414181601149301d00fd20f16a01f8020000000000000\
        010814010e04d20f06000116a01f010a0a14d00f00011416010e14161800";

    #[test]
    fn version_1_keeps_its_bytes() {
        let (producer, epoch) = (ProducerId(7), ProducerEpoch(2));
        let mut builder = BatchBuilder::new().producer(producer, epoch, 5).transactional();
        builder.push(1000, None, Some(b"a"));
        let abort = Marker { committed: false, coordinator_epoch: 3 };
        let mut contents = Contents::empty_at(Offset(10));
        for mut batch in [builder.finish(), Batch::marker_for(producer, epoch, abort, 1001)] {
            (batch.header.base_offset, batch.header.leader_epoch) = (contents.end, LeaderEpoch(4));
            contents.push(&batch, 4096, 2000);
        }
        let checkpoint =
            Checkpoint { indexes: Vec::new(), ..Checkpoint::of(&contents, Offset(11)) };

        let file = encode(&checkpoint);
        assert_eq!(file.iter().map(|byte| format!("{byte:02x}")).collect::<String>(), VERSION_1);
        assert_eq!(decode(Path::new("file"), &file).unwrap(), checkpoint);
    }
}
