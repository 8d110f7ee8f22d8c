//! Walks the batches of one segment, and reports those that cannot be read.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use bytes::Bytes;
use kring_wire::{BATCH_HEADER_BYTES, Batch, BatchError, BatchHeader};

use super::LogError;
use super::segments::unreadable;

const READ_AHEAD_BYTES: usize = 256 << 10;

pub struct Report<'a> {
    pub output: &'a mut dyn Write,
    pub faults: u64,
}

impl Report<'_> {
    pub fn fault(&mut self, path: &Path, position: u64, fault: impl Display) -> io::Result<()> {
        self.faults += 1;
        writeln!(self.output, "fault: {path:?} at position {position}: {fault}")
    }
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("{0}; the rest of the file is not read")]
    Header(BatchError),
    #[error("zeros stand where a batch should start; the rest of the file is not read")]
    Zeros,
    #[error("the file ends {0} bytes into a batch")]
    Torn(u64),
    #[error("the batch has {0} bytes, more than --max-batch-bytes")]
    TooLarge(usize),
    #[error(transparent)]
    Body(BatchError),
}

/// Calls `visit` with each batch whose checksum holds, and with its position.
pub fn scan(
    path: &Path,
    max_batch_bytes: usize,
    report: &mut Report,
    mut visit: impl FnMut(&mut Report, u64, &Batch) -> io::Result<()>,
) -> Result<(), LogError> {
    let file = File::open(path).map_err(unreadable(path))?;
    let end = file.metadata().map_err(unreadable(path))?.len();
    let file = BufReader::with_capacity(READ_AHEAD_BYTES, file);
    let mut reader = Reader { file, left: end, max_batch_bytes };
    while reader.left > 0 {
        let position = end - reader.left;
        match reader.next_batch().map_err(unreadable(path))? {
            Ok(batch) => visit(report, position, &batch)?,
            Err(fault) => report.fault(path, position, fault)?,
        }
    }
    Ok(())
}

struct Reader {
    file: BufReader<File>,
    left: u64,
    max_batch_bytes: usize,
}

impl Reader {
    fn next_batch(&mut self) -> io::Result<Result<Batch, Fault>> {
        // Nothing is left to read unless a sound header says where the next batch starts.
        let left = std::mem::take(&mut self.left);
        if left < BATCH_HEADER_BYTES as u64 {
            return Ok(Err(Fault::Torn(left)));
        }
        let mut head = [0; BATCH_HEADER_BYTES];
        self.file.read_exact(&mut head)?;
        let size = match BatchHeader::parse(&head) {
            Ok(header) if header.size as u64 > left => return Ok(Err(Fault::Torn(left))),
            Ok(header) => header.size,
            Err(_) if head == [0; BATCH_HEADER_BYTES] => return Ok(Err(Fault::Zeros)),
            Err(error) => return Ok(Err(Fault::Header(error))),
        };
        self.left = left - size as u64;
        if size > self.max_batch_bytes {
            self.file.seek_relative((size - BATCH_HEADER_BYTES) as i64)?;
            return Ok(Err(Fault::TooLarge(size)));
        }
        let mut whole = vec![0; size];
        whole[..BATCH_HEADER_BYTES].copy_from_slice(&head);
        self.file.read_exact(&mut whole[BATCH_HEADER_BYTES..])?;
        let batch = Batch::split_from(&mut Bytes::from(whole));
        Ok(batch.and_then(|batch| batch.ok_or(BatchError::Truncated)).map_err(Fault::Body))
    }
}
