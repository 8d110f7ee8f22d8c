//! A whole record batch: a header that can be patched, and a body that is shared and never copied.

use bytes::{Buf, Bytes};
use crc_fast::{CrcAlgorithm, Digest};

use super::header::{CHECKSUMMED_FROM, attribute};
use super::{BATCH_HEADER_BYTES, BatchBuilder, BatchHeader, Codec, Records, compression};
use crate::ids::{ProducerEpoch, ProducerId};

const MARKER_VERSION: i16 = 0;
const ABORT: i16 = 0;
const COMMIT: i16 = 1;
/// A marker's record has 17 bytes.
const MARKER_INFLATE_LIMIT: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is cut short")]
    Truncated,
    #[error("the batch has format {0}, not 2")]
    Magic(i8),
    #[error("the batch's length of {0} bytes is too small for its header")]
    Length(i32),
    #[error("base offset {base} with last offset delta {delta} is not a range of offsets")]
    Offsets { base: i64, delta: i32 },
    #[error("the batch's checksum is {computed:#010x}, but {stored:#010x} is stored")]
    Checksum { stored: u32, computed: u32 },
    #[error("the batch names the unknown compression codec {0}")]
    UnknownCodec(i16),
    #[error("the batch's {codec} stream is not valid: {reason}")]
    Compression { codec: Codec, reason: &'static str },
    #[error("the batch's records take more than {0} bytes when decompressed")]
    InflatesBeyond(usize),
    #[error("record {0} of the batch is malformed")]
    Record(i32),
    #[error("the batch does not hold the {0} records that it declares")]
    RecordCount(i32),
}

/// Ends a transaction in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub committed: bool,
    pub coordinator_epoch: i32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub header: BatchHeader,
    /// Everything after the header: the records, compressed as the header says.
    pub body: Bytes,
}

impl Batch {
    /// Takes one batch off the front of `bytes` and checks its checksum. Gives `None` when no whole
    /// batch is left. Only success consumes anything.
    pub fn split_from(bytes: &mut Bytes) -> Result<Option<Self>, BatchError> {
        if bytes.len() < BATCH_HEADER_BYTES {
            return Ok(None);
        }
        let header = BatchHeader::parse(bytes)?;
        let Some(whole) = bytes.get(..header.size) else { return Ok(None) };
        verify_checksum(&header, whole)?;
        let mut body = bytes.split_to(header.size);
        body.advance(BATCH_HEADER_BYTES);
        Ok(Some(Self { header, body }))
    }

    /// Compresses encoded `records`, and sets the header's codec, size and checksum to match.
    pub(super) fn seal(header: BatchHeader, codec: Codec, records: Vec<u8>) -> Self {
        Self::seal_at_level(header, codec, None, records)
    }

    pub(super) fn seal_at_level(
        mut header: BatchHeader,
        codec: Codec,
        level: Option<i32>,
        records: Vec<u8>,
    ) -> Self {
        let body = Bytes::from(compression::deflate(codec, level, records));
        header.attributes = header.attributes & !attribute::CODEC | codec as i16;
        header.size = BATCH_HEADER_BYTES + body.len();
        let mut batch = Self { header, body };
        batch.reseal();
        batch
    }

    /// Brings the checksum up to date. A new base offset or leader epoch does not need it.
    pub fn reseal(&mut self) {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(&self.header.encode()[CHECKSUMMED_FROM..]);
        digest.update(&self.body);
        self.header.crc = digest.finalize() as u32;
    }

    /// A copy in one piece.
    pub fn to_bytes(&self) -> Bytes {
        [&self.header.encode()[..], &self.body].concat().into()
    }

    /// Decompresses into at most `inflate_limit` bytes. Uncompressed records are only borrowed.
    pub fn records(&self, inflate_limit: usize) -> Result<Records<'_>, BatchError> {
        Records::open(self.header, &self.body, inflate_limit)
    }

    /// `None` for data, for other control records, and for a marker that compaction has emptied.
    pub fn marker(&self) -> Option<Marker> {
        if !self.header.is_control() {
            return None;
        }
        let records = self.records(MARKER_INFLATE_LIMIT).ok()?;
        let record = records.iter().next()?.ok()?;
        // Key and value each start with a version, and later versions may only add fields.
        let committed = match record.key?.get(2..)?.try_get_i16().ok()? {
            ABORT => false,
            COMMIT => true,
            _ => return None,
        };
        Some(Marker { committed, coordinator_epoch: record.value?.get(2..)?.try_get_i32().ok()? })
    }

    pub fn marker_for(
        producer: ProducerId,
        epoch: ProducerEpoch,
        marker: Marker,
        timestamp: i64,
    ) -> Self {
        let version = MARKER_VERSION.to_be_bytes();
        let key = [version, if marker.committed { COMMIT } else { ABORT }.to_be_bytes()];
        let value = [&version[..], &marker.coordinator_epoch.to_be_bytes()].concat();
        let mut builder =
            BatchBuilder::new().producer(producer, epoch, -1).transactional().control();
        builder.push(timestamp, Some(key.as_flattened()), Some(&value));
        builder.finish()
    }
}

/// `whole` is the batch that `header` was read from.
pub(super) fn verify_checksum(header: &BatchHeader, whole: &[u8]) -> Result<(), BatchError> {
    let (stored, computed) = (header.crc, crc_fast::crc32_iscsi(&whole[CHECKSUMMED_FROM..]));
    if stored == computed { Ok(()) } else { Err(BatchError::Checksum { stored, computed }) }
}
