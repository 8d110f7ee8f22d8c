//! Share groups on one broker: its limits, its shards, and the way that records take.

use std::thread;

use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;

use super::restart::start;
use super::wire::*;
use crate::harness::{Batch, PATIENCE, eventually, text};

#[test]
fn a_session_beyond_the_limit_is_refused_until_a_connection_closes() {
    let (_broker, client, topic) =
        start(&["group.share.max.share.sessions=2", "group.share.max.size=1", "kring.shards=2"]);
    let mut group = ShareGroup::new(&client, &[]);
    group.join("only", &[&topic], 1);
    let second = group.beat(group.join_request("second", &[&topic]));
    assert_eq!(second.error_code.err(), Some(GroupMaxSizeReached));

    let [mut one, mut two, mut three] = [(); 3].map(|()| group.consumer(&topic));
    assert_eq!([one.fetch(), two.fetch()], [[]; 2]);
    let mut open = || three.call_fetch(three.fetch_request()).error_code.err();
    assert_eq!(open(), Some(ShareSessionLimitReached));
    drop(one);
    eventually("there is room", || open().is_none());
}

#[test]
fn a_request_that_is_too_large_or_ambiguous_is_refused_and_changes_nothing() {
    let (_broker, client, topic) = start(&[]);
    let mut group = ShareGroup::new(&client, &[FROM_THE_START]);
    group.initialize(&topic);
    client.produce(&topic, 0, &Batch::of(["a"]));
    let mut consumer = group.consumer(&topic);
    assert_eq!(consumer.poll(), [(0, 0, 1)]);

    let long = text(&"g".repeat(4097));
    let fetch = consumer.fetch_request();
    for request in
        [fetch.clone().with_group_id(Some(long.clone().into())), fetch.with_share_acquire_mode(7)]
    {
        assert_eq!(consumer.call_fetch(request).error_code.err(), Some(InvalidRequest));
    }
    let join = group.join_request("m", &[&topic]).with_group_id(long.into());
    assert_eq!(group.beat(join).error_code.err(), Some(InvalidGroupId));
    let mut twice = consumer.acknowledge_request(0, &[(0, 0, &[ACCEPT])]);
    twice.topics.extend(twice.topics.clone());
    let reply = consumer.call_acknowledge(twice);
    assert_eq!(reply.responses[0].partitions[0].error_code.err(), Some(InvalidRequest));
    assert_eq!(consumer.acknowledge(&[(0, i64::MAX - 1, &[ACCEPT])]), Some(InvalidRequest));
    assert_eq!(consumer.acknowledge(&[(0, 0, &[ACCEPT])]), None);
}

#[test]
fn members_on_any_shard_get_each_record_once_and_none_waits_in_vain() {
    const RECORDS: usize = 300;
    let (broker, client, _) = start(&["kring.shards=2"]);
    let (topic, mut group) =
        (client.new_topic(2, &[]), ShareGroup::new(&client, &[FROM_THE_START]));
    group.initialize(&topic);
    let (sender, deliveries) = std::sync::mpsc::channel();
    for _ in 0..6 {
        let (mut consumer, sender) = (group.consumer(&topic), sender.clone());
        // A wake-up that is lost would keep its record until the test gives up.
        let request = consumer.fetch_request().with_topics(consumer.naming(&[0, 1]));
        let mut request = request.with_max_records(1).with_max_wait_ms(i32::MAX);
        thread::spawn(move || {
            while let Ok(reply) = consumer.connection.try_call(2, &request) {
                for partition in partitions(&reply) {
                    let ranges = partition.acquired_records.iter();
                    ranges.for_each(|it| {
                        _ = sender.send((partition.partition_index, it.first_offset))
                    });
                }
                request.share_session_epoch += 1;
            }
        });
    }
    for round in 0..RECORDS / 3 {
        let sent = [0, 1, round as i32 % 2]
            .map(|index| (index, client.produce(&topic, index, &Batch::of(["job"]))));
        let mut got = sent.map(|_| deliveries.recv_timeout(PATIENCE).unwrap());
        got.sort_by_key(|it| sent.iter().position(|other| other == it));
        assert_eq!(got, sent);
    }
    assert_eq!(
        broker.metric("kring_share_records_total", &[("event", "acquired")]),
        RECORDS as f64
    );
}

