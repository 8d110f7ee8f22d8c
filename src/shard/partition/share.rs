//! What a share fetch reads of a partition.

use std::ops::Range;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kring_log::{Records, Shortage};
use kring_wire::BatchHeader;
use kring_wire::ids::{LeaderEpoch, Offset};

use super::Partition;

impl Partition {
    pub(in crate::shard) fn leading_epoch(&self) -> Result<LeaderEpoch, ResponseError> {
        self.as_leader(|leader| leader.epoch())
    }

    /// See [`kring_log::Log::headers`]. Offsets that they leave out are never delivered, so a
    /// damaged log is checked first.
    pub(in crate::shard) async fn headers(
        &self,
        offsets: Range<Offset>,
        max_bytes: usize,
    ) -> Result<Vec<BatchHeader>, ResponseError> {
        let sound_end = match self.is_damaged() {
            true => Some(kring_runtime::boxed(|| self.verify(offsets.start, max_bytes)).await?),
            false => None,
        };
        let headers = self.log.headers(offsets, max_bytes).await;
        let mut headers = headers.map_err(|error| self.read_failed(&error))?;
        headers.retain(|batch| sound_end.is_none_or(|end| batch.next_offset() <= end));
        Ok(headers)
    }

    /// Fails unless the batch with these offsets matches its checksum.
    pub(in crate::shard) async fn check_batch(
        &self,
        offsets: Range<Offset>,
    ) -> Result<(), ResponseError> {
        self.log.read_batches(offsets, 1).await.map(drop).map_err(|error| self.read_failed(&error))
    }

    pub(in crate::shard) async fn read_for_share(
        self: &Rc<Self>,
        epoch: LeaderEpoch,
        offsets: Range<Offset>,
        bytes: usize,
    ) -> Result<Records, ResponseError> {
        let read = self.read(epoch, offsets, bytes, true, Shortage::Copy).await;
        if self.leader_epoch() == Some(epoch) { read } else { Err(self.not_leader()) }
    }
}
