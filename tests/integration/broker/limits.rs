//! Clients that take more than their share.

use std::thread;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, MetadataRequest};

use super::{FETCH_VERSION, PRODUCE_VERSION, outcome};
use crate::harness::{Batch, Broker, Codec, Connection, LATEST, Topic, eventually, frame, text};

/// A busy machine can make any client slow.
const PATIENT: &str = "kring.slow.client.ms=600000";

#[test]
fn lengths_that_are_only_claimed_take_nothing_from_the_budget() {
    let broker = Broker::start(&["kring.shards=1", "queued.max.request.bytes=1000000", PATIENT]);
    let topic = broker.client().new_topic(1, &[]);
    let mut liars: Vec<_> = (0..50).map(|_| broker.connect()).collect();
    let start_of_a_produce =
        [&100_000_000_i32.to_be_bytes()[..], &[0, 0, 0, 9, 0, 0, 0, 1], &[0; 5000]].concat();
    liars.iter_mut().for_each(|liar| liar.write(&start_of_a_produce));
    eventually("all are being read", || broker.metric("kring_request_bytes", &[]) > 250_000.0);
    assert_eq!(broker.client().produce(&topic, 0, &Batch::of(["x".repeat(500_000)])), 0);
}

#[test]
fn a_spent_budget_stops_large_produces_but_no_small_one_and_no_other_request() {
    let broker = Broker::start(&["kring.shards=1", "queued.max.request.bytes=100000", PATIENT]);
    let topic = broker.client().new_topic(1, &[]);
    let (mut hog, mut other) = (broker.connect(), broker.connect());
    let (large, hogs_reply) = hog.encode(
        PRODUCE_VERSION,
        &topic.produce_request(0, Batch::of(["x".repeat(300_000)]).encode()),
    );
    let large = frame(&large);
    let (most, last) = large.split_at(large.len() - 1);
    hog.write(most);
    eventually("the budget is spent", || broker.metric("kring_request_bytes", &[]) > 300_000.0);

    let others_reply =
        other.send(PRODUCE_VERSION, &topic.produce_request(0, Batch::of([[0; 40_000]]).encode()));
    assert!(other.is_silent_for(std::time::Duration::from_millis(100)));
    // Together these are above what a connection may always have, so they take turns.
    let (mut bystander, small) =
        (broker.connect(), topic.produce_request(0, Batch::of([[0; 16_000]]).encode()));
    for (offset, reply) in (0..).zip([(); 5].map(|()| bystander.send(PRODUCE_VERSION, &small))) {
        assert_eq!(outcome(&bystander.receive(reply)), (0, offset));
    }
    assert_eq!(broker.client().offset(&topic, 0, LATEST), 5);
    hog.write(last);
    assert_eq!(outcome(&hog.receive(hogs_reply)), (0, 5));
    assert_eq!(outcome(&other.receive(others_reply)), (0, 6));
}

#[test]
fn frames_larger_than_the_budget_all_get_through() {
    let broker = Broker::start(&["kring.shards=1", "queued.max.request.bytes=50000", PATIENT]);
    let topic = broker.client().new_topic(1, &[]);
    let batch = Batch::of(["x".repeat(900_000)]);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..3).for_each(|_| _ = broker.client().produce(&topic, 0, &batch)));
        }
    });
    assert_eq!(broker.client().offset(&topic, 0, LATEST), 24);
    eventually("the budget is whole again", || broker.metric("kring_request_bytes", &[]) == 0.0);
}

#[test]
fn a_batch_may_inflate_up_to_the_limit_and_no_further() {
    let broker = Broker::start(&["kring.max.decompressed.batch.bytes=5000000"]);
    let topic = broker.client().new_topic(1, &[]);
    let produce = |size| {
        let batch = Batch::of([vec![0; size]]).compressed(Codec::Zstd);
        outcome(&broker.connect().call(PRODUCE_VERSION, &topic.produce_request(0, batch.encode())))
    };
    assert_eq!(produce(5_100_000), (kafka_protocol::ResponseError::MessageTooLarge.code(), -1));
    assert_eq!(produce(4_900_000), (0, 0));
}

#[test]
fn connections_past_the_limit_are_refused_until_one_ends() {
    let broker = Broker::start(&["max.connections=2"]);
    let mut held = [broker.connect(), broker.connect()];
    assert!(held.iter_mut().all(|connection| connection.try_metadata(&[]).is_ok()));
    assert!(broker.connect().gets_closed());
    drop(held);
    eventually("there is room", || broker.connect().try_metadata(&[]).is_ok());
}

#[test]
fn an_address_gets_no_more_connections_than_its_override() {
    let overrides = "max.connections.per.ip.overrides=localhost:1";
    let broker = Broker::start(&["max.connections.per.ip=0", overrides]);
    let mut held = broker.connect();
    assert!(held.try_metadata(&[]).is_ok());
    assert!(broker.connect().gets_closed());
    assert!(broker.log().contains("max.connections.per.ip, or its override, is reached"));
    drop(held);
    eventually("there is room", || broker.connect().try_metadata(&[]).is_ok());
}

#[test]
fn connections_past_the_rate_wait_and_are_served() {
    let broker = Broker::start(&["max.connection.creation.rate=50"]);
    let started = std::time::Instant::now();
    (0..32).for_each(|_| assert!(broker.connect().try_metadata(&[]).is_ok()));
    // Ten may come at once, and a slow machine only adds to the time.
    assert!(started.elapsed().as_millis() >= 400);
}

