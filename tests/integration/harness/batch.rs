//! Writes and reads record batches. It shares no code with kring, so that it can judge kring.

use std::io::{Read, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::{Buf, BufMut};

/// The base offset and the length, which the length does not count.
const PREFIX_BYTES: usize = 12;
const CHECKSUM_AT: usize = 17;
const CHECKED_FROM: usize = 21;

const LOG_APPEND_TIME: i16 = 1 << 3;
const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;
const DELETE_HORIZON: i16 = 1 << 6;

/// The magic bytes, the version and the oldest compatible version of snappy-java's framing.
const XERIAL_HEADER: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis().try_into().unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None,
    Gzip,
    /// One raw block, as librdkafka sends it.
    Snappy,
    /// Framed blocks, as the Java client sends them.
    XerialSnappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub const ALL: [Self; 6] =
        [Self::None, Self::Gzip, Self::Snappy, Self::XerialSnappy, Self::Lz4, Self::Zstd];

    /// The value of `compression.type` for clients.
    pub fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self.id() as usize]
    }

    fn id(self) -> i16 {
        match self {
            Self::None => 0,
            Self::Gzip => 1,
            Self::Snappy | Self::XerialSnappy => 2,
            Self::Lz4 => 3,
            Self::Zstd => 4,
        }
    }

    fn detect(attributes: i16, payload: &[u8]) -> Self {
        match Self::ALL.into_iter().find(|codec| codec.id() == attributes & 7).expect("a codec") {
            Self::Snappy if payload.starts_with(XERIAL_HEADER) => Self::XerialSnappy,
            codec => codec,
        }
    }

    pub fn compress(self, plain: &[u8]) -> Vec<u8> {
        match self {
            Self::None => plain.to_vec(),
            Self::Gzip => {
                let mut encoder =
                    flate2::write::GzEncoder::new(vec![], flate2::Compression::fast());
                encoder.write_all(plain).unwrap();
                encoder.finish().unwrap()
            }
            Self::Snappy => snap::raw::Encoder::new().compress_vec(plain).unwrap(),
            Self::XerialSnappy => {
                let blocks = plain.chunks(32 << 10).map(|block| Self::Snappy.compress(block));
                let framed = blocks.flat_map(|block| super::frame(&block));
                XERIAL_HEADER.iter().copied().chain(framed).collect()
            }
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(vec![]);
                encoder.write_all(plain).unwrap();
                encoder.finish().unwrap()
            }
            Self::Zstd => zstd::encode_all(plain, 1).unwrap(),
        }
    }

    fn decompress(self, payload: &[u8]) -> Vec<u8> {
        match self {
            Self::None => payload.to_vec(),
            Self::Gzip => drain(flate2::read::GzDecoder::new(payload)),
            Self::Snappy => snap::raw::Decoder::new().decompress_vec(payload).unwrap(),
            Self::XerialSnappy => {
                let (mut blocks, mut plain) = (&payload[XERIAL_HEADER.len()..], Vec::new());
                while !blocks.is_empty() {
                    let length = blocks.get_u32() as usize;
                    plain.extend(Self::Snappy.decompress(blocks.split_off(..length).unwrap()));
                }
                plain
            }
            Self::Lz4 => drain(lz4_flex::frame::FrameDecoder::new(payload)),
            Self::Zstd => zstd::decode_all(payload).unwrap(),
        }
    }
}

fn drain(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

/// Offset and timestamp are absolute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Record {
    /// A record without a key, made now.
    pub fn new(value: impl AsRef<[u8]>) -> Self {
        let value = Some(value.as_ref().to_vec());
        Self { offset: 0, timestamp: now_ms(), key: None, value, headers: Vec::new() }
    }

    pub fn tombstone(key: impl AsRef<[u8]>) -> Self {
        Self { value: None, ..Self::new("").keyed(key) }
    }

    pub fn keyed(self, key: impl AsRef<[u8]>) -> Self {
        Self { key: Some(key.as_ref().to_vec()), ..self }
    }

    pub fn at(self, timestamp: i64) -> Self {
        Self { timestamp, ..self }
    }

    /// The value as text; empty for a tombstone.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.value.as_deref().unwrap_or_default()).into_owned()
    }

    fn write(&self, batch: &Batch, out: &mut Vec<u8>) {
        let mut body = vec![0];
        put_varint(&mut body, self.timestamp - batch.base_timestamp);
        put_varint(&mut body, self.offset - batch.base_offset);
        put_field(&mut body, self.key.as_deref());
        put_field(&mut body, self.value.as_deref());
        put_varint(&mut body, self.headers.len() as i64);
        for (name, value) in &self.headers {
            put_field(&mut body, Some(name.as_bytes()));
            put_field(&mut body, value.as_deref());
        }
        put_field(out, Some(&body));
    }

    fn read(batch: &Batch, bytes: &mut &[u8]) -> Self {
        let body = &mut &get_field(bytes).unwrap()[1..];
        let timestamp = batch.base_timestamp + get_varint(body);
        let offset = batch.base_offset + get_varint(body);
        let [key, value] = [get_field(body), get_field(body)].map(|field| field.map(Vec::from));
        let count = get_varint(body);
        let mut header = |_| {
            let name = String::from_utf8(get_field(body).unwrap().to_vec()).unwrap();
            (name, get_field(body).map(Vec::from))
        };
        let headers = (0..count).map(&mut header).collect();
        assert!(body.is_empty(), "bytes trail the record at offset {offset}");
        Self { offset, timestamp, key, value, headers }
    }
}

