//! Produce, with batches that are well formed.

use super::*;

#[test]
fn every_version_appends_with_either_acks() {
    let topic = topic_with(&[]);
    let mut connection = target().connect();
    let mut end = 0;
    for version in versions::<ProduceRequest>() {
        for acks in [1, -1] {
            let request = topic.produce_request(0, Batch::of(["a", "b"]).encode()).with_acks(acks);
            let reply = connection.call(version, &request);
            match version {
                ..13 => assert_eq!(reply.responses[0].name, topic.wire_name()),
                _ => assert_eq!(reply.responses[0].topic_id, topic.id),
            }
            assert_eq!((reply.throttle_time_ms, reply.node_endpoints.len()), (0, 0));
            let answer = only_answer(reply);
            assert_eq!((answer.index, appended(&answer)), (0, Ok(end)));
            assert_eq!(answer.log_append_time_ms, -1);
            assert_eq!(answer.log_start_offset, if version >= 5 { 0 } else { -1 });
            assert_eq!((answer.record_errors.len(), answer.error_message), (0, None));
            end += 2;
        }
    }
    assert_eq!(target().offset(&topic, 0, LATEST), end);
}

#[test]
fn a_batch_is_stored_as_it_came_but_for_its_offset_and_epoch() {
    let now = now_ms();
    let headers = [("twice", Some("1")), ("twice", Some("2")), ("null", None), ("", Some(""))];
    let headers = headers.map(|(name, value)| (name.to_owned(), value.map(Vec::from))).to_vec();
    let records = [
        Record::new("plain").at(now),
        Record::new("").keyed("").at(now - 5),
        Record::tombstone("key").at(now + 5),
        Record { headers, ..Record::new([0, 255, 10, 13]).at(now) },
        Record::new("several blocks ".repeat(10_000)).at(now),
    ];
    for codec in Codec::ALL {
        let topic = topic_with(&[&["first"]]);
        let mut expected = Batch::new(records.clone()).compressed(codec).encode();
        assert_eq!(appended(&produce(&topic, expected.clone())), Ok(1), "{codec:?}");
        expected[..8].copy_from_slice(&1_i64.to_be_bytes());
        expected[12..16].copy_from_slice(&0_i32.to_be_bytes());
        let stored = only_partition(call(&topic.fetch_request(&[(0, 1)]))).records.unwrap();
        assert!(stored == expected, "{codec:?}");
    }
}

#[test]
fn one_request_writes_to_several_topics_and_each_partition_fails_alone() {
    let (first, second) = (target().new_topic(8, &[]), topic_with(&[&["old"]]));
    let batch = || Batch::of(["a"]).encode();
    let mut request = first.produce_request(8, batch());
    for partition in 0..8 {
        let records = if partition == 5 { Batch::of([""; 0]).encode() } else { batch() };
        let mut more = first.produce_request(partition, records).topic_data.remove(0);
        request.topic_data[0].partition_data.append(&mut more.partition_data);
    }
    request.topic_data.append(&mut second.produce_request(0, batch()).topic_data);

    let reply = call(&request);
    let answers_for = |topic: &Topic| {
        let answered = reply.responses.iter().find(|answered| answered.topic_id == topic.id);
        let mut answers = answered.unwrap().partition_responses.clone();
        answers.sort_by_key(|answer| answer.index);
        answers.iter().map(appended).collect::<Vec<_>>()
    };
    let mut expected = [Ok(0); 9];
    (expected[5], expected[8]) = (Err(InvalidRecord), Err(UnknownTopicOrPartition));
    assert_eq!(answers_for(&first), expected);
    assert_eq!(answers_for(&second), [Ok(1)]);
}

#[test]
fn a_request_without_partitions_gets_an_empty_reply() {
    assert_eq!(call(&ProduceRequest::default().with_acks(-1)).responses, []);
}

#[test]
fn what_does_not_exist_is_refused_and_not_created() {
    let (topic, unknown) = (topic_with(&[]), Topic::unknown());
    let illegal = Topic { name: "../outside".into(), ..Topic::unknown() };
    let rows = [
        ("an unknown name", (&unknown, 0, 12), Err(UnknownTopicOrPartition)),
        ("an illegal name", (&illegal, 0, 12), Err(UnknownTopicOrPartition)),
        ("an unknown id", (&unknown, 0, 13), Err(UnknownTopicId)),
        ("a partition too high", (&topic, 1, 12), Err(UnknownTopicOrPartition)),
        ("a partition too high, by id", (&topic, 1, 13), Err(UnknownTopicOrPartition)),
        ("a negative partition", (&topic, -1, 12), Err(UnknownTopicOrPartition)),
    ];
    check_table(rows, |(topic, partition, version)| {
        let request = topic.produce_request(partition, Batch::of(["a"]).encode());
        appended(&only_answer(target().connect().call(version, &request)))
    });
    settle();
    assert_eq!(listed_partitions(&unknown.name), Err(UnknownTopicOrPartition));
}

#[test]
fn clients_cannot_write_to_an_internal_topic() {
    target().coordinator(Coordinator::Group, &unique("group"));
    let topic = target().topic("__consumer_offsets");
    let batch = Batch::new([Record::new("a").keyed("key")]);
    assert_eq!(append(&topic, &batch), Err(InvalidTopicException));
}

