//! ListOffsets.

use super::*;

const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

/// The offset, the timestamp and the leader epoch.
type Found = Outcome<(i64, i64, i32)>;

const NOTHING: Found = Ok((-1, -1, -1));

fn list(topic: &Topic, version: i16, timestamp: i64) -> Found {
    found(target().connect().call(version, &topic.list_offsets_request(0, timestamp)))
}

fn found(mut reply: ListOffsetsResponse) -> Found {
    let answer = reply.topics.remove(0).partitions.remove(0);
    outcome(answer.error_code, (answer.offset, answer.timestamp, answer.leader_epoch))
        .inspect_err(|_| assert_eq!((answer.offset, answer.timestamp), (-1, -1)))
}

/// Retention is off, so that the timestamps can be small.
fn timed_topic(codec: Codec, batches: &[&[i64]]) -> Topic {
    let topic = target().new_topic(1, &["retention.ms=-1"]);
    for times in batches {
        let records = times.iter().map(|&time| Record::new("value").at(time));
        target().produce(&topic, 0, &Batch::new(records).compressed(codec));
    }
    topic
}

#[test]
fn every_version_finds_both_ends_and_a_time() {
    let topic = timed_topic(Codec::None, &[&[10, 20], &[30]]);
    for version in versions::<ListOffsetsRequest>() {
        let epoch = if version >= 4 { 0 } else { -1 };
        assert_eq!(list(&topic, version, EARLIEST), Ok((0, -1, epoch)));
        assert_eq!(list(&topic, version, LATEST), Ok((3, -1, epoch)));
        assert_eq!(list(&topic, version, 15), Ok((1, 20, epoch)));
    }
}

#[test]
fn a_time_finds_the_first_record_at_or_after_it_in_any_codec() {
    for codec in Codec::ALL {
        let topic = timed_topic(codec, &[&[10, 30, 20], &[25, 15], &[40, 50, 50], &[45]]);
        let rows = [
            ("zero", 0, Ok((0, 10, 0))),
            ("a record's own time", 30, Ok((1, 30, 0))),
            ("a time that a later record matches better", 20, Ok((1, 30, 0))),
            ("a time past a batch of older records", 31, Ok((5, 40, 0))),
            ("a time that two records have", 50, Ok((6, 50, 0))),
            ("a time after the last record", 51, NOTHING),
            ("the end of time", i64::MAX, NOTHING),
            ("the largest timestamp", MAX_TIMESTAMP, Ok((6, 50, 0))),
        ];
        check_table(rows, |timestamp| list(&topic, 7, timestamp));
    }
}

#[test]
fn times_are_found_across_segments() {
    let topic = target().new_topic(1, &["retention.ms=-1", "segment.bytes=1048576"]);
    let mut times: Vec<i64> = (1..=40).map(|number| number * 10).collect();
    (times[15], times[30]) = (275, 5);
    for &time in &times {
        target().produce(&topic, 0, &Batch::new([Record::new([0; 90_000]).at(time)]));
    }
    for wanted in (0..=400).step_by(5) {
        let (offset, &time) = (0..).zip(&times).find(|&(_, &time)| time >= wanted).unwrap();
        assert_eq!(list(&topic, 7, wanted), Ok((offset, time, 0)));
    }
    assert_eq!(list(&topic, 7, MAX_TIMESTAMP), Ok((39, 400, 0)));
}

#[test]
fn an_empty_log_has_ends_but_no_times() {
    let topic = topic_with(&[]);
    let rows = [
        ("the start", EARLIEST, Ok((0, -1, 0))),
        ("the end", LATEST, Ok((0, -1, 0))),
        ("a time", 0, NOTHING),
        ("the largest timestamp", MAX_TIMESTAMP, NOTHING),
    ];
    check_table(rows, |timestamp| list(&topic, 7, timestamp));
}

#[test]
fn special_timestamps_need_the_version_that_brought_them() {
    let topic = timed_topic(Codec::None, &[&[10]]);
    let rows = [
        ("the largest timestamp, too early", (6, MAX_TIMESTAMP), Err(UnsupportedVersion)),
        ("the local start, too early", (7, EARLIEST_LOCAL), Err(UnsupportedVersion)),
        ("the local start", (8, EARLIEST_LOCAL), Ok((0, -1, 0))),
        ("the tiered end, too early", (8, LATEST_TIERED), Err(UnsupportedVersion)),
        ("the tiered end", (9, LATEST_TIERED), NOTHING),
        ("one without a meaning", (10, -99), Err(UnsupportedVersion)),
    ];
    check_table(rows, |(version, timestamp)| list(&topic, version, timestamp));
}

#[test]
fn under_log_append_time_the_brokers_time_counts() {
    let topic = target().new_topic(1, &["message.timestamp.type=LogAppendTime"]);
    let batch = Batch::new([Record::new("a").at(10), Record::new("b").at(20)]);
    let time = produce(&topic, batch.encode()).log_append_time_ms;
    assert_eq!(list(&topic, 7, 15), Ok((0, time, 0)));
    assert_eq!(list(&topic, 7, MAX_TIMESTAMP), Ok((0, time, 0)));
    assert_eq!(list(&topic, 7, time + 1), NOTHING);
}

#[test]
fn no_answer_lies_below_the_start_of_the_log() {
    let topic = timed_topic(Codec::None, &[&[10, 20, 30], &[40]]);
    delete_records(&topic, 2);
    assert_eq!(list(&topic, 7, EARLIEST), Ok((2, -1, 0)));
    assert_eq!(list(&topic, 7, 0), Ok((2, 30, 0)));
    delete_records(&topic, 4);
    assert_eq!(list(&topic, 7, 0), NOTHING);
}

#[test]
fn read_committed_without_transactions_sees_the_same_end() {
    let request = topic_with(&[&["a", "b"]]).list_offsets_request(0, LATEST);
    assert_eq!(found(call(&request.with_isolation_level(1))), Ok((2, -1, 0)));
}

#[test]
fn what_does_not_exist_is_refused() {
    let topic = topic_with(&[]);
    for (topic, partition) in [(&Topic::unknown(), 0), (&topic, 1), (&topic, -1)] {
        let reply = call(&topic.list_offsets_request(partition, LATEST));
        assert_eq!(found(reply), Err(UnknownTopicOrPartition));
    }
}

#[test]
fn a_partition_named_twice_is_refused_and_the_others_answered() {
    let topic = target().new_topic(4, &[]);
    target().produce(&topic, 2, &Batch::of(["a"]));
    let mut request = topic.list_offsets_request(0, LATEST);
    for index in [1, 2, 3, 0] {
        let more = request.topics[0].partitions[0].clone().with_partition_index(index);
        request.topics[0].partitions.push(more);
    }
    let answers = call(&request).topics.remove(0).partitions;
    for (index, expected) in [(0, Err(InvalidRequest)), (1, Ok(0)), (2, Ok(1)), (3, Ok(0))] {
        let answer = answers.iter().find(|answer| answer.partition_index == index).unwrap();
        assert_eq!(outcome(answer.error_code, answer.offset), expected);
    }
}
