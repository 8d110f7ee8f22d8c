//! Rebuilds a log's state from its latest checkpoint and the batches after it, on a worker thread.
//!
//! Truncation is the same work with an earlier end, so there is one way to lose a tail.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use tracing::{error, warn};

use super::Disk;
use super::checkpoint::Checkpoint;
use super::contents::Contents;
use super::disk::remove_if_present;
use super::error::{During, StorageError};
use super::layout::{
    CHECKPOINT, CLEANED, LOG, OFFSET_INDEX, TEMPORARY, TIME_INDEX, entries, file_at,
    parse_file_name,
};
use super::scan::{Scanned, Scanner, load_index};
use super::segment::Segment;
use crate::ids::Offset;

/// Recovery runs before the topic's settings are known, and any interval gives a correct index.
const INDEX_INTERVAL_BYTES: u32 = 4096;

pub struct Recovered {
    pub contents: Contents,
    pub high_watermark: Offset,
    /// The end of the latest checkpoint. What follows may be in the page cache only.
    pub checkpointed: Offset,
    pub bytes_since_checkpoint: u64,
    /// Something that had been flushed is gone.
    pub lost_data: bool,
}

/// Opens the log in `directory`, durably without the batches that reach `cut_at`.
pub fn recover(
    disk: &Disk,
    directory: &Path,
    cut_at: Option<Offset>,
) -> Result<Recovered, StorageError> {
    let mut recovery = Recovery::list(disk, directory)?;
    let trusted = recovery.choose_checkpoint(cut_at)?;
    let replay_all = trusted.is_none();
    let first_base = recovery.files.keys().next().copied().unwrap_or(recovery.start);
    let mut contents = trusted.unwrap_or_else(|| Contents::empty_at(first_base));
    recovery.restore_indexes(&mut contents)?;
    let checkpointed = contents.end;
    let bytes_since_checkpoint = recovery.replay(&mut contents, cut_at, replay_all)?;

    if contents.end < recovery.start {
        contents = Contents::empty_at(recovery.start);
    }
    contents.raise_start(recovery.start);
    let Recovery { high_watermark, lost_data, .. } = recovery;
    let high_watermark = high_watermark.clamp(contents.start, contents.end);
    contents.producers.settle(high_watermark);
    let mut recovered =
        Recovered { contents, high_watermark, checkpointed, bytes_since_checkpoint, lost_data };
    recovery.cut(&mut recovered, replay_all)?;
    Ok(recovered)
}

/// Durably makes the log empty, starting at `offset`.
pub fn reset(disk: &Disk, directory: &Path, offset: Offset) -> Result<Recovered, StorageError> {
    let mut recovered = Recovered::empty_at(offset);
    Recovery::list(disk, directory)?.cut(&mut recovered, true)?;
    Ok(recovered)
}

pub fn remove_segment(directory: &Path, base: Offset) -> Result<(), StorageError> {
    [OFFSET_INDEX, TIME_INDEX, LOG]
        .into_iter()
        .try_for_each(|extension| remove_if_present(&file_at(directory, base, extension)))
}

impl Recovered {
    pub fn empty_at(offset: Offset) -> Self {
        Self {
            contents: Contents::empty_at(offset),
            high_watermark: offset,
            checkpointed: offset,
            bytes_since_checkpoint: 0,
            lost_data: false,
        }
    }
}

#[derive(Clone, Copy)]
struct SegmentFile {
    size: u64,
    modified_ms: i64,
}

struct Recovery<'a> {
    disk: &'a Disk,
    directory: &'a Path,
    files: BTreeMap<Offset, SegmentFile>,
    index_files: BTreeSet<PathBuf>,
    checkpoints: BTreeSet<Offset>,
    /// These three come from the latest checkpoint, also when replay starts from an earlier one.
    start: Offset,
    high_watermark: Offset,
    flushed_end: Option<Offset>,
    lost_data: bool,
}

impl<'a> Recovery<'a> {
    fn list(disk: &'a Disk, directory: &'a Path) -> Result<Self, StorageError> {
        let mut recovery = Self {
            disk,
            directory,
            files: BTreeMap::new(),
            index_files: BTreeSet::new(),
            checkpoints: BTreeSet::new(),
            start: Offset(0),
            high_watermark: Offset(0),
            flushed_end: None,
            lost_data: false,
        };
        for (name, entry) in entries(directory)? {
            match parse_file_name(&name) {
                Some((base, LOG)) => recovery.note_segment(base)?,
                Some((_, OFFSET_INDEX | TIME_INDEX)) => {
                    recovery.index_files.insert(entry.path());
                }
                Some((end, CHECKPOINT)) => {
                    recovery.checkpoints.insert(end);
                }
                _ => {}
            }
        }
        Ok(recovery)
    }

    fn note_segment(&mut self, base: Offset) -> Result<(), StorageError> {
        let path = self.segment_path(base);
        let metadata = fs::metadata(&path).during("examine", &path)?;
        let modified = metadata.modified().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        let modified_ms = modified.map_or(0, |since| since.as_millis() as i64);
        self.files.insert(base, SegmentFile { size: metadata.len(), modified_ms });
        Ok(())
    }

