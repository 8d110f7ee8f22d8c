//! WriteTxnMarkers, which coordinators send, and `kafka-transactions abort` too.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::WriteTxnMarkersRequest;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};

use crate::harness::{Batch, Topic, target};
use crate::transactions::producer::{Answer, Producer, answer};
use crate::transactions::reader::{committed_values, fetch_committed};

/// The answers by partition.
pub fn abort(
    producer: &Producer,
    topic: &Topic,
    partitions: &[i32],
    coordinator_epoch: i32,
) -> Vec<Answer> {
    let topic = WritableTxnMarkerTopic::default()
        .with_name(topic.wire_name())
        .with_partition_indexes(partitions.to_vec());
    let marker = WritableTxnMarker::default()
        .with_producer_id(producer.id.into())
        .with_producer_epoch(producer.epoch)
        .with_coordinator_epoch(coordinator_epoch)
        .with_topics(vec![topic]);
    let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
    let mut result = producer.client.connect().call(1, &request).markers.remove(0);
    assert_eq!(result.producer_id.0, producer.id);
    let mut results = result.topics.remove(0).partitions;
    results.sort_by_key(|result| result.partition_index);
    results.iter().map(|result| answer(result.error_code)).collect()
}

#[test]
fn a_marker_releases_the_partition_and_writing_it_again_succeeds() {
    let client = target();
    let (topic, producer) = (client.new_topic(1, &[]), Producer::start(&client));
    producer.write(&topic, 0, Batch::of(["hanging"]));
    client.produce(&topic, 0, &Batch::of(["behind it"]));
    for _ in 0..2 {
        assert_eq!(abort(&producer, &topic, &[0], 0), [Ok(())]);
        assert_eq!(committed_values(&client, &topic, 0), ["behind it"]);
    }
    assert_eq!(fetch_committed(&client, &topic, 0, 0).aborted_transactions.unwrap().len(), 1);
}

#[test]
fn a_marker_of_a_former_coordinator_or_producer_is_refused() {
    let client = target();
    let (topic, old) = (client.new_topic(1, &[]), Producer::start(&client));
    let new = old.successor();
    assert_eq!(abort(&new, &topic, &[0], 5), [Ok(())]);
    assert_eq!(abort(&new, &topic, &[0], 4), [Err(TransactionCoordinatorFenced)]);
    assert_eq!(abort(&old, &topic, &[0], 5), [Err(InvalidProducerEpoch)]);
    assert_eq!(client.batches(&topic, 0).len(), 1);
}

#[test]
fn a_marker_for_an_unknown_partition_does_not_stop_the_others() {
    let client = target();
    let (topic, producer) = (client.new_topic(1, &[]), Producer::start(&client));
    assert_eq!(abort(&producer, &topic, &[0, 1], 0), [Ok(()), Err(UnknownTopicOrPartition)]);
    assert_eq!(abort(&producer, &Topic::unknown(), &[0], 0), [Err(UnknownTopicOrPartition)]);
}
