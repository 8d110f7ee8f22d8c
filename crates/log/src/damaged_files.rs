//! Reads what is sound in the files of a log that was started afresh, so that its leader has to send
//! only the rest.
//!
//! A checksum covers neither a batch's offset nor its epoch. So a batch counts only if it continues
//! the log in the same epoch, and the next continues it likewise. One leader has then written all
//! three, and the replica's next subscription shows whether the present leader has them too.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use kring_runtime::fs;
use kring_wire::ids::{LogEnd, Offset};
use kring_wire::{Batch, BatchHeader};

use super::error::{During, StorageError};
use super::layout::{DAMAGED_DIRECTORY, LOG, file_at, offsets_of};
use super::salvage::skip_batch;
use super::scan::{Scanned, Scanner};

const STEP_BYTES: usize = 1 << 20;

/// It only moves forward, and its calls block.
pub struct DamagedFilesReader {
    directory: PathBuf,
    /// The segments that are left, and the position in the first.
    bases: VecDeque<Offset>,
    position: u64,
    scanner: Option<Scanner>,
    /// Up to two that have been read.
    ahead: VecDeque<Batch>,
}

impl DamagedFilesReader {
    pub(super) fn open(log: &Path) -> Result<Self, StorageError> {
        let directory = log.join(DAMAGED_DIRECTORY);
        let bases = offsets_of(&directory, LOG)?.into();
        Ok(Self { directory, bases, position: 0, scanner: None, ahead: VecDeque::new() })
    }

    /// Where the next batch begins that may be of use.
    pub fn next_offset(&self) -> Option<Offset> {
        self.ahead.front().map(|batch| batch.header.base_offset)
    }

    /// Some of the batches that continue a log which has `end`.
    pub(super) fn take_after(&mut self, mut end: LogEnd) -> Result<Vec<Batch>, StorageError> {
        while self.bases.get(1).is_some_and(|&next| next <= end.offset) {
            self.leave_segment();
        }
        let (mut batches, mut bytes) = (Vec::new(), 0);
        while let Some(first) = self.next_vouched_for()?
            && first.base_offset <= end.offset
            && bytes < STEP_BYTES
        {
            let batch = self.ahead.pop_front().filter(|_| start_of(&first) == end);
            if let Some(batch) = batch {
                (end, bytes) = (end_of(&first), bytes + first.size);
                batches.push(batch);
            }
        }
        Ok(batches)
    }

    fn next_vouched_for(&mut self) -> Result<Option<BatchHeader>, StorageError> {
        loop {
            match (self.ahead.front(), self.ahead.get(1)) {
                (Some(first), Some(next)) if end_of(&first.header) == start_of(&next.header) => {
                    return Ok(Some(first.header));
                }
                (Some(_), Some(_)) => drop(self.ahead.pop_front()),
                _ if self.bases.is_empty() => {
                    self.ahead.clear();
                    return Ok(None);
                }
                _ => self.advance()?,
            }
        }
    }

    fn advance(&mut self) -> Result<(), StorageError> {
        let scanner = match &mut self.scanner {
            Some(scanner) => scanner,
            None => {
                let (base, path) = (self.bases[0], self.segment_path());
                let size = fs::metadata(&path).during("examine", &path)?.len().max(self.position);
                self.scanner.insert(Scanner::open(&self.directory, base, self.position, size)?)
            }
        };
        match scanner.advance()? {
            Scanned::Batch(batch) => {
                self.position += batch.header.size as u64;
                self.ahead.push_back(batch);
            }
            Scanned::Invalid(_) => {
                let path = self.segment_path();
                match skip_batch(&fs::File::open(&path).during("open", &path)?, self.position) {
                    Some(next) => (self.position, self.scanner) = (next, None),
                    None => self.leave_segment(),
                }
            }
            Scanned::Torn(_) | Scanned::End => self.leave_segment(),
        }
        Ok(())
    }

    fn segment_path(&self) -> PathBuf {
        file_at(&self.directory, self.bases[0], LOG)
    }

    fn leave_segment(&mut self) {
        self.bases.pop_front();
        (self.position, self.scanner) = (0, None);
    }
}

fn start_of(batch: &BatchHeader) -> LogEnd {
    LogEnd { epoch: batch.leader_epoch, offset: batch.base_offset }
}

fn end_of(batch: &BatchHeader) -> LogEnd {
    LogEnd { epoch: batch.leader_epoch, offset: batch.next_offset() }
}
