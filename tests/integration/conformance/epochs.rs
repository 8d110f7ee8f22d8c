//! Leader epochs on one broker: OffsetForLeaderEpoch, and fencing in Fetch and ListOffsets.

use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};

use super::*;

const UNSTATED: i32 = -1;

pub fn epoch_request(
    topic: &Topic,
    partition: i32,
    current: i32,
    wanted: i32,
) -> OffsetForLeaderEpochRequest {
    let partition = OffsetForLeaderPartition::default()
        .with_partition(partition)
        .with_current_leader_epoch(current)
        .with_leader_epoch(wanted);
    let topic = OffsetForLeaderTopic::default()
        .with_topic(topic.wire_name())
        .with_partitions(vec![partition]);
    OffsetForLeaderEpochRequest::default().with_replica_id((-1).into()).with_topics(vec![topic])
}

/// The epoch and where it ends.
pub fn epoch_end(mut reply: OffsetForLeaderEpochResponse) -> Outcome<(i32, i64)> {
    let answer = reply.topics.remove(0).partitions.remove(0);
    outcome(answer.error_code, (answer.leader_epoch, answer.end_offset))
        .inspect_err(|_| assert_eq!((answer.leader_epoch, answer.end_offset), (-1, -1)))
}

#[test]
fn in_every_version_the_current_epoch_ends_at_the_end_of_the_log() {
    let topic = topic_with(&[]);
    for (end, version) in (0..).zip(versions::<OffsetForLeaderEpochRequest>()) {
        let reply = target().connect().call(version, &epoch_request(&topic, 0, 0, 0));
        assert_eq!(reply.topics[0].topic, topic.wire_name());
        assert_eq!(epoch_end(reply), Ok((0, end)));
        target().produce(&topic, 0, &Batch::of(["a"]));
    }
}

#[test]
fn an_epoch_that_never_was_has_no_end() {
    let (topic, unknown) = (topic_with(&[&["a"]]), Topic::unknown());
    let rows = [
        ("no current epoch", (&topic, 0, UNSTATED, 0), Ok((0, 1))),
        ("a later epoch", (&topic, 0, 0, 1), Ok((-1, -1))),
        ("no epoch", (&topic, 0, 0, UNSTATED), Ok((-1, -1))),
        ("a current epoch from the future", (&topic, 0, 1, 0), Err(UnknownLeaderEpoch)),
        ("a partition too high", (&topic, 1, 0, 0), Err(UnknownTopicOrPartition)),
        ("an unknown topic", (&unknown, 0, 0, 0), Err(UnknownTopicOrPartition)),
    ];
    check_table(rows, |(topic, partition, current, wanted)| {
        epoch_end(call(&epoch_request(topic, partition, current, wanted)))
    });
}

#[test]
fn fetch_and_list_offsets_check_the_clients_leader_epoch() {
    let topic = topic_with(&[&["a"]]);
    let rows = [
        ("the leader's", 0, [None; 2]),
        ("none", UNSTATED, [None; 2]),
        ("a later one", 1, [Some(UnknownLeaderEpoch); 2]),
    ];
    check_table(rows, |epoch| {
        let mut fetch = topic.fetch_request(&[(0, 0)]);
        fetch.topics[0].partitions[0].current_leader_epoch = epoch;
        let mut list = topic.list_offsets_request(0, LATEST);
        list.topics[0].partitions[0].current_leader_epoch = epoch;
        let listed = call(&list).topics[0].partitions[0].error_code.err();
        [fetched(&only_partition(call(&fetch))).err(), listed]
    });
}

#[test]
fn a_fetch_from_beyond_its_last_epochs_end_is_told_at_once_where_it_diverges() {
    let topic = topic_with(&[&["a"], &["b"]]);
    let rows = [
        ("within the epoch", (1, 0), (values(&["b"]), (-1, -1))),
        ("beyond the epoch's end", (5, 0), (values(&[]), (0, 2))),
        ("an epoch that never was", (1, 1), (Err(OffsetOutOfRange), (-1, -1))),
    ];
    check_table(rows, |(offset, last_epoch)| {
        let mut request = topic.fetch_request(&[(0, offset)]).with_max_wait_ms(FOR_EVER_MS);
        request.topics[0].partitions[0].last_fetched_epoch = last_epoch;
        let answer = only_partition(call(&request));
        (fetched(&answer), (answer.diverging_epoch.epoch, answer.diverging_epoch.end_offset))
    });
}

#[test]
fn the_leader_overwrites_the_epoch_that_a_producer_sent() {
    let topic = topic_with(&[]);
    assert_eq!(append(&topic, &Batch { leader_epoch: 9, ..Batch::of(["a"]) }), Ok(0));
    assert_eq!(target().batches(&topic, 0)[0].leader_epoch, 0);
}
