//! Which records may be gone from a log.

use std::collections::BTreeMap;

use kring_runtime::clock;
use kring_wire::BATCH_HEADER_BYTES;

use crate::fail;
use crate::workload::history::{History, Record, RecordId};
use crate::workload::topics::{Partition, Retention, Topic};

/// More than the lengths and deltas of any record take, and what a codec adds.
const RECORD_OVERHEAD_BYTES: usize = 40;

/// All that a leader serves, once the faults have healed.
#[derive(PartialEq)]
pub struct FinalLog {
    pub partition: Partition,
    pub start: i64,
    pub records: BTreeMap<i64, RecordId>,
}

/// What was acknowledged under `acks=all`, or read, is still there, unless compaction may take it.
pub fn committed_records_survive(history: &History, log: &FinalLog) {
    for (&offset, id) in history.logs[&log.partition].committed.range(log.start..) {
        if !log.records.contains_key(&offset) && !is_obsolete(history, &history.records[id]) {
            let partition = log.partition;
            fail("survival", format_args!("{partition} has lost record {id} at {offset}"));
        }
    }
}

/// A log's start passes only records that DeleteRecords, retention or compaction may take.
pub fn only_expired_records_go(history: &History, partition: Partition, start: i64) {
    let log = &history.logs[&partition];
    let unchecked = log.highest_start.max(log.deletion_requested).min(start)..start;
    for (&offset, &id) in log.committed.range(unchecked) {
        if !is_expired(history, offset, id) && !is_obsolete(history, &history.records[&id]) {
            let retention = history.layout.retention;
            fail(
                "only expired records go",
                format_args!(
                    "{partition} starts at {start}, past {id} at {offset} ({retention:?})"
                ),
            );
        }
    }
}

/// Records that every replica has deleted do not come back.
pub fn deletions_last(history: &History, log: &FinalLog) {
    let FinalLog { partition, start, .. } = log;
    let deleted = history.logs[partition].deletion_acknowledged;
    if *start < deleted {
        fail("deletions last", format_args!("{partition} starts at {start}, not {deleted}"));
    }
}

/// No key ends with a value that a tombstone has deleted.
pub fn deleted_keys_stay_deleted(history: &History, log: &FinalLog) {
    let last_offsets: BTreeMap<_, _> =
        log.records.iter().map(|(&offset, id)| (&history.records[id].key, offset)).collect();
    for (&offset, id) in &history.logs[&log.partition].committed {
        if let Record { key, value: None, .. } = &history.records[id]
            && let Some(last) = last_offsets.get(key).filter(|&&last| last < offset)
            && history.records[&log.records[last]].value.is_some()
        {
            let partition = log.partition;
            fail(
                "deleted keys stay deleted",
                format_args!("{partition} has the value at {last}, but no tombstone at {offset}"),
            );
        }
    }
}

/// Whether DeleteRecords, retention or compaction may have taken it from some replica.
pub fn may_be_gone(history: &History, offset: i64, id: RecordId) -> bool {
    let record = &history.records[&id];
    offset < history.logs[&record.partition].deletion_requested
        || is_expired(history, offset, id)
        || is_obsolete(history, record)
}

fn is_obsolete(history: &History, record: &Record) -> bool {
    let replaces = |other: &Record| match other.offset {
        Some(_) => other.offset > record.offset,
        // A tombstone can come and go without anybody's seeing it.
        None => other.value.is_none(),
    };
    let mut others = history.records.values().rev();
    record.partition.topic == Topic::Compacted
        && (record.value.is_none()
            || others
                .any(|it| it.partition == record.partition && it.key == record.key && replaces(it)))
}

fn is_expired(history: &History, offset: i64, id: RecordId) -> bool {
    let Record { partition, created_ms, .. } = history.records[&id];
    match history.layout.retention {
        _ if partition.topic != Topic::Trimmed => false,
        Retention::Forever => false,
        Retention::Milliseconds(age_ms) => {
            created_ms + age_ms <= clock::wall_clock().as_millis() as i64
        }
        Retention::Bytes(bytes) => bytes <= most_bytes_after(history, partition, offset),
    }
}

/// Counts what was never committed too, because a replica may have held it for a while.
fn most_bytes_after(history: &History, partition: Partition, offset: i64) -> usize {
    let sent = history.records.values().filter(|record| record.partition == partition);
    let later = sent.filter(|record| record.offset.is_none_or(|it| it > offset));
    let value_bytes = later.map(|record| record.value.as_ref().map_or(0, |value| value.len()));
    value_bytes.map(|bytes| BATCH_HEADER_BYTES + RECORD_OVERHEAD_BYTES + bytes).sum()
}
