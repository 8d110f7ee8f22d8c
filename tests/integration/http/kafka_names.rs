//! `/metrics/kafka`

use std::collections::BTreeSet;

use regex::Regex;

use super::metrics::families;
use crate::harness::{Batch, Broker};

const MANUAL: &str = include_str!("../../../docs/dashboards.md");
const TOPICS: &str = "kafka_server_brokertopicmetrics";

/// Each row has the start of its names, and then their ends.
pub fn listed_names() -> BTreeSet<String> {
    let row = Regex::new(r"(?m)^\| `(kafka_\w+)` and `([^|]+)` \|").unwrap();
    let rows = row.captures_iter(MANUAL).map(|row| row.extract().1);
    rows.flat_map(|[start, ends]| ends.split("`, `").map(move |end| format!("{start}{end}")))
        .collect()
}

#[test]
fn the_manual_has_exactly_the_names_that_are_served() {
    let page = Broker::start(&[]).get("/metrics/kafka").1;
    let names = families(&page).into_iter().map(|(name, _)| name.to_owned());
    assert_eq!(
        names.filter(|it| !it.starts_with("process_")).collect::<BTreeSet<_>>(),
        listed_names()
    );
}

#[test]
fn a_topic_has_its_traffic_and_a_partition_its_log() {
    let broker = Broker::start(&[]);
    let (topic, batch) = (broker.client().new_topic(2, &[]), Batch::of(["a"; 3]));
    let (bytes, mut connection) = (batch.encode().len() as f64, broker.connect());
    for partition in [1, 1, 7] {
        connection.call(9, &topic.produce_request(partition, batch.encode()));
    }
    connection.call(12, &topic.fetch_request(&[(1, 3), (7, 0)]));
    let of_topic =
        |name| broker.metric(&format!("{TOPICS}_{name}_total"), &[("topic", &topic.name)]);
    assert_eq!(["messagesin", "bytesin", "bytesout"].map(of_topic), [6.0, 2.0 * bytes, bytes]);
    let requests = [
        "totalproducerequests",
        "failedproducerequests",
        "totalfetchrequests",
        "failedfetchrequests",
    ];
    assert_eq!(requests.map(of_topic), [3.0, 1.0, 2.0, 1.0]);
    assert!(broker.get("/metrics/kafka").1.contains(&format!("\n{TOPICS}_messagesin_total 6\n")));

    let names = ["log_log_size", "log_log_logendoffset", "cluster_partition_atminisr"];
    let of_log = |name| broker.metric(&format!("kafka_{name}"), &[("partition", "1")]);
    assert_eq!(names.map(of_log), [2.0 * bytes, 6.0, 1.0]);
    let connections = "kafka_server_socket_server_metrics_connection_count";
    super::wait_for_metric(&broker, connections, &[("listener", "PLAINTEXT")], 1.0);
    assert_eq!(broker.metric("kafka_controller_kafkacontroller_activecontrollercount", &[]), 1.0);
}
