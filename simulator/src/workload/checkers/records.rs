//! Which records a log holds, and where.

use std::collections::BTreeMap;

use kring_wire::RecordView;

use crate::fail;
use crate::workload::history::{History, RecordId};
use crate::workload::topics::{Partition, Topic};

/// A record that is read was sent, with that key and value, to a partition of that name.
pub fn nothing_invented(history: &History, partition: Partition, read: &RecordView) {
    let was_sent = history.records.get(&read.timestamp).is_some_and(|sent| {
        (sent.partition.topic, sent.partition.index) == (partition.topic, partition.index)
            && (sent.key.as_deref(), sent.value.as_deref()) == (read.key, read.value)
    });
    if !was_sent {
        let (offset, id) = (read.offset, read.timestamp);
        fail(
            "nothing invented",
            format_args!("nobody sent record {id}, at {offset} of {partition}"),
        );
    }
}

/// A topic holds no record that was sent to an earlier topic of its name.
pub fn nothing_from_a_deleted_topic(history: &History, partition: Partition, read: &RecordView) {
    let (offset, sent_to) = (read.offset, history.records[&read.timestamp].partition);
    if sent_to != partition {
        fail(
            "nothing from a deleted topic",
            format_args!("the record at {offset} of {partition} was sent to {sent_to}"),
        );
    }
}

/// All acknowledgements and reads of an offset agree on its record.
pub fn one_value_at_each_offset(
    history: &History,
    partition: Partition,
    offset: i64,
    id: RecordId,
) {
    if let Some(earlier) = history.logs[&partition].committed.get(&offset).filter(|&&it| it != id) {
        fail(
            "one value at each offset",
            format_args!("{partition} had record {earlier} at {offset}, and now has {id}"),
        );
    }
}

/// A record is at one offset, however often it was sent.
pub fn no_duplicates(history: &History, offset: i64, id: RecordId) {
    let record = &history.records[&id];
    if let Some(other) = record.offset.filter(|&it| it != offset)
        && remembers_producers(record.partition)
    {
        let partition = record.partition;
        fail("no duplicates", format_args!("{partition} has record {id} at {other} and {offset}"));
    }
}

/// The records of an idempotent producer are in the order in which it sent them.
pub fn producer_order(history: &History, partition: Partition) {
    let mut last_by_producer = BTreeMap::new();
    for (offset, id) in &history.logs[&partition].committed {
        if let Some(producer) = history.records[id].producer_id
            && let Some(last) = last_by_producer.insert(producer, id).filter(|&last| last > id)
            && remembers_producers(partition)
        {
            fail(
                "producer order",
                format_args!("{partition} has record {id} of {producer} at {offset}, after {last}"),
            );
        }
    }
}

/// As in Kafka, a replica that copies a trimmed log knows nothing of the batches before its start.
fn remembers_producers(partition: Partition) -> bool {
    partition.topic != Topic::Trimmed
}
