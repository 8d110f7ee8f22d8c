//! A broker that was drained stays so until that is undone.

use kafka_protocol::messages::MetadataRequest;

use super::*;
use crate::harness::{Cluster, eventually, unique};

const PARTITIONS: i32 = 6;

fn new_topic(client: &Client) -> Topic {
    client.create_topic(&unique("topic"), PARTITIONS, 2, &[])
}

fn count_on(client: &Client, topic: &Topic, broker: i32) -> usize {
    (0..PARTITIONS).filter(|index| replicas(client, topic, *index).contains(&broker)).count()
}

#[test]
fn a_drained_broker_gets_no_replicas_until_it_is_uncordoned() {
    let settings = [SHORT_WINDOW, "kring.balancer.goals=replicas", "kring.balancer.patience.ms=1"];
    let mut cluster = Cluster::start(3, &settings);
    let (client, old) = (cluster.client(), new_topic(&cluster.client()));
    let report = balance(&client, "apply").args(["--drain", "2"]).run();
    assert!(report.contains("kring balance uncordon") && !report.contains("not empty"), "{report}");
    eventually("it is empty", || count_on(&client, &old, 2) == 0);
    assert_eq!(count_on(&client, &new_topic(&client), 2), 0);

    cluster.brokers.iter_mut().for_each(|broker| broker.kill());
    cluster.brokers.iter_mut().for_each(|broker| broker.spawn());
    cluster.brokers.iter_mut().for_each(|broker| broker.wait_until_ready());
    wait_for_status(&client, "Cordoned brokers: [2]");
    assert_eq!(count_on(&client, &new_topic(&client), 2), 0);
    let refused = PlanFile::of(&[entry(&old, &[0, 2])]).apply(&client, 1_000_000).finish();
    assert!(refused.stderr.contains("broker 2, which is cordoned"), "{}", refused.stderr);
    set(&client, BROKER, ALL_BROKERS, "kring.balancer.mode", "continuous");
    wait_for_status(&client, "the brokers are level");
    assert_eq!(count_on(&client, &old, 2), 0);

    balance(&client, "uncordon").args(["--broker", "2"]).run();
    let held = || client.connect().call(12, &MetadataRequest::default().with_topics(None)).topics;
    eventually("continuous mode fills it", || {
        held().iter().flat_map(|it| &it.partitions).any(|it| it.replica_nodes.contains(&2.into()))
    });
    set(&client, BROKER, ALL_BROKERS, "kring.balancer.mode", "off");
    assert_eq!(count_on(&client, &new_topic(&client), 2), 4);
}

#[test]
fn a_drain_from_a_file_cordons_too_and_says_what_it_has_left() {
    let cluster = Cluster::start(3, &[SHORT_WINDOW]);
    let client = cluster.client();
    let (moved, kept) = (new_topic(&client), new_topic(&client));
    let directory = scratch_directory();
    let file = directory.path().join("plan.json");
    let wishes = ["--drain", "2", "--exclude-topic", &kept.name];
    balance(&client, "plan").args(wishes).arg("--output").arg(&file).run();
    assert!(!balance(&client, "status").run().contains("Cordoned"));

    let report = balance(&client, "apply").arg("--plan").arg(&file).run();
    assert!(report.contains("Broker 2 is not empty"), "{report}");
    eventually("one topic has left it", || count_on(&client, &moved, 2) == 0);
    assert_eq!(count_on(&client, &new_topic(&client), 2), 0);

    // A cordon alone moves nothing.
    balance(&client, "apply").args(["--goals", "replicas"]).run();
    assert_eq!(count_on(&client, &kept, 2), 4);
    let unknown = balance(&client, "uncordon").args(["--broker", "7"]).finish();
    assert!(unknown.stderr.contains("there is no broker 7"), "{}", unknown.stderr);
}

#[test]
fn a_broker_that_its_file_cordons_can_be_uncordoned() {
    let mut cluster = Cluster::start(2, &[]);
    let added = cluster.add_broker();
    added.set("cordoned.log.dirs=*");
    added.restart();
    let client = cluster.client();
    assert_eq!(count_on(&client, &new_topic(&client), 2), 0);
    balance(&client, "uncordon").args(["--broker", "2"]).run();
    assert_eq!(count_on(&client, &new_topic(&client), 2), 4);
}
