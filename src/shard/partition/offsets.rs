//! Questions about a partition's offsets, and moving its start.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kring_log::TimestampedOffset;
use kring_rules::replication::EpochEnd;
use kring_wire::ids::{LeaderEpoch, Offset};

use super::Partition;

#[derive(Clone, Copy, Debug)]
pub enum OffsetQuery {
    Earliest,
    Latest,
    MaxTimestamp,
    /// The first record at or after this time.
    Time(i64),
    /// A kind of offset that no log here has, such as the last one in remote storage.
    Absent,
    /// How far this replica is compacted. Only another broker asks.
    Compacted,
}

impl OffsetQuery {
    /// Stands for [`Self::Compacted`] in a request. Kafka's own special timestamps are far above it.
    pub const COMPACTED_TIMESTAMP: i64 = -1000;
}

/// How much of the log the asker may see.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Visibility {
    Everything,
    Committed,
    Stable,
}

impl Partition {
    /// For a client that may know of an election before this broker does.
    async fn await_epoch(&self, named: Option<LeaderEpoch>) {
        let is_known = || self.serving_epoch(named, true) != Err(ResponseError::UnknownLeaderEpoch);
        if !is_known() {
            self.shard.catch_up(is_known).await;
        }
    }

    pub async fn find_offset(
        &self,
        query: OffsetQuery,
        visibility: Visibility,
        leader_epoch: Option<LeaderEpoch>,
    ) -> Result<Option<TimestampedOffset>, ResponseError> {
        self.await_epoch(leader_epoch).await;
        let is_client = visibility != Visibility::Everything;
        let epoch = self.serving_epoch(leader_epoch, !is_client)?;
        let end = match visibility {
            Visibility::Everything => self.log.readable_end(),
            Visibility::Committed => self.log.high_watermark(),
            Visibility::Stable => self.log.last_stable_offset(),
        };
        // A new leader must not let the latest offset go backwards (KIP-207).
        let end_is_known =
            !is_client || self.as_leader(|leader| leader.has_reached_epoch_start())?;
        let untimed =
            |offset, leader_epoch| TimestampedOffset { offset, timestamp: -1, leader_epoch };
        let inflate_limit = self.shard.view().config.max_decompressed_batch_bytes;
        let found = match query {
            OffsetQuery::Absent => return Ok(None),
            OffsetQuery::Compacted => return Ok(Some(untimed(self.log.compacted_until(), epoch))),
            OffsetQuery::Earliest => {
                let start = self.log.start();
                return Ok(Some(untimed(start, self.log.epochs().at(start).unwrap_or(epoch))));
            }
            OffsetQuery::Latest if end_is_known => return Ok(Some(untimed(end, epoch))),
            OffsetQuery::Latest => Ok(None),
            OffsetQuery::MaxTimestamp => self.log.find_max_timestamp(inflate_limit).await,
            OffsetQuery::Time(timestamp) => self.log.find_timestamp(timestamp, inflate_limit).await,
        };
        match found.map_err(|error| self.read_failed(&error))?.filter(|found| found.offset < end) {
            None if !end_is_known => Err(ResponseError::OffsetNotAvailable),
            found => Ok(found),
        }
    }

    pub async fn find_end_of_epoch(
        &self,
        asked: Option<LeaderEpoch>,
        leader_epoch: Option<LeaderEpoch>,
    ) -> Result<Option<EpochEnd>, ResponseError> {
        self.await_epoch(leader_epoch).await;
        let current = self.serving_epoch(leader_epoch, false)?;
        Ok(asked.and_then(|asked| self.end_of_epoch(current, asked)))
    }

    /// Moves the start to `offset`, or to the high watermark, and returns the lowest start among the
    /// live replicas once all of them have stored it.
    pub async fn delete_records(
        self: Rc<Self>,
        offset: Option<Offset>,
        deadline_ms: u64,
    ) -> Result<Offset, ResponseError> {
        self.serving_epoch(None, false)?;
        let offset = offset.unwrap_or(self.log.high_watermark());
        if !(Offset(0)..=self.log.high_watermark()).contains(&offset) {
            return Err(ResponseError::OffsetOutOfRange);
        }
        self.log.delete_before(offset).await.or(Err(ResponseError::KafkaStorageError))?;

        let low_watermark = || self.as_leader(|leader| leader.low_watermark(self.log.start()));
        let stored =
            self.replicas_moved.until(|| !low_watermark().is_ok_and(|lowest| lowest < offset));
        self.shard
            .timers
            .before(deadline_ms, stored)
            .await
            .ok_or(ResponseError::RequestTimedOut)?;
        low_watermark()
    }
}
