//! Rebuilds a log's state from its latest checkpoint and the batches after it, on a worker thread.
//!
//! Truncation is the same work with an earlier end, so there is one way to lose a tail.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use kring_runtime::fs;
use kring_wire::BatchHeader;
use kring_wire::ids::{LogEnd, Offset};
use tracing::{error, warn};

use super::checkpoint::Checkpoint;
use super::contents::Contents;
use super::error::{During, StorageError, if_there_is_room};
use super::incarnation::Incarnation;
use super::layout::{
    CHECKPOINT, CLEANED, DAMAGED_DIRECTORY, LOG, OFFSET_INDEX, TEMPORARY, TIME_INDEX, entries,
    file_at, parse_file_name, remove_segment,
};
use super::scan::{Scanned, Scanner, load_index};
use super::segment::Segment;
use super::{Disk, last_batch};

/// Recovery runs before the topic's settings are known, and any interval gives a correct index.
const INDEX_INTERVAL_BYTES: u32 = 4096;

pub struct Recovered {
    pub contents: Contents,
    pub high_watermark: Offset,
    /// The end of the latest checkpoint. What follows may be in the page cache only.
    pub checkpointed: Offset,
    pub bytes_since_checkpoint: u64,
    /// Something is gone that a killed process would have left.
    pub lost_data: bool,
    /// What the log lacks at its front, although it can be used.
    pub damage: Option<StorageError>,
    pub has_damaged_files: bool,
}

/// Why a replay went no further.
enum Ending {
    /// The next batch reaches the offset of the cut.
    Cut,
    Whole,
    /// An interrupted write explains the fault.
    Torn(String),
    Broken(String),
}

/// Opens the log in `directory`, of which an earlier run has `written` so much. One that lacks
/// something that was flushed is refused as damaged, and is not cut.
pub fn recover(
    disk: &Disk,
    directory: &Path,
    written: Option<LogEnd>,
) -> Result<Recovered, StorageError> {
    let mut recovered = run(Recovery { written, ..Recovery::list(disk, directory)? }, None)?;
    let end = recovered.contents.end;
    if let Some(written) = written.filter(|written| end < written.offset) {
        error!(log = ?directory, end = end.0, written = written.offset.0, "the log has lost its tail");
        recovered.lost_data = true;
    }
    Ok(recovered)
}

/// Durably removes the batches that reach `offset`. A log that lacks something before that is
/// refused as damaged, and is not cut.
pub fn truncate(disk: &Disk, directory: &Path, offset: Offset) -> Result<Recovered, StorageError> {
    run(Recovery::list(disk, directory)?, Some(offset))
}

/// Opens a log whose checkpoints were removed on purpose.
pub fn recover_from_segments(
    disk: &Disk,
    directory: &Path,
    start: Offset,
) -> Result<Recovered, StorageError> {
    run(Recovery { start, ..Recovery::list(disk, directory)? }, None)
}

fn run(mut recovery: Recovery, cut_at: Option<Offset>) -> Result<Recovered, StorageError> {
    let trusted = recovery.choose_checkpoint(cut_at)?;
    let replay_all = trusted.is_none();
    let first_base = recovery.files.keys().next().copied().unwrap_or(recovery.start);
    let mut contents = trusted.unwrap_or_else(|| Contents::empty_at(first_base));
    recovery.restore_indexes(&mut contents)?;
    if cut_at.is_none() && recovery.damage.is_none() {
        recovery.damage = last_batch::check(recovery.directory, &contents)?;
    }
    let checkpointed = contents.end;
    let (bytes_since_checkpoint, ending) = recovery.replay(&mut contents, cut_at, replay_all)?;
    recovery.judge(ending, &contents, cut_at)?;

    if contents.end < recovery.start {
        contents = Contents::empty_at(recovery.start);
    }
    contents.raise_start(recovery.start);
    let Recovery { high_watermark, lost_data, has_damaged_files, .. } = recovery;
    let high_watermark = high_watermark.clamp(contents.start, contents.end);
    contents.producers.settle(high_watermark);
    let mut recovered = Recovered {
        contents,
        high_watermark,
        checkpointed,
        bytes_since_checkpoint,
        lost_data,
        damage: recovery.damage.take(),
        has_damaged_files,
    };
    recovery.cut_after_checkpoint(&mut recovered, replay_all)?;
    Ok(recovered)
}

/// Durably makes the log empty, starting at `offset`.
pub fn reset(disk: &Disk, directory: &Path, offset: Offset) -> Result<Recovered, StorageError> {
    let recovery = Recovery::list(disk, directory)?;
    let has_damaged_files = recovery.has_damaged_files;
    let mut recovered = Recovered { has_damaged_files, ..Recovered::empty_at(offset) };
    recovery.store_checkpoint(&mut recovered)?;
    recovery.cut(&recovered.contents)?;
    Ok(recovered)
}

