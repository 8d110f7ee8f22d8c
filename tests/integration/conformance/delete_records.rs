//! DeleteRecords.

use super::*;

const HIGH_WATERMARK: i64 = -1;

fn new_start(mut reply: DeleteRecordsResponse) -> Outcome<i64> {
    let answer = reply.topics.remove(0).partitions.remove(0);
    outcome(answer.error_code, answer.low_watermark)
        .inspect_err(|_| assert_eq!(answer.low_watermark, -1))
}

#[test]
fn every_version_moves_the_start_of_the_log() {
    let topic = topic_with(&[&["a"], &["b"], &["c"], &["d"]]);
    for (offset, version) in (1..).zip(versions::<DeleteRecordsRequest>()) {
        let reply = target().connect().call(version, &delete_records_request(&topic, 0, offset));
        assert_eq!(reply.topics[0].name, topic.wire_name());
        assert_eq!(new_start(reply), Ok(offset));
        assert_eq!(target().offset(&topic, 0, EARLIEST), offset);
    }
    assert_eq!(target().values(&topic, 0), ["d"]);
}

#[test]
fn the_start_only_moves_forward_and_not_past_the_high_watermark() {
    let topic = topic_with(&[&["a", "b", "c"]]);
    let rows = [
        ("nothing", 0, Ok(0)),
        ("beyond the end", 4, Err(OffsetOutOfRange)),
        ("a negative offset", -2, Err(OffsetOutOfRange)),
        ("two records", 2, Ok(2)),
        ("backwards", 1, Ok(2)),
        ("everything", HIGH_WATERMARK, Ok(3)),
    ];
    check_table(rows, |offset| new_start(call(&delete_records_request(&topic, 0, offset))));
}

#[test]
fn fetch_and_produce_see_the_new_start() {
    let topic = topic_with(&[&["a", "b", "c"]]);
    delete_records(&topic, 2);
    let fetch = |offset| only_partition(call(&topic.fetch_request(&[(0, offset)])));
    assert_eq!(fetched(&fetch(1)), Err(OffsetOutOfRange));
    assert_eq!((fetched(&fetch(2)), fetch(2).log_start_offset), (values(&["a", "b", "c"]), 2));

    delete_records(&topic, HIGH_WATERMARK);
    assert_eq!(fetched(&fetch(3)), values(&[]));
    let answer = produce(&topic, Batch::of(["d"]).encode());
    assert_eq!((appended(&answer), answer.log_start_offset), (Ok(3), 3));
    assert_eq!(fetched(&fetch(3)), values(&["d"]));
}

#[test]
fn the_partition_must_exist_and_its_policy_include_delete() {
    let compacted = target().new_topic(1, &["cleanup.policy=compact"]);
    let both = target().new_topic(1, &["cleanup.policy=compact,delete"]);
    let unknown = Topic::unknown();
    let rows = [
        ("compact", (&compacted, 0), Err(PolicyViolation)),
        ("compact and delete", (&both, 0), Ok(0)),
        ("a partition too high", (&both, 1), Err(UnknownTopicOrPartition)),
        ("an unknown topic", (&unknown, 0), Err(UnknownTopicOrPartition)),
    ];
    check_table(rows, |(topic, index)| new_start(call(&delete_records_request(topic, index, 0))));
}

#[test]
fn an_internal_topic_keeps_its_records() {
    target().coordinator(Coordinator::Group, &unique("group"));
    let request = delete_records_request(&target().topic("__consumer_offsets"), 0, 0);
    assert_eq!(new_start(call(&request)), Err(InvalidTopicException));
}
