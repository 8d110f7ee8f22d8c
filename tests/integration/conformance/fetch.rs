//! Fetch, without waiting and without a session.

use super::*;

const READ_COMMITTED: i8 = 1;

/// A topic whose partitions each have three equal batches of one record, and a batch's size.
fn even_topic(partitions: i32) -> (Topic, i32) {
    let topic = target().new_topic(partitions, &[]);
    let batch = Batch::of(["x".repeat(1000)]);
    for partition in (0..partitions).flat_map(|partition| [partition; 3]) {
        target().produce(&topic, partition, &batch);
    }
    (topic, batch.encode().len().try_into().unwrap())
}

/// The number of whole batches that each partition yields under these limits.
fn batch_counts(topic: &Topic, positions: &[(i32, i64)], each: i32, total: i32) -> Vec<usize> {
    let mut request = topic.fetch_request(positions).with_max_bytes(total);
    request.topics[0].partitions.iter_mut().for_each(|wanted| wanted.partition_max_bytes = each);
    let partitions = call(&request).responses.remove(0).partitions;
    let answered = partitions.iter().map(|partition| partition.partition_index);
    assert!(answered.eq(positions.iter().map(|&(index, _)| index)), "{partitions:?}");
    partitions.iter().map(|partition| fetched(partition).unwrap().len()).collect()
}

#[test]
fn every_version_returns_the_records_and_the_ends_of_the_log() {
    let topic = topic_with(&[&["a", "b"], &["c"]]);
    let mut connection = target().connect();
    for version in versions::<FetchRequest>() {
        let reply = connection.call(version, &topic.fetch_request(&[(0, 0)]));
        match version {
            ..13 => assert_eq!(reply.responses[0].topic, topic.wire_name()),
            _ => assert_eq!(reply.responses[0].topic_id, topic.id),
        }
        assert_eq!((reply.session_id, reply.throttle_time_ms), (0, 0));
        let partition = only_partition(reply);
        assert_eq!(fetched(&partition), values(&["a", "b", "c"]));
        assert_eq!((partition.high_watermark, partition.last_stable_offset), (3, 3));
        assert_eq!(partition.log_start_offset, if version >= 5 { 0 } else { -1 });
        assert_eq!(partition.preferred_read_replica, BrokerId(-1));
        assert_eq!(
            (partition.diverging_epoch.epoch, partition.current_leader.leader_epoch),
            (-1, -1)
        );
        assert_eq!(partition.aborted_transactions, None);
    }
}

#[test]
fn read_committed_gets_a_list_of_aborted_transactions_even_when_it_is_empty() {
    let request = topic_with(&[&["a"]]).fetch_request(&[(0, 0)]);
    let partition = only_partition(call(&request.with_isolation_level(READ_COMMITTED)));
    assert_eq!(fetched(&partition), values(&["a"]));
    assert_eq!(partition.aborted_transactions, Some(Vec::new()));
}

#[test]
fn an_offset_selects_the_batch_that_holds_it() {
    let topic = topic_with(&[&["a", "b"], &["c", "d", "e"], &["f"]]);
    let rows = [
        ("the start of a batch", 2, values(&["c", "d", "e", "f"])),
        ("the middle of a batch", 3, values(&["c", "d", "e", "f"])),
        ("the end of a batch", 4, values(&["c", "d", "e", "f"])),
        ("the last record", 5, values(&["f"])),
        ("the end of the log", 6, values(&[])),
        ("beyond the end", 7, Err(OffsetOutOfRange)),
        ("the largest offset", i64::MAX, Err(OffsetOutOfRange)),
        ("a negative offset", -1, Err(OffsetOutOfRange)),
        ("the smallest offset", i64::MIN, Err(OffsetOutOfRange)),
    ];
    check_table(rows, |offset| {
        fetched(&only_partition(call(&topic.fetch_request(&[(0, offset)]))))
    });
}

