//! AddPartitionsToTxn, from clients and from brokers.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::AddPartitionsToTxnRequest;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;

use crate::harness::{Topic, target, unique};
use crate::transactions::producer::{Answer, Producer, added_topic, answer};

fn added(producer: &Producer) -> Vec<i32> {
    let topics = producer.describe().topics.into_iter();
    let mut partitions: Vec<_> = topics.flat_map(|topic| topic.partitions).collect();
    partitions.sort_unstable();
    partitions
}

fn part(producer: &Producer, topic: &Topic, partitions: &[i32]) -> AddPartitionsToTxnTransaction {
    AddPartitionsToTxnTransaction::default()
        .with_transactional_id(producer.wire_id())
        .with_producer_id(producer.id.into())
        .with_producer_epoch(producer.epoch)
        .with_topics(vec![added_topic(topic, partitions)])
}

/// The answers for the first of `parts`, by partition. The others must be answered too.
fn as_broker(
    producer: &Producer,
    version: i16,
    parts: Vec<AddPartitionsToTxnTransaction>,
) -> Vec<Answer> {
    let request = AddPartitionsToTxnRequest::default().with_transactions(parts);
    let reply = producer.call(version, &request, |reply| {
        reply.results_by_transaction[0].topic_results[0].results_by_partition[0]
            .partition_error_code
    });
    assert_eq!(
        (reply.error_code, reply.results_by_transaction.len()),
        (0, request.transactions.len())
    );
    let mut results = reply.results_by_transaction.into_iter();
    let mut own = results.find(|result| result.transactional_id == producer.wire_id()).unwrap();
    let mut partitions = own.topic_results.remove(0).results_by_partition;
    partitions.sort_by_key(|result| result.partition_index);
    partitions.iter().map(|result| answer(result.partition_error_code)).collect()
}

#[test]
fn every_version_adds_to_the_same_transaction() {
    let client = target();
    let (topic, producer) = (client.new_topic(6, &[]), Producer::start(&client));
    for version in 0..=3 {
        assert_eq!(producer.add_all(version, &[(&topic, version.into())]), [Ok(())]);
    }
    for version in 4..=5 {
        let parts = vec![part(&producer, &topic, &[0, version.into()])];
        assert_eq!(as_broker(&producer, version, parts), [Ok(()), Ok(())]);
    }
    assert_eq!(added(&producer), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn one_bad_partition_keeps_all_out() {
    let client = target();
    let (topic, producer) = (client.new_topic(1, &[]), Producer::start(&client));
    let (unknown, internal) = (Topic::unknown(), client.topic("__transaction_state"));
    for (bad, error) in [
        ((&unknown, 0), UnknownTopicOrPartition),
        ((&topic, 1), UnknownTopicOrPartition),
        ((&topic, -1), UnknownTopicOrPartition),
        ((&internal, 0), TopicAuthorizationFailed),
    ] {
        let answers = producer.add_all(3, &[(&topic, 0), bad]);
        assert_eq!(answers, [Err(OperationNotAttempted), Err(error)]);
    }
    assert_eq!(&*producer.describe().transaction_state, "Empty");
}

#[test]
fn only_the_owner_of_the_id_adds() {
    let client = target();
    let (topic, old) = (client.new_topic(1, &[]), Producer::start(&client));
    let new = old.successor();
    assert_eq!(old.add_all(1, &[(&topic, 0)]), [Err(InvalidProducerEpoch)]);
    assert_eq!(old.add_all(2, &[(&topic, 0)]), [Err(ProducerFenced)]);
    assert_eq!(Producer { epoch: 9, ..new.clone() }.add(&topic, 0), Err(ProducerFenced));
    let stranger = Producer { id: new.id + 1, ..new.clone() };
    assert_eq!(stranger.add(&topic, 0), Err(InvalidProducerIdMapping));
    let unknown = Producer { transactional_id: unique("transaction"), ..new };
    assert_eq!(unknown.add(&topic, 0), Err(InvalidProducerIdMapping));
}

#[test]
fn a_broker_verifies_partitions_one_by_one_and_adds_none() {
    let client = target();
    let (topic, producer) = (client.new_topic(2, &[]), Producer::start(&client));
    let other = Producer::start(&client);
    producer.add(&topic, 0).unwrap();
    for version in 4..=5 {
        let parts =
            [&producer, &other].map(|who| part(who, &topic, &[0, 1]).with_verify_only(true));
        assert_eq!(
            as_broker(&producer, version, parts.into()),
            [Ok(()), Err(TransactionAbortable)]
        );
    }
    assert_eq!(added(&producer), [0]);
}
