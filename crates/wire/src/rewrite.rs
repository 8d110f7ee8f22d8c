//! Batches made from other batches. Each keeps the range of offsets and the producer's fields, from
//! which the log's end and the producer's sequence are recovered.

use super::header::{NO_TIMESTAMP, attribute};
use super::{Batch, BatchError, Codec, RecordView};

impl Batch {
    /// The batch with only the records that `keep` accepts, possibly none.
    pub fn retain(
        &self,
        inflate_limit: usize,
        mut keep: impl FnMut(&RecordView) -> bool,
    ) -> Result<Self, BatchError> {
        let records = self.records(inflate_limit)?;
        let mut header = self.header;
        header.record_count = 0;
        // Under LogAppendTime this field is the time of every record.
        if !header.is_log_append_time() {
            header.max_timestamp = NO_TIMESTAMP;
        }
        let mut kept = Vec::new();
        for record in records.iter() {
            let record = record?;
            if keep(&record) {
                kept.extend_from_slice(record.raw);
                header.record_count += 1;
                header.max_timestamp = header.max_timestamp.max(record.timestamp);
            }
        }
        if header.record_count == self.header.record_count {
            return Ok(self.clone());
        }
        if header.record_count > 0 {
            return Ok(Self::seal(header, header.codec()?, kept));
        }
        // Kafka's form of an empty batch. Its time stays, for retention and the producer's expiry.
        header.attributes &= !attribute::DELETE_HORIZON;
        (header.base_timestamp, header.max_timestamp) = (NO_TIMESTAMP, self.header.max_timestamp);
        Ok(Self::seal(header, Codec::None, kept))
    }

    /// Stores the horizon where Kafka does, in the base timestamp. The records keep their times.
    pub fn with_delete_horizon(
        &self,
        horizon_ms: i64,
        inflate_limit: usize,
    ) -> Result<Self, BatchError> {
        let records = self.records(inflate_limit)?;
        let shift = self.header.base_timestamp.wrapping_sub(horizon_ms);
        let mut moved = Vec::with_capacity(records.as_bytes().len());
        for record in records.iter() {
            let record = record?;
            let timestamp_delta = record.timestamp_delta.wrapping_add(shift);
            record.put_moved(&mut moved, timestamp_delta, record.offset_delta);
        }
        let mut header = self.header;
        header.attributes |= attribute::DELETE_HORIZON;
        header.base_timestamp = horizon_ms;
        Ok(Self::seal(header, header.codec()?, moved))
    }

    pub fn recompress(&self, codec: Codec, inflate_limit: usize) -> Result<Self, BatchError> {
        Ok(Self::seal(self.header, codec, self.records(inflate_limit)?.as_bytes().to_vec()))
    }
}