#[test]
fn every_version_reports_errors_with_empty_records_and_no_watermarks() {
    let (topic, unknown) = (topic_with(&[&["a"]]), Topic::unknown());
    let mut connection = target().connect();
    for version in versions::<FetchRequest>() {
        let no_topic = if version >= 13 { UnknownTopicId } else { UnknownTopicOrPartition };
        let rows = [
            ("an unknown topic", (&unknown, 0, 0), no_topic),
            ("a partition too high", (&topic, 1, 0), UnknownTopicOrPartition),
            ("a negative partition", (&topic, -1, 0), UnknownTopicOrPartition),
            ("an offset too high", (&topic, 0, 2), OffsetOutOfRange),
        ];
        let rows =
            rows.map(|(description, input, error)| (description, input, (Err(error), [-1; 3])));
        check_table(rows, |(topic, index, offset)| {
            let reply = connection.call(version, &topic.fetch_request(&[(index, offset)]));
            let answer = only_partition(reply);
            let ends = [answer.high_watermark, answer.last_stable_offset, answer.log_start_offset];
            (fetched(&answer), ends)
        });
    }
}

#[test]
fn one_request_reads_several_topics_and_each_partition_fails_alone() {
    let (first, second) = (target().new_topic(8, &[]), topic_with(&[&["second"]]));
    for partition in 0..8 {
        target().produce(&first, partition, &Batch::of([partition.to_string()]));
    }
    let mut request = first.fetch_request(&[(6, 0), (1, 9), (8, 0), (3, 0), (7, 1), (0, 0)]);
    request.topics.append(&mut second.fetch_request(&[(0, 0)]).topics);

    let reply = call(&request);
    let answer = |topic: &Topic, index| {
        let answered = reply.responses.iter().filter(|answered| answered.topic_id == topic.id);
        let mut partitions = answered.flat_map(|answered| &answered.partitions);
        fetched(partitions.find(|partition| partition.partition_index == index).unwrap())
    };
    for index in [6, 3, 0] {
        assert_eq!(answer(&first, index), values(&[&index.to_string()]));
    }
    assert_eq!(answer(&first, 1), Err(OffsetOutOfRange));
    assert_eq!(answer(&first, 8), Err(UnknownTopicOrPartition));
    assert_eq!(answer(&first, 7), values(&[]));
    assert_eq!(answer(&second, 0), values(&["second"]));
}

#[test]
fn the_limits_are_spent_in_the_order_of_the_request() {
    let (topic, size) = even_topic(4);
    let positions = [(2, 0), (0, 0), (3, 0), (1, 0)];
    let rows = [
        ("no limit", (i32::MAX, i32::MAX), vec![3, 3, 3, 3]),
        ("two batches of each", (2 * size, i32::MAX), vec![2, 2, 2, 2]),
        ("a byte short of that", (2 * size - 1, i32::MAX), vec![1, 1, 1, 1]),
        ("seven batches in all", (i32::MAX, 7 * size), vec![3, 3, 1, 0]),
        ("both limits", (2 * size, 5 * size), vec![2, 2, 1, 0]),
    ];
    check_table(rows, |(each, total)| batch_counts(&topic, &positions, each, total));
}

#[test]
fn the_first_batch_of_the_first_partition_with_data_ignores_the_limits() {
    let (topic, _) = even_topic(4);
    let positions = [(2, 3), (3, 1), (0, 0), (1, 0)];
    for (each, total) in [(1, i32::MAX), (i32::MAX, 1), (0, 0)] {
        assert_eq!(batch_counts(&topic, &positions, each, total), [0, 1, 0, 0], "{each}, {total}");
    }
}

#[test]
fn a_log_of_several_segments_is_read_without_a_gap_from_any_offset() {
    let topic = target().new_topic(1, &["segment.bytes=1048576"]);
    let value = |offset: i64| format!("{offset:<50000}");
    for first in (0..72).step_by(3) {
        target().produce(&topic, 0, &Batch::of((first..first + 3).map(value)));
    }
    assert!(target().values(&topic, 0).into_iter().eq((0..72).map(value)));
    let mut connection = target().connect();
    for offset in 0..72 {
        let reply = connection.call(12, &topic.fetch_request(&[(0, offset)]).with_max_bytes(1));
        assert!(fetched(&only_partition(reply)).unwrap()[0] == value(offset - offset % 3));
    }
}

#[test]
fn a_broker_that_is_no_replica_cannot_fetch_as_a_follower() {
    let request = topic_with(&[&["a"]]).fetch_request(&[(0, 0)]).with_replica_id(77.into());
    let reply = target().connect().call(12, &request);
    assert_eq!(fetched(&only_partition(reply)), Err(NotLeaderOrFollower));
}
