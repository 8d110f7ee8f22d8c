//! AddOffsetsToTxn and TxnOffsetCommit.

use kafka_protocol::ResponseError::*;

use crate::harness::{Client, Coordinator, Topic, eventually_ok, target, unique};
use crate::transactions::producer::{Producer, assert_unverified};
use crate::transactions::reader::stable_offset;

/// A group whose coordinator has been found, as a client does first.
fn new_group(client: &Client) -> String {
    let group = unique("group");
    client.coordinator(Coordinator::Group, &group);
    group
}

#[test]
fn offsets_appear_with_the_commit_and_vanish_with_the_abort_in_every_version() {
    let client = target();
    let (topic, group) = (client.new_topic(1, &[]), new_group(&client));
    let mut producer = Producer::start(&client);
    for version in 0..=5 {
        for (offset, committed) in [(version.into(), true), (99, false)] {
            if version < 5 {
                producer.add_offsets(version, &group).unwrap();
            }
            producer.commit_offset(version, &group, &topic, offset).unwrap();
            assert_eq!(stable_offset(&client, &group, &topic), Err(UnstableOffsetCommit));
            producer.finish(version, committed);
            let stable = eventually_ok("it is stable", || stable_offset(&client, &group, &topic));
            assert_eq!(stable, i64::from(version));
        }
    }
}

#[test]
fn a_commit_for_a_group_that_was_not_added_is_refused() {
    let client = target();
    let (topic, group) = (client.new_topic(1, &[]), new_group(&client));
    let producer = Producer::start(&client);
    assert_unverified(InvalidTxnState, || producer.commit_offset(3, &group, &topic, 1));
    assert_unverified(TransactionAbortable, || producer.commit_offset(4, &group, &topic, 1));
    assert_eq!(stable_offset(&client, &group, &topic), Ok(-1));
}

#[test]
fn a_fenced_producer_commits_no_offset() {
    let client = target();
    let (topic, group) = (client.new_topic(1, &[]), new_group(&client));
    let old = Producer::start(&client);
    old.add_offsets(4, &group).unwrap();
    old.commit_offset(3, &group, &topic, 1).unwrap();
    old.successor();
    assert_eq!(old.add_offsets(1, &group), Err(InvalidProducerEpoch));
    assert_eq!(old.add_offsets(2, &group), Err(ProducerFenced));
    for version in [0, 3, 5] {
        assert_eq!(old.commit_offset(version, &group, &topic, 2), Err(InvalidProducerEpoch));
    }
    assert_eq!(eventually_ok("it is stable", || stable_offset(&client, &group, &topic)), -1);
}

#[test]
fn an_offset_of_an_unknown_topic_is_refused() {
    let client = target();
    let (group, producer) = (new_group(&client), Producer::start(&client));
    assert_eq!(
        producer.commit_offset(5, &group, &Topic::unknown(), 1),
        Err(UnknownTopicOrPartition)
    );
}
