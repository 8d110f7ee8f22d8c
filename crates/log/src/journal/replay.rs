//! What a start makes of the journals that a crash has left.
//!
//! All of a directory's journals are read first, whichever shards wrote them. Then each log puts
//! its batches at their positions in its segments, before it is recovered. That writes the same
//! bytes however often it is done, and a journal is deleted only when no log needs it.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use kring_runtime::fs;
use kring_wire::ids::{LogEnd, Offset, PartitionId};
use tracing::{error, warn};

use super::format::{self, Record};
use crate::error::{During, if_there_is_room};
use crate::incarnation::Incarnation;
use crate::layout::{
    CHECKPOINT, JOURNAL, KEPT_JOURNAL, LOG, ORPHANED_JOURNAL, entries, file_at, offsets_of,
    parse_file_name, parse_journal_name,
};
use crate::{Disk, StorageError};

/// The journals of one log directory.
#[derive(Default)]
pub struct Replay {
    files: Vec<Arc<JournalFile>>,
    logs: BTreeMap<PartitionId, Journalled>,
    is_damaged: bool,
}

#[derive(Debug)]
struct JournalFile {
    path: PathBuf,
    /// Its extension. An earlier start has judged any but a [`JOURNAL`] already.
    kind: &'static str,
    /// The logs that may still need it.
    users: AtomicUsize,
}

/// What the journals hold of one log.
#[derive(Debug, Default)]
pub struct Journalled {
    records: Vec<Record>,
    files: Vec<Arc<JournalFile>>,
    /// A journal in the directory has lost frames, which may have had this log's batches.
    pub(crate) may_be_incomplete: bool,
}

pub(crate) struct Replayed {
    /// The batches for which the disk had no room, in order.
    pub unwritten: Vec<Record>,
    /// The log has lost what comes before some of its batches, so the journal still has a use.
    pub has_gap: bool,
    pub incarnation: Option<Incarnation>,
    /// It has no segment, index or checkpoint, as before its first batch.
    pub is_empty: bool,
    /// All in its directory.
    pub files: usize,
}

/// The frames of one file that were not released.
struct Live<'a> {
    frames: Vec<format::Frame<'a>>,
    /// The sequence of the first that is missing although a later one is there.
    missing: Option<u64>,
}

impl<'a> Live<'a> {
    fn of(path: &Path, id: u64, file: &'a [u8]) -> Result<Self, StorageError> {
        let mut frames: Vec<_> = format::frames(id, file).collect();
        frames.sort_unstable_by_key(|frame| frame.sequence);
        let released = format::decode_header(path, file)?.unwrap_or(0);
        frames.retain(|frame| frame.sequence >= released);
        let missing = (released..).zip(&frames).find(|(next, frame)| *next != frame.sequence);
        Ok(Self { missing: missing.map(|(next, _)| next), frames })
    }

    /// A power cut may leave any of the frames that were not synced, and `kill -9` leaves all.
    fn damage(&self, was_killed: bool) -> Option<u64> {
        let synced = self.frames.last()?.synced;
        self.missing.filter(|&missing| was_killed || missing < synced)
    }
}

/// What a replay would take from the file with this name, if that is a journal's.
pub fn live_records(name: &str, file: &[u8]) -> Vec<Record> {
    let Some((id, _)) = parse_journal_name(name) else { return Vec::new() };
    let frames = Live::of(Path::new(name), id, file).map_or(Vec::new(), |live| live.frames);
    frames.iter().flat_map(format::Frame::records).collect()
}

impl Replay {
    /// `was_killed` if the last run has ended under this boot of the kernel. A blocking call.
    pub fn read(directory: &Path, was_killed: bool) -> Result<Self, StorageError> {
        let mut replay = Self::default();
        for (name, entry) in entries(directory)? {
            if let Some((id, kind)) = parse_journal_name(&name) {
                let file = JournalFile { path: entry.path(), kind, users: AtomicUsize::new(0) };
                replay.add(Arc::new(file), id, was_killed)?;
            }
        }
        Ok(replay)
    }

