//! Reads a segment from front to back with blocking calls, checking every batch.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use kring_runtime::fs;
use kring_wire::ids::Offset;
use kring_wire::{BATCH_HEADER_BYTES, Batch, BatchHeader};

use super::Disk;
use super::error::{During, StorageError, if_there_is_room};
use super::index::Index;
use super::layout::{LOG, file_at};
use super::segment::{Segment, Summary};

const BUFFER_BYTES: u64 = 256 << 10;
/// A batch's base offset and length, which that length does not count.
const BYTES_UP_TO_LENGTH: usize = 12;

pub struct Scanner {
    path: PathBuf,
    reader: BufReader<fs::File>,
    position: u64,
    size: u64,
}

pub enum Scanned {
    Batch(Batch),
    /// The rest is what an interrupted write leaves: the front of a batch, or zeros.
    Torn(String),
    /// What else is wrong with the bytes. Nothing follows this, nor a torn batch.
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
        let here = |fault: &dyn Display| format!("at position {start}, {fault}");
        self.position = self.size;
        if left < BATCH_HEADER_BYTES as u64 {
            return Ok(Scanned::Torn(here(&"a batch's header is cut short")));
        }
        let mut bytes = vec![0; BATCH_HEADER_BYTES];
        self.reader.read_exact(&mut bytes).during("read", &self.path)?;
        let size = match BatchHeader::parse(&bytes) {
            Ok(header) if header.size as u64 <= left => header.size,
            Ok(header) if self.has_flipped_length(header, left)? => {
                return Ok(Scanned::Invalid(here(&"a batch's length is wrong")));
            }
            Ok(_) => return Ok(Scanned::Torn(here(&"a batch is cut short"))),
            Err(_) if is_zero(&bytes) && self.only_zeros_follow()? => {
                return Ok(Scanned::Torn(here(&"there are only zeros")));
            }
            Err(error) => return Ok(Scanned::Invalid(here(&error))),
        };
        bytes.resize(size, 0);
        self.reader.read_exact(&mut bytes[BATCH_HEADER_BYTES..]).during("read", &self.path)?;
        match Batch::split_from(&mut Bytes::from(bytes)) {
            Ok(batch) => {
                self.position = start + size as u64;
                Ok(Scanned::Batch(batch.expect("the batch is whole")))
            }
            Err(error) => Ok(Scanned::Invalid(here(&error))),
        }
    }

    /// No checksum covers the length, and a flipped bit in it makes a whole batch look torn.
    fn has_flipped_length(&mut self, header: BatchHeader, left: u64) -> Result<bool, StorageError> {
        let length = header.size - BYTES_UP_TO_LENGTH;
        let sizes = (0..u32::BITS).map(|bit| (length & !(1 << bit)) + BYTES_UP_TO_LENGTH);
        let sizes = sizes.filter(|&size| size >= BATCH_HEADER_BYTES && size as u64 <= left);
        let mut body = vec![0; sizes.clone().max().map_or(0, |size| size - BATCH_HEADER_BYTES)];
        self.reader.read_exact(&mut body).during("read", &self.path)?;
        let body = Bytes::from(body);
        Ok(sizes.into_iter().any(|size| {
            let mut batch = Batch { header, body: body.slice(..size - BATCH_HEADER_BYTES) };
            batch.reseal();
            batch.header.crc == header.crc
        }))
    }

    fn only_zeros_follow(&mut self) -> Result<bool, StorageError> {
        loop {
            let buffered = self.reader.fill_buf().during("read", &self.path)?;
            let length = buffered.len();
            if length == 0 || !is_zero(buffered) {
                return Ok(length == 0);
            }
            self.reader.consume(length);
        }
    }
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

/// Loads a checkpointed segment's index, or builds and stores it again if its files are wrong.
pub fn load_index(disk: &Disk, directory: &Path, summary: Summary) -> Result<Index, StorageError> {
    let Summary { base, size, index: digest, index_interval_bytes, .. } = summary;
    if let Some(index) = Index::load(directory, base, digest) {
        return Ok(index);
    }
    let mut scanner = Scanner::open(directory, base, 0, size)?;
    tracing::warn!(segment = ?scanner.path(), "rebuilding a missing or damaged index");
    let (mut segment, mut next) = (Segment::empty_at(base), base);
    loop {
        match scanner.advance()? {
            Scanned::Batch(batch)
                if batch.header.base_offset >= next && segment.can_index(&batch.header) =>
            {
                next = batch.header.next_offset();
                segment.push(&batch.header, index_interval_bytes, 0);
            }
            Scanned::Batch(_) => {
                return Err(StorageError::damaged(
                    scanner.path(),
                    "a batch's offset is out of order",
                ));
            }
            Scanned::Torn(fault) | Scanned::Invalid(fault) => {
                return Err(StorageError::damaged(scanner.path(), fault));
            }
            Scanned::End => break,
        }
    }
    let index = Index::clone(&segment.index.expect("a new segment holds its index"));
    if_there_is_room(index.store(disk, directory, base))?;
    Ok(index)
}
