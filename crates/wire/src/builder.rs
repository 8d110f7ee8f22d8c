//! Builds the batches that the broker itself writes.

use super::header::{NO_TIMESTAMP, attribute};
use super::{BATCH_HEADER_BYTES, Batch, BatchHeader, Codec, record, varint};
use crate::ids::{LeaderEpoch, Offset, ProducerEpoch, ProducerId};

/// The batch starts at offset zero and has no leader epoch, like a producer's.
#[derive(Clone, Debug)]
pub struct BatchBuilder {
    header: BatchHeader,
    codec: Codec,
    records: Vec<u8>,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl BatchBuilder {
    pub fn new() -> Self {
        let header = BatchHeader {
            base_offset: Offset(0),
            size: BATCH_HEADER_BYTES,
            leader_epoch: LeaderEpoch::NONE,
            crc: 0,
            attributes: 0,
            last_offset_delta: 0,
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            producer_id: ProducerId::NONE,
            producer_epoch: ProducerEpoch::NONE,
            base_sequence: -1,
            record_count: 0,
        };
        Self { header, codec: Codec::None, records: Vec::new() }
    }

    #[must_use]
    pub fn producer(mut self, id: ProducerId, epoch: ProducerEpoch, base_sequence: i32) -> Self {
        self.header.producer_id = id;
        self.header.producer_epoch = epoch;
        self.header.base_sequence = base_sequence;
        self
    }

    #[must_use]
    pub fn transactional(mut self) -> Self {
        self.header.attributes |= attribute::TRANSACTIONAL;
        self
    }

    pub(super) fn control(mut self) -> Self {
        self.header.attributes |= attribute::CONTROL;
        self
    }

    #[must_use]
    pub fn codec(mut self, codec: Codec) -> Self {
        self.codec = codec;
        self
    }

    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        let header = &mut self.header;
        if header.record_count == 0 {
            header.base_timestamp = timestamp;
        }
        header.max_timestamp = header.max_timestamp.max(timestamp);
        header.last_offset_delta = header.record_count;
        header.record_count += 1;

        let length = |field: Option<&[u8]>| field.map_or(-1, |bytes| bytes.len() as i64);
        let size = |field| varint::signed_size(length(field)) + field.map_or(0, <[u8]>::len);
        let timestamp_delta = timestamp.wrapping_sub(header.base_timestamp);
        let content_bytes = size(key) + size(value) + 1;
        record::put_head(
            &mut self.records,
            timestamp_delta,
            header.last_offset_delta,
            content_bytes,
        );
        for field in [key, value] {
            varint::put_signed(&mut self.records, length(field));
            self.records.extend_from_slice(field.unwrap_or_default());
        }
        let header_count = 0;
        varint::put_signed(&mut self.records, header_count);
    }

    /// Without any record, the batch still takes one offset, like one that compaction has emptied.
    pub fn finish(self) -> Batch {
        Batch::seal(self.header, self.codec, self.records)
    }
}
