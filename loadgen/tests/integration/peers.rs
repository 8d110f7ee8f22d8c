//! Runs that need Apache Kafka or ZooKeeper, from `KAFKA_HOME` and `ZOOKEEPER_HOME`.

use rustix::process::Signal;

use crate::lab::{Lab, fates, number};

const KRAFT_SETTINGS: &str = "listeners=PLAINTEXT://:9092,CONTROLLER://:9093\n\
    controller.listener.names=CONTROLLER\nlistener.name.controller.ssl.client.auth=required\n\
    listener.name.controller.sasl.enabled.mechanisms=PLAIN";

#[test]
fn kafka_takes_every_codec_and_both_group_protocols() {
    let host = Lab::with_workload(
        "producerRate: 1\nduration: 1h\nevents: [{at: 0s, exec: echo $BOOTSTRAP_SERVERS > \
         address; echo is $((0 + 1)) up}]",
    );
    host.write(
        "server.properties",
        "offsets.topic.num.partitions=1\n\
        group.consumer.heartbeat.interval.ms=100\ngroup.consumer.min.heartbeat.interval.ms=100",
    );
    let mut kafka = host.start(
        "run w.yaml --launch kafka:1 --broker-config server.properties \
        --allow-exec --output r.json",
    );
    kafka.await_text("is 1 up");
    let lab = Lab::with_workload(
        "partitionsPerTopic: 4\nkeyDistributor: RANDOM_NANO\nproducerRate: 200\nduration: 1s\n\
         events: [{at: 200ms, join: {consumers: 2}}, {at: 700ms, leave: {}}]",
    );
    for (codec, protocol) in
        [("gzip", "classic"), ("snappy", "consumer"), ("lz4", "classic"), ("zstd", "consumer")]
    {
        lab.write_driver(
            &format!("compression.type={codec}"),
            &format!("group.protocol={protocol} heartbeat.interval.ms=100"),
        );
        let result =
            lab.run(&format!("--driver d.yaml --bootstrap-server {}", host.read("address").trim()));
        let [acked, faults @ ..] = fates(&result);
        assert!(
            acked >= 200
                && faults == [0; 3]
                && number(&result, "/measured/delivered") == acked as f64,
            "{codec}"
        );
    }
    kafka.signal(Signal::INT);
    kafka.finish().expect(3, "interrupted");
    let broker = &host.json("r.json")["run"]["launched"]["processes"][0];
    let compiling = number(broker, "/compiler_cpu_seconds");
    assert!(0.0 < compiling && compiling < number(broker, "/cpu_seconds"), "{broker}");
    assert_eq!(host.path("temporary").read_dir().unwrap().count(), 0);
}

#[test]
fn a_reassignment_on_three_brokers_has_three_phases() {
    let lab = Lab::with_workload(
        "partitionsPerTopic: 6\npartitionDistributor: UNIFORM\nreplicationFactor: 2\n\
         consumerMode: assigned\nprobe: true\n\
         producerRate: 300\nduration: 4s\nevents: [{at: 2s, reassign: {share: 0.5, throttle: \
         1MB}}]",
    );
    lab.write("server.properties", KRAFT_SETTINGS);
    let finished = lab
        .command("run w.yaml --output r.json --launch kring:3 --broker-config server.properties");
    finished.expect_health();
    assert!(finished.output.contains("server.properties:3: listener.name.controller.ssl.client"));
    let result = lab.json("r.json");
    assert_eq!(fates(&result)[1..], [0; 3]);
    for phase in 0..3 {
        assert!(number(&result, &format!("/measured/phases/{phase}/produce_us/p99")) > 0.0);
    }
    assert!(!result["run"]["troubles"].to_string().contains("did not write"));
    assert!(number(&result, "/measured/events/0/bytes_moved") > 10_000.0);
    assert_eq!(result["run"]["launched"]["processes"][0]["name"], "ZooKeeper");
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