#[test]
fn partitions_take_turns_also_for_a_member_that_acknowledges_between_its_fetches() {
    let (_broker, client, _) = start(&["kring.shards=1"]);
    let (topic, mut group) =
        (client.new_topic(2, &[]), ShareGroup::new(&client, &[FROM_THE_START]));
    group.initialize(&topic);
    let mut consumer = group.consumer(&topic);
    let both = consumer.naming(&[0, 1]);
    eventually("both have their state", || {
        consumer.call_fetch(consumer.fetch_request().with_topics(both.clone()));
        group.offsets(None).topics[0].partitions.iter().all(|it| it.start_offset == 0)
    });
    [0, 1]
        .repeat(20)
        .into_iter()
        .for_each(|index| _ = client.produce(&topic, index, &Batch::of(["job"])));
    let served = Vec::from_iter((0..20).map(|_| {
        let reply = consumer.poll_with(|request| request.with_max_records(1));
        let (index, (offset, ..)) = (partitions(&reply)[0].partition_index, acquired(&reply)[0]);
        consumer
            .call_acknowledge(consumer.acknowledge_request(index, &[(offset, offset, &[ACCEPT])]));
        index
    }));
    assert!(served.contains(&0) && served.contains(&1), "{served:?}");
}

#[test]
fn old_records_leave_by_splice() {
    let (mut broker, client, topic) = start(&[]);
    let mut group = ShareGroup::new(&client, &[FROM_THE_START]);
    group.initialize(&topic);
    client.produce(&topic, 0, &Batch::of(["x".repeat(600_000)]));
    broker.restart();
    let reply = group.consumer(&topic).poll_with(|request| request);
    let size = partitions(&reply)[0].records.as_ref().unwrap().len() as f64;
    eventually("they are counted", || {
        broker.metric("kring_fetched_bytes_total", &[("path", "splice")]) == size
    });
}

#[cfg(feature = "peers")]
#[test]
fn kafka_decodes_every_kind_of_record() {
    let (broker, client, topic) = start(&["offsets.topic.num.partitions=1"]);
    let mut group = ShareGroup::new(&client, &[FROM_THE_START]);
    group.join("m", &[&topic], 1);
    client.produce(&topic, 0, &Batch::of(["a", "b"]));
    let mut consumer = group.consumer(&topic);
    assert_eq!(consumer.poll(), [(0, 1, 1)]);
    assert_eq!(consumer.acknowledge(&[(1, 1, &[ACCEPT])]), None);

    broker.wait_for_segments(|_| true);
    let dump = |decoder, log: &str| {
        let program = crate::harness::Program::kafka_tool("org.apache.kafka.tools.DumpLogSegments");
        program
            .args([decoder, "--files"])
            .arg(broker.log_dir().join(log).join("00000000000000000000.log"))
            .run()
    };
    let dump = dump("--offsets-decoder", "__consumer_offsets-0")
        + &dump("--share-group-state-decoder", "__share_group_state-0");
    let expected = [
        r#""subscribedTopicNames":["jobs"]"#,
        r#""epoch":3,"metadataHash":"#,
        r#""assignmentEpoch":3"#,
        r#""memberEpoch":3,"previousMemberEpoch":2,"state":0"#,
        r#""topicName":"jobs","partitions":[0]"#,
        r#""leaderEpoch":0,"startOffset":-1"#,
        r#"{"firstOffset":1,"lastOffset":1,"deliveryState":2,"deliveryCount":1}"#,
    ];
    assert_eq!(expected.iter().find(|text| !dump.contains(**text)), None, "{dump}");
    assert!(!dump.contains("Error"), "{dump}");
}
