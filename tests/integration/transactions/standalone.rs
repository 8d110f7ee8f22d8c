//! One broker through compaction, retention and `kill -9`.

use kafka_protocol::ResponseError::{InvalidProducerIdMapping, TransactionalIdNotFound};

use super::producer::{Producer, answer};
use super::reader::{committed_values, stable_offset};
use super::workload::{PARTITIONS, Workload};
use crate::harness::{Batch, Broker, Coordinator, eventually, eventually_ok};

pub const PROMPT: [&str; 4] = [
    "log.cleaner.backoff.ms=20",
    "log.retention.check.interval.ms=20",
    "transaction.state.log.num.partitions=3",
    "offsets.topic.num.partitions=3",
];
pub const COMPACTED: [&str; 4] = [
    "cleanup.policy=compact",
    "segment.bytes=1000",
    "min.cleanable.dirty.ratio=0",
    "delete.retention.ms=1",
];

fn read_through_restarts(settings: &[&str], compacted: bool) {
    let mut broker = Broker::start(&PROMPT);
    let topic = broker.client().new_topic(PARTITIONS, settings);
    let mut workload = Workload::new(broker.client(), topic, 7);
    for _ in 0..3 {
        workload.run(50);
        workload.check(compacted);
        broker.restart();
        workload.check(compacted);
    }
    workload.commit_all();
    eventually("many records are gone", || workload.check(compacted) > 50);
}

#[test]
fn a_reader_sees_just_what_is_committed_through_compaction_and_restarts() {
    read_through_restarts(&COMPACTED, true);
}

#[test]
fn a_reader_sees_just_what_is_committed_through_retention_and_restarts() {
    read_through_restarts(&["segment.bytes=1000", "retention.bytes=2000"], false);
}

#[test]
fn a_transaction_with_offsets_stays_open_across_a_restart() {
    let mut broker = Broker::start(&PROMPT);
    let client = broker.client();
    let (topic, mut producer) = (client.new_topic(1, &[]), Producer::start(&client));
    client.coordinator(Coordinator::Group, "group");
    producer.write(&topic, 0, Batch::of(["value"]));
    producer.commit_offset(5, "group", &topic, 1).unwrap();

    broker.restart();
    assert!(stable_offset(&client, "group", &topic).is_err());
    assert!(committed_values(&client, &topic, 0).is_empty());
    producer.finish(5, true);
    assert_eq!(eventually_ok("it is stable", || stable_offset(&client, "group", &topic)), 1);
    assert_eq!(committed_values(&client, &topic, 0), ["value"]);
}

#[test]
fn an_idle_transactional_id_expires() {
    let broker = Broker::start(&[&PROMPT[..], &["transactional.id.expiration.ms=1"]].concat());
    let (topic, producer) = (broker.client().new_topic(1, &[]), Producer::start(&broker.client()));
    eventually("it is gone", || {
        answer(producer.describe().error_code) == Err(TransactionalIdNotFound)
    });
    assert_eq!(producer.add(&topic, 0), Err(InvalidProducerIdMapping));
}

#[test]
fn without_verification_only_an_old_client_may_write_where_it_has_not_added() {
    let unverified = "transaction.partition.verification.enable=false";
    let broker = Broker::start(&[&PROMPT[..], &[unverified]].concat());
    let (topic, producer) = (broker.client().new_topic(2, &[]), Producer::start(&broker.client()));
    assert_eq!(producer.produce(11, (&topic, 0), 0, Batch::of(["unverified"])), Ok(0));
    assert_eq!(producer.produce(12, (&topic, 1), 0, Batch::of(["added"])), Ok(0));
    assert_eq!(producer.describe().topics[0].partitions, [1]);
}
