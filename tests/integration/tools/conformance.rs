//! The tools print the same on three brokers of kring and of Kafka. The transcripts build on each
//! other, and share a cluster of their own because they list all that it has.

use kafka_protocol::messages::ConsumerProtocolAssignment;
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;

use super::transcript::Session;
use crate::groups::wire::{Group, embed};
use crate::harness::{Batch, Client, Target, eventually};
use crate::transactions::producer::Producer;

const SETTINGS: &[&str] = &[
    "group.initial.rebalance.delay.ms=0",
    "group.consumer.assignment.interval.ms=0",
    "group.consumer.max.session.timeout.ms=600000",
    "group.consumer.session.timeout.ms=600000",
    "log.retention.hours=24",
    "max.request.partition.size.limit=4",
    "offsets.topic.num.partitions=2",
    "transaction.state.log.num.partitions=2",
    "zookeeper.set.acl=false",
];

#[test]
fn every_tool_prints_what_it_prints_on_kafka() {
    let mut cluster = Target::cluster(SETTINGS);
    let client = Client::new(&cluster.client().brokers()[&0]);
    let mut session = Session::start(&client);
    for name in
        ["configs", "group-configs", "client-metrics", "topics", "cluster", "records", "tenants"]
    {
        session.replay(name);
    }
    start_members(&client);
    session.replay("groups");
    start_transactions(&client);
    for name in ["transactions", "performance", "replicas"] {
        session.replay(name);
    }
    cluster.stop_broker(2);
    eventually("it is fenced", || client.brokers().len() == 2);
    session.replay("broker-down");
}

/// A running group of each protocol, whose one member has both partitions of `events`.
fn start_members(client: &Client) {
    let topic = client.topic("events");
    let mut classic = Group::named(client, "classic");
    let all = TopicPartition::default().with_topic(topic.wire_name()).with_partitions(vec![0, 1]);
    let assignment = ConsumerProtocolAssignment::default().with_assigned_partitions(vec![all]);
    let member = classic.settle(&classic.subscriber(&topic), &embed(&assignment));
    assert_eq!(classic.commit_as(&member.member_id, member.generation_id, &topic, 2), None);

    let mut modern = Group::named(client, "modern");
    let mut member = modern.enter(modern.entry_request("member", &[&topic]), 2);
    modern.confirm(&mut member);
    assert_eq!(modern.commit_as(&member.id, member.epoch, &topic, 3), None);
}

/// A transaction on each partition of `ledger`. The first is committed, and the others stay open.
fn start_transactions(client: &Client) {
    let topic = client.create_topic("ledger", 3, 3, &[]);
    for (partition, name) in (0..).zip(["committed", "hanging", "unwanted"]) {
        let mut producer = Producer::named(client, name).successor();
        producer.write(&topic, partition, Batch::of([name]));
        if partition == 0 {
            producer.finish(5, true);
        }
    }
}
