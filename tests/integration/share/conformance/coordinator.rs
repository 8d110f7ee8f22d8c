//! The share coordinator, as other brokers see it.

use uuid::Uuid;

use super::*;
use crate::conformance::steps::{TOPIC_RESOURCE, describe_request};

const STATE_TOPIC: &str = "__share_group_state";

/// A share-partition that has no state, of a group that does not exist.
fn blank() -> Stored {
    let client = target();
    Stored::find(&client, Key::new(&unique("share"), &client.new_topic(1, &[]), 0))
}

fn epochs(state_epoch: i32, leader_epoch: i32) -> Summary {
    Summary { state_epoch, leader_epoch, ..Summary::default() }
}

fn starting(start_offset: i64, complete: i32) -> Summary {
    Summary { start_offset, complete, ..Summary::default() }
}

#[test]
fn a_share_key_is_a_group_a_topic_id_and_a_partition_from_version_6_on() {
    let key = blank().key;
    let mut connection = target().connect();
    let mut find = |version, key: &str| {
        let request = FindCoordinatorRequest::default()
            .with_key_type(Coordinator::Share as i8)
            .with_coordinator_keys(vec![text(key)]);
        let found = connection.call(version, &request).coordinators.remove(0);
        assert_eq!(&*found.key, key);
        (found.error_code.err(), found.node_id.0 >= 0)
    };
    let unknown = Key { group: "with:colons".into(), topic: Uuid::new_v4(), partition: 9 };
    assert_eq!(find(6, &key.text()), (None, true));
    assert_eq!(find(6, &unknown.text()), (None, true));
    assert_eq!(find(5, &key.text()), (Some(InvalidRequest), false));
    let nameless = Key { group: String::new(), ..key.clone() };
    for bad in ["", "group", "group:topic:0", &format!("{}x", key.text()), &nameless.text()] {
        assert_eq!(find(6, bad), (Some(InvalidRequest), false), "{bad}");
    }
}

#[test]
fn the_state_topic_is_internal_and_neither_compacted_nor_expired() {
    blank();
    let client = target();
    let listed = client.metadata(&[STATE_TOPIC]).topics.remove(0);
    assert_eq!((listed.is_internal, listed.partitions.len()), (true, 4));

    let described = client.connect().call(4, &describe_request(TOPIC_RESOURCE, STATE_TOPIC, None));
    const OF_THE_TOPIC: i8 = 1;
    let own = described.results[0].configs.iter().filter(|it| it.config_source == OF_THE_TOPIC);
    let mut settings: Vec<_> =
        own.map(|it| format!("{}={}", it.name, it.value.as_deref().unwrap())).collect();
    settings.sort();
    // Or a broker's `log.retention.bytes` would delete states.
    let is_safe = settings.extract_if(.., |it| it == "retention.bytes=-1").count() == 1;
    assert_eq!(is_safe, !is_kafka());
    let expected = [
        "cleanup.policy=delete",
        "compression.type=producer",
        "min.insync.replicas=1",
        "retention.ms=-1",
        "segment.bytes=104857600",
    ];
    assert_eq!(settings, expected);

    let request = client.topic(STATE_TOPIC).produce_request(0, Batch::of(["a"]).encode());
    let answer = &client.connect().call(11, &request).responses[0].partition_responses[0];
    assert_eq!(answer.error_code.err(), Some(InvalidTopicException));
}

#[test]
fn state_is_read_and_written_only_between_initializing_and_deleting() {
    let mut stored = blank();
    for _ in 0..2 {
        assert_eq!(stored.summary(), Ok(NO_STATE));
        assert_eq!(stored.read(0), Err(InvalidRequest));
        assert_eq!(stored.write(epochs(3, 0), &[]), Some(InvalidRequest));
        assert_eq!(stored.delete(), None);

        assert_eq!(stored.initialize(3, 10), None);
        assert_eq!(stored.summary(), Ok(Summary { start_offset: 10, ..epochs(3, 0) }));
        assert_eq!(stored.read(0), Ok(State { state_epoch: 3, start_offset: 10, batches: vec![] }));
        assert_eq!(stored.delete(), None);
    }
    assert_eq!(stored.initialize(1, -1), None, "deleting forgets the epoch");
    assert_eq!(stored.summary(), Ok(Summary { state_epoch: 1, ..NO_STATE }));
}