#[test]
fn other_acks_than_the_three_are_refused() {
    let topic = topic_with(&[]);
    for acks in [2, -2, i16::MAX] {
        let request = topic.produce_request(0, Batch::of(["a"]).encode()).with_acks(acks);
        assert_eq!(appended(&only_answer(call(&request))), Err(InvalidRequiredAcks));
    }
    assert_eq!(target().offset(&topic, 0, LATEST), 0);
}

#[test]
fn acks_zero_gets_no_reply() {
    let topic = topic_with(&[]);
    let mut connection = target().connect();
    connection.send(9, &topic.produce_request(0, Batch::of(["silent"]).encode()).with_acks(0));
    let reply = connection.call(9, &topic.produce_request(0, Batch::of(["loud"]).encode()));
    assert_eq!(appended(&only_answer(reply)), Ok(1));
}

/// A closed connection is the only way to make such a producer refresh its metadata.
#[test]
fn a_failure_under_acks_zero_closes_the_connection() {
    let topic = topic_with(&[]);
    for (partition, batch) in [(1, Batch::of(["a"])), (0, Batch::of([""; 0]))] {
        let mut connection = target().connect();
        connection.send(9, &topic.produce_request(partition, batch.encode()).with_acks(0));
        assert!(connection.gets_closed());
    }
}

#[test]
fn what_is_sent_under_acks_zero_just_before_closing_is_stored() {
    let topic = topic_with(&[]);
    let mut connection = target().connect();
    for number in 0..50 {
        let request = topic.produce_request(0, Batch::of([number.to_string()]).encode());
        connection.send(9, &request.with_acks(0));
    }
    drop(connection);
    eventually("all 50 records are stored", || target().offset(&topic, 0, LATEST) == 50);
}

#[test]
fn min_insync_replicas_is_capped_at_the_number_of_replicas() {
    let topic = target().new_topic(1, &["min.insync.replicas=2"]);
    assert_eq!(append(&topic, &Batch::of(["a"])), Ok(0));
}

#[test]
fn log_append_time_is_stamped_on_the_batch_and_returned() {
    let topic = target().new_topic(1, &["message.timestamp.type=LogAppendTime"]);
    for codec in Codec::ALL {
        let before = now_ms();
        let batch = Batch::new([Record::new("a").at(7), Record::new("b").at(9)]).compressed(codec);
        let time = produce(&topic, batch.encode()).log_append_time_ms;
        assert!((before..=now_ms()).contains(&time), "{time} with {codec:?}");
        // Reading checks the checksum, which must have been made anew.
        let stored = target().batches(&topic, 0).pop().unwrap();
        assert_eq!((stored.log_append_time, stored.max_timestamp), (true, time));
        assert_eq!((stored.codec, stored.records.len()), (codec, 2));
    }
}

#[test]
fn a_wrong_max_timestamp_is_corrected() {
    let (topic, now) = (topic_with(&[]), now_ms());
    for codec in [Codec::None, Codec::Lz4] {
        for max_timestamp in [-1, now - 100, now + 100] {
            let batch = Batch::new([Record::new("a").at(now), Record::new("b").at(now - 1)]);
            append(&topic, &Batch { max_timestamp, codec, ..batch }).unwrap();
            assert_eq!(target().batches(&topic, 0).pop().unwrap().max_timestamp, now);
        }
    }
}

#[test]
fn a_topic_with_its_own_codec_recompresses() {
    let stored_as = [
        ("uncompressed", "none"),
        ("gzip", "gzip"),
        ("snappy", "snappy"),
        ("lz4", "lz4"),
        ("zstd", "zstd"),
    ];
    for (setting, codec_name) in stored_as {
        let topic = target().new_topic(1, &[&format!("compression.type={setting}")]);
        let records = [Record::new("a").keyed("key"), Record::new("b".repeat(100_000))];
        for (sequence, codec) in (0..).step_by(2).zip(Codec::ALL) {
            let batch = Batch::new(records.clone()).compressed(codec).by(7, 1, sequence);
            assert_eq!(append(&topic, &batch), Ok(sequence.into()));
            let stored = target().batches(&topic, 0).pop().unwrap();
            assert_eq!(stored.codec.name(), codec_name);
            assert_eq!((stored.producer_id, stored.producer_epoch), (7, 1));
            assert_eq!(stored.base_sequence, sequence);
            assert!(Batch::new(stored.records).records == batch.records, "{codec:?} to {setting}");
        }
    }
}

#[test]
fn a_timeout_is_for_followers_so_one_replica_needs_none() {
    for settings in [&[][..], &["flush.messages=1"]] {
        let topic = target().new_topic(1, settings);
        for (offset, timeout_ms) in (0..20).zip([0, -1, 1].into_iter().cycle()) {
            let request = topic.produce_request(0, Batch::of(["a"]).encode());
            assert_eq!(
                appended(&only_answer(call(&request.with_timeout_ms(timeout_ms)))),
                Ok(offset)
            );
        }
        let deleted = call(&delete_records_request(&topic, 0, 20).with_timeout_ms(0));
        assert_eq!(deleted.topics[0].partitions[0].error_code.err(), None);
    }
}
