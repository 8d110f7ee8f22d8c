//! A segment's sparse offset and time indexes, in Kafka's file formats.

use std::path::{Path, PathBuf};

use kring_runtime::fs;
use kring_wire::ids::Offset;
use serde::{Deserialize, Serialize};

use super::layout::{OFFSET_INDEX, TIME_INDEX, file_at};
use super::{Disk, StorageError};

const OFFSET_ENTRY_BYTES: usize = 8;
const TIME_ENTRY_BYTES: usize = 12;

/// The entries are kept as they are on disk: big-endian, with offsets relative to the segment's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Index {
    /// A batch's last offset, and the batch's position.
    offsets: Vec<[u8; OFFSET_ENTRY_BYTES]>,
    /// The highest timestamp so far, and the last offset of the batch that first had it.
    times: Vec<[u8; TIME_ENTRY_BYTES]>,
}

/// What a checkpoint knows of the index files, so that it never trusts a wrong one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IndexDigest {
    offset_entries: u32,
    time_entries: u32,
    checksums: (u32, u32),
}

fn entry_offset(entry: &[u8; OFFSET_ENTRY_BYTES]) -> i64 {
    (u64::from_be_bytes(*entry) >> 32) as i64
}

fn entry_position(entry: &[u8; OFFSET_ENTRY_BYTES]) -> u64 {
    u64::from_be_bytes(*entry) & u64::from(u32::MAX)
}

fn time_entry(entry: &[u8; TIME_ENTRY_BYTES]) -> (i64, i64) {
    let [timestamp @ .., a, b, c, d] = *entry;
    (i64::from_be_bytes(timestamp), u32::from_be_bytes([a, b, c, d]).into())
}

impl Index {
    /// Adds the batch at `position`, with the segment's highest timestamp and where that is.
    pub fn push(&mut self, last_offset: i64, position: u64, highest: (i64, i64)) {
        self.offsets.push(((last_offset as u64) << 32 | position).to_be_bytes());
        let (timestamp, offset) = highest;
        if timestamp > self.times.last().map_or(-1, |entry| time_entry(entry).0) {
            let mut entry = [0; TIME_ENTRY_BYTES];
            entry[..8].copy_from_slice(&timestamp.to_be_bytes());
            entry[8..].copy_from_slice(&(offset as u32).to_be_bytes());
            self.times.push(entry);
        }
    }

    pub fn last_position(&self) -> u64 {
        self.position_before(self.offsets.len())
    }

    fn position_before(&self, entry: usize) -> u64 {
        self.offsets[..entry].last().map_or(0, entry_position)
    }

    /// Where to start looking for the batch that holds a relative offset.
    pub fn position_for_offset(&self, offset: i64) -> u64 {
        self.position_before(self.offsets.partition_point(|entry| entry_offset(entry) <= offset))
    }

    /// Where to start looking for the first batch that reaches `timestamp`.
    pub fn position_for_time(&self, timestamp: i64) -> u64 {
        let reached = self.times.partition_point(|entry| time_entry(entry).0 < timestamp);
        // At the offset entry before this time entry, the highest timestamp was still too low.
        match self.times.get(reached) {
            Some(entry) => self.position_for_offset(time_entry(entry).1 - 1),
            None => self.last_position(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.offsets.len() * OFFSET_ENTRY_BYTES + self.times.len() * TIME_ENTRY_BYTES
    }

    pub fn is_full(&self, max_file_bytes: usize) -> bool {
        self.offsets.len() >= max_file_bytes / OFFSET_ENTRY_BYTES
            || self.times.len() >= max_file_bytes / TIME_ENTRY_BYTES
    }

    pub fn digest(&self) -> IndexDigest {
        IndexDigest {
            offset_entries: self.offsets.len() as u32,
            time_entries: self.times.len() as u32,
            checksums: (
                crc_fast::crc32_iscsi(self.offsets.as_flattened()),
                crc_fast::crc32_iscsi(self.times.as_flattened()),
            ),
        }
    }

    /// A wrong file is found by its digest and rebuilt, so it needs no sync to be safe.
    pub fn store(&self, disk: &Disk, directory: &Path, base: Offset) -> Result<(), StorageError> {
        let offsets = (OFFSET_INDEX, self.offsets.as_flattened());
        for (extension, contents) in [offsets, (TIME_INDEX, self.times.as_flattened())] {
            let path = file_at(directory, base, extension);
            if !contents.is_empty() || fs::metadata(&path).map_or(true, |file| file.len() > 0) {
                disk.overwrite_unsynced(&path, contents)?;
            }
        }
        Ok(())
    }

    pub fn filled_files(&self, directory: &Path, base: Offset) -> impl Iterator<Item = PathBuf> {
        let files = [(OFFSET_INDEX, self.offsets.len()), (TIME_INDEX, self.times.len())];
        let filled = files.into_iter().filter(|&(_, entries)| entries > 0);
        filled.map(move |(extension, _)| file_at(directory, base, extension))
    }

    /// Returns nothing if the files are missing or do not start with what `digest` describes.
    pub fn load(directory: &Path, base: Offset, digest: IndexDigest) -> Option<Self> {
        let index = Self {
            offsets: read_entries(&file_at(directory, base, OFFSET_INDEX), digest.offset_entries)?,
            times: read_entries(&file_at(directory, base, TIME_INDEX), digest.time_entries)?,
        };
        (index.digest() == digest).then_some(index)
    }
}

fn read_entries<const BYTES: usize>(path: &Path, count: u32) -> Option<Vec<[u8; BYTES]>> {
    if count == 0 {
        return Some(Vec::new());
    }
    Some(fs::read(path).ok()?.as_chunks().0.get(..count as usize)?.to_vec())
}
