//! Runs that need Apache Kafka or ZooKeeper, from `KAFKA_HOME` and `ZOOKEEPER_HOME`.

use rustix::process::Signal;

use crate::clusters::check_reassignment;
use crate::groups::{CHURN, COOPERATIVE, check_delivered};
use crate::lab::{Lab, fates, number};
use crate::transactions;

#[test]
fn kafka_takes_every_codec_every_kind_of_group_and_transactions() {
    let host = Lab::with_workload(
        "producerRate: 1\nduration: 1h\nevents: [{at: 0s, exec: echo $BOOTSTRAP_SERVERS > \
         address; echo is $((0 + 1)) up}]",
    );
    host.write(
        "server.properties",
        "offsets.topic.num.partitions=1\ntransaction.state.log.num.partitions=1\n\
        transaction.state.log.replication.factor=1\ntransaction.state.log.min.isr=1\n\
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
    let server = format!("--driver d.yaml --bootstrap-server {}", host.read("address").trim());
    for more in [COOPERATIVE, "partition.assignment.strategy=StickyAssignor"] {
        lab.write_driver("", &format!("{more} heartbeat.interval.ms=100"));
        check_delivered(&lab.run(&server));
    }
    let lab = Lab::with_workload(CHURN);
    for protocol in ["classic", "consumer"] {
        lab.write_driver(
            "",
            &format!("group.protocol={protocol} group.instance.id=app heartbeat.interval.ms=100"),
        );
        check_delivered(&lab.run(&server));
    }
    transactions::check_counts(&transactions::lab("read_committed").run(&server));
    kafka.signal(Signal::INT);
    kafka.finish().expect(3, "interrupted");
    let broker = &host.json("r.json")["run"]["launched"]["processes"][0];
    let compiling = number(broker, "/compiler_cpu_seconds");
    assert!(0.0 < compiling && compiling < number(broker, "/cpu_seconds"), "{broker}");
    assert_eq!(host.path("temporary").read_dir().unwrap().count(), 0);
}

#[test]
fn a_reassignment_on_zookeeper_has_three_phases() {
    check_reassignment(" --store zookeeper", "ZooKeeper");
}
