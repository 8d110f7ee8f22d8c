//! Record batches of format 2, written and read without an allocation for each record.

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut, Bytes};

use super::codec;
use crate::input::clients::Codec;

pub const HEADER_BYTES: usize = 61;
/// The most that a record takes beside its key and value.
pub const RECORD_OVERHEAD_BYTES: usize = 28;

// Positions in the header.
const LENGTH_END: usize = 12;
const CHECKSUM: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const PRODUCER_ID: usize = 43;
const RECORD_COUNT: usize = 57;

const CODEC_MASK: i16 = 0x07;
const TRANSACTIONAL_FLAG: i16 = 0x10;
const CONTROL_FLAG: i16 = 0x20;

/// What lets a broker recognise a resent batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub producer_id: i64,
    pub epoch: i16,
    pub sequence: i32,
    pub is_transactional: bool,
}

impl Identity {
    pub const NONE: Self =
        Self { producer_id: -1, epoch: -1, sequence: -1, is_transactional: false };
}

pub struct Builder {
    bytes: Vec<u8>,
    count: i32,
    first_timestamp: i64,
    last_timestamp: i64,
}

impl Builder {
    pub fn new(timestamp: i64, capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity.max(HEADER_BYTES));
        bytes.resize(HEADER_BYTES, 0);
        Self { bytes, count: 0, first_timestamp: timestamp, last_timestamp: timestamp }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Adds a record whose value is the two parts together, unless that takes a batch that is not
    /// empty beyond `limit` bytes.
    pub fn push(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: [&[u8]; 2],
        limit: usize,
    ) -> bool {
        let key_length = key.map_or(-1, |key| key.len() as i64);
        let (key, value_length) = (key.unwrap_or_default(), value[0].len() + value[1].len());
        let numbers =
            [timestamp - self.first_timestamp, self.count.into(), key_length, value_length as i64];
        let length = 2 + numbers.map(varint_size).iter().sum::<usize>() + key.len() + value_length;
        if self.count > 0 && self.size() + varint_size(length as i64) + length > limit {
            return false;
        }
        let out = &mut self.bytes;
        put_varint(out, length as i64);
        out.push(0);
        numbers[..3].iter().for_each(|number| put_varint(out, *number));
        out.extend_from_slice(key);
        put_varint(out, numbers[3]);
        out.extend_from_slice(value[0]);
        out.extend_from_slice(value[1]);
        out.push(0);
        self.count += 1;
        self.last_timestamp = self.last_timestamp.max(timestamp);
        true
    }

    pub fn finish(self, codec: Codec, identity: Identity) -> Bytes {
        let (mut bytes, mut attributes) = (self.bytes, 0);
        if codec != Codec::None {
            let mut packed = vec![0; HEADER_BYTES];
            attributes = codec::compress(codec, &bytes[HEADER_BYTES..], &mut packed)
                .expect("memory takes any write");
            bytes = packed;
        }
        let length = (bytes.len() - LENGTH_END) as i32;
        let mut header = bytes.as_mut_slice();
        header.put_i64(0);
        header.put_i32(length);
        header.put_i32(-1);
        header.put_i8(2);
        header.put_u32(0);
        header.put_i16(attributes | if identity.is_transactional { TRANSACTIONAL_FLAG } else { 0 });
        header.put_i32(self.count - 1);
        header.put_i64(self.first_timestamp);
        header.put_i64(self.last_timestamp);
        (&mut bytes[RECORD_COUNT..]).put_i32(self.count);
        sign(bytes, identity)
    }
}

/// Writes the identity and the checksum into a batch.
pub fn sign(mut batch: Vec<u8>, identity: Identity) -> Bytes {
    let mut fields = &mut batch[PRODUCER_ID..];
    fields.put_i64(identity.producer_id);
    fields.put_i16(identity.epoch);
    fields.put_i32(identity.sequence);
    let checksum = crc_fast::crc32_iscsi(&batch[ATTRIBUTES..]);
    (&mut batch[CHECKSUM..]).put_u32(checksum);
    batch.into()
}

/// A batch in a fetch reply, at least as long as its header.
pub struct Batch<'a>(&'a [u8]);

