//! What a consumer is told about offsets.

use kring_wire::BatchHeader;

use crate::fail;
use crate::workload::fetch::Position;
use crate::workload::history::History;
use crate::workload::topics::{Partition, Topic};

/// Each batch takes a consumer further, and only compaction makes it skip offsets.
pub fn rise_without_gaps(partition: Partition, position: Position, batch: &BatchHeader) {
    let (offset, first, last) = (position.offset, batch.base_offset.0, batch.last_offset().0);
    if last < offset || (first > offset && partition.topic != Topic::Compacted) {
        fail(
            "offsets rise without gaps",
            format_args!("a consumer at {offset} of {partition} got {first}..={last}"),
        );
    }
}

/// No leader lists a lower high watermark than it, or an earlier leader, has listed.
pub fn latest_rises(partition: Partition, earlier: i64, latest: i64) {
    if latest < earlier {
        fail(
            "the latest offset rises",
            format_args!("{partition} fell from {earlier} to {latest}"),
        );
    }
}

/// The epoch of the last batch that a consumer has read does not end before its position.
pub fn no_truncation(partition: Partition, position: i64, epoch_end: i64) {
    if (0..position).contains(&epoch_end) {
        fail(
            "no truncation",
            format_args!(
                "{partition} was read up to {position} in an epoch that ends at {epoch_end}"
            ),
        );
    }
}

/// A search by time finds the first record that is not older.
pub fn search_finds_the_first(history: &History, partition: Partition, time: i64, found: i64) {
    let committed = &history.logs[&partition].committed;
    let is_too_old = committed.get(&found).is_some_and(|&timestamp| timestamp < time);
    if is_too_old || committed.range(..found).any(|(_, &timestamp)| timestamp >= time) {
        fail("search by time", format_args!("{partition} gives {found} for the time {time}"));
    }
}
