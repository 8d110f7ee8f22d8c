//! Where a group starts in a log, and what it makes of transactions and of missing records.

use super::*;
use crate::transactions::producer::Producer;

const READ_COMMITTED: &str = "share.isolation.level=read_committed";

/// Writes one record in a transaction that stays open.
fn begin(topic: &Topic) -> Producer {
    let producer = Producer::start(&target());
    producer.write(topic, 0, Batch::of(["record"]));
    producer
}

#[test]
fn the_latest_offset_is_fixed_by_the_first_fetch_and_not_by_joining() {
    let client = target();
    let (mut group, topic) = (ShareGroup::new(&client, &[]), client.new_topic(1, &[]));
    append(&topic, &[2]);
    group.join("m", &[&topic], 1);
    append(&topic, &[3]);
    assert_eq!(group.progress(&topic), (-1, -1));

    let mut consumer = started(&group, &topic);
    group.set(&[FROM_THE_START]);
    append(&topic, &[1]);
    assert_eq!(consumer.poll(), [(5, 5, 1)]);
}

#[test]
fn a_partition_that_is_added_later_starts_at_zero_whatever_the_setting() {
    use create_partitions_request::CreatePartitionsTopic;
    let client = target();
    let (mut group, topic) = (ShareGroup::new(&client, &[]), client.new_topic(1, &[]));
    let mut member = group.join("m", &[&topic], 1);
    let grown = CreatePartitionsTopic::default().with_name(topic.wire_name()).with_count(2);
    let request = CreatePartitionsRequest::default().with_timeout_ms(60_000);
    client.connect().call(3, &request.with_topics(vec![grown.with_assignments(None)]));
    client.produce(&topic, 1, &Batch::of(["a"]));
    group.beat_until(&mut member, 2);
    let added = group.offsets(Some(&[(&topic, &[1])]));
    assert_eq!(added.topics[0].partitions[0].start_offset, 0);
    let mut consumer = group.consumer(&topic);
    let topics = consumer.naming(&[1]);
    assert_eq!(acquired(&consumer.poll_with(|it| it.with_topics(topics.clone()))), [(0, 0, 1)]);
}

#[test]
fn a_group_can_start_a_duration_ago_even_within_a_batch() {
    let client = target();
    let mut group = ShareGroup::new(&client, &["share.auto.offset.reset=by_duration:PT1H"]);
    let topic = client.new_topic(1, &[]);
    let aged = |minutes: i64| Record::new("record").at(now_ms() - minutes * 60_000);
    client.produce(&topic, 0, &Batch::new([aged(180)]));
    client.produce(&topic, 0, &Batch::new([aged(120), aged(30), aged(0)]));
    group.initialize(&topic);
    let reply = group.consumer(&topic).poll_with(|request| request);
    assert_eq!((acquired(&reply), bases(&reply)), (vec![(2, 3, 1)], vec![1]));
}

/// Kafka acquires a transaction's marker, and kring does not.
fn by_markers(with: &[Acquired], without: &[Acquired]) -> Vec<Acquired> {
    if is_kafka() { with } else { without }.to_vec()
}

#[test]
fn by_default_open_and_aborted_transactions_are_acquired() {
    let (group, topic) = queue(&[], &[]);
    begin(&topic).finish(5, false);
    begin(&topic);
    let reply = group.consumer(&topic).poll_with(|request| request);
    assert_eq!(acquired(&reply), by_markers(&[(0, 2, 1)], &[(0, 0, 1), (2, 2, 1)]));
    assert_eq!(Vec::from_iter(batches(&reply).iter().map(|it| it.control)), [false, true, false]);
}

#[test]
fn read_committed_skips_aborted_records_and_stops_at_an_open_transaction() {
    let (mut group, topic) = queue(&[READ_COMMITTED], &[]);
    begin(&topic).finish(5, true);
    begin(&topic).finish(5, false);
    append(&topic, &[1]);
    let mut open = begin(&topic);
    append(&topic, &[1]);

    let mut consumer = group.consumer(&topic);
    let reply = consumer.poll_with(|request| request);
    assert_eq!(acquired(&reply), by_markers(&[(0, 1, 1), (3, 4, 1)], &[(0, 0, 1), (4, 4, 1)]));
    assert_eq!(consumer.acknowledge(&[(2, 2, &[ACCEPT])]), Some(InvalidRecordState));
    for (first, last, _) in acquired(&reply) {
        assert_eq!(consumer.acknowledge(&[(first, last, &[ACCEPT])]), None);
    }
    assert_eq!((consumer.fetch(), group.progress(&topic).1), (vec![], 2));

    open.finish(5, true);
    assert_eq!(consumer.poll(), by_markers(&[(5, 7, 1)], &[(5, 6, 1)]));
}

