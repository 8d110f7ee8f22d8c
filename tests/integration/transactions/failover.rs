//! Three brokers, of which one at a time is lost.

use super::producer::Producer;
use super::reader::committed_values;
use super::standalone::{COMPACTED, PROMPT};
use super::workload::{PARTITIONS, Workload};
use crate::harness::{Batch, Cluster, Coordinator, Topic, eventually, unique};

pub fn coordinator_id(cluster: &Cluster, kind: Coordinator, key: &str) -> i32 {
    let address = cluster.client().coordinator(kind, key).stream.peer_addr().unwrap().to_string();
    cluster.brokers.iter().position(|broker| broker.address() == address).unwrap() as i32
}

/// Waits until nobody is sent to the broker any more.
pub fn kill(cluster: &mut Cluster, id: i32) {
    cluster.broker(id).kill();
    for broker in &mut cluster.brokers {
        eventually("the broker is fenced", || {
            !(broker.process().is_running() && broker.client().brokers().contains_key(&id))
        });
    }
}

/// Waits until the broker is back in every ISR.
pub fn bring_back(cluster: &mut Cluster, id: i32) {
    cluster.broker(id).restart();
    let everything = kafka_protocol::messages::MetadataRequest::default().with_topics(None);
    eventually("every replica is in sync", || {
        let topics = cluster.broker(id).connect().call(12, &everything).topics;
        let mut partitions = topics.iter().flat_map(|topic| &topic.partitions);
        partitions.all(|partition| partition.isr_nodes.len() == partition.replica_nodes.len())
    });
}

#[test]
fn a_reader_sees_just_what_is_committed_through_compaction_and_failovers() {
    let mut cluster = Cluster::start(3, &PROMPT);
    let settings = [&COMPACTED[..], &["min.insync.replicas=2"]].concat();
    let topic = cluster.client().create_topic("events", PARTITIONS, 3, &settings);
    let mut workload = Workload::new(cluster.client(), topic, 11);
    for id in 0..3 {
        workload.run(30);
        kill(&mut cluster, id);
        workload.check(true);
        workload.run(30);
        bring_back(&mut cluster, id);
        workload.check(true);
    }
    workload.commit_all();
    eventually("many records are gone", || workload.check(true) > 50);
}

/// A topic of one replica, and a producer whose coordinator is another broker.
fn apart(cluster: &Cluster) -> (Topic, i32, Producer, i32) {
    let client = cluster.client();
    let topic = client.new_topic(1, &[]);
    let leader = client.partition(&topic, 0).leader_id.0;
    let find = |id: String| (coordinator_id(cluster, Coordinator::Transaction, &id), id);
    let mut ids = std::iter::repeat_with(|| unique("transaction")).take(100).map(find);
    let (coordinator, id) = ids.find(|&(coordinator, _)| coordinator != leader).unwrap();
    (topic, leader, Producer::named(&client, &id).successor(), coordinator)
}

#[test]
fn the_next_coordinator_writes_the_marker_that_the_last_could_not() {
    let mut cluster = Cluster::start(3, &PROMPT);
    let (topic, leader, mut producer, coordinator) = apart(&cluster);
    producer.write(&topic, 0, Batch::of(["committed"]));
    kill(&mut cluster, leader);
    producer.end(5, true).unwrap();
    assert_eq!(&*producer.describe().transaction_state, "PrepareCommit");

    kill(&mut cluster, coordinator);
    cluster.broker(leader).restart();
    let client = cluster.client();
    eventually("the marker is written", || committed_values(&client, &topic, 0) == ["committed"]);
    producer.wait_for("CompleteCommit");
}
