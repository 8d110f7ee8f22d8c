//! The bytes of a journal, all little-endian.
//!
//! ```text
//! header   KRJN | version | released | checksum                        alone in the first block
//! frame    journal id | checksum | length | sequence | synced | records     anywhere after it
//! record   topic id | partition | position | incarnation | segment | batch
//! ```
//!
//! A frame is found by the journal's random id, which no producer can put into a batch. So frames
//! need no order in the file, and one that is damaged hides no other.

use std::path::Path;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kring_wire::ids::{Offset, PartitionId, TopicId};
use kring_wire::{Batch, BatchHeader};
use uuid::Uuid;

use crate::StorageError;
use crate::incarnation::Incarnation;

const MAGIC: [u8; 4] = *b"KRJN";
const VERSION: u32 = 1;
/// A power cut that tears a frame's block leaves the header whole.
pub const HEADER_BLOCK_BYTES: u64 = 4096;
pub const FRAME_HEADER_BYTES: usize = 32;
pub const RECORD_HEADER_BYTES: usize = 40;
const CHECKSUMMED_FROM: usize = 12;

/// Where a batch belongs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Destination {
    pub log: PartitionId,
    pub incarnation: Incarnation,
    pub segment: Offset,
    pub position: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub destination: Destination,
    pub header: BatchHeader,
    /// The whole batch.
    pub bytes: Bytes,
}

pub struct Frame<'a> {
    pub sequence: u64,
    /// The frames before this one were durable when it was made.
    pub synced: u64,
    records: &'a [u8],
}

/// The frames before `released` are not needed any more.
pub fn encode_header(released: u64) -> Bytes {
    let mut header = [&MAGIC[..], &VERSION.to_le_bytes(), &released.to_le_bytes()].concat();
    header.put_u32_le(crc_fast::crc32_iscsi(&header));
    header.into()
}

/// Returns `released`, unless the header is damaged or was never written.
pub fn decode_header(path: &Path, file: &[u8]) -> Result<Option<u64>, StorageError> {
    let Some((mut fields, mut checksum)) = file.get(..20).map(|it| it.split_at(16)) else {
        return Ok(None);
    };
    if !fields.starts_with(&MAGIC) || checksum.get_u32_le() != crc_fast::crc32_iscsi(fields) {
        return Ok(None);
    }
    fields.advance(MAGIC.len());
    match fields.get_u32_le() {
        VERSION => Ok(Some(fields.get_u64_le())),
        version => Err(StorageError::NewerFormat { path: path.into(), version }),
    }
}

/// Adds a record to a frame, which may be empty so far.
pub fn put_record(frame: &mut BytesMut, destination: &Destination, batch: &[u8]) {
    if frame.is_empty() {
        frame.extend_from_slice(&[0; FRAME_HEADER_BYTES]);
    }
    let mut header = [0; RECORD_HEADER_BYTES];
    let mut rest = &mut header[..];
    rest.put_slice(destination.log.topic.0.as_bytes());
    rest.put_i32_le(destination.log.index);
    rest.put_u32_le(destination.position as u32);
    rest.put_u64_le(destination.incarnation.0);
    rest.put_i64_le(destination.segment.0);
    frame.extend_from_slice(&header);
    frame.extend_from_slice(batch);
}

/// Fills in the header of a frame that has all its records.
pub fn seal_frame(frame: &mut [u8], journal: u64, sequence: u64, synced: u64) {
    let length = frame.len() as u32;
    let mut rest = &mut frame[CHECKSUMMED_FROM..];
    rest.put_u32_le(length);
    rest.put_u64_le(sequence);
    rest.put_u64_le(synced);
    let (checksum, mut front) = (crc_fast::crc32_iscsi(&frame[CHECKSUMMED_FROM..]), frame);
    front.put_u64_le(journal);
    front.put_u32_le(checksum);
}

/// The sound frames of a journal's file, from any lap.
pub fn frames(journal: u64, mut file: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    let id = journal.to_le_bytes();
    std::iter::from_fn(move || {
        loop {
            file = &file[file.array_windows().position(|&it| it == id)?..];
            let Some(frame) = Frame::parse(file) else {
                file = &file[1..];
                continue;
            };
            file = &file[FRAME_HEADER_BYTES + frame.records.len()..];
            return Some(frame);
        }
    })
}

