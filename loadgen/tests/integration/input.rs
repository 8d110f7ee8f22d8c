//! Files as people save them, and runs that cannot work.

use std::io::Write;
use std::net::TcpListener;
use std::path::Path;

use crate::broker::Broker;
use crate::lab::{Lab, fates, number};

const SHORT: &str = "producerRate: 100\nduration: 1s";

#[test]
fn benchmark_files_saved_on_windows_run_scaled_down() {
    let (broker, lab) = (Broker::start(), Lab::new());
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    lab.write("suite/payload/p.data", [b'x'; 64]);
    lab.write(
        "suite/workloads/w.yaml",
        windows(
            "name: w\nTopics: \"2\"\nmessageSize: 64\npayloadFile: payload/p.data\n\
            producerRate: 50000\ntestDurationMinutes: 15\nproducersPerTopc: 9\n",
        ),
    );
    let driver = format!(
        "replicationFactor: 3\ntopicConfig: |\n  min.insync.replicas=2\n\
         commonConfig: |\n  bootstrap.servers={}\nproducerConfig: |\n  ACKS=ALL\n",
        broker.address
    );
    lab.write("d.yaml", windows(&driver));
    let command = "run suite/workloads/w.yaml --driver d.yaml --rate 100 --warmup 0s --duration \
        1s --output r.json";
    lab.command(command)
        .expect(1, "a replication factor of 3 needs as many brokers, and the cluster has 1");
    let finished = lab.command(&format!("{command} --replication-factor 1"));
    assert!(finished.output.contains(
        "w.yaml:7: unknown field \"producersPerTopc\" is ignored; did you mean producersPerTopic?"
    ));
    let result = lab.json("r.json");
    assert_eq!(
        (fates(&result), number(&result, "/topics")),
        ([100, 0, 0, 0], 2.0),
        "{}",
        finished.output
    );
}

#[test]
fn a_snapshot_gives_rates_and_subscriptions() {
    let lab = Lab::with_workload("duration: 1s\nsnapshot: {file: s.json, scale: 0.01}");
    let partition = |topic, into, out| {
        format!(
            r#"{{"topic": "{topic}", "partition": 0, "replicas": [5], "bytes_in_per_sec": {into}, "bytes_out_per_sec": {out}}}"#
        )
    };
    let partitions =
        [partition("a", 1e6, 2e6), partition("b", 3e6, 0.0), partition("c", 0.0, 0.0)].join(",");
    lab.write(
        "s.json",
        format!(r#"{{"version": 1, "brokers": [{{"id": 5}}], "partitions": [{partitions}]}}"#),
    );
    let result = lab.run("--launch kring:1");
    assert_eq!((fates(&result)[0], number(&result, "/measured/delivered")), (400, 200.0));
}

#[test]
fn a_server_that_is_silent_or_no_broker_fails_the_run_with_the_reason() {
    let lab = Lab::with_workload(SHORT);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let command = format!("run w.yaml --bootstrap-server {address} --output r.json");
    let running = lab.start(&command);
    let (mut client, _) = listener.accept().unwrap();
    client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
    running.finish().expect(1, "does not speak Kafka's protocol");
    lab.command(&command).expect(1, &format!("cannot reach a broker at {address}"));
    assert_eq!(lab.json("r.json")["measured"]["valid"], false);
}

#[test]
fn an_advertised_address_that_does_not_answer_is_named() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let (broker, lab) = (Broker::advertising(Some(&address)), Lab::with_workload(SHORT));
    let finished = lab.command(&format!("run w.yaml --output r.json {}", broker.flag()));
    finished.expect(1, &format!("advertises {address}"));
}

#[test]
fn a_refused_topic_or_record_fails_the_run_with_the_brokers_reason() {
    let (broker, lab) = (Broker::start(), Lab::with_workload("producerRate: 100\nduration: 1h"));
    let command = format!("run w.yaml --driver d.yaml --output r.json {}", broker.flag());
    lab.write("d.yaml", "topicConfig: |\n  retention.ms=soon\n");
    lab.command(&command).expect(1, "the cluster refused the topic");
    lab.write("d.yaml", "topicConfig: |\n  max.message.bytes=100\n");
    lab.command(&command).expect(1, "the cluster takes no record: produce: MessageTooLarge");
}

#[test]
fn what_cannot_work_is_refused_before_the_load() {
    let lab = Lab::with_workload(SHORT);
    lab.command("run w.yaml --backlog 100000TB --output r.json").expect(1, "the backlog needs");
    lab.command("run w.yaml --output nowhere/r.json").expect(2, "cannot write nowhere/r.json");
    lab.command("run w.yaml --launch kafka:1 --kafka-home .").expect(2, "does not hold Kafka");
    lab.command("run missing.yaml").expect(2, "cannot read missing.yaml");
    lab.write_driver("transactional.id=t", "");
    lab.command("run w.yaml --driver d.yaml")
        .expect(2, "d.yaml:3: transactional.id needs the driver's field requestsPerTransaction");
    lab.write("server.properties", "num.partitions=many");
    lab.command("run w.yaml --broker-config server.properties --output r.json")
        .expect(1, "num.partitions");
}

#[test]
fn each_sample_workload_is_built_in_and_is_read_without_a_warning() {
    let lab = Lab::new();
    let files: Vec<_> = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("workloads")
        .read_dir()
        .unwrap()
        .flatten()
        .collect();
    assert!(files.len() >= 4);
    lab.write("bad.yaml", "replicationFactor: many");
    for file in files {
        let name = file.path().file_stem().unwrap().to_str().unwrap().to_owned();
        // The workload is read before the driver.
        let command = format!("run {name} --duration 5s --driver bad.yaml");
        let output = lab.command(&command).output;
        assert!(output.starts_with("error: bad.yaml:1"), "{output}");
        lab.command("run --help").expect(0, &name);
        lab.command("run missing").expect(2, &name);

        lab.write(&name, "partitionsPerTopic: many");
        lab.command(&command).expect(2, &format!("{name}:1: partitionsPerTopic"));
    }
}
