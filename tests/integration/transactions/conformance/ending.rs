//! EndTxn, and the timeout that ends a transaction without it.

use kafka_protocol::ResponseError::*;

use crate::harness::{Batch, target, unique};
use crate::transactions::producer::Producer;
use crate::transactions::reader::{committed_values, marker};

#[test]
fn every_version_marks_each_partition_and_the_last_raises_the_epoch() {
    let client = target();
    let topic = client.new_topic(2, &[]);
    for version in 0..=5 {
        let (mut producer, committed) = (Producer::start(&client), version % 2 == 1);
        producer.add_all(3, &[(&topic, 0), (&topic, 1)]);
        producer.finish(version, committed);
        assert_eq!(producer.epoch, i16::from(version == 5));
        for partition in 0..2 {
            let last = client.batches(&topic, partition).pop().unwrap();
            assert_eq!((marker(&last), last.base_offset), (Some(committed), version.into()));
            assert_eq!((last.producer_id, last.producer_epoch), (producer.id, producer.epoch));
        }
    }
}

#[test]
fn ending_again_succeeds_only_with_the_same_outcome() {
    let client = target();
    let topic = client.new_topic(1, &[]);
    for (version, committed) in [(4, true), (4, false), (5, true), (5, false)] {
        let mut producer = Producer::start(&client);
        producer.add(&topic, 0).unwrap();
        let mut unanswered = producer.clone();
        producer.finish(version, committed);
        assert_eq!(unanswered.end(version, !committed), Err(InvalidTxnState));
        assert_eq!(unanswered.end(version, committed), Ok(()));
        assert_eq!(unanswered.epoch, producer.epoch);
    }
    assert_eq!(client.batches(&topic, 0).len(), 4);
}

#[test]
fn without_a_transaction_only_the_last_version_may_abort() {
    let mut producer = Producer::start(&target());
    for (version, committed) in [(4, true), (4, false), (5, true)] {
        assert_eq!(producer.end(version, committed), Err(InvalidTxnState));
    }
    for epoch in 1..=2 {
        producer.finish(5, false);
        assert_eq!(producer.epoch, epoch);
        assert_eq!(producer.end(5, true), Err(InvalidTxnState));
    }
}

#[test]
fn a_late_end_does_not_end_the_next_transaction() {
    let client = target();
    let (topic, mut producer) = (client.new_topic(1, &[]), Producer::start(&client));
    producer.write(&topic, 0, Batch::of(["first"]));
    let mut late = producer.clone();
    producer.end(5, true).unwrap();
    producer.write(&topic, 0, Batch::of(["second"]));

    assert_eq!(late.end(5, true), Err(ProducerFenced));
    assert_eq!(committed_values(&client, &topic, 0), ["first"]);
}

#[test]
fn only_the_owner_of_the_id_ends() {
    let mut old = Producer::start(&target());
    let new = old.successor();
    assert_eq!(old.end(1, true), Err(InvalidProducerEpoch));
    for version in [2, 5] {
        assert_eq!(old.end(version, false), Err(ProducerFenced));
        let mut stranger = Producer { id: new.id + 1, ..new.clone() };
        assert_eq!(stranger.end(version, false), Err(InvalidProducerIdMapping));
        let mut unknown = Producer { transactional_id: unique("transaction"), ..new.clone() };
        assert_eq!(unknown.end(version, false), Err(InvalidProducerIdMapping));
    }
}

fn timed_out() -> Producer {
    let client = target();
    let topic = client.new_topic(1, &[]);
    let named = Producer::named(&client, &unique("transaction"));
    let producer = Producer { timeout_ms: 50, ..named }.successor();
    producer.add(&topic, 0).unwrap();
    producer.wait_for("CompleteAbort");
    let abort = &client.batches(&topic, 0)[0];
    assert_eq!((marker(abort), abort.producer_epoch), (Some(false), 1));
    assert_eq!(producer.add(&topic, 0), Err(ProducerFenced));
    assert_eq!(
        producer.produce(12, (&topic, 0), 0, Batch::of(["late"])),
        Err(InvalidProducerEpoch)
    );
    producer
}

#[test]
fn a_producer_that_timed_out_cannot_commit_but_may_ask_for_the_new_epoch() {
    let mut producer = timed_out();
    assert_eq!(producer.end(4, true), Err(ProducerFenced));
    assert_eq!(producer.end(4, false), Err(ProducerFenced));
    assert_eq!(producer.end(5, true), Err(InvalidTxnState));
    producer.initialize(4).unwrap();
    assert_eq!(producer.epoch, 1);
}

#[test]
fn a_producer_that_timed_out_learns_the_new_epoch_by_aborting() {
    let mut producer = timed_out();
    producer.end(5, false).unwrap();
    assert_eq!(producer.epoch, 1);
}

#[test]
fn a_transaction_ends_although_one_of_its_topics_is_deleted() {
    let client = target();
    let (kept, deleted) = (client.new_topic(1, &[]), client.new_topic(1, &[]));
    let mut producer = Producer::start(&client);
    producer.write(&kept, 0, Batch::of(["kept"]));
    producer.write(&deleted, 0, Batch::of(["deleted"]));
    client.delete_topic(&deleted);
    producer.finish(5, true);
    assert_eq!(committed_values(&client, &kept, 0), ["kept"]);
}
