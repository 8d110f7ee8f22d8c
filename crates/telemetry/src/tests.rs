//! From subscriptions and pushes to the page.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kring_config::NamedOverrides;
use prost::Message;
use uuid::Uuid;

use super::clients::{MAX_BYTES, MAX_CLIENTS};
use super::otlp::*;
use super::*;

fn client(number: u128) -> Client {
    Client {
        instance: Uuid::from_u128(number),
        instance_text: format!("i{number}"),
        id: "app".into(),
        software_name: "java".into(),
        software_version: "4.4".into(),
        user: "ann".into(),
        peer: "127.0.0.1:7".parse().unwrap(),
    }
}

fn demand_of(subscriptions: &[&[(&str, &str)]]) -> Demand {
    let named = subscriptions.iter().enumerate().map(|(name, settings)| {
        let settings = settings.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        (name.to_string().into(), Arc::new(settings.collect()))
    });
    Subscriptions::default().updated(&NamedOverrides::from_iter(named)).demand(&client(1))
}

fn everything() -> Demand {
    demand_of(&[&[("metrics", "*"), ("interval.ms", "1000")]])
}

fn encoded(message: impl Message) -> Bytes {
    message.encode_to_vec().into()
}

fn point(attributes: &[(&str, &str)], value: Number) -> Bytes {
    let attribute = |(key, text): &(&str, &str)| {
        let value = Some(AnyValue { scalar: Some(Scalar::Text(text.to_string())) });
        encoded(KeyValue { key: key.to_string(), value })
    };
    encoded(NumberDataPoint {
        value: Some(value),
        attributes: attributes.iter().map(attribute).collect(),
    })
}

fn gauge(name: &str, data_points: Vec<Bytes>) -> Metric {
    Metric {
        name: name.into(),
        data: Some(Data::Gauge(Points { data_points, ..Points::default() })),
    }
}

fn report(number: u128, demand: &Demand, metrics: Vec<Metric>) -> Report {
    let scope = encoded(ScopeMetrics { metrics: metrics.into_iter().map(encoded).collect() });
    let resource = encoded(ResourceMetrics { resource: None, scope_metrics: vec![scope] });
    let payload = encoded(MetricsData { resource_metrics: vec![resource] });
    Report::read(payload, &client(number), demand).unwrap()
}

fn push(clients: &mut Clients, now_ms: u64, number: u128, report: Report) {
    let id = Uuid::from_u128(number);
    assert_eq!(clients.on_push(now_ms, (id, &everything()), false, Ok(())), Ok(()));
    clients.keep(id, report);
}

fn lines(clients: &mut Clients, now_ms: u64, beginning: &str) -> Vec<String> {
    let page = clients.page(now_ms).render();
    page.lines().filter(|line| line.starts_with(beginning)).map(str::to_owned).collect()
}

#[test]
fn a_client_is_asked_for_the_sum_of_the_subscriptions_that_match_it_wholly() {
    let demand = demand_of(&[
        &[("metrics", "a.,b."), ("interval.ms", "900"), ("match", "client_id=a.*")],
        &[
            ("metrics", "c."),
            ("match", "client_source_address=127\\.0\\.0\\.1,client_source_port=7"),
        ],
        &[("metrics", "d."), ("interval.ms", "100"), ("match", "client_software_name=jav")],
    ]);
    assert_eq!(demand.interval_ms, 900);
    assert!(demand.prefixes.iter().eq(["a.", "b.", "c."]));
    assert_ne!(demand.id, everything().id);
    assert!(demand_of(&[]).is_empty());

    let metrics = ["a.x", "d.x", "a"].map(|name| gauge(name, vec![point(&[], Number::Int(1))]));
    let kept = report(1, &demand, metrics.into());
    assert!(kept.families.keys().eq(["kafka_client_a_x", "kafka_client_info"]));
}

