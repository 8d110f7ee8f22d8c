//! The controller levels by itself.

use super::*;
use crate::harness::{Cluster, unique};

const PARTITIONS: i32 = 12;

#[track_caller]
fn wait_for_counts(client: &Client, topic: &Topic, expected: [usize; 3]) {
    eventually_ok(&format!("the brokers hold {expected:?} replicas"), || {
        let held: Vec<_> = (0..PARTITIONS).flat_map(|it| replicas(client, topic, it)).collect();
        let counts = [0, 1, 2].map(|broker| held.iter().filter(|id| **id == broker).count());
        (counts == expected).then_some(()).ok_or(counts)
    });
}

#[test]
fn a_new_broker_is_filled_across_a_failover_and_a_marked_one_drained_within_the_budget() {
    let settings = [
        SHORT_WINDOW,
        "broker.session.timeout.ms=3600000",
        "kring.balancer.mode=continuous",
        "kring.balancer.goals=replicas",
        "kring.balancer.patience.ms=500",
        "kring.balancer.max.bytes.per.hour=1300000",
    ];
    let mut cluster = Cluster::start(2, &settings);
    let client = cluster.client();
    let held = ["follower.replication.throttled.replicas=*"];
    let topic = client.create_topic(&unique("topic"), PARTITIONS, 1, &held);
    (0..PARTITIONS).for_each(|partition| fill(&client, &topic, partition, 2));
    set(&client, BROKER, ALL_BROKERS, OPERATORS_RATE, "1");
    wait_for_status(&client, "the brokers are level");

    cluster.add_broker().restart();
    wait_for_status(&client, "The plan is running");
    let controller = client.metadata(&[]).controller_id.0;
    cluster.broker(controller).kill();
    cluster.broker(controller).restart();
    set(&client, BROKER, ALL_BROKERS, OPERATORS_RATE, "100000000");
    wait_for_counts(&client, &topic, [4, 4, 4]);
    wait_for_status(&client, "the brokers are level");

    // What is left of the budget pays for two more partitions at most, also under a new controller.
    let controller = client.metadata(&[]).controller_id.0;
    cluster.broker(controller).stop();
    cluster.broker(controller).restart();
    set(&client, BROKER, ALL_BROKERS, "kring.balancer.drain", "2");
    wait_for_status(&client, "no plan helps");
    let is_left = |partition: &i32| replicas(&client, &topic, *partition) == [2];
    assert!((0..PARTITIONS).filter(is_left).count() >= 2);

    set(&client, BROKER, ALL_BROKERS, "kring.balancer.max.bytes.per.hour", "100000000");
    set(&client, BROKER, ALL_BROKERS, "kring.balancer.cooldown.ms", "0");
    wait_for_counts(&client, &topic, [6, 6, 0]);
    (0..PARTITIONS).for_each(|it| assert_eq!(client.batches(&topic, it).len(), 2));
}
