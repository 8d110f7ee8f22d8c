//! What clients push, on `/metrics/clients`.

use kafka_protocol::ResponseError::{self, InvalidRecord, TelemetryTooLarge};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::{GetTelemetrySubscriptionsRequest, PushTelemetryRequest};

use crate::harness::{Broker, Codec};
use crate::settings::steps::{CLIENT_METRICS, Settings};

const PAGE: &str = "/metrics/clients";

fn subscribe(broker: &Broker, metrics: &str) {
    let settings = [&*format!("metrics={metrics}"), "interval.ms=100"];
    Settings::of(&broker.client(), CLIENT_METRICS, "all").set(&settings);
}

/// A protobuf field with a length, which must be below 128.
fn field(number: u8, content: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, content.len().try_into().unwrap()], content].concat()
}

/// OTLP with one gauge, whose value is 7.
fn gauge(name: &str) -> Vec<u8> {
    let point = [&[6 << 3 | 1][..], &7_i64.to_le_bytes()].concat();
    let metric = [field(1, name.as_bytes()), field(5, &field(1, &point))].concat();
    field(1, &field(2, &field(2, &metric)))
}

/// As a new instance.
fn push(broker: &Broker, codec: Codec, payload: Vec<u8>) -> Option<ResponseError> {
    let id = ["none", "gzip", "snappy", "lz4", "zstd"].iter().position(|it| *it == codec.name());
    let mut connection = broker.connect();
    let asked = connection.call(0, &GetTelemetrySubscriptionsRequest::default());
    let push = PushTelemetryRequest::default()
        .with_client_instance_id(asked.client_instance_id)
        .with_subscription_id(asked.subscription_id)
        .with_compression_type(id.unwrap() as i8)
        .with_metrics(payload.into());
    connection.call(0, &push).error_code.err()
}

#[test]
fn only_what_is_asked_for_and_sound_is_shown_in_any_codec() {
    let broker = Broker::start(&["telemetry.max.bytes=10000"]);
    assert_eq!(push(&broker, Codec::None, gauge("a.early")), None);
    assert!(broker.get(PAGE).1.contains("\nkring_telemetry_clients 0\n"));

    subscribe(&broker, "a.");
    for codec in Codec::ALL {
        let payload = [gauge("a.wanted"), gauge("b.unwanted")].concat();
        assert_eq!(push(&broker, codec, codec.compress(&payload)), None);
        assert_eq!(push(&broker, codec, vec![0xff; 9]), Some(InvalidRecord));
    }
    let bomb = Codec::Zstd.compress(&gauge("a.bomb").repeat(2000));
    assert_eq!(push(&broker, Codec::Zstd, bomb), Some(TelemetryTooLarge));

    let (_, page) = broker.get(PAGE);
    let gauges: Vec<_> = page.lines().filter(|line| line.ends_with("} 7")).collect();
    let is_wanted =
        |line: &&str| line.starts_with("kafka_client_a_wanted{client_id=\"kring-tests\",");
    assert!(gauges.len() == Codec::ALL.len() && gauges.iter().all(is_wanted), "{page}");
}

#[test]
fn with_an_authorizer_the_page_needs_leave_to_show_names() {
    let mut broker = Broker::start(&[
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:ANONYMOUS",
    ]);
    assert_eq!(broker.get(PAGE).0, 403);
    broker.set("kring.http.show.names=true");
    broker.restart();
    assert_eq!(broker.get(PAGE).0, 200);
}

#[cfg(feature = "peers")]
#[test]
fn javas_client_and_librdkafka_push_what_prometheus_can_read() {
    use std::fs;

    use regex::Regex;

    use crate::harness::{Port, Program, eventually_ok, http_get, peer, scratch_directory};

    let broker = Broker::start(&[]);
    subscribe(&broker, "org.apache.kafka.");
    let topic = broker.client().create_topic("pushed", 1, 1, &[]);
    let _java = Program::kafka_tool("org.apache.kafka.tools.ProducerPerformance")
        .args(["--bootstrap-server", &broker.address(), "--topic", &topic.name])
        .args(["--num-records", "100000", "--record-size", "1", "--throughput", "20"])
        .spawn();
    let _librdkafka = Program::python("pusher.py").args([&broker.address(), &topic.name]).spawn();
    let patterns = [
        r#"kafka_client_info\{.*client_software_name="apache-kafka-java".*user="ANONYMOUS"\} 1"#,
        r#"# TYPE kafka_client_producer_topic_record_send_total counter"#,
        r#"kafka_client_producer_topic_record_send_total\{.*topic="pushed"\} [1-9][0-9]"#,
        r#"kafka_client_info\{client_id="pusher".*client_software_name="confluent-kafka-python""#,
        r#"kafka_client_producer_connection_creation_total\{client_id="pusher".*\} [1-9]"#,
        r#"kring_telemetry_dropped_series_total 0"#,
    ];
    eventually_ok("both have pushed", || {
        let (_, page) = broker.get(PAGE);
        let missing = patterns.iter().find(|it| !Regex::new(it).unwrap().is_match(&page));
        missing.map_or(Ok(()), |pattern| Err(format!("no {pattern} in {page}")))
    });

    let (directory, port) = (scratch_directory(), Port::reserve());
    let job = format!(
        "scrape_configs: [{{job_name: clients, scrape_interval: 1s, metrics_path: {PAGE}, \
         static_configs: [{{targets: ['{}']}}]}}]",
        broker.http_address()
    );
    fs::write(directory.path().join("prometheus.yml"), job).unwrap();
    let _prometheus = Program::new("Prometheus", peer("prometheus/prometheus"))
        .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
        .arg(format!("--web.listen-address={}", port.address()))
        .current_dir(directory.path())
        .spawn();
    eventually_ok("Prometheus has both", || {
        let query = "/api/v1/query?query=count(kafka_client_producer_connection_creation_total)";
        let reply = http_get(&port.address(), query).map_err(|it| it.to_string())?.1;
        if reply.contains(r#","2"]"#) { Ok(()) } else { Err(reply) }
    });
}