#[test]
fn a_clients_text_cannot_make_a_line_a_label_or_a_series_of_its_own() {
    let attributes =
        [("client.id", "other"), ("__name__", "up"), ("9", "x"), ("to pic", "a\"} 1\nup\\\r")];
    let twice = vec![point(&attributes, Number::Double(f64::INFINITY)); 2];
    let one = || vec![point(&[], Number::Int(1))];
    let metrics = vec![gauge("up 1\n#é", twice), gauge("info", one()), gauge("...", one())];
    let mut clients = Clients::default();
    push(&mut clients, 0, 1, report(1, &everything(), metrics));
    let expected = [
        r#"kafka_client_info{client_id="app",client_instance_id="i1",client_software_name="java",client_software_version="4.4",client_source_address="127.0.0.1",user="ann"} 1"#,
        r#"kafka_client_up_1{client_id="app",client_instance_id="i1",name="up",to_pic="a\"} 1\nup\\�"} +Inf"#,
    ];
    assert_eq!(lines(&mut clients, 0, "kafka_"), expected);
    assert_eq!(
        lines(&mut clients, 0, "kring_telemetry_d"),
        ["kring_telemetry_dropped_series_total 3"]
    );
}

#[test]
fn the_clients_of_one_metric_share_a_family_until_they_fall_silent() {
    let mut clients = Clients::default();
    for (number, now_ms) in [(1, 0), (2, 30_000)] {
        let data_points = vec![point(&[], Number::Double(0.5))];
        let sum = Points { data_points, aggregation_temporality: CUMULATIVE, is_monotonic: true };
        let metric = Metric { name: "org.apache.kafka.sent".into(), data: Some(Data::Sum(sum)) };
        push(&mut clients, now_ms, number, report(number, &everything(), vec![metric]));
    }
    let family = lines(&mut clients, 59_000, "# TYPE kafka_client_s");
    assert_eq!(family, ["# TYPE kafka_client_sent_total counter"]);
    let counts =
        [59_000, 60_000, 90_000].map(|now_ms| lines(&mut clients, now_ms, "kafka_client_s").len());
    assert_eq!(counts, [2, 1, 0]);
    assert_eq!(lines(&mut clients, 90_000, "kring_telemetry_bytes"), ["kring_telemetry_bytes 0"]);
}

#[test]
fn a_client_comes_once_in_its_interval_unless_it_must_ask_anew_or_ends() {
    let (mut clients, id, demand) = (Clients::default(), Uuid::from_u128(1), everything());
    let push = |clients: &mut Clients, now_ms, ends, fault: Option<ResponseError>| {
        clients.on_push(now_ms, (id, &demand), ends, fault.map_or(Ok(()), Err)).err()
    };
    assert_eq!(clients.on_ask(0, id, &demand), Ok(()));
    assert_eq!(clients.on_ask(999, id, &demand), Err(ThrottlingQuotaExceeded));
    assert_eq!(push(&mut clients, 500, false, None), None);
    assert_eq!(push(&mut clients, 1499, false, None), Some(ThrottlingQuotaExceeded));
    let outdated = Some(UnknownSubscriptionId);
    assert_eq!(push(&mut clients, 1500, false, outdated), outdated);
    assert_eq!(clients.on_ask(1500, id, &demand), Ok(()));
    assert_eq!(push(&mut clients, 1500, false, None), None);
    assert_eq!(push(&mut clients, 1501, true, None), None);
    assert_eq!(push(&mut clients, 9000, false, None), Some(InvalidRequest));
}

#[test]
fn series_bytes_and_clients_are_bounded() {
    let many = |count: usize, width: usize| {
        let one = |index| point(&[("n", &format!("{index:0width$}"))], Number::Int(1));
        report(1, &everything(), vec![gauge("m", (0..count).map(one).collect())])
    };
    let (narrow, wide) = (many(20_010, 1), many(20_000, 256));
    assert_eq!((narrow.series, narrow.dropped), (20_001, 10));
    assert!(wide.dropped > 0 && (MAX_REPORT_BYTES..MAX_REPORT_BYTES + 1000).contains(&wide.bytes));

    let mut clients = Clients::default();
    let half = || Report { series: 7, bytes: MAX_BYTES / 2, ..Report::default() };
    (0..3).for_each(|number| push(&mut clients, 0, number, half()));
    push(&mut clients, 1000, 0, half());
    (3..MAX_CLIENTS as u128 + 5).for_each(|it| push(&mut clients, 1000, it, Report::default()));
    let own = ["clients 16384", "bytes 67108864", "dropped_series_total 7"];
    assert_eq!(lines(&mut clients, 1000, "kring_"), own.map(|it| format!("kring_telemetry_{it}")));
}
