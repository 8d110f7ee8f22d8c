//! Asks a replica for records or offsets, and reads its answer as Java's consumer does.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{AbortedTransaction, PartitionData};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest};
use kring_wire::Batch;

use super::checkers;
use super::client::{Client, Outcome};
use super::history::{History, RecordId, Transaction};
use super::topics::Partition;

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
/// Names topics by id, and so tells a topic from its successor.
pub const FETCH_VERSION: i16 = 17;
const INFLATE_LIMIT: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Isolation {
    ReadUncommitted = 0,
    ReadCommitted = 1,
}

#[derive(Clone, Copy, Default)]
pub struct Position {
    pub offset: i64,
    /// The leader epoch of the batch before it, if that was read.
    pub epoch: Option<i32>,
}

/// What a fetch says about one partition.
#[derive(Clone, Copy, PartialEq)]
pub struct Wanted {
    pub offset: i64,
    pub leader_epoch: i32,
    pub max_bytes: i32,
}

pub fn request(
    isolation: Isolation,
    wanted: impl IntoIterator<Item = (Partition, Wanted)>,
) -> FetchRequest {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (partition, wanted) in wanted {
        let fetch = FetchPartition::default()
            .with_partition(partition.index)
            .with_current_leader_epoch(wanted.leader_epoch)
            .with_fetch_offset(wanted.offset)
            .with_partition_max_bytes(wanted.max_bytes);
        topics.entry(partition.topic_id).or_default().push(fetch);
    }
    let topic = |(id, all)| FetchTopic::default().with_topic_id(id).with_partitions(all);
    FetchRequest::default()
        .with_isolation_level(isolation as i8)
        .with_min_bytes(1)
        .with_max_wait_ms(100)
        .with_topics(topics.into_iter().map(topic).collect())
}

/// Asks the leader for the offset of a time, of [`EARLIEST`] or of [`LATEST`].
pub async fn list_offset(
    client: &mut Client,
    partition: Partition,
    isolation: Isolation,
    timestamp: i64,
) -> Outcome<ListOffsetsPartitionResponse> {
    let leadership = client.leadership(partition)?;
    let query = ListOffsetsPartition::default()
        .with_partition_index(partition.index)
        .with_current_leader_epoch(leadership.epoch)
        .with_timestamp(timestamp);
    let topic = ListOffsetsTopic::default()
        .with_name(partition.topic.wire_name())
        .with_partitions(vec![query]);
    let request = ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_isolation_level(isolation as i8)
        .with_topics(vec![topic]);
    let mut response = client.call(leadership.leader, 7, &request).await?;
    let answer = response.topics.remove(0).partitions.remove(0);
    client.leader_outcome(answer.error_code).map(|()| answer)
}

/// Tells the history of the records from `position` on, moves past them, and returns them by offset.
pub fn read(
    history: &mut History,
    partition: Partition,
    position: &mut Position,
    isolation: Isolation,
    data: PartitionData,
) -> Vec<(i64, RecordId)> {
    history.on_log_start(partition, data.log_start_offset);
    let mut aborts = Aborts::new(data.aborted_transactions.unwrap_or_default());
    let (mut bytes, mut read) = (data.records.unwrap_or_default(), Vec::new());
    // Records are sent unchecked, so a batch from a damaged disk is asked for again.
    while let Ok(Some(batch)) = Batch::split_from(&mut bytes) {
        history
            .check(|_| checkers::offsets::rise_without_gaps(partition, *position, &batch.header));
        let end = aborts.end_of(&batch);
        for (offset, id) in identify(history, partition, &batch) {
            if offset < position.offset {
                continue;
            }
            history.on_committed(partition, offset, id);
            if isolation == Isolation::ReadCommitted
                && let Some(transaction) = history.records[&id].transaction
                && history.transactions[transaction] != end
            {
                history.on_transaction_end(transaction, end, &format!("{partition} at {offset}"));
            }
            read.push((offset, id));
        }
        let (offset, epoch) = (batch.header.next_offset().0, batch.header.leader_epoch.0);
        *position = Position { offset, epoch: Some(epoch) };
    }
    read
}

pub fn identify(history: &History, partition: Partition, batch: &Batch) -> Vec<(i64, RecordId)> {
    if batch.header.is_control() {
        return Vec::new();
    }
    let records = batch.records(INFLATE_LIMIT).expect("a batch with a good checksum inflates");
    let identified = records.iter().map(|record| {
        let record = record.expect("a batch with a good checksum has whole records");
        checkers::records::nothing_invented(history, partition, &record);
        checkers::records::nothing_from_a_deleted_topic(history, partition, &record);
        (record.offset.0, record.timestamp)
    });
    identified.collect()
}

/// Follows the aborted transactions of one answer through its batches.
struct Aborts {
    ahead: Vec<AbortedTransaction>,
    producers: BTreeSet<i64>,
}

impl Aborts {
    fn new(ahead: Vec<AbortedTransaction>) -> Self {
        Self { ahead, producers: BTreeSet::new() }
    }

    /// How the batch's transaction ended, if the batch has one and is below the last stable offset.
    fn end_of(&mut self, batch: &Batch) -> Transaction {
        let (producer, last_offset) = (batch.header.producer_id.0, batch.header.last_offset().0);
        let begun = self.ahead.extract_if(.., |aborted| aborted.first_offset <= last_offset);
        self.producers.extend(begun.map(|aborted| aborted.producer_id.0));
        if batch.marker().is_some_and(|marker| !marker.committed) {
            self.producers.remove(&producer);
        }
        if self.producers.contains(&producer) {
            Transaction::Aborted
        } else {
            Transaction::Committed
        }
    }
}
