//! Brings a transaction's markers to the leaders of its partitions, here and on other brokers.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::WriteTxnMarkersRequest;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kring_rules::share;
use kring_rules::transactions::{self, Markers, Partitions, Producer, Protocol};
use kring_wire::Marker;
use kring_wire::ids::BrokerId;
use tracing::warn;

use super::Coordinators;
use crate::shard::{Partition, Shard, Timers};

/// How long a leader waits for its markers to be committed.
const COMMIT_TIMEOUT_MS: u64 = 5000;
const CALL_TIMEOUT_MS: u64 = COMMIT_TIMEOUT_MS + 1000;
const FIRST_BACKOFF_MS: u64 = 5;
const MAX_BACKOFF_MS: u64 = 500;
/// About half a minute of failures, which no election takes.
const ATTEMPTS_BEFORE_WARNING: u32 = 60;

const VERSION: i16 = 1;
/// Says that the marker has the epoch of the next transaction. Version 1 has no field for it.
const RAISES_EPOCH_TAG: i32 = 10_000;

/// Tries until every partition has its marker or is deleted, and gives up once `is_wanted` is false.
pub(super) async fn deliver(
    shard: &Rc<Shard>,
    order: &Markers,
    is_wanted: impl Fn() -> bool,
) -> bool {
    let mut left = order.partitions.clone();
    let mut backoff_ms = FIRST_BACKOFF_MS;
    let mut attempts = 0;
    while is_wanted() {
        let rounds = by_leader(shard, &left).into_iter();
        let rounds = rounds.map(|(leader, partitions)| send(shard, order, leader, partitions));
        left = join_all(rounds).await.iter().flat_map(Partitions::iter).collect();
        let Some((topic, index)) = left.iter().next() else { return true };
        attempts += 1;
        if attempts == ATTEMPTS_BEFORE_WARNING {
            let (id, partition) = (&order.transactional_id, format!("{topic}-{index}"));
            warn!(transactional_id = ?id, partition, "a transaction is still waiting for a marker");
        }
        shard.timers.sleep(backoff_ms).await;
        backoff_ms = (backoff_ms * 2).min(MAX_BACKOFF_MS);
    }
    false
}

/// Leaves out deleted partitions. A coordinator's image is never older than its transactions.
fn by_leader(shard: &Shard, partitions: &Partitions) -> BTreeMap<Option<BrokerId>, Partitions> {
    let view = shard.view();
    let mut by_leader = BTreeMap::<_, Partitions>::new();
    for (topic, index) in partitions.iter() {
        if let Ok(state) = view.topic_named(topic).and_then(|topic| topic.state(index)) {
            by_leader.entry(state.leader).or_default().insert(topic, index);
        }
    }
    by_leader
}

/// Returns the partitions that still need their marker.
async fn send(
    shard: &Rc<Shard>,
    order: &Markers,
    leader: Option<BrokerId>,
    partitions: Partitions,
) -> Partitions {
    let Some(leader) = leader else { return partitions };
    let marker = to_wire(order, &partitions);
    let results = if leader == shard.broker() {
        vec![shard.coordinators().write_marker(marker).await]
    } else {
        let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
        let response = shard.call_broker(leader, VERSION, &request, CALL_TIMEOUT_MS).await;
        response.map_or(Vec::new(), |response| response.markers)
    };
    let mut finished = Partitions::default();
    for topic in results.iter().flat_map(|result| &result.topics) {
        for result in &topic.partitions {
            // Where the producer has a later epoch, this transaction has ended already.
            if matches!(result.error_code.err(), None | Some(ResponseError::InvalidProducerEpoch)) {
                finished.insert(&topic.name, result.partition_index);
            }
        }
    }
    partitions.without(&finished)
}

fn to_wire(order: &Markers, partitions: &Partitions) -> WritableTxnMarker {
    let topics = partitions.to_wire(|name, indexes| {
        WritableTxnMarkerTopic::default().with_name(name).with_partition_indexes(indexes)
    });
    let marker = WritableTxnMarker::default()
        .with_producer_id(order.producer.id.0.into())
        .with_producer_epoch(order.producer.epoch.0)
        .with_transaction_result(order.committed)
        .with_coordinator_epoch(order.coordinator_epoch.0)
        .with_topics(topics);
    match order.protocol {
        Protocol::Classic => marker,
        Protocol::EpochPerTransaction => {
            marker.with_unknown_tagged_field(RAISES_EPOCH_TAG, Bytes::new())
        }
    }
}

impl Coordinators<'_> {
    /// Appends the marker to partitions that this broker leads, and waits until they commit it.
    pub async fn write_marker(self, wire: WritableTxnMarker) -> WritableTxnMarkerResult {
        let producer = Producer::from_wire(wire.producer_id.0, wire.producer_epoch);
        let marker = Marker {
            committed: wire.transaction_result,
            coordinator_epoch: wire.coordinator_epoch,
        };
        let raises_epoch = wire.unknown_tagged_fields.contains_key(&RAISES_EPOCH_TAG);
        let view = self.shard.view();
        let locate = |topic: &str, index| {
            if producer.id.0 < 0
                || producer.epoch.0 < 0
                || [transactions::TOPIC, share::TOPIC].contains(&topic)
            {
                return Err(ResponseError::InvalidRequest);
            }
            Ok((view.partition_named(topic, index)?, (producer, marker, raises_epoch)))
        };
        let requests = wire.topics.iter().flat_map(|topic| {
            topic.partition_indexes.iter().map(|&index| locate(&topic.name, index))
        });
        let mut outcomes = self.shard.with_partitions(requests.collect(), append).await.into_iter();

        let answer = |topic: WritableTxnMarkerTopic| {
            let results =
                topic.partition_indexes.into_iter().zip(&mut outcomes).map(|(index, outcome)| {
                    WritableTxnMarkerPartitionResult::default()
                        .with_partition_index(index)
                        .with_error_code(outcome.err().map_or(0, |error| error.code()))
                });
            WritableTxnMarkerTopicResult::default()
                .with_name(topic.name)
                .with_partitions(results.collect())
        };
        WritableTxnMarkerResult::default()
            .with_producer_id(wire.producer_id)
            .with_topics(wire.topics.into_iter().map(answer).collect())
    }
}

async fn append(
    partition: Rc<Partition>,
    (producer, marker, raises_epoch): (Producer, Marker, bool),
) -> Result<(), ResponseError> {
    let receipt = partition.append_marker(producer.id, producer.epoch, marker, raises_epoch)?;
    let deadline_ms = Timers::deadline_in(COMMIT_TIMEOUT_MS);
    receipt.wait_until(partition.shard(), partition.id(), deadline_ms).await
}
