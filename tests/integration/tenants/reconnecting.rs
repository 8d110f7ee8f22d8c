//! Clients that connect anew for each request, and so never see out a delay.

use std::time::{Duration, Instant};

use super::wire::*;
use crate::harness::{Batch, Broker};

const ANONYMOUS: Entity = &[(USER, Some("ANONYMOUS"))];

#[test]
fn a_producer_gets_its_quota_and_leaves_no_debt_to_its_users_other_clients() {
    let broker = Broker::start(&["quota.window.num=2"]);
    let (client, topic) = (broker.client(), broker.client().new_topic(1, &[]));
    assert_eq!(alter_quotas(&client, ANONYMOUS, &[(PRODUCE, Some(100_000.0))]), None);
    let produce = |bytes| topic.produce_request(0, Batch::of(["x".repeat(bytes)]).encode());
    let (mut other, began) = (broker.connect(), Instant::now());
    other.call(12, &produce(1));

    // Each takes 0.1 s, and ten are free.
    let request = produce(10_000);
    (0..30).for_each(|_| drop(broker.connect().call(12, &request)));
    assert!(began.elapsed() >= Duration::from_millis(1700));
    assert!(other.call(12, &produce(1)).throttle_time_ms <= 310);
    assert_eq!(client.values(&topic, 0).len(), 32);
}

#[test]
fn a_held_produce_takes_no_memory_from_others_and_goes_on_when_the_quota_is_lifted() {
    let broker = Broker::start(&["kring.shards=1"]);
    let (client, topic) = (broker.client(), broker.client().new_topic(1, &[]));
    assert_eq!(alter_quotas(&client, ANONYMOUS, &[(PRODUCE, Some(1.0))]), None);
    let request = topic.produce_request(0, Batch::of(["x".repeat(10_000)]).encode());
    // The first makes the debt, and the second has the new connections' turn.
    (0..2).for_each(|_| drop(broker.connect().call(12, &request)));

    let mut connection = broker.connect();
    let held = connection.send(12, &request);
    assert!(connection.is_silent_for(Duration::from_millis(300)));
    assert_eq!(broker.metric("kring_request_bytes", &[]), 0.0);
    assert_eq!(alter_quotas(&client, ANONYMOUS, &[(PRODUCE, None)]), None);
    assert_eq!(connection.receive(held).responses[0].partition_responses[0].base_offset, 2);
}

#[test]
fn a_consumer_that_gets_nothing_adds_nothing_to_its_debt() {
    let broker = Broker::start(&[]);
    let (client, topic) = (broker.client(), broker.client().new_topic(1, &[]));
    client.produce(&topic, 0, &Batch::of(["x".repeat(10_000)]));
    assert_eq!(alter_quotas(&client, ANONYMOUS, &[(FETCH, Some(1.0))]), None);
    let request = topic.fetch_request(&[(0, 0)]);
    let delays = [(); 10].map(|()| broker.connect().call(12, &request).throttle_time_ms);
    assert!(delays[0] > 9_000_000 && delays.iter().all(|delay| *delay <= delays[0]), "{delays:?}");
}

#[test]
fn a_delay_for_request_time_passes_to_the_next_connection() {
    let broker = Broker::start(&[]);
    assert_eq!(alter_quotas(&broker.client(), ANONYMOUS, &[(REQUEST, Some(1e-6))]), None);
    let began = Instant::now();
    for _ in 0..2 {
        assert_eq!(broker.connect().try_metadata(&[]).unwrap().throttle_time_ms, 1000);
    }
    assert!(began.elapsed() >= Duration::from_millis(990));
}