    fn add(
        &mut self,
        file: Arc<JournalFile>,
        id: u64,
        was_killed: bool,
    ) -> Result<(), StorageError> {
        let contents = fs::read(&file.path).during("read", &file.path)?;
        let live = Live::of(&file.path, id, &contents)?;
        if let Some(missing) = live.damage(was_killed).filter(|_| file.kind == JOURNAL) {
            let fault = format!("frame {missing} is unreadable, so logs may have lost records");
            error!("{}", StorageError::damaged(&file.path, fault));
            self.is_damaged = true;
        }
        for record in live.frames.iter().flat_map(format::Frame::records) {
            let log = self.logs.entry(record.destination.log).or_default();
            log.records.push(record);
            if log.files.last().is_none_or(|last| !Arc::ptr_eq(last, &file)) {
                file.users.fetch_add(1, Ordering::Relaxed);
                log.files.push(Arc::clone(&file));
            }
        }
        self.files.push(file);
        Ok(())
    }

    /// For [`crate::Log::open`].
    pub fn take(&mut self, log: PartitionId) -> Journalled {
        let journalled = self.logs.remove(&log).unwrap_or_default();
        Journalled { may_be_incomplete: self.is_damaged, ..journalled }
    }

    /// Deletes the journals that no log needs, once all are open. A log that was not found may be
    /// put back if it `is_missing`, and was deleted or moved otherwise. A blocking call.
    pub fn finish(
        self,
        disk: &Disk,
        is_missing: impl Fn(PartitionId) -> bool,
    ) -> Result<(), StorageError> {
        let mut orphaned = Vec::new();
        for (id, log) in &self.logs {
            for file in &log.files {
                // The manifest lists a missing log only at the first start without it.
                match is_missing(*id) || file.kind == ORPHANED_JOURNAL {
                    true => orphaned.push(&file.path),
                    false => file.leave(),
                }
            }
        }
        for file in &self.files {
            if file.users.load(Ordering::Relaxed) == 0 {
                disk.remove_if_present(&file.path)?;
                continue;
            }
            let kind = if orphaned.contains(&&file.path) { ORPHANED_JOURNAL } else { KEPT_JOURNAL };
            let path = file.path.with_extension(kind);
            if if_there_is_room(disk.rename(&file.path, &path))?.is_none() {
                disk.sync(path.parent().expect("a journal is in a log directory"))?;
            }
            warn!(?path, "keeping a journal with batches that could not be put into their logs");
        }
        Ok(())
    }
}

