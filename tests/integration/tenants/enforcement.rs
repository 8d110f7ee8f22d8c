//! Quotas across shards and brokers.

use std::time::{Duration, Instant};

use super::wire::*;
use crate::harness::{Batch, Broker, frame};

const ANONYMOUS: Entity = &[(USER, Some("ANONYMOUS"))];

#[test]
fn connections_on_all_shards_share_a_users_quota_until_it_is_lifted() {
    let broker =
        Broker::start(&["kring.shards=3", "quota.window.num=3", "quota.window.size.seconds=500"]);
    let (client, topic) = (broker.client(), broker.client().new_topic(3, &[]));
    assert_eq!(alter_quotas(&client, ANONYMOUS, &[(PRODUCE, Some(100.0))]), None);
    let mut connections = Vec::new();
    let mut produce = |partition| {
        let connection = connections.push_mut(broker.connect());
        connection.client_id = format!("client-{partition}");
        let records = Batch::of(["x".repeat(45_000)]).encode();
        connection.call(12, &topic.produce_request(partition, records)).throttle_time_ms
    };
    // 1,000 s are free, and each takes 450 s.
    let delays = [0, 1, 2].map(&mut produce);
    assert!(matches!(delays, [0, 0, 1..360_000]), "{delays:?}");
    let labels = [("quota", PRODUCE)];
    assert_eq!(broker.metric("kring_quota_delays_total", &labels), 1.0);
    let seconds = broker.metric("kring_quota_delay_seconds_total", &labels);
    assert_eq!(seconds, f64::from(delays[2]) / 1000.0);

    assert_eq!(alter_quotas(&client, ANONYMOUS, &[(PRODUCE, None)]), None);
    assert_eq!(produce(0), 0);
}

#[test]
fn a_client_that_ignores_its_delay_is_held_and_loses_nothing() {
    let broker = Broker::start(&["quota.window.num=2"]);
    let (client, topic) = (broker.client(), broker.client().new_topic(1, &[]));
    assert_eq!(alter_quotas(&client, ANONYMOUS, &[(PRODUCE, Some(20_000.0))]), None);
    let (mut connection, began) = (broker.connect(), Instant::now());
    let request = topic.produce_request(0, Batch::of(["x".repeat(10_000)]).encode());
    for pending in [(); 4].map(|()| connection.send(12, &request)) {
        connection.receive(pending);
    }
    // The last is read once three are paid for, and two are free.
    assert!(began.elapsed() >= Duration::from_millis(490));
    assert_eq!(client.values(&topic, 0).len(), 4);
}

#[test]
fn hanging_up_does_not_hurry_the_requests_that_are_held() {
    let broker = Broker::start(&["quota.window.num=2"]);
    let (client, topic) = (broker.client(), broker.client().new_topic(1, &[]));
    assert_eq!(alter_quotas(&client, ANONYMOUS, &[(PRODUCE, Some(1_000.0))]), None);
    let (mut connection, began) = (broker.connect(), Instant::now());
    // Both fit the broker's first read.
    let request = topic.produce_request(0, Batch::of(["x".repeat(1_500)]).encode());
    let [(first, _), (second, _)] = [(); 2].map(|()| connection.encode(12, &request));
    connection.write(&[frame(&first), frame(&second)].concat());
    connection.finish_sending();
    (0..2).for_each(|_| drop(connection.read_frame().unwrap()));
    assert!(began.elapsed() >= Duration::from_millis(490));
}

#[cfg(feature = "peers")]
#[test]
fn followers_and_the_controllers_link_have_no_quota() {
    let cluster = crate::harness::Cluster::start(2, &["kring.shards=1"]);
    let client = cluster.client();
    let topic = client.create_topic("t", 1, 2, &["min.insync.replicas=2"]);
    assert_eq!(alter_quotas(&client, &[(USER, None)], &[(FETCH, Some(1.0))]), None);
    let own = [(CLIENT, Some("kring-tests"))];
    assert_eq!(alter_quotas(&client, &own, &[(REQUEST, Some(1e6))]), None);
    let limits = [(REQUEST, Some(1e-6))];
    assert_eq!(alter_quotas(&client, &[(CLIENT, None)], &limits), None);
    let delays = || {
        let of = |broker: &Broker| broker.metric("kring_quota_delays_total", &[]);
        cluster.brokers.iter().map(of).sum::<f64>()
    };
    // A broker that has this topic has the quotas too.
    client.create_topic("later", 1, 2, &[]);
    let before = delays();
    for _ in 0..3 {
        client.produce(&topic, 0, &Batch::of(["x".repeat(100_000)]));
    }
    assert_eq!(delays(), before);
}