    fn segment_path(&self, base: Offset) -> PathBuf {
        file_at(self.directory, base, LOG)
    }

    fn size_of(&self, base: Offset) -> u64 {
        self.files.get(&base).map_or(0, |file| file.size)
    }

    /// The state at the latest checkpoint that is readable, early enough, and borne out by the files.
    fn choose_checkpoint(
        &mut self,
        cut_at: Option<Offset>,
    ) -> Result<Option<Contents>, StorageError> {
        let mut before = Offset(i64::MAX);
        while let Some(&end) = self.checkpoints.range(..before).next_back() {
            before = end;
            let checkpoint = match Checkpoint::load(self.directory, end) {
                Err(damage @ StorageError::Damaged { .. }) => {
                    error!("{damage}; rebuilding it from the log");
                    self.lost_data = true;
                    continue;
                }
                result => result?,
            };
            if self.flushed_end.is_none() {
                self.flushed_end = Some(checkpoint.end);
                (self.start, self.high_watermark) = (checkpoint.start, checkpoint.high_watermark);
                self.settle_leftovers(checkpoint.replacement.as_deref())?;
                if checkpoint.replacement.is_some() {
                    self.remove_checkpoints_before(end)?;
                }
            }
            if cut_at.is_none_or(|cut_at| end <= cut_at)
                && let Some(contents) = self.match_files(checkpoint.into_contents())?
            {
                return Ok(Some(contents));
            }
        }
        Ok(None)
    }

    /// They list segments that compaction has replaced.
    fn remove_checkpoints_before(&mut self, end: Offset) -> Result<(), StorageError> {
        let mut earlier = self.checkpoints.extract_if(..end, |_| true);
        earlier.try_for_each(|end| remove_if_present(&file_at(self.directory, end, CHECKPOINT)))
    }

    /// Finishes the compaction that the checkpoint has committed, and removes unfinished files.
    fn settle_leftovers(&mut self, replacement: Option<&str>) -> Result<(), StorageError> {
        for (name, entry) in entries(self.directory)? {
            let Some((base, extension)) = parse_file_name(&name) else { continue };
            if Some(name.as_str()) == replacement {
                fs::rename(entry.path(), self.segment_path(base))
                    .during("rename", &entry.path())?;
                self.disk.sync(self.directory)?;
                self.note_segment(base)?;
            } else if extension.ends_with(CLEANED) || extension.ends_with(TEMPORARY) {
                remove_if_present(&entry.path())?;
            }
        }
        Ok(())
    }

    /// Missing files at the front raise the start, and a short tail makes the checkpoint useless.
    /// A hole in the middle is damage.
    fn match_files(&mut self, mut contents: Contents) -> Result<Option<Contents>, StorageError> {
        while contents.segments.len() > 1 && !self.files.contains_key(&contents.segments[0].base())
        {
            self.start_at(contents.end_of(0), contents.segments[0].base());
            contents.segments.pop_front();
        }
        let is_short = |segment: &&Segment| self.size_of(segment.base()) < segment.summary.size;
        let Some(short) = contents.segments.iter().find(is_short) else {
            let active = contents.active().base();
            let superseded = active < self.start && !self.files.contains_key(&active);
            return Ok((!superseded).then_some(contents));
        };
        let (base, path) = (short.base(), self.segment_path(short.base()));
        // On a full disk, retention deletes segments without a checkpoint that says so.
        if let Some(&first) = self.files.keys().next().filter(|&&first| base < first) {
            self.start_at(first, base);
            return Ok(None);
        }
        let fault = format!("it has {} of {} bytes", self.size_of(base), short.summary.size);
        if self.has_data_after(base) {
            return Err(StorageError::damaged(&path, fault));
        }
        error!(segment = ?path, "flushed records are lost from the end of the log: {fault}");
        self.lost_data = true;
        Ok(None)
    }

    fn start_at(&mut self, start: Offset, missing: Offset) {
        if start > self.start {
            error!(segment = ?self.segment_path(missing), "the oldest segment is missing");
            (self.start, self.lost_data) = (start, true);
        }
    }

    fn has_data_after(&self, base: Offset) -> bool {
        self.files.range(base.next()..).any(|(_, file)| file.size > 0)
    }

    /// Rebuilds deleted index files. The contents of a sealed one are checked when it is first used.
    fn restore_indexes(&self, contents: &mut Contents) -> Result<(), StorageError> {
        let active = contents.active().base();
        for segment in contents.segments.iter_mut().filter(|segment| segment.index.is_none()) {
            let base = segment.base();
            let present = |kind| self.index_files.contains(&file_at(self.directory, base, kind));
            let missing =
                segment.summary.size > 0 && !(present(OFFSET_INDEX) && present(TIME_INDEX));
            if missing || base == active {
                let index = load_index(self.disk, self.directory, segment.summary)?;
                if missing {
                    index.store(self.disk, self.directory, base)?;
                }
                segment.index = (base == active).then(|| Arc::new(index));
            }
        }
        Ok(())
    }