#[test]
fn an_idle_connection_is_closed_but_not_one_in_a_long_poll() {
    let mut broker = Broker::start(&[]);
    let topic = broker.client().new_topic(1, &[]);
    broker.set("connections.max.idle.ms=300");
    broker.restart();
    assert!(broker.connect().gets_closed());
    let poll = topic.fetch_request(&[(0, 0)]).with_max_wait_ms(1000);
    eventually("a long poll is answered", || {
        broker.connect().try_call(FETCH_VERSION, &poll).is_ok()
    });
}

#[test]
fn a_long_poll_ends_with_its_connection() {
    let broker = Broker::start(&[]);
    let topic = broker.client().new_topic(1, &[]);
    let mut connection = Connection::open(&broker.address());
    let waiting = || broker.find_metric("kring_waiting_requests", &[("api", "Fetch")]);
    _ = connection.send(FETCH_VERSION, &topic.fetch_request(&[(0, 0)]).with_max_wait_ms(i32::MAX));
    eventually("it is parked", || waiting() == Some(1.0));
    drop(connection);
    eventually("it is gone", || waiting() == Some(0.0));
}

#[test]
fn batches_that_are_stored_uncompressed_cannot_grow_a_request_without_limit() {
    let broker = Broker::start(&["socket.request.max.bytes=1000000"]);
    let topic = broker.client().new_topic(1, &["compression.type=uncompressed"]);
    let batch = Batch::of([vec![0; 600_000]]).compressed(Codec::Zstd);
    let mut request = topic.produce_request(0, batch.encode());
    let partitions = &mut request.topic_data[0].partition_data;
    *partitions = vec![partitions[0].clone(); 1000];
    broker.connect().call(PRODUCE_VERSION, &request);
    assert_eq!(broker.client().offset(&topic, 0, LATEST), 2);
}

#[test]
fn a_fetch_with_a_huge_topic_name_closes_its_connection() {
    let broker = Broker::start(&[]);
    let topic = Topic { name: "x".repeat(30_000), ..Topic::unknown() };
    let mut connection = broker.connect();
    _ = connection.send(FETCH_VERSION, &topic.fetch_request(&[(0, 0)]));
    assert!(connection.gets_closed());
}

#[test]
fn a_fetch_gets_no_more_than_the_broker_allows_whatever_it_asks_for() {
    let broker = Broker::start(&["fetch.max.bytes=2500"]);
    let topic = broker.client().new_topic(1, &[]);
    (0..5).for_each(|_| _ = broker.client().produce(&topic, 0, &Batch::of([[0; 1000]])));
    let request = topic.fetch_request(&[(0, 0)]).with_max_bytes(i32::MAX);
    let reply = broker.connect().call(FETCH_VERSION, &request);
    assert_eq!(
        Batch::read_all(reply.responses[0].partitions[0].records.as_ref().unwrap()).len(),
        2
    );
}

#[test]
fn a_description_of_partitions_ends_at_the_brokers_limit_with_a_cursor() {
    let broker = Broker::start(&["max.request.partition.size.limit=3"]);
    broker.client().new_topic(5, &[]);
    let request = DescribeTopicPartitionsRequest::default().with_response_partition_limit(100);
    let reply = broker.connect().call(0, &request);
    assert_eq!(
        (reply.topics[0].partitions.len(), reply.next_cursor.unwrap().partition_index),
        (3, 3)
    );
}

#[test]
fn one_request_for_metadata_creates_a_hundred_topics_at_most() {
    let broker = Broker::start(&[]);
    let name = |number| Some(text(&format!("t{number}")).into());
    let topics = (0..130).map(|number| MetadataRequestTopic::default().with_name(name(number)));
    let request = MetadataRequest::default().with_topics(Some(topics.collect()));
    for expected in [100, 130] {
        broker.connect().call(12, &request.clone().with_allow_auto_topic_creation(true));
        let all = MetadataRequest::default().with_topics(None);
        assert_eq!(broker.connect().call(12, &all).topics.len(), expected);
    }
}

#[test]
fn only_the_thousand_busiest_topics_get_a_label() {
    let broker = Broker::start(&["num.partitions=1"]);
    let names: Vec<_> = (0..1001).map(|number| format!("t{number}")).collect();
    let mut connection = broker.connect();
    for some in names.chunks(100) {
        let named = |it: &String| MetadataRequestTopic::default().with_name(Some(text(it).into()));
        let request =
            MetadataRequest::default().with_topics(Some(some.iter().map(named).collect()));
        connection.call(12, &request.with_allow_auto_topic_creation(true));
    }
    let produce = |name: &String| {
        let batch = Batch::of([if name == "t500" { "" } else { "more" }]).encode();
        Topic { name: name.clone(), ..Topic::unknown() }.produce_request(0, batch)
    };
    for some in names.chunks(100) {
        let replies: Vec<_> =
            some.iter().map(|it| connection.send(PRODUCE_VERSION, &produce(it))).collect();
        replies.into_iter().for_each(|it| assert_eq!(outcome(&connection.receive(it)), (0, 0)));
    }
    eventually("one is left out", || broker.metric("kring_topics_omitted", &[]) == 1.0);
    let has_label =
        |name| broker.find_metric("kring_topic_bytes_total", &[("topic", name)]).is_some();
    assert_eq!(["t499", "t500", "t1000"].map(has_label), [true, false, true]);
}

#[test]
fn a_chroot_that_is_too_long_stops_the_start() {
    let connect = format!("zookeeper.connect=127.0.0.1:1/{}", "x".repeat(128));
    let refusal = Broker::new(&["broker.id=1", &connect]).program().finish().stderr;
    assert!(refusal.contains("a chroot has at most 128 bytes"), "{refusal}");
}