/// A v2 batch. Each field is written as it stands, so a test can make any of them lie.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub base_offset: i64,
    pub leader_epoch: i32,
    pub codec: Codec,
    pub log_append_time: bool,
    pub transactional: bool,
    pub control: bool,
    pub has_delete_horizon: bool,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
    pub records: Vec<Record>,
}

impl Batch {
    /// An uncompressed batch of these values, from no particular producer.
    pub fn of(values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Self::new(values.into_iter().map(Record::new))
    }

    /// The same of these records, which it numbers from zero.
    pub fn new(records: impl IntoIterator<Item = Record>) -> Self {
        let numbered = |(offset, record)| Record { offset, ..record };
        let records: Vec<_> = (0..).zip(records).map(numbered).collect();
        let record_count = i32::try_from(records.len()).unwrap();
        Self {
            base_offset: 0,
            leader_epoch: -1,
            codec: Codec::None,
            log_append_time: false,
            transactional: false,
            control: false,
            has_delete_horizon: false,
            last_offset_delta: record_count - 1,
            base_timestamp: records.first().map_or(-1, |record| record.timestamp),
            max_timestamp: records.iter().map(|record| record.timestamp).max().unwrap_or(-1),
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            record_count,
            records,
        }
    }

    pub fn compressed(self, codec: Codec) -> Self {
        Self { codec, ..self }
    }

    pub fn by(self, producer_id: i64, producer_epoch: i16, base_sequence: i32) -> Self {
        Self { producer_id, producer_epoch, base_sequence, ..self }
    }

    pub fn in_transaction(self) -> Self {
        Self { transactional: true, ..self }
    }

    pub fn last_offset(&self) -> i64 {
        self.base_offset + i64::from(self.last_offset_delta)
    }

    pub fn encode(&self) -> Vec<u8> {
        self.encode_around(&self.codec.compress(&self.encode_records()))
    }

    /// The records, before compression.
    pub fn encode_records(&self) -> Vec<u8> {
        let mut plain = Vec::new();
        self.records.iter().for_each(|record| record.write(self, &mut plain));
        plain
    }

    /// This header around any payload, with a right length and checksum.
    pub fn encode_around(&self, payload: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_i64(self.base_offset);
        out.put_i32(0);
        out.put_i32(self.leader_epoch);
        out.put_i8(2);
        out.put_u32(0);
        out.put_i16(self.attributes());
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer_id);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.record_count);
        out.put_slice(payload);
        seal(&mut out);
        out
    }

    fn attributes(&self) -> i16 {
        self.codec.id()
            | (i16::from(self.log_append_time) * LOG_APPEND_TIME)
            | (i16::from(self.transactional) * TRANSACTIONAL)
            | (i16::from(self.control) * CONTROL)
            | (i16::from(self.has_delete_horizon) * DELETE_HORIZON)
    }

    /// Reads a fetch's records or a segment file, and panics on damage. As in any consumer, a
    /// last batch that is cut short is left out.
    pub fn read_all(mut bytes: &[u8]) -> Vec<Self> {
        let mut batches = Vec::new();
        while let Some(mut length) = bytes.get(8..PREFIX_BYTES) {
            let size = PREFIX_BYTES + length.get_u32() as usize;
            let Some(batch) = bytes.split_off(..size) else { break };
            batches.push(Self::read(batch));
        }
        batches
    }

    fn read(whole: &[u8]) -> Self {
        let mut bytes = whole;
        let (base_offset, _length, leader_epoch) =
            (bytes.get_i64(), bytes.get_i32(), bytes.get_i32());
        assert_eq!(bytes.get_i8(), 2, "the magic byte at offset {base_offset}");
        assert_eq!(bytes.get_u32(), checksum(whole), "the checksum at offset {base_offset}");
        let attributes = bytes.get_i16();
        let mut batch = Self {
            base_offset,
            leader_epoch,
            log_append_time: attributes & LOG_APPEND_TIME != 0,
            transactional: attributes & TRANSACTIONAL != 0,
            control: attributes & CONTROL != 0,
            has_delete_horizon: attributes & DELETE_HORIZON != 0,
            last_offset_delta: bytes.get_i32(),
            base_timestamp: bytes.get_i64(),
            max_timestamp: bytes.get_i64(),
            producer_id: bytes.get_i64(),
            producer_epoch: bytes.get_i16(),
            base_sequence: bytes.get_i32(),
            record_count: bytes.get_i32(),
            codec: Codec::detect(attributes, bytes),
            records: Vec::new(),
        };
        let plain = &mut &batch.codec.decompress(bytes)[..];
        batch.records = (0..batch.record_count).map(|_| Record::read(&batch, plain)).collect();
        assert!(plain.is_empty(), "bytes trail the records at offset {base_offset}");
        batch
    }
}

/// Makes the length and the checksum of an encoded batch right again after an edit.
pub fn seal(batch: &mut [u8]) {
    let length = u32::try_from(batch.len() - PREFIX_BYTES).unwrap();
    batch[8..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
    let checksum = checksum(batch);
    batch[CHECKSUM_AT..CHECKED_FROM].copy_from_slice(&checksum.to_be_bytes());
}

fn checksum(batch: &[u8]) -> u32 {
    crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, &batch[CHECKED_FROM..]) as u32
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn get_varint(bytes: &mut &[u8]) -> i64 {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.get_u8();
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.put_slice(field.unwrap_or_default());
}

fn get_field<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(get_varint(bytes)).ok()?;
    Some(bytes.split_off(..length).expect("a field within its record"))
}
