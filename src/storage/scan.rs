//! Reads a segment from front to back with blocking calls, checking every batch.

use std::fs;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::Disk;
use super::error::{During, StorageError};
use super::index::Index;
use super::layout::{LOG, file_at};
use super::segment::{Segment, Summary};
use crate::ids::Offset;
use crate::protocol::{BATCH_HEADER_BYTES, Batch, BatchHeader};

const BUFFER_BYTES: u64 = 256 << 10;

pub struct Scanner {
    path: PathBuf,
    reader: BufReader<fs::File>,
    position: u64,
    size: u64,
}

pub enum Scanned {
    Batch(Batch),
    /// What is wrong with the bytes. The scanner has skipped the length that they claim, if any.
    Invalid(String),
    End,
}

impl Scanner {
    /// Scans `position..size` of the segment at `base`.
    pub fn open(
        directory: &Path,
        base: Offset,
        position: u64,
        size: u64,
    ) -> Result<Self, StorageError> {
        let path = file_at(directory, base, LOG);
        let mut file = fs::File::open(&path).during("open", &path)?;
        file.seek(SeekFrom::Start(position)).during("read", &path)?;
        let reader = BufReader::with_capacity(BUFFER_BYTES.min(size - position) as usize, file);
        Ok(Self { path, reader, position, size })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn advance(&mut self) -> Result<Scanned, StorageError> {
        let (start, left) = (self.position, self.size - self.position);
        if left == 0 {
            return Ok(Scanned::End);
        }
        let invalid = |fault: &str| Ok(Scanned::Invalid(format!("at position {start}, {fault}")));
        self.position = self.size;
        if left < BATCH_HEADER_BYTES as u64 {
            return invalid("a batch's header is cut short");
        }
        let mut bytes = vec![0; BATCH_HEADER_BYTES];
        self.reader.read_exact(&mut bytes).during("read", &self.path)?;
        let size = match BatchHeader::parse(&bytes) {
            Ok(header) if header.size as u64 <= left => header.size,
            Ok(_) => return invalid("a batch is cut short"),
            Err(error) => return invalid(&error.to_string()),
        };
        bytes.resize(size, 0);
        self.reader.read_exact(&mut bytes[BATCH_HEADER_BYTES..]).during("read", &self.path)?;
        self.position = start + size as u64;
        match Batch::split_from(&mut Bytes::from(bytes)) {
            Ok(batch) => Ok(Scanned::Batch(batch.expect("the batch is whole"))),
            Err(error) => invalid(&error.to_string()),
        }
    }
}

/// Loads a checkpointed segment's index, or builds and stores it again if its files are wrong.
pub fn load_index(disk: &Disk, directory: &Path, summary: Summary) -> Result<Index, StorageError> {
    let Summary { base, size, index: digest, index_interval_bytes, .. } = summary;
    if let Some(index) = Index::load(directory, base, digest) {
        return Ok(index);
    }
    let mut scanner = Scanner::open(directory, base, 0, size)?;
    tracing::warn!(segment = ?scanner.path(), "rebuilding a missing or damaged index");
    let mut segment = Segment::empty_at(base);
    loop {
        match scanner.advance()? {
            Scanned::Batch(batch) if batch.header.base_offset >= base => {
                segment.push(&batch.header, index_interval_bytes, 0);
            }
            Scanned::Batch(_) => {
                return Err(StorageError::damaged(scanner.path(), "a batch's offset is too low"));
            }
            Scanned::Invalid(fault) => return Err(StorageError::damaged(scanner.path(), fault)),
            Scanned::End => break,
        }
    }
    let index = Index::clone(&segment.index.expect("a new segment holds its index"));
    match index.store(disk, directory, base) {
        Err(error) if !error.is_shortage() => Err(error),
        _ => Ok(index),
    }
}
