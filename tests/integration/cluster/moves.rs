//! Kafka's reassignment tool moves a partition under a real producer.

use std::fs;

use serde_json::json;

use super::replicas::{
    NO_FENCING_BY_TIME, first_offset, roles, stored_bytes, topic_on, wait_for_isr,
};
use super::writer::Writer;
use crate::conformance::replicas::{reassigned, reassignment};
use crate::harness::{Batch, Cluster, Program, Topic, eventually, scratch_directory};

/// Runs the tool on a plan that puts the topic's partition on these brokers.
fn reassign(cluster: &Cluster, topic: &Topic, replicas: &[i32], arguments: &[&str]) -> String {
    let directory = scratch_directory();
    let partitions = [json!({"topic": topic.name, "partition": 0, "replicas": replicas})];
    let plan = directory.path().join("plan.json");
    fs::write(&plan, json!({"version": 1, "partitions": partitions}).to_string()).unwrap();
    Program::kafka_tool("org.apache.kafka.tools.reassign.ReassignPartitionsCommand")
        .args(["--bootstrap-server", &cluster.bootstrap(), "--reassignment-json-file"])
        .arg(plan)
        .args(arguments)
        .run()
}

#[test]
fn a_throttled_move_of_a_partition_under_load_completes() {
    let cluster = Cluster::start(3, &NO_FENCING_BY_TIME);
    let topic = topic_on(&cluster, &[0, 1], &[("min.insync.replicas", "2")]);
    let writer = Writer::start(&cluster, &topic, 1);
    reassign(&cluster, &topic, &[2, 1], &["--execute", "--throttle", "500000"]);
    writer.wait_for_isr(&cluster, &[2, 1]);
    writer.verify(&cluster, &[2, 1]);

    let report = reassign(&cluster, &topic, &[2, 1], &["--verify"]);
    assert!(
        report.contains("is completed") && report.contains("Clearing broker-level"),
        "{report}"
    );
    eventually("the old replica is gone", || {
        stored_bytes(&cluster.brokers[0], &topic, 0).is_empty()
    });
}

#[test]
fn a_throttle_holds_up_only_the_new_replica_and_cancelling_removes_it() {
    let cluster = Cluster::start(3, &NO_FENCING_BY_TIME);
    let (topic, client) =
        (topic_on(&cluster, &[0, 1], &[("min.insync.replicas", "2")]), cluster.client());
    // At the throttle's rate, this takes over an hour to copy.
    let fill = || (0..50).for_each(|_| _ = client.produce(&topic, 0, &Batch::of([[0; 100_000]])));
    fill();
    reassign(&cluster, &topic, &[0, 2], &["--execute", "--throttle", "1000"]);
    let copied = || stored_bytes(&cluster.brokers[2], &topic, 0).len();
    eventually("the copy has begun", || copied() > 0);

    fill();
    let report = reassign(&cluster, &topic, &[0, 2], &["--verify"]);
    assert!(report.contains("is still in progress"), "{report}");
    assert!(copied() < 2_000_000, "{} bytes were copied", copied());
    wait_for_isr(&client, &topic, 0, &[0, 1]);

    let report = reassign(&cluster, &topic, &[0, 2], &["--cancel"]);
    assert!(report.contains("Successfully cancelled"), "{report}");
    eventually("the added replica is gone", || copied() == 0);
    eventually("the old replicas are listed", || {
        client.partition(&topic, 0).replica_nodes == [0, 1]
    });
}

#[test]
fn a_producer_that_reaches_the_new_leader_before_its_image_is_served() {
    let mut cluster = Cluster::start(3, &NO_FENCING_BY_TIME);
    let [controller, _, heir] = roles(&cluster);
    let admin = cluster.broker(controller).client();
    // The heir waits only briefly for its image, which on a busy machine is not always enough.
    let is_served = (0..20).any(|_| {
        let topic = topic_on(&cluster, &[controller, heir], &[]);
        admin.produce(&topic, 0, &Batch::of(["copied"]));
        let mut producer = cluster.broker(heir).connect();
        producer.try_metadata(&[]).unwrap();
        cluster.broker(heir).freeze();
        // This answers the heir's poll, so the next image is not even on its way to it.
        let filler = topic_on(&cluster, &[controller], &[]);
        reassigned(admin.connect().call(0, &reassignment(&topic, 0, Some(&[heir])))).unwrap();
        let early = producer.send(9, &topic.produce_request(0, Batch::of(["early"]).encode()));
        cluster.broker(heir).thaw();
        let outcome = first_offset(producer.receive(early));
        admin.delete_topic(&filler);
        outcome == Ok(1)
    });
    assert!(is_served);
}
