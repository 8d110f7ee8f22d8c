//! Finding records by their timestamps.

use std::io;

use kring_wire::ids::{LeaderEpoch, Offset};
use kring_wire::{Batch, BatchError, BatchHeader};

use super::Log;
use super::segment_reader::SegmentReader;
use crate::StorageError;
use crate::error::During;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimestampedOffset {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: LeaderEpoch,
}

impl Log {
    /// The first written record, at or after the log's start, with `timestamp` or a later one.
    pub async fn find_timestamp(
        &self,
        timestamp: i64,
        inflate_limit: usize,
    ) -> Result<Option<TimestampedOffset>, StorageError> {
        self.consistently(async || {
            let mut from = self.start();
            while let Some(base) = self.segment_reaching(timestamp, from)
                && let Some(segment) = self.reader_from(base).await?
            {
                let found = self.search(&segment, timestamp, from, inflate_limit).await?;
                if found.is_some() || segment.until <= from {
                    return Ok(found);
                }
                from = segment.until;
            }
            Ok(None)
        })
        .await
    }

    /// The first record with the highest timestamp.
    pub async fn find_max_timestamp(
        &self,
        inflate_limit: usize,
    ) -> Result<Option<TimestampedOffset>, StorageError> {
        let highest =
            self.state.borrow().contents.segments.iter().map(|it| it.summary.max_timestamp).max();
        let Some(mut ceiling) = highest.filter(|&highest| highest >= 0) else { return Ok(None) };
        let mut found = self.find_timestamp(ceiling, inflate_limit).await?;
        // That record is below the log's start or not written yet, so bisect for the next highest.
        let mut floor = found.map_or(-1, |_| ceiling);
        while floor < ceiling {
            let middle = ceiling - (ceiling.abs_diff(floor) / 2) as i64;
            match self.find_timestamp(middle, inflate_limit).await? {
                Some(record) => (floor, found) = (record.timestamp, Some(record)),
                None => ceiling = middle - 1,
            }
        }
        Ok(found)
    }

    fn segment_reaching(&self, timestamp: i64, from: Offset) -> Option<Offset> {
        let contents = &self.state.borrow().contents;
        let mut later = contents.segments.range(contents.place_of(from)..);
        later.find(|segment| segment.summary.max_timestamp >= timestamp).map(|it| it.base())
    }

    async fn search(
        &self,
        segment: &SegmentReader<'_>,
        timestamp: i64,
        from: Offset,
        inflate_limit: usize,
    ) -> Result<Option<TimestampedOffset>, StorageError> {
        let mut position = segment.look_up(|index| {
            let by_offset = index.position_for_offset(from - segment.summary.base);
            index.position_for_time(timestamp).max(by_offset)
        });
        let reaches = |_, batch: &BatchHeader| {
            batch.max_timestamp >= timestamp && batch.last_offset() >= from
        };
        while let Some((at, header)) = segment.find(position, reaches).await? {
            let mut bytes = segment.read_at(at, header.size).await?;
            // Inflating a batch can take long.
            let look_inside = move |_: &_| {
                let batch = Batch::split_from(&mut bytes)?.ok_or(BatchError::Truncated)?;
                Ok::<_, BatchError>(first_record(&batch, timestamp, from, inflate_limit))
            };
            let found = self.storage.disk.run(look_inside).await;
            let found = found.map_err(|fault| segment.damaged(at, fault))?;
            // A batch with the right checksum is as its producer sent it, and so is no damage.
            let path = self.segment_path(segment.summary.base);
            if let Some(found) = found.map_err(io::Error::other).during("search", &path)? {
                return Ok(Some(found));
            }
            position = at + header.size as u64;
        }
        Ok(None)
    }
}

fn first_record(
    batch: &Batch,
    timestamp: i64,
    from: Offset,
    inflate_limit: usize,
) -> Result<Option<TimestampedOffset>, BatchError> {
    for record in batch.records(inflate_limit)?.iter() {
        let record = record?;
        if record.timestamp >= timestamp && record.offset >= from {
            let (offset, leader_epoch) = (record.offset, batch.header.leader_epoch);
            return Ok(Some(TimestampedOffset {
                offset,
                timestamp: record.timestamp,
                leader_epoch,
            }));
        }
    }
    Ok(None)
}
