//! The metrics that a client pushes. The input is a codec's id, and then OTLP in that codec.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::LazyLock;

use bytes::Bytes;
use kring_telemetry::otlp::*;
use kring_telemetry::{Client, Clients, Demand, MAX_REPORT_BYTES, Report};
use kring_wire::{Codec, inflate};
use prost::Message;
use regex::Regex;
use uuid::Uuid;

use super::within;

const MAX_INFLATED_BYTES: usize = 256 << 10;

/// Says whether the push is taken. Whatever it holds, the page has only well-formed, distinct series.
pub fn check(input: &[u8]) -> bool {
    let Some((codec, compressed)) = input.split_first() else { return false };
    let codec = Codec::ALL[usize::from(*codec) % Codec::ALL.len()];
    let Ok(plain) = inflate(codec, compressed, MAX_INFLATED_BYTES) else { return false };
    let payload = Bytes::copy_from_slice(plain.as_bytes());
    let (client, limit_bytes) = (client(), 64 * payload.len() + 4 * MAX_REPORT_BYTES);
    let demand = Demand { id: 1, interval_ms: 100, prefixes: ["*".to_owned()].into() };
    let Ok(report) = within(limit_bytes, || Report::read(payload, &client, &demand)) else {
        return false;
    };
    let mut clients = Clients::default();
    clients.on_ask(0, client.instance, &demand).unwrap();
    clients.keep(client.instance, report);
    check_page(&clients.page(0).render());
    true
}

fn check_page(page: &str) {
    static SAMPLE: LazyLock<Regex> = LazyLock::new(|| {
        let label = r#"[a-zA-Z][a-zA-Z0-9_]*="(?:[^"\\\p{Cc}]|\\["\\n])+""#;
        let series = format!(r"kafka_client_[a-zA-Z0-9_]+\{{{label}(?:,{label})*\}}");
        Regex::new(&format!(r"^({series}) (?:[-+]Inf|NaN|[-0-9.e]+)$")).unwrap()
    });
    let mut seen = BTreeSet::new();
    for line in page.lines().filter(|line| !line.starts_with("# ")).skip(3) {
        let series = SAMPLE.captures(line).unwrap_or_else(|| panic!("no sample: {line:?}"));
        assert!(series[1].contains(r#"client_instance_id="own""#), "{line:?}");
        assert!(seen.insert(series[1].to_owned()), "twice: {line:?}");
    }
    assert!(!seen.is_empty());
}

fn client() -> Client {
    Client {
        instance: Uuid::max(),
        instance_text: "own".into(),
        id: "a\"\n".into(),
        software_name: "fuzzer".into(),
        software_version: "1".into(),
        user: "ann".into(),
        peer: ([127, 0, 0, 1], 1).into(),
    }
}

fn encoded(message: impl Message) -> Bytes {
    message.encode_to_vec().into()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let attribute = |(key, scalar): (&str, _)| {
        encoded(KeyValue { key: key.into(), value: Some(AnyValue { scalar: Some(scalar) }) })
    };
    let attributes = [
        ("topic", Scalar::Text("a\"\\\né".into())),
        ("client.instance.id", Scalar::Int(7)),
        ("b", Scalar::Bool(true)),
        ("c", Scalar::Double(0.5)),
    ];
    let attributes = Vec::from(attributes.map(attribute));
    let point = |(value, count): (Number, usize)| {
        encoded(NumberDataPoint { value: Some(value), attributes: attributes[..count].into() })
    };
    let data_points = [(Number::Int(-3), 4), (Number::Double(f64::NAN), 1)].map(point).into();
    let points = Points { data_points, aggregation_temporality: CUMULATIVE, is_monotonic: true };
    let metrics = [("org.apache.kafka.a", Data::Sum(points.clone())), ("b", Data::Gauge(points))];
    let metrics =
        metrics.map(|(name, data)| encoded(Metric { name: name.into(), data: Some(data) }));
    let scope_metrics = vec![encoded(ScopeMetrics { metrics: metrics.into() })];
    let resource = ResourceMetrics { resource: Some(Resource { attributes }), scope_metrics };
    let plain = MetricsData { resource_metrics: vec![encoded(resource)] }.encode_to_vec();

    let mut gzip = flate2::write::GzEncoder::new(vec![Codec::Gzip as u8], Default::default());
    gzip.write_all(&plain).unwrap();
    vec![
        [&[Codec::None as u8], &*plain].concat(),
        [vec![Codec::Zstd as u8], zstd::encode_all(&*plain, 1).unwrap()].concat(),
        gzip.finish().unwrap(),
    ]
}