impl<'a> Frame<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut header = bytes.get(size_of::<u64>()..FRAME_HEADER_BYTES)?;
        let (checksum, length) = (header.get_u32_le(), header.get_u32_le() as usize);
        let records = bytes.get(FRAME_HEADER_BYTES..length)?;
        let is_sound = checksum == crc_fast::crc32_iscsi(&bytes[CHECKSUMMED_FROM..length]);
        is_sound.then(|| Self {
            sequence: header.get_u64_le(),
            synced: header.get_u64_le(),
            records,
        })
    }

    /// They share a copy of this frame, and nothing else of the file.
    pub fn records(&self) -> impl Iterator<Item = Record> + use<> {
        let mut rest = Bytes::copy_from_slice(self.records);
        std::iter::from_fn(move || {
            let header = BatchHeader::parse(rest.get(RECORD_HEADER_BYTES..)?).ok()?;
            let topic = TopicId(Uuid::from_u128(rest.get_u128()));
            let destination = Destination {
                log: PartitionId { topic, index: rest.get_i32_le() },
                position: rest.get_u32_le().into(),
                incarnation: Incarnation(rest.get_u64_le()),
                segment: Offset(rest.get_i64_le()),
            };
            let bytes = (header.size <= rest.len()).then(|| rest.split_to(header.size))?;
            Some(Record { destination, header, bytes })
        })
    }
}

impl Record {
    pub fn to_batch(&self) -> Batch {
        Batch { header: self.header, body: self.bytes.slice(kring_wire::BATCH_HEADER_BYTES..) }
    }
}

#[cfg(test)]
mod tests {
    use kring_wire::BatchBuilder;

    use super::*;

    const JOURNAL: u64 = 0x1122_3344_5566_7788;
    /// Journals that a crash has left hold these bytes, so every later version must read them.
    const VERSION_1: [&str; 2] = [
        "4b524a4e0100000007000000000000009b7bdf14",
        "8877665544332211dce6b8298d000000080000000000000006000000000000000000000000000000\
         00000000000000010200000005000000030000000000000004000000000000000000000000000000\
         00000039ffffffff02ebf1884b00000000000000000000000003e800000000000003e8ffffffffff\
         ffffffffffffffffff000000010e00000001026100",
    ];

    fn record(value: &[u8]) -> Record {
        let mut builder = BatchBuilder::new();
        builder.push(1000, None, Some(value));
        let batch = builder.finish();
        let log = PartitionId { topic: TopicId(Uuid::from_u128(1)), index: 2 };
        let destination =
            Destination { log, incarnation: Incarnation(3), segment: Offset(4), position: 5 };
        Record { destination, header: batch.header, bytes: batch.to_bytes() }
    }

    fn frame(journal: u64, sequence: u64, Record { destination, bytes, .. }: &Record) -> Vec<u8> {
        let mut frame = BytesMut::new();
        put_record(&mut frame, destination, bytes);
        seal_frame(&mut frame, journal, sequence, 6);
        frame.into()
    }

    fn sequences(file: &[u8]) -> Vec<u64> {
        frames(JOURNAL, file).map(|frame| frame.sequence).collect()
    }

    #[test]
    fn version_1_keeps_its_bytes() {
        let (header, frame) = (encode_header(7), frame(JOURNAL, 8, &record(b"a")));
        let hex = |bytes: &[u8]| bytes.iter().map(|it| format!("{it:02x}")).collect::<String>();
        assert_eq!([hex(&header), hex(&frame)], VERSION_1);

        assert_eq!(decode_header(Path::new("file"), &header).unwrap(), Some(7));
        let found = frames(JOURNAL, &frame).next().unwrap();
        assert_eq!((found.sequence, found.synced), (8, 6));
        assert!(found.records().eq([record(b"a")]));
    }

    #[test]
    fn a_flipped_bit_loses_its_frame_and_no_other() {
        let [first, second, third] = [0, 1, 2].map(|it| frame(JOURNAL, it, &record(b"a")));
        for bit in 0..second.len() * 8 {
            let mut file = [&first[..], &second, &third].concat();
            file[first.len() + bit / 8] ^= 1 << (bit % 8);
            assert_eq!(sequences(&file), [0, 2], "bit {bit}");
        }
    }

    #[test]
    fn another_journals_frame_in_a_torn_batch_is_no_frame() {
        let file = frame(JOURNAL, 0, &record(&frame(JOURNAL + 1, 1, &record(b"a"))));
        assert_eq!((sequences(&file), sequences(&file[1..])), (vec![0], vec![]));
    }
}