#[test]
fn the_latest_offset_lies_past_an_open_transaction_even_for_read_committed() {
    let client = target();
    let (mut group, topic) =
        (ShareGroup::new(&client, &[READ_COMMITTED]), client.new_topic(1, &[]));
    append(&topic, &[1]);
    let mut open = begin(&topic);
    group.initialize(&topic);
    let mut consumer = started(&group, &topic);
    append(&topic, &[1]);
    open.finish(5, true);
    assert_eq!(consumer.poll(), by_markers(&[(2, 3, 1)], &[(2, 2, 1)]));
}

#[test]
fn deleted_records_are_skipped_and_may_still_be_acknowledged() {
    let (mut group, topic) = queue(&[], &[4]);
    let mut consumer = group.consumer(&topic);
    assert_eq!(consumer.poll(), [(0, 3, 1)]);
    assert_eq!(consumer.acknowledge(&[(0, 1, &[RELEASE])]), None);
    append(&topic, &[4, 2]);
    group.client.delete_records(&topic, 8);
    assert_eq!(consumer.poll(), [(8, 9, 1)]);
    assert_eq!(consumer.acknowledge(&[(2, 2, &[ACCEPT]), (3, 3, &[RELEASE])]), None);
    assert_eq!(consumer.acknowledge(&[(8, 9, &[ACCEPT])]), None);
    assert_eq!((consumer.fetch(), group.progress(&topic).1), (vec![], 0));
}

#[test]
fn the_earliest_offset_is_the_start_of_the_log() {
    let (group, topic) = queue(&[], &[2, 3]);
    group.client.delete_records(&topic, 3);
    assert_eq!(group.consumer(&topic).poll(), [(3, 4, 1)]);
}

#[test]
fn offsets_that_compaction_removed_do_not_hold_a_group_back() {
    let client = target();
    let eager = ["cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0"];
    let (mut group, topic) =
        (ShareGroup::new(&client, &[FROM_THE_START]), client.new_topic(1, &eager));
    let mut clock_ms = now_ms() - 60_000;
    let mut produce = |keys: &[&str]| {
        clock_ms += 10;
        let records = keys.iter().map(|key| Record::new("record").keyed(key).at(clock_ms));
        client.produce(&topic, 0, &Batch::new(records));
    };
    for keys in [&["a"][..], &["b", "a"], &["c"], &["c", "d"]] {
        produce(keys);
    }
    eventually("offsets 0 and 3 are gone", || {
        produce(&[&unique("roll")]);
        client.records(&topic, 0).iter().all(|record| ![0, 3].contains(&record.offset))
    });

    group.initialize(&topic);
    let mut consumer = group.consumer(&topic);
    // A read may end with a segment, and the cleaner decides which segments are joined.
    let mut ranges = Vec::new();
    while ranges.last().is_none_or(|&(_, last, _)| last < 5) {
        ranges.extend(consumer.poll());
    }
    for &(first, last, _) in &ranges {
        assert_eq!(consumer.acknowledge(&[(first, last, &[ACCEPT])]), None);
    }
    let is_acquired = |offset| ranges.iter().any(|range| (range.0..=range.1).contains(&offset));
    assert!([1, 2, 4, 5].into_iter().all(is_acquired), "{ranges:?}");

    // The stored start offset follows with the next acknowledgement.
    produce(&["e"]);
    let (first, last, _) = consumer.poll()[0];
    assert_eq!(consumer.acknowledge(&[(first, last, &[ACCEPT])]), None);
    assert!(group.progress(&topic).0 > 5);
}

#[test]
fn a_deleted_topic_fails_the_session_that_had_it() {
    let (group, topic) = queue(&[], &[1]);
    let mut consumer = group.consumer(&topic);
    assert_eq!(consumer.poll(), [(0, 0, 1)]);
    group.client.delete_topic(&topic);
    let reply = consumer.call_fetch(consumer.fetch_request());
    assert_eq!(
        listed(&reply),
        [(0, Some(if is_kafka() { UnknownTopicOrPartition } else { UnknownTopicId }))]
    );
    assert_eq!(consumer.acknowledge(&[(0, 0, &[ACCEPT])]), Some(UnknownTopicId));
}
