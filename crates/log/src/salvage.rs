//! Makes a usable log of a damaged one, once the operator has accepted the loss.
//!
//! Every sound batch stays at its offset, so what is dropped leaves a gap as compaction does. A
//! segment that changes is kept whole under another name.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use kring_runtime::fs;
use kring_wire::ids::{LogEnd, Offset};
use kring_wire::{BATCH_HEADER_BYTES, BatchHeader};
use tracing::warn;

use super::checkpoint::Checkpoint;
use super::error::{During, StorageError};
use super::layout::{
    CHECKPOINT, LOG, TEMPORARY, ensure_segment, file_at, offsets_of, remove_segment,
};
use super::recovery::{self, Recovered};
use super::scan::{Scanned, Scanner};
use super::segment::Segment;
use super::{Disk, damage_note};

pub(super) fn salvage(disk: &Disk, directory: &Path) -> Result<Recovered, StorageError> {
    let (bases, checkpoints) = (offsets_of(directory, LOG)?, offsets_of(directory, CHECKPOINT)?);
    let latest = checkpoints.iter().rev().find_map(|&end| Checkpoint::load(directory, end).ok());
    let start = latest.map_or(Offset(0), |checkpoint| checkpoint.start);

    let mut end = LogEnd::EMPTY;
    for (place, &base) in bases.iter().enumerate() {
        let limit = bases.get(place + 1).copied().unwrap_or(Offset(i64::MAX));
        end = salvage_segment(disk, directory, base..limit, end)?;
    }
    // No follower could reach the end of a log that ends in a gap.
    let mut beyond = bases.iter().filter(|&&base| base >= end.offset);
    beyond.try_for_each(|&base| remove_segment(disk, directory, base))?;
    ensure_segment(directory, end.offset.max(start))?;
    for end in checkpoints {
        disk.remove_if_present(&file_at(directory, end, CHECKPOINT))?;
    }
    let recovered = recovery::recover_from_segments(disk, directory, start)?;
    damage_note::remove(disk, directory)?;
    Ok(recovered)
}

/// Returns the log's end with this segment, which can hold `offsets`.
fn salvage_segment(
    disk: &Disk,
    directory: &Path,
    offsets: Range<Offset>,
    before: LogEnd,
) -> Result<LogEnd, StorageError> {
    let path = file_at(directory, offsets.start, LOG);
    let file = fs::File::open(&path).during("open", &path)?;
    let size = file.metadata().during("examine", &path)?.len();
    let (mut sound, mut position) = (SoundBatches::after(before, offsets.clone()), 0);
    while position < size {
        let mut scanner = Scanner::open(directory, offsets.start, position, size)?;
        while let Scanned::Batch(batch) = scanner.advance()? {
            sound.offer(position, &batch.header);
            position += batch.header.size as u64;
        }
        position = skip_batch(&file, position).unwrap_or(size);
    }
    let dropped_bytes = size - sound.batches.iter().map(|it| it.0.end - it.0.start).sum::<u64>();
    if dropped_bytes > 0 {
        let kept = path.with_added_extension(format!("damaged-{}", uuid::Uuid::new_v4().simple()));
        let rewritten = path.with_added_extension(TEMPORARY);
        copy_batches(&file, &sound, &rewritten).during("write", &rewritten)?;
        disk.sync(&rewritten)?;
        fs::hard_link(&path, &kept).during("link", &kept)?;
        disk.rename(&rewritten, &path)?;
        warn!(segment = ?path, dropped_bytes, ?kept, "dropped the damaged part of a segment");
    }
    Ok(sound.end())
}

/// Where the next batch starts, if the header of the damaged one can still say so.
pub(super) fn skip_batch(file: &fs::File, position: u64) -> Option<u64> {
    let mut header = [0; BATCH_HEADER_BYTES];
    file.read_exact_at(&mut header, position).ok()?;
    Some(position + BatchHeader::parse(&header).ok()?.size as u64)
}

fn copy_batches(mut from: &fs::File, sound: &SoundBatches, to: &Path) -> io::Result<()> {
    let mut to = fs::File::create(to)?;
    for run in sound.batches.chunk_by(|one, next| one.0.end == next.0.start) {
        let (start, end) = (run[0].0.start, run[run.len() - 1].0.end);
        from.seek(SeekFrom::Start(start))?;
        io::copy(&mut from.take(end - start), &mut to)?;
    }
    Ok(())
}

/// Of one segment: those whose offsets and epochs, which no checksum covers, are in order.
struct SoundBatches {
    before: LogEnd,
    offsets: Range<Offset>,
    empty: Segment,
    /// Each with its bytes in the file, and the log's end after it.
    batches: Vec<(Range<u64>, LogEnd)>,
    /// The last one skips offsets or epochs, so a bit of it may be flipped.
    is_last_in_doubt: bool,
}

impl SoundBatches {
    fn after(before: LogEnd, offsets: Range<Offset>) -> Self {
        let empty = Segment::empty_at(offsets.start);
        Self { before, offsets, empty, batches: Vec::new(), is_last_in_doubt: false }
    }

    fn end(&self) -> LogEnd {
        self.batches.last().map_or(self.before, |batch| batch.1)
    }

    fn offer(&mut self, position: u64, header: &BatchHeader) {
        let (first, epoch) = (header.base_offset, header.leader_epoch);
        let is_within = self.offsets.contains(&first)
            && self.empty.can_index(header)
            && header.next_offset() <= self.offsets.end;
        let follows = |end: LogEnd| is_within && first >= end.offset && epoch >= end.epoch;
        if is_within && !follows(self.end()) && std::mem::take(&mut self.is_last_in_doubt) {
            let doubted = self.batches.pop();
            if !follows(self.end()) {
                self.batches.extend(doubted);
            }
        }
        if follows(self.end()) {
            self.is_last_in_doubt = LogEnd { epoch, offset: first } != self.end();
            let end = LogEnd { epoch, offset: header.next_offset() };
            self.batches.push((position..position + header.size as u64, end));
        }
    }
}
