//! The fixed part of a record batch in Kafka's format 2.

use bytes::{Buf, BufMut};

use super::{BatchError, Codec};
use crate::ids::{LeaderEpoch, Offset, ProducerEpoch, ProducerId};

pub const BATCH_HEADER_BYTES: usize = 61;

/// The base offset and the length itself, which a batch's length does not count.
pub(super) const UNCOUNTED_BYTES: usize = 12;
pub(super) const MAGIC_POSITION: usize = 16;
pub(super) const MAGIC: i8 = 2;
/// The checksum starts here, so a broker can set the base offset and leader epoch for free.
pub(super) const CHECKSUMMED_FROM: usize = 21;
pub(super) const NO_TIMESTAMP: i64 = -1;

pub(super) mod attribute {
    pub const CODEC: i16 = 0b111;
    pub const LOG_APPEND_TIME: i16 = 1 << 3;
    pub const TRANSACTIONAL: i16 = 1 << 4;
    pub const CONTROL: i16 = 1 << 5;
    pub const DELETE_HORIZON: i16 = 1 << 6;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// Of the whole batch, this header included.
    pub size: usize,
    pub leader_epoch: LeaderEpoch,
    pub crc: u32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: ProducerId,
    pub producer_epoch: ProducerEpoch,
    pub base_sequence: i32,
    pub record_count: i32,
}

impl BatchHeader {
    /// Reads the header at the start of `bytes`, and checks all that can be checked without the body.
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        let bytes = bytes.first_chunk().ok_or(BatchError::Truncated)?;
        let magic = bytes[MAGIC_POSITION] as i8;
        if magic != MAGIC {
            return Err(BatchError::Magic(magic));
        }
        let length = (&bytes[8..]).get_i32();
        if length < (BATCH_HEADER_BYTES - UNCOUNTED_BYTES) as i32 {
            return Err(BatchError::Length(length));
        }
        let header = Self::read(bytes);
        let (base, delta) = (header.base_offset.0, header.last_offset_delta);
        if base < 0 || delta < 0 || base.checked_add(i64::from(delta) + 1).is_none() {
            return Err(BatchError::Offsets { base, delta });
        }
        Ok(header)
    }

    /// Checks nothing.
    pub(super) fn read(bytes: &[u8; BATCH_HEADER_BYTES]) -> Self {
        let (mut front, mut back) = (&bytes[..MAGIC_POSITION], &bytes[MAGIC_POSITION + 1..]);
        Self {
            base_offset: Offset(front.get_i64()),
            size: front.get_u32() as usize + UNCOUNTED_BYTES,
            leader_epoch: LeaderEpoch(front.get_i32()),
            crc: back.get_u32(),
            attributes: back.get_i16(),
            last_offset_delta: back.get_i32(),
            base_timestamp: back.get_i64(),
            max_timestamp: back.get_i64(),
            producer_id: ProducerId(back.get_i64()),
            producer_epoch: ProducerEpoch(back.get_i16()),
            base_sequence: back.get_i32(),
            record_count: back.get_i32(),
        }
    }

    pub fn encode(&self) -> [u8; BATCH_HEADER_BYTES] {
        let mut bytes = [0; BATCH_HEADER_BYTES];
        let mut rest = &mut bytes[..];
        rest.put_i64(self.base_offset.0);
        rest.put_u32((self.size - UNCOUNTED_BYTES) as u32);
        rest.put_i32(self.leader_epoch.0);
        rest.put_i8(MAGIC);
        rest.put_u32(self.crc);
        rest.put_i16(self.attributes);
        rest.put_i32(self.last_offset_delta);
        rest.put_i64(self.base_timestamp);
        rest.put_i64(self.max_timestamp);
        rest.put_i64(self.producer_id.0);
        rest.put_i16(self.producer_epoch.0);
        rest.put_i32(self.base_sequence);
        rest.put_i32(self.record_count);
        bytes
    }

    pub fn last_offset(&self) -> Offset {
        self.base_offset + i64::from(self.last_offset_delta)
    }

    pub fn next_offset(&self) -> Offset {
        self.last_offset().next()
    }

    /// Sequences wrap from `i32::MAX` to zero. A batch without them gives -1.
    pub fn last_sequence(&self) -> i32 {
        match self.base_sequence {
            ..0 => -1,
            base => base.wrapping_add(self.last_offset_delta) & i32::MAX,
        }
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & attribute::TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & attribute::CONTROL != 0
    }

    pub fn is_log_append_time(&self) -> bool {
        self.attributes & attribute::LOG_APPEND_TIME != 0
    }

    /// The time from which compaction may drop this batch's tombstones or marker.
    pub fn delete_horizon(&self) -> Option<i64> {
        (self.attributes & attribute::DELETE_HORIZON != 0).then_some(self.base_timestamp)
    }

    pub fn codec(&self) -> Result<Codec, BatchError> {
        let id = self.attributes & attribute::CODEC;
        Codec::ALL.get(id as usize).copied().ok_or(BatchError::UnknownCodec(id))
    }
}
