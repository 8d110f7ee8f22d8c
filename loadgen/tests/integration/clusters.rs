//! Runs on several launched krings.

use crate::lab::{Lab, fates, number};

const KRAFT_SETTINGS: &str = "listeners=PLAINTEXT://:9092,CONTROLLER://:9093\n\
    controller.listener.names=CONTROLLER\nlistener.name.controller.ssl.client.auth=required\n\
    listener.name.controller.sasl.enabled.mechanisms=PLAIN";

#[test]
fn a_reassignment_on_three_brokers_has_three_phases() {
    check_reassignment("", "controller");
}

pub fn check_reassignment(flags: &str, first_process: &str) {
    let lab = Lab::with_workload(
        "partitionsPerTopic: 6\npartitionDistributor: UNIFORM\nreplicationFactor: 2\n\
         consumerMode: assigned\nprobe: true\n\
         producerRate: 300\nduration: 4s\nevents: [{at: 2s, reassign: {share: 0.5, throttle: \
         1MB}}]",
    );
    lab.write("server.properties", KRAFT_SETTINGS);
    let finished = lab.command(&format!(
        "run w.yaml --output r.json --launch kring:3 --broker-config server.properties{flags}"
    ));
    finished.expect_health();
    assert!(finished.output.contains("server.properties:3: listener.name.controller.ssl.client"));
    let result = lab.json("r.json");
    assert_eq!(fates(&result)[1..], [0; 3]);
    for phase in 0..3 {
        assert!(number(&result, &format!("/measured/phases/{phase}/produce_us/p99")) > 0.0);
    }
    assert!(!result["run"]["troubles"].to_string().contains("did not write"));
    assert!(number(&result, "/measured/events/0/bytes_moved") > 10_000.0);
    assert_eq!(result["run"]["launched"]["processes"][0]["name"], first_process);
}

#[test]
fn leaders_change_and_brokers_come_and_go_without_a_loss() {
    let lab = Lab::with_workload(
        "partitionsPerTopic: 4\npartitionDistributor: UNIFORM\nconsumerMode: assigned\n\
         producerRate: 200\nduration: 7s\n\
         events: [{at: 1s, kill: {broker: 1}}, {at: 2s, restart: {broker: 1}}, {at: 4s, add: \
         {}}, {at: 5s, elect: {share: 0.5}}]",
    );
    let result = lab.run("--launch kring:2");
    assert_eq!((&fates(&result)[1..], number(&result, "/measured/failed")), (&[0; 3][..], 0.0));
    assert_eq!(result["run"]["launched"]["processes"][3]["name"], "broker 3");
    // Both brokers held everything, and the new one got nothing.
    assert_eq!(
        result["measured"]["ingress_imbalance"],
        serde_json::json!({"before": 0.0, "after": 1.0})
    );
}