impl JournalFile {
    fn leave(&self) {
        self.users.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Journalled {
    /// Writes the batches into the log in `directory`, of which the last run has `written` so much.
    /// If that is all of them, the log gets a new incarnation. Either way they are durable then.
    pub(crate) fn replay(
        self,
        disk: &Disk,
        directory: &Path,
        written: Option<LogEnd>,
    ) -> Result<Replayed, StorageError> {
        let names = entries(directory)?;
        let incarnations: Vec<_> =
            names.iter().filter_map(|it| Incarnation::parse(&it.0)).collect();
        let mut records = self.records;
        records.retain(|record| incarnations.contains(&record.destination.incarnation));
        let mut replayed = Replayed {
            unwritten: Vec::new(),
            has_gap: false,
            incarnation: incarnations.first().copied(),
            is_empty: names.iter().all(|(name, _)| parse_file_name(name).is_none()),
            files: names.len(),
        };
        let is_renewed = !records.is_empty() || (incarnations.is_empty() && !replayed.is_empty);

        // The start that kept a journal has also lowered the manifest's end to the log's.
        let written = written.filter(|_| self.files.iter().all(|file| file.kind == JOURNAL));

        let first = if records.is_empty() { Offset(0) } else { first_replayed(directory)? };
        records.retain(|record| record.header.base_offset >= first);
        records.sort_by_key(|record| record.header.base_offset);
        if let Some(last) = records.last() {
            sync_segments(disk, directory, first..last.destination.segment)?;
        }
        let same_segment = |a: &Record, b: &Record| a.destination.segment == b.destination.segment;
        for records in records.chunk_by(same_segment) {
            replayed.write_segment(disk, directory, records, written)?;
        }
        if replayed.is_complete() {
            if is_renewed {
                replayed.incarnation = Incarnation::renew(disk, directory)?;
            }
            self.files.iter().for_each(|file| file.leave());
        } else {
            self.files.iter().try_for_each(|file| disk.sync(&file.path))?;
        }
        Ok(replayed)
    }
}

/// Earlier batches are synced, and compaction or retention may have removed them since.
fn first_replayed(directory: &Path) -> Result<Offset, StorageError> {
    let segments = offsets_of(directory, LOG)?;
    // Compaction stores a checkpoint, and never touches the last segment.
    let compacted = offsets_of(directory, CHECKPOINT)?.pop().or(segments.last().copied());
    Ok(compacted.max(segments.first().copied()).unwrap_or_default())
}

/// Those with these offsets. A later one that is synced without them would look like damage.
fn sync_segments(disk: &Disk, directory: &Path, range: Range<Offset>) -> Result<(), StorageError> {
    let segments = offsets_of(directory, LOG)?;
    let mut earlier = segments.windows(2).filter(|it| it[1] > range.start && it[0] < range.end);
    earlier.try_for_each(|it| disk.sync(&file_at(directory, it[0], LOG)))
}

impl Replayed {
    pub fn is_complete(&self) -> bool {
        self.unwritten.is_empty() && !self.has_gap
    }

    /// A segment's first batch is in no journal, so its file is there unless that was lost.
    fn write_segment(
        &mut self,
        disk: &Disk,
        directory: &Path,
        records: &[Record],
        written: Option<LogEnd>,
    ) -> Result<(), StorageError> {
        let path = file_at(directory, records[0].destination.segment, LOG);
        let mut size = match fs::metadata(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
            metadata => metadata.during("examine", &path)?.len(),
        };
        let end_of = |record: &Record| record.destination.position + record.bytes.len() as u64;
        let mut is_written = false;
        for adjacent in records.chunk_by(|a, b| end_of(a) == b.destination.position) {
            let first = &adjacent[0];
            if !self.unwritten.is_empty() {
                self.unwritten.extend_from_slice(adjacent);
            } else if first.destination.position > size {
                // It may only have overtaken a large batch that was never written.
                self.has_gap |= written.is_none_or(|it| first.header.base_offset < it.offset);
            } else {
                let count = write_adjacent(disk, &path, adjacent)?;
                self.unwritten.extend_from_slice(&adjacent[count..]);
                size = adjacent[..count].iter().map(end_of).fold(size, u64::max);
                is_written = true;
            }
        }
        if is_written { disk.sync(&path) } else { Ok(()) }
    }
}

/// Returns how many of the batches are in the file. Without room for the others it ends with a
/// whole batch, so that recovery cuts nothing and they keep their positions.
fn write_adjacent(disk: &Disk, path: &Path, records: &[Record]) -> Result<usize, StorageError> {
    let bytes: Vec<_> = records.iter().map(|record| &record.bytes[..]).collect();
    let write = || {
        let (file, bytes) = (fs::File::options().write(true).open(path)?, bytes.concat());
        disk.before_write(path, bytes.len())?;
        file.write_all_at(&bytes, records[0].destination.position)
    };
    if if_there_is_room(write().during("write", path))?.is_some() {
        return Ok(records.len());
    }
    // A power cut can leave a file's size without its blocks, so only the bytes show what is there.
    let (file, mut stored) = (fs::File::open(path).during("open", path)?, Vec::new());
    let mut is_there = |record: &Record| {
        stored.resize(record.bytes.len(), 0);
        let read = file.read_exact_at(&mut stored, record.destination.position);
        read.is_ok() && stored == record.bytes
    };
    let count = records.iter().take_while(|record| is_there(record)).count();
    if let Some(first) = records.get(count) {
        disk.shorten(path, first.destination.position)?;
    }
    Ok(count)
}
