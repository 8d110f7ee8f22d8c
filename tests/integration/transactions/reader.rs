//! What a consumer with `isolation.level=read_committed` sees.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::{self, OffsetOutOfRange};
use kafka_protocol::messages::OffsetFetchRequest;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;

use super::producer::{answer, is_final};
use crate::harness::{Batch, Client, Coordinator, EARLIEST, Record, Topic, eventually_ok, text};

/// A fetch this small gets one batch, so every batch is a place at which a consumer starts.
const ONE_BATCH: i32 = 1;

pub fn fetch_committed(
    client: &Client,
    topic: &Topic,
    partition: i32,
    offset: i64,
) -> PartitionData {
    let request = topic.fetch_request(&[(partition, offset)]).with_isolation_level(1);
    client.leader(topic, partition).call(12, &request).responses.remove(0).partitions.remove(0)
}

/// `Some(true)` for a commit marker, and `Some(false)` for an abort marker.
pub fn marker(batch: &Batch) -> Option<bool> {
    let key = batch.records.first().filter(|_| batch.control)?.key.as_deref();
    Some(key == Some(&[0, 0, 0, 1]))
}

/// Reads from the log's start, once in large fetches and once batch by batch, until two agree.
pub fn committed_records(client: &Client, topic: &Topic, partition: i32) -> Vec<Record> {
    eventually_ok("large and small fetches show the same records", || {
        let read = |max_bytes| read_committed(client, topic, partition, max_bytes);
        match (read(1 << 20), read(ONE_BATCH)) {
            (Ok(large), Ok(small)) if large == small => Ok(large),
            differing => Err(differing),
        }
    })
}

pub fn committed_values(client: &Client, topic: &Topic, partition: i32) -> Vec<String> {
    committed_records(client, topic, partition).iter().map(Record::text).collect()
}

/// One pass, by the rules of Kafka's consumer. Retention may overtake it.
pub fn read_committed(
    client: &Client,
    topic: &Topic,
    partition: i32,
    max_bytes: i32,
) -> Result<Vec<Record>, ResponseError> {
    let mut offset = client.offset(topic, partition, EARLIEST);
    let mut leader = client.leader(topic, partition);
    let mut visible = Vec::new();
    loop {
        let request = topic.fetch_request(&[(partition, offset)]).with_isolation_level(1);
        let mut reply = leader.call(12, &request.with_max_bytes(max_bytes));
        let fetched = reply.responses.remove(0).partitions.remove(0);
        if answer(fetched.error_code) == Err(OffsetOutOfRange) {
            return Err(OffsetOutOfRange);
        }
        answer(fetched.error_code).unwrap();
        let batches = Batch::read_all(fetched.records.as_ref().unwrap());
        let Some(last) = batches.last() else { return Ok(visible) };
        offset = last.last_offset() + 1;
        visible.extend(without_aborted(batches, fetched));
    }
}

fn without_aborted(batches: Vec<Batch>, fetched: PartitionData) -> Vec<Record> {
    let mut to_come = fetched.aborted_transactions.unwrap_or_default();
    let mut aborting = BTreeSet::new();
    let mut visible = Vec::new();
    for batch in batches {
        let begun = to_come.extract_if(.., |aborted| aborted.first_offset <= batch.last_offset());
        aborting.extend(begun.map(|aborted| aborted.producer_id.0));
        if marker(&batch) == Some(false) {
            aborting.remove(&batch.producer_id);
        }
        let is_aborted = batch.transactional && aborting.contains(&batch.producer_id);
        if !batch.control && !is_aborted {
            visible.extend(batch.records);
        }
    }
    visible
}

/// The group's offset for partition 0, refused while a transaction may still change it.
pub fn stable_offset(client: &Client, group: &str, topic: &Topic) -> Result<i64, ResponseError> {
    let topic = OffsetFetchRequestTopic::default()
        .with_name(topic.wire_name())
        .with_partition_indexes(vec![0]);
    let request = OffsetFetchRequest::default()
        .with_group_id(text(group).into())
        .with_topics(Some(vec![topic]))
        .with_require_stable(true);
    let reply = eventually_ok("the coordinator answers", || {
        let reply = client.coordinator(Coordinator::Group, group).call(7, &request);
        is_final(reply.error_code).map(|()| reply)
    });
    let partition = &reply.topics[0].partitions[0];
    answer(partition.error_code).map(|()| partition.committed_offset)
}
