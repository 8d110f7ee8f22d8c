//! Clients that take more than their share.

use std::thread;

use super::{FETCH_VERSION, PRODUCE_VERSION, outcome};
use crate::harness::{Batch, Broker, Codec, Connection, LATEST, Topic, eventually, frame};

/// A busy machine can make any client slow.
const PATIENT: &str = "kring.slow.client.ms=600000";

#[test]
fn lengths_that_are_only_claimed_take_nothing_from_the_budget() {
    let broker = Broker::start(&["kring.shards=1", "queued.max.request.bytes=1000000"]);
    let topic = broker.client().new_topic(1, &[]);
    let mut liars: Vec<_> = (0..50).map(|_| broker.connect()).collect();
    let head_of_a_produce =
        [&100_000_000_i32.to_be_bytes()[..], &[0, 0, 0, 9, 0, 0, 0, 1]].concat();
    liars.iter_mut().for_each(|liar| liar.write(&head_of_a_produce));
    eventually("all are being read", || broker.metric("kring_request_bytes", &[]) > 50_000.0);
    assert_eq!(broker.client().produce(&topic, 0, &Batch::of(["x".repeat(500_000)])), 0);
}

#[test]
fn a_spent_budget_stops_produces_but_not_other_requests() {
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
        other.send(PRODUCE_VERSION, &topic.produce_request(0, Batch::of(["a"]).encode()));
    assert!(other.is_silent_for(std::time::Duration::from_millis(100)));
    assert_eq!(broker.client().offset(&topic, 0, LATEST), 0);
    hog.write(last);
    assert_eq!(outcome(&hog.receive(hogs_reply)), (0, 0));
    assert_eq!(outcome(&other.receive(others_reply)), (0, 1));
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