#[test]
fn only_initializing_raises_the_state_epoch_and_it_replaces_the_state() {
    let mut stored = blank();
    assert_eq!(stored.initialize(5, 0), None);
    assert_eq!(stored.initialize(4, 0), Some(FencedStateEpoch));
    assert_eq!(stored.write(epochs(4, 0), &[]), Some(FencedStateEpoch));
    assert_eq!(stored.write(epochs(9, 0), &[]), (!is_kafka()).then_some(FencedStateEpoch));
    assert_eq!(stored.write(epochs(5, 0), &[(0, 1, AVAILABLE, 1)]), None);
    assert_eq!(stored.write(Summary { start_offset: 1, ..epochs(5, 0) }, &[]), None);
    let state = State { state_epoch: 5, start_offset: 1, batches: vec![(1, 1, AVAILABLE, 1)] };
    assert_eq!(stored.read(0), Ok(state));

    // On Kafka a call that comes twice takes the group back.
    assert_eq!(stored.initialize(5, 0), None);
    assert_eq!(stored.read(0).unwrap().start_offset, if is_kafka() { 0 } else { 1 });
    assert_eq!(stored.initialize(6, 0), None);
    assert_eq!(stored.read(0), Ok(State { state_epoch: 6, start_offset: 0, batches: vec![] }));
}

#[test]
fn only_reading_raises_the_leader_epoch() {
    let mut stored = blank();
    assert_eq!(stored.initialize(0, 0), None);
    assert!(stored.read(5).is_ok());
    assert_eq!(stored.read(4), Err(FencedLeaderEpoch));
    assert_eq!(stored.write(epochs(0, 4), &[]), Some(FencedLeaderEpoch));
    assert_eq!(stored.write(epochs(0, 9), &[]), None);
    assert_eq!(stored.write(epochs(0, 5), &[]), None);
    assert_eq!(stored.summary(), Ok(epochs(0, 5)));

    assert_eq!(stored.initialize(1, 0), None);
    assert_eq!(stored.summary(), Ok(epochs(1, if is_kafka() { 0 } else { 5 })));
    assert_eq!(stored.read(4).err(), Some(FencedLeaderEpoch));
}

#[test]
fn of_overlapping_batches_the_higher_delivery_count_wins_and_then_the_higher_state() {
    let mut stored = blank();
    assert_eq!(stored.initialize(0, 0), None);
    let mut write = |start_offset, batches: &[StateBatch]| {
        assert_eq!(stored.write(starting(start_offset, 0), batches), None);
        stored.read(0).unwrap().batches
    };
    let joined = write(0, &[(5, 9, AVAILABLE, 1), (0, 4, AVAILABLE, 1), (12, 13, AVAILABLE, 1)]);
    assert_eq!(joined, [(0, 9, AVAILABLE, 1), (12, 13, AVAILABLE, 1)]);
    let split = write(0, &[(2, 3, ACKNOWLEDGED, 1), (8, 13, AVAILABLE, 2)]);
    let expected = [
        (0, 1, AVAILABLE, 1),
        (2, 3, ACKNOWLEDGED, 1),
        (4, 7, AVAILABLE, 1),
        (8, 13, AVAILABLE, 2),
    ];
    assert_eq!(split, expected);
    assert_eq!(write(0, &[(2, 3, AVAILABLE, 1)]), expected);
    // On Kafka a release that comes late brings an accepted record back.
    let kept: &[_] = if is_kafka() {
        &[(3, 13, AVAILABLE, 2)]
    } else {
        &[(3, 3, ACKNOWLEDGED, 1), (4, 13, AVAILABLE, 2)]
    };
    assert_eq!(write(3, &[(3, 7, AVAILABLE, 2)]), kept);
}

