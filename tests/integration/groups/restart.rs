//! What a group keeps when its only broker is killed.

use std::fs;

use kafka_protocol::ResponseError::CoordinatorNotAvailable;
use kafka_protocol::error::ParseResponseErrorCode;

use super::wire::Group;
use crate::harness::{Batch, Broker, Record, eventually};

/// One log holds every group, and no session ends during a test.
pub const SETTINGS: &[&str] = &[
    "offsets.topic.num.partitions=1",
    "group.initial.rebalance.delay.ms=0",
    "group.consumer.session.timeout.ms=600000",
    "group.consumer.max.session.timeout.ms=600000",
];

#[test]
fn members_offsets_and_deletions_outlast_a_crash() {
    let mut broker = Broker::start(SETTINGS);
    let client = broker.client();
    let topic = client.new_topic(1, &[]);
    let [mut classic, mut consumer, mut deleted] = [(); 3].map(|()| Group::new(&client));
    let joined = classic.settle(&classic.subscriber(&topic), b"mine");
    assert_eq!(classic.commit_as(&joined.member_id, joined.generation_id, &topic, 7), None);
    let member = consumer.enter(consumer.entry_request("m", &[&topic]), 1);
    assert_eq!(consumer.commit_as("m", member.epoch, &topic, 8), None);
    deleted.commit_as("", -1, &topic, 9);
    assert_eq!(deleted.delete(2), None);
    let described = (classic.describe(6), consumer.describe_consumers(1));

    broker.restart();
    let [mut classic, mut consumer, mut deleted] =
        [classic, consumer, deleted].map(|it| it.again());
    assert_eq!(classic.heartbeat(&joined), None);
    assert_eq!(consumer.beat(consumer.beat_request("m", member.epoch)), None);
    assert_eq!((classic.describe(6), consumer.describe_consumers(1)), described);
    assert_eq!((classic.committed(&topic), consumer.committed(&topic)), (7, 8));
    assert_eq!((deleted.state().as_str(), deleted.committed(&topic)), ("none", -1));
}

#[test]
fn a_record_that_cannot_be_read_is_reported_with_its_offset() {
    let mut broker = Broker::start(SETTINGS);
    let (mut group, topic) = (Group::new(&broker.client()), broker.client().new_topic(1, &[]));
    group.commit_as("", -1, &topic, 7);
    broker.kill();

    let path = broker.log_dir().join("__consumer_offsets-0/00000000000000000000.log");
    let stored = fs::read(&path).unwrap();
    let mut foreign = Batch::read_all(&stored).remove(0);
    foreign.base_offset = 1;
    foreign.records = vec![Record {
        offset: 1,
        key: Some(b"\0\x63\0\x01g"[..].into()),
        ..foreign.records[0].clone()
    }];
    fs::write(&path, [&stored[..], &foreign.encode()].concat()).unwrap();

    broker.restart();
    eventually("it is logged", || {
        broker.log().contains("at offset 1, its key has the unknown type 99")
    });
    group.connection = broker.connect();
    assert_eq!(group.describe(6).error_code.err(), Some(CoordinatorNotAvailable));
}

#[test]
fn groups_load_from_a_compacted_log() {
    let eager = [
        "offsets.topic.segment.bytes=2000",
        "log.cleaner.backoff.ms=50",
        "log.cleaner.min.cleanable.ratio=0.01",
    ];
    let mut broker = Broker::start(&[SETTINGS, &eager].concat());
    let client = broker.client();
    let topic = client.new_topic(1, &[]);
    let (mut group, mut deleted) = (Group::new(&client), Group::new(&client));
    deleted.commit_as("", -1, &topic, 1);
    let member = group.enter(group.entry_request("m", &[&topic]), 1);
    assert_eq!(deleted.delete(2), None);
    for offset in 0..=200 {
        assert_eq!(group.commit_as("m", member.epoch, &topic, offset), None);
    }
    let described = group.describe_consumers(1);
    let log = client.topic("__consumer_offsets");
    eventually("the log is compacted", || client.records(&log, 0).len() < 50);

    broker.restart();
    let mut group = group.again();
    assert_eq!((group.committed(&topic), group.describe_consumers(1)), (200, described));
    assert_eq!(deleted.again().state(), "none");
}