impl<'a> Batch<'a> {
    /// Takes the next batch. A reply may end with a part of one, which is left.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let length = usize::try_from(bytes.get(8..)?.try_get_i32().ok()?).ok()? + LENGTH_END;
        bytes.split_off(..length).filter(|batch| batch.len() >= HEADER_BYTES).map(Self)
    }

    pub fn base_offset(&self) -> i64 {
        self.field(0).get_i64()
    }

    pub fn next_offset(&self) -> i64 {
        self.base_offset().saturating_add(i64::from(self.field(LAST_OFFSET_DELTA).get_i32()) + 1)
    }

    pub fn producer_id(&self) -> i64 {
        self.field(PRODUCER_ID).get_i64()
    }

    /// It ends its producer's transaction.
    pub fn is_marker(&self) -> bool {
        self.field(ATTRIBUTES).get_i16() & CONTROL_FLAG != 0
    }

    pub fn is_intact(&self) -> bool {
        self.field(CHECKSUM).get_u32() == crc_fast::crc32_iscsi(self.field(ATTRIBUTES))
    }

    /// Calls `visit` with the offset and value of each record.
    pub fn visit(&self, scratch: &mut Vec<u8>, mut visit: impl FnMut(i64, &[u8])) -> Result<()> {
        let (base_offset, attributes) = (self.base_offset(), self.field(ATTRIBUTES).get_i16());
        if self.is_marker() {
            return Ok(());
        }
        let mut records = self.field(HEADER_BYTES);
        if attributes & CODEC_MASK != 0 {
            codec::decompress(attributes & CODEC_MASK, records, scratch)?;
            records = scratch;
        }
        for _ in 0..self.field(RECORD_COUNT).get_i32() {
            let (delta, value) = take_record(&mut records).context("a record is malformed")?;
            visit(base_offset.saturating_add(delta), value);
        }
        ensure!(records.is_empty(), "a batch has more records than it says");
        Ok(())
    }

    fn field(&self, position: usize) -> &'a [u8] {
        &self.0[position..]
    }
}

fn take_record<'a>(bytes: &mut &'a [u8]) -> Option<(i64, &'a [u8])> {
    let mut record = take_sized(bytes)?.get(1..)?;
    take_varint(&mut record)?;
    let offset_delta = take_varint(&mut record)?;
    take_sized(&mut record)?;
    Some((offset_delta, take_sized(&mut record)?))
}

/// Null comes back as empty.
fn take_sized<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_varint(bytes)?.max(0) as usize;
    bytes.split_off(..length)
}

fn take_varint(bytes: &mut &[u8]) -> Option<i64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((value >> 1) as i64 ^ -((value & 1) as i64));
        }
    }
    None
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

fn varint_size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[cfg(test)]
mod tests {
    use kafka_protocol::records::RecordBatchDecoder;

    use super::*;

    fn build(codec: Codec) -> Bytes {
        let mut builder = Builder::new(1000, 0);
        assert!(builder.push(1000, None, [b"a", &[7; 40_000]], 10));
        assert!(!builder.push(1000, None, [b"too", b"much"], 10));
        assert!(builder.push(1300, Some(b"key"), [b"b", b"c"], usize::MAX));
        builder.finish(
            codec,
            Identity { producer_id: 9, epoch: 1, sequence: 5, is_transactional: true },
        )
    }

    #[test]
    fn another_implementation_reads_what_is_written() {
        let records = RecordBatchDecoder::decode(&mut build(Codec::None)).unwrap().records;
        let last = &records[1];
        assert_eq!((last.offset, last.timestamp, last.producer_id, last.sequence), (1, 1300, 9, 6));
        assert!(last.transactional);
        assert_eq!(
            (last.key.as_deref(), last.value.as_deref()),
            (Some(&b"key"[..]), Some(&b"bc"[..]))
        );
    }

    #[test]
    fn every_codec_reads_back() {
        for codec in [
            Codec::None,
            Codec::Gzip { level: 6 },
            Codec::Snappy,
            Codec::Lz4,
            Codec::Zstd { level: 3 },
        ] {
            let (bytes, mut read) = (build(codec), Vec::new());
            let batch = Batch::take(&mut &bytes[..]).unwrap();
            batch.visit(&mut Vec::new(), |offset, value| read.push((offset, value.len()))).unwrap();
            assert!(batch.is_intact() && batch.next_offset() == 2);
            assert_eq!(read, [(0, 40_001), (1, 2)]);
            assert_eq!(bytes.len() < 4000, codec != Codec::None);
        }
    }

    #[test]
    fn damage_is_noticed_and_never_panics() {
        for codec in [Codec::Snappy, Codec::Lz4] {
            let whole = build(codec);
            assert!(Batch::take(&mut &whole[..whole.len() - 1]).is_none());
            for position in ATTRIBUTES..200 {
                let mut bytes = whole.to_vec();
                bytes[position] ^= 0x55;
                let batch = Batch::take(&mut &bytes[..]).unwrap();
                assert!(!batch.is_intact());
                batch.visit(&mut Vec::new(), |_, _| ()).ok();
            }
        }
    }
}