    /// Adds the batches that follow `contents`, and returns their size. Without a checkpoint it
    /// must allow the gaps that compaction leaves, and take every sealed segment for flushed.
    fn replay(
        &mut self,
        contents: &mut Contents,
        cut_at: Option<Offset>,
        replay_all: bool,
    ) -> Result<u64, StorageError> {
        let mut bytes = 0;
        for (base, file) in self.files.clone().split_off(&contents.active().base()) {
            if base != contents.active().base() {
                let follows = base == contents.end || (replay_all && base > contents.end);
                if !follows || cut_at.is_some_and(|cut_at| base > cut_at) {
                    break;
                }
                contents.end = base;
                contents.roll();
            }
            let before = contents.active().summary.size;
            let whole = self.replay_segment(contents, file, cut_at, replay_all)?;
            let active = contents.active_mut();
            active.written = active.summary.size;
            bytes += active.written - before;
            if !whole {
                break;
            }
        }
        Ok(bytes)
    }

    /// Returns whether the segment was used to its end.
    fn replay_segment(
        &mut self,
        contents: &mut Contents,
        file: SegmentFile,
        cut_at: Option<Offset>,
        replay_all: bool,
    ) -> Result<bool, StorageError> {
        let (base, position) = (contents.active().base(), contents.active().summary.size);
        if position == file.size {
            return Ok(true);
        }
        let mut scanner = Scanner::open(self.directory, base, position, file.size)?;
        let fault = loop {
            if cut_at.is_some_and(|cut_at| contents.end >= cut_at) {
                return Ok(contents.active().summary.size == file.size);
            }
            let batch = match scanner.advance()? {
                Scanned::Batch(batch) => batch,
                Scanned::Invalid(fault) => break fault,
                Scanned::End => return Ok(true),
            };
            if cut_at.is_some_and(|cut_at| batch.header.last_offset() >= cut_at) {
                return Ok(false);
            }
            if batch.header.base_offset < contents.end
                || !contents.active().can_index(&batch.header)
            {
                break format!("offset {} is out of order", batch.header.base_offset);
            }
            contents.push(&batch, INDEX_INTERVAL_BYTES, file.modified_ms);
        };

        let more_follows = matches!(scanner.advance()?, Scanned::Batch(_));
        let was_flushed = self.flushed_end.map_or(replay_all, |flushed| contents.end < flushed);
        if was_flushed && (more_follows || self.has_data_after(base)) {
            return Err(StorageError::damaged(scanner.path(), fault));
        }
        let (segment, end) = (scanner.path(), contents.end.0);
        if more_follows {
            self.lost_data = true;
            let kept = keep_copy(segment, contents.active().summary.size)?;
            error!(
                ?segment,
                end,
                ?kept,
                "cutting the log at damage that whole batches follow: {fault}"
            );
        } else {
            warn!(?segment, end, "cutting a torn tail: {fault}");
        }
        Ok(false)
    }

    /// Makes the files match what was recovered. The recovery point is lowered first, so that a
    /// crash on the way leaves a log that is longer than its checkpoint, never shorter.
    fn cut(&self, recovered: &mut Recovered, replay_all: bool) -> Result<(), StorageError> {
        let contents = &mut recovered.contents;
        // Bytes that were spliced to a socket still alias the file, so a cut file never grows again.
        if self.size_of(contents.active().base()) > contents.active().summary.size {
            contents.roll();
        }
        if replay_all || self.checkpoints.last().is_some_and(|&last| last > recovered.checkpointed)
        {
            let unsynced = contents.segments.range(contents.place_of(recovered.checkpointed)..);
            for segment in unsynced.filter(|segment| segment.summary.size > 0) {
                self.disk.sync(&self.segment_path(segment.base()))?;
            }
            Checkpoint::of(contents, recovered.high_watermark).store(self.disk, self.directory)?;
            (recovered.checkpointed, recovered.bytes_since_checkpoint) = (contents.end, 0);
        }

        let mut removed = false;
        for (&base, file) in self.files.iter().rev() {
            let kept = Some(&contents.segments[contents.place_of(base)]);
            match kept.filter(|kept| kept.base() == base).map(|kept| kept.summary.size) {
                Some(size) if size == file.size => {}
                Some(size) if size > 0 => self.disk.shorten(&self.segment_path(base), size)?,
                _ => {
                    remove_segment(self.directory, base)?;
                    removed = true;
                }
            }
        }
        if removed { self.disk.sync(self.directory) } else { Ok(()) }
    }
}

/// Saves what follows `position` for the operator, beside the segment.
fn keep_copy(segment: &Path, position: u64) -> Result<PathBuf, StorageError> {
    let copy = segment.with_added_extension(format!("cut-at-{position}"));
    let save = || {
        let mut source = fs::File::open(segment)?;
        source.seek(SeekFrom::Start(position))?;
        let mut target = fs::File::create(&copy)?;
        io::copy(&mut source, &mut target)?;
        target.sync_all()
    };
    save().during("write", &copy)?;
    Ok(copy)
}