#[test]
fn the_start_offset_never_falls_and_the_summary_counts_what_is_done_after_it() {
    let mut stored = blank();
    assert_eq!(stored.initialize(0, 10), None);
    let steps = [
        (starting(10, 2), starting(10, 2)),
        (starting(5, 9), starting(10, 2)),
        (starting(-1, 9), starting(10, 2)),
        (starting(12, 1), starting(12, 1)),
    ];
    for (written, kept) in steps {
        assert_eq!(stored.write(written, &[(11, 12, ACKNOWLEDGED, 1)]), None);
        assert_eq!(stored.summary(), Ok(kept), "after {written:?}");
    }

    let old = stored.connection.call(0, &stored.key.write_request(starting(13, -1), &[]));
    assert_eq!(old.results[0].partitions[0].error_code.err(), None);
    let old = stored.connection.call(0, &stored.key.summary_request());
    assert_eq!(old.results[0].partitions[0].start_offset, 13);
}

#[test]
fn negative_numbers_and_unknown_partitions_are_refused() {
    let mut stored = blank();
    assert_eq!(stored.initialize(-1, 0), Some(InvalidRequest));
    assert_eq!(stored.initialize(0, 0), None);
    assert_eq!(stored.read(-1), Err(InvalidRequest));
    assert_eq!(stored.write(epochs(-1, 0), &[]), Some(InvalidRequest));
    assert_eq!(stored.write(epochs(0, -1), &[]), Some(InvalidRequest));

    let key = stored.key.clone();
    let cases = [
        (Key { partition: -1, ..key.clone() }, InvalidRequest),
        (Key { partition: 1, ..key.clone() }, UnknownTopicOrPartition),
        (Key { topic: Uuid::new_v4(), ..key }, UnknownTopicOrPartition),
    ];
    for (key, error) in cases {
        stored.switch_to(key);
        let codes = [stored.initialize(0, 0), stored.summary().err(), stored.delete()];
        assert_eq!(codes, [Some(error); 3]);
        let codes = [stored.read(0).err(), stored.write(epochs(0, 0), &[])];
        assert_eq!(codes, [Some(InvalidRequest); 2]);
    }
}

#[test]
fn a_request_without_a_group_or_without_partitions_gets_no_results() {
    let Stored { key, mut connection } = blank();
    let nameless = Key { group: String::new(), ..key.clone() };
    let counts = [
        connection.call(0, &nameless.initialize_request(0, 0)).results.len(),
        connection.call(0, &nameless.read_request(0)).results.len(),
        connection.call(1, &nameless.write_request(epochs(0, 0), &[])).results.len(),
        connection.call(0, &nameless.delete_request()).results.len(),
        connection.call(1, &nameless.summary_request()).results.len(),
        connection.call(0, &key.read_request(0).with_topics(Vec::new())).results.len(),
    ];
    assert_eq!(counts, [0; 6]);
}

#[test]
fn a_leader_delivers_by_the_state_that_it_finds() {
    let (group, topic) = queue(&[], &[10]);
    let mut stored = stored(&group, &topic);
    let summary = Summary { start_offset: 1, complete: 3, ..stored.summary().unwrap() };
    let batches = [(2, 3, ACKNOWLEDGED, 1), (4, 5, AVAILABLE, 2), (7, 7, ARCHIVED, 1)];
    assert_eq!(stored.write(summary, &batches), None);
    assert_eq!(group.consumer(&topic).poll(), [(1, 1, 1), (4, 5, 3), (6, 6, 1), (8, 9, 1)]);
}

#[test]
fn a_leader_whose_state_was_replaced_fails_the_acknowledgement_and_reads_it_again() {
    let (group, topic) = queue(&[], &[4]);
    let (mut consumer, mut stored) = (group.consumer(&topic), stored(&group, &topic));
    assert_eq!(consumer.poll(), [(0, 3, 1)]);
    let state_epoch = stored.summary().unwrap().state_epoch;
    assert_eq!(stored.initialize(state_epoch + 1, 2), None);
    assert_eq!(consumer.acknowledge(&[(0, 3, &[ACCEPT])]), Some(NotLeaderOrFollower));
    assert_eq!(consumer.poll(), [(2, 3, 1)]);
}
