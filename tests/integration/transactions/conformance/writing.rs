//! Produce and Fetch inside transactions.

use kafka_protocol::ResponseError::*;

use crate::harness::{Batch, LATEST, Topic, target, unique};
use crate::transactions::producer::{Producer, answer, assert_unverified};
use crate::transactions::reader::{committed_values, fetch_committed};

fn one() -> Batch {
    Batch::of(["value"])
}

#[test]
fn a_write_to_a_partition_that_was_not_added_is_refused_until_version_12_adds_it() {
    let client = target();
    let (topic, producer) = (client.new_topic(1, &[]), Producer::start(&client));
    for version in 3..=10 {
        assert_unverified(InvalidTxnState, || producer.produce(version, (&topic, 0), 0, one()));
    }
    assert_unverified(TransactionAbortable, || producer.produce(11, (&topic, 0), 0, one()));
    assert_eq!(producer.produce(12, (&topic, 0), 0, one()), Ok(0));
    assert_eq!(producer.produce(13, (&topic, 0), 1, one()), Ok(1));
    assert_eq!(producer.describe().topics[0].partitions, [0]);
}

#[test]
fn a_write_after_the_marker_is_refused_and_does_not_hang_the_partition() {
    let client = target();
    let topic = client.new_topic(1, &[]);
    for (produce, end, error) in [(10, 4, InvalidTxnState), (12, 5, InvalidProducerEpoch)] {
        let mut producer = Producer::start(&client);
        producer.add(&topic, 0).unwrap();
        producer.produce(produce, (&topic, 0), 0, one()).unwrap();
        let late = producer.clone();
        producer.finish(end, false);
        assert_unverified(error, || late.produce(produce, (&topic, 0), 1, one()));
    }
    assert_eq!(fetch_committed(&client, &topic, 0, 0).last_stable_offset, 4);
}

#[test]
fn a_fenced_producer_cannot_write_where_its_successor_has_not() {
    let client = target();
    let (topic, old) = (client.new_topic(1, &[]), Producer::start(&client));
    let new = old.successor();
    for version in [10, 12] {
        assert_eq!(old.produce(version, (&topic, 0), 0, one()), Err(InvalidProducerEpoch));
        let unknown = Producer { transactional_id: unique("transaction"), ..new.clone() };
        assert_eq!(unknown.produce(version, (&topic, 0), 0, one()), Err(InvalidProducerIdMapping));
    }
}

#[test]
fn a_transactional_batch_needs_a_transactional_id() {
    let client = target();
    let (topic, producer) = (client.new_topic(1, &[]), Producer::start(&client));
    let batch = one().by(producer.id, producer.epoch, 0).in_transaction();
    let reply = client.leader(&topic, 0).call(12, &topic.produce_request(0, batch.encode()));
    let error_code = reply.responses[0].partition_responses[0].error_code;
    assert_eq!(answer(error_code), Err(TransactionalIdAuthorizationFailed));
}

#[test]
fn sequences_go_on_under_one_epoch_and_start_again_under_the_next() {
    let client = target();
    let (topic, mut producer) = (client.new_topic(1, &[]), Producer::start(&client));
    assert_eq!(producer.produce(12, (&topic, 0), 1, one()), Err(OutOfOrderSequenceNumber));
    producer.write(&topic, 0, one());
    producer.finish(4, true);
    producer.add(&topic, 0).unwrap();
    assert_eq!(producer.produce(11, (&topic, 0), 1, one()), Ok(2));
    producer.finish(5, true);
    assert_eq!(producer.produce(12, (&topic, 0), 2, one()), Err(OutOfOrderSequenceNumber));
    assert_eq!(producer.produce(12, (&topic, 0), 0, one()), Ok(4));
}

#[test]
fn batches_sent_without_waiting_keep_their_order_while_the_first_is_verified() {
    let client = target();
    let (topic, producer) = (client.new_topic(1, &[]), Producer::start(&client));
    let mut leader = client.leader(&topic, 0);
    let pending = [0, 1, 2, 3, 4].map(|sequence| {
        let batch = one().by(producer.id, producer.epoch, sequence).in_transaction();
        let request = topic.produce_request(0, batch.encode());
        leader.send(12, &request.with_transactional_id(Some(producer.wire_id())))
    });
    let offsets =
        pending.map(|sent| leader.receive(sent).responses[0].partition_responses[0].base_offset);
    assert_eq!(offsets, [0, 1, 2, 3, 4]);
}

fn latest_committed(topic: &Topic) -> i64 {
    let request = topic.list_offsets_request(0, LATEST).with_isolation_level(1);
    target().leader(topic, 0).call(7, &request).topics[0].partitions[0].offset
}

#[test]
fn readers_stop_at_the_oldest_open_transaction_and_skip_aborted_ones() {
    let client = target();
    let topic = client.new_topic(1, &[]);
    let [mut slow, mut aborting, mut quick] = [(); 3].map(|()| Producer::start(&client));
    client.produce(&topic, 0, &Batch::of(["before"]));
    slow.write(&topic, 0, Batch::of(["slow"]));
    aborting.write(&topic, 0, Batch::of(["aborted"]));
    quick.write(&topic, 0, Batch::of(["quick"]));
    quick.finish(5, true);
    aborting.finish(5, false);
    aborting.write(&topic, 0, Batch::of(["second try"]));
    aborting.finish(5, true);
    assert_eq!(committed_values(&client, &topic, 0), ["before"]);
    assert_eq!(latest_committed(&topic), 1);

    slow.finish(5, true);
    assert_eq!(committed_values(&client, &topic, 0), ["before", "slow", "quick", "second try"]);
    assert_eq!(latest_committed(&topic), 9);
    let aborted = fetch_committed(&client, &topic, 0, 3).aborted_transactions.unwrap();
    let aborted: Vec<_> = aborted.iter().map(|one| (one.producer_id.0, one.first_offset)).collect();
    assert_eq!(aborted, [(aborting.id, 2)]);
}