impl Recovered {
    pub fn empty_at(offset: Offset) -> Self {
        Self {
            contents: Contents::empty_at(offset),
            high_watermark: offset,
            checkpointed: offset,
            bytes_since_checkpoint: 0,
            lost_data: false,
            damage: None,
            has_damaged_files: false,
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
    is_unused: bool,
    /// These three come from the latest checkpoint, also when replay starts from an earlier one.
    start: Offset,
    high_watermark: Offset,
    flushed_end: Option<Offset>,
    /// From the manifest.
    written: Option<LogEnd>,
    lost_data: bool,
    damage: Option<StorageError>,
    has_damaged_files: bool,
}

impl<'a> Recovery<'a> {
    fn list(disk: &'a Disk, directory: &'a Path) -> Result<Self, StorageError> {
        let mut recovery = Self {
            disk,
            directory,
            files: BTreeMap::new(),
            index_files: BTreeSet::new(),
            checkpoints: BTreeSet::new(),
            is_unused: true,
            start: Offset(0),
            high_watermark: Offset(0),
            flushed_end: None,
            written: None,
            lost_data: false,
            damage: None,
            has_damaged_files: false,
        };
        for (name, entry) in entries(directory)? {
            recovery.is_unused &=
                parse_file_name(&name).is_none() && Incarnation::parse(&name).is_none();
            match parse_file_name(&name) {
                Some((base, LOG)) => recovery.note_segment(base)?,
                Some((_, OFFSET_INDEX | TIME_INDEX)) => {
                    recovery.index_files.insert(entry.path());
                }
                Some((end, CHECKPOINT)) => {
                    recovery.checkpoints.insert(end);
                }
                _ => recovery.has_damaged_files |= name == DAMAGED_DIRECTORY,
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
        if self.checkpoints.is_empty() {
            // A log gets its first with its first batch.
            if self.is_unused {
                return Ok(Some(Contents::empty_at(Offset(0))));
            }
            error!(log = ?self.directory, "the checkpoint is missing; rebuilding it from the log");
            self.lost_data = true;
        }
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
                && let Some(mut contents) = self.match_files(checkpoint.into_contents())?
            {
                if cut_at.is_none() {
                    self.reopen_longer_segment(&mut contents);
                }
                return Ok(Some(contents));
            }
        }
        Ok(None)
    }

    /// They list segments that compaction has replaced.
    fn remove_checkpoints_before(&mut self, end: Offset) -> Result<(), StorageError> {
        let (disk, directory) = (self.disk, self.directory);
        let mut earlier = self.checkpoints.extract_if(..end, |_| true);
        earlier.try_for_each(|end| disk.remove_if_present(&file_at(directory, end, CHECKPOINT)))
    }

    /// Finishes the compaction that the checkpoint has committed, and removes unfinished files.
    fn settle_leftovers(&mut self, replacement: Option<&str>) -> Result<(), StorageError> {
        for (name, entry) in entries(self.directory)? {
            let Some((base, extension)) = parse_file_name(&name) else { continue };
            if Some(name.as_str()) == replacement {
                self.disk.rename(&entry.path(), &self.segment_path(base))?;
                self.note_segment(base)?;
            } else if extension.ends_with(CLEANED) || extension.ends_with(TEMPORARY) {
                self.disk.remove_if_present(&entry.path())?;
            }
        }
        Ok(())
    }

    /// Missing files at the front raise the start. Any other that is missing or short is damage.
    fn match_files(&mut self, mut contents: Contents) -> Result<Option<Contents>, StorageError> {
        while contents.segments.len() > 1 && !self.files.contains_key(&contents.segments[0].base())
        {
            self.start_at(contents.end_of(0), contents.segments[0].base());
            contents.segments.pop_front();
        }
        // On a full disk, retention deletes segments without a checkpoint that says so.
        let active = contents.active().base();
        if let Some(&first) = self.files.keys().next().filter(|&&first| active < first) {
            self.start_at(first, active);
            return Ok(None);
        }
        if active < self.start && !self.files.contains_key(&active) {
            return Ok(None);
        }
        let is_short = |segment: &&Segment| self.size_of(segment.base()) < segment.summary.size;
        let Some(short) = contents.segments.iter().find(is_short) else {
            return Ok(Some(contents));
        };
        let fault =
            format!("it has {} of {} bytes", self.size_of(short.base()), short.summary.size);
        Err(StorageError::damaged(&self.segment_path(short.base()), fault))
    }

    /// A log rolls where it is cut. If nothing was written since, what the file has beyond that is
    /// from an unfinished cut, or has been put back by the operator. So it is replayed.
    fn reopen_longer_segment(&self, contents: &mut Contents) {
        let sealed = contents.segments.iter().nth_back(1);
        if self.size_of(contents.active().base()) == 0
            && sealed.is_some_and(|sealed| self.size_of(sealed.base()) > sealed.summary.size)
        {
            contents.segments.pop_back();
        }
    }

    fn start_at(&mut self, start: Offset, missing: Offset) {
        if start > self.start {
            let fault = format!("it is missing, so the log starts at offset {start}");
            self.damage = Some(StorageError::damaged(&self.segment_path(missing), fault));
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
                    if_there_is_room(index.store(self.disk, self.directory, base))?;
                }
                segment.index = (base == active).then(|| Arc::new(index));
            }
        }
        Ok(())
    }

    /// Adds the batches that follow `contents`, and returns their size. Without a checkpoint it
    /// must allow the gaps that compaction leaves.
    fn replay(
        &self,
        contents: &mut Contents,
        cut_at: Option<Offset>,
        replay_all: bool,
    ) -> Result<(u64, Ending), StorageError> {
        let mut bytes = 0;
        for (&base, &file) in self.files.range(contents.active().base()..) {
            if base != contents.active().base() {
                let follows = base == contents.end || (replay_all && base > contents.end);
                if cut_at.is_some_and(|cut_at| contents.end >= cut_at || (follows && base > cut_at))
                {
                    return Ok((bytes, Ending::Cut));
                } else if follows {
                    contents.end = base;
                    contents.roll();
                } else if file.size > 0 {
                    return Ok((bytes, self.ending_before(base, contents)));
                } else {
                    continue;
                }
            }
            let before = contents.active().summary.size;
            let ending = self.replay_segment(contents, file, cut_at)?;
            let active = contents.active_mut();
            active.written = active.summary.size;
            bytes += active.written - before;
            if !matches!(ending, Ending::Whole) {
                return Ok((bytes, ending));
            }
        }
        Ok((bytes, Ending::Whole))
    }

    /// For a segment that does not start where the log ends. A cut that was interrupted leaves
    /// such, and with them the file that it would have shortened last.
    fn ending_before(&self, next: Offset, contents: &Contents) -> Ending {
        let is_long = |segment: &Segment| self.size_of(segment.base()) > segment.summary.size;
        if contents.segments.iter().any(is_long) {
            return Ending::Cut;
        }
        Ending::Broken(format!("it ends at offset {}, but the next starts at {next}", contents.end))
    }

    fn replay_segment(
        &self,
        contents: &mut Contents,
        file: SegmentFile,
        cut_at: Option<Offset>,
    ) -> Result<Ending, StorageError> {
        let (base, position) = (contents.active().base(), contents.active().summary.size);
        if position == file.size {
            return Ok(Ending::Whole);
        }
        let mut scanner = Scanner::open(self.directory, base, position, file.size)?;
        while contents.active().summary.size < file.size {
            if cut_at.is_some_and(|cut_at| contents.end >= cut_at) {
                return Ok(Ending::Cut);
            }
            let batch = match scanner.advance()? {
                Scanned::Batch(batch) => batch,
                Scanned::Torn(fault) if !self.has_data_after(base) => {
                    return Ok(Ending::Torn(fault));
                }
                Scanned::Torn(fault) | Scanned::Invalid(fault) => return Ok(Ending::Broken(fault)),
                Scanned::End => break,
            };
            // No checksum covers these two, so the wrong one may be in a batch that was taken.
            let (first, epoch) = (batch.header.base_offset, batch.header.leader_epoch);
            if first < contents.end
                || epoch < contents.epochs.last()
                || !contents.active().can_index(&batch.header)
            {
                let fault = format!("offset {first} in epoch {epoch} is out of order");
                return Err(StorageError::damaged(scanner.path(), fault));
            }
            if self.contradicts_manifest(contents.end, &batch.header) {
                let fault = format!("offset {first} in epoch {epoch} is not what was written");
                return Ok(Ending::Broken(fault));
            }
            if cut_at.is_some_and(|cut_at| batch.header.last_offset() >= cut_at) {
                return Ok(Ending::Cut);
            }
            contents.push(&batch, INDEX_INTERVAL_BYTES, file.modified_ms);
        }
        Ok(Ending::Whole)
    }

    /// No later batch vouches for the offset and the epoch of the last one, so the manifest does.
    fn contradicts_manifest(&self, end: Offset, next: &BatchHeader) -> bool {
        let after = LogEnd { epoch: next.leader_epoch, offset: next.next_offset() };
        self.written.is_some_and(|it| end < it.offset && it.offset <= after.offset && it != after)
    }

    /// Only what was never flushed may be cut without being asked for, and only a torn write
    /// without a trace. With no checkpoint, all but that may have been flushed.
    fn judge(
        &mut self,
        ending: Ending,
        contents: &Contents,
        cut_at: Option<Offset>,
    ) -> Result<(), StorageError> {
        let (segment, end) = (self.segment_path(contents.active().base()), contents.end);
        let owed = cut_at.or(self.flushed_end);
        let is_short = owed.is_some_and(|owed| end.max(self.start) < owed);
        match ending {
            Ending::Whole if is_short => {
                Err(StorageError::damaged(&segment, format!("the log ends early, at offset {end}")))
            }
            Ending::Torn(fault) if is_short => Err(StorageError::damaged(&segment, fault)),
            Ending::Broken(fault) if is_short || owed.is_none() => {
                Err(StorageError::damaged(&segment, fault))
            }
            Ending::Cut | Ending::Whole => Ok(()),
            Ending::Torn(fault) => {
                warn!(?segment, end = end.0, "cutting a torn tail: {fault}");
                Ok(())
            }
            Ending::Broken(fault) => {
                self.lost_data = true;
                let is_kept = if_there_is_room(self.keep_rest(contents.active()))?.is_some();
                error!(?segment, end = end.0, is_kept, "cutting the log at damage: {fault}");
                Ok(())
            }
        }
    }

    /// Saves all that follows `active` for the operator, beside the segments.
    fn keep_rest(&mut self, active: &Segment) -> Result<(), StorageError> {
        let later: Vec<_> = self.files.range(active.base().next()..).map(|(&it, _)| it).collect();
        for base in later.into_iter().rev() {
            let segment = self.segment_path(base);
            self.disk.rename(&segment, &kept_name(&segment, 0))?;
            // What is left of it, which is its indexes, goes with the cut.
            self.files.entry(base).and_modify(|file| file.size = 0);
        }
        if self.size_of(active.base()) > active.summary.size {
            keep_copy(&self.segment_path(active.base()), active.summary.size)?;
        }
        Ok(())
    }

    /// Makes the files match what was recovered. The recovery point is lowered first, so that a
    /// crash on the way leaves a log that is longer than its checkpoint, never shorter.
    fn cut_after_checkpoint(
        &self,
        recovered: &mut Recovered,
        replay_all: bool,
    ) -> Result<(), StorageError> {
        let contents = &mut recovered.contents;
        // Bytes that were spliced to a socket still alias the file, so a cut file never grows again.
        if self.size_of(contents.active().base()) > contents.active().summary.size {
            contents.roll();
        }
        if self.flushed_end.is_some_and(|flushed| flushed > contents.end) {
            self.store_checkpoint(recovered)?;
        } else if replay_all || self.checkpoints.last() > Some(&recovered.checkpointed) {
            if_there_is_room(self.store_checkpoint(recovered))?;
        }
        self.cut(&recovered.contents)
    }

    fn store_checkpoint(&self, recovered: &mut Recovered) -> Result<(), StorageError> {
        let contents = &recovered.contents;
        let unsynced = contents.segments.range(contents.place_of(recovered.checkpointed)..);
        for segment in unsynced.filter(|segment| segment.summary.size > 0) {
            self.disk.sync(&self.segment_path(segment.base()))?;
        }
        Checkpoint::of(contents, recovered.high_watermark).store(self.disk, self.directory)?;
        (recovered.checkpointed, recovered.bytes_since_checkpoint) = (contents.end, 0);
        Ok(())
    }

    /// Works from the back, and shortens a file only when those behind it are gone for good.
    fn cut(&self, contents: &Contents) -> Result<(), StorageError> {
        let (mut is_removed, mut long) = (false, Vec::new());
        for (&base, file) in self.files.iter().rev() {
            let kept = Some(&contents.segments[contents.place_of(base)]);
            match kept.filter(|kept| kept.base() == base).map(|kept| kept.summary.size) {
                Some(size) if size == file.size => {}
                Some(size) if size > 0 => long.push((self.segment_path(base), size)),
                _ => {
                    remove_segment(self.disk, self.directory, base)?;
                    is_removed = true;
                }
            }
        }
        if is_removed {
            self.disk.sync(self.directory)?;
        }
        long.iter().try_for_each(|(path, size)| self.disk.shorten(path, *size))
    }
}

fn kept_name(segment: &Path, position: u64) -> PathBuf {
    segment.with_added_extension(format!("cut-at-{position}"))
}

fn keep_copy(segment: &Path, position: u64) -> Result<(), StorageError> {
    let copy = kept_name(segment, position);
    let save = || {
        let mut source = fs::File::open(segment)?;
        source.seek(SeekFrom::Start(position))?;
        let mut target = fs::File::create(&copy)?;
        io::copy(&mut source, &mut target)?;
        target.sync_all()
    };
    save().inspect_err(|_| _ = fs::remove_file(&copy)).during("write", &copy)
}
