//! A real Prometheus, with the manual's settings, on a cluster that has done some of everything.

use std::fs;

use serde_json::Value;

use super::kafka_names::listed_names;
use crate::groups::wire::Group;
use crate::harness::{
    Batch, Cluster, Port, Program, eventually_ok, http_get, peer, scratch_directory,
};

const MANUAL: &str = include_str!("../../../docs/dashboards.md");
const DASHBOARD: &str = include_str!("../../../packaging/grafana.json");
/// What Strimzi's dashboard selects its series by.
const STRIMZI: &str = r#"namespace="lab",strimzi_io_cluster="kring",kubernetes_pod_name=~"kring-.*",container="kafka""#;

fn own_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.filter_map(|panel| panel["targets"].as_array()).flatten();
    let fill_in = |target: &Value| {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
        query.replace("$job", "kring").replace("$instance", ".*")
    };
    targets.map(fill_in).collect()
}

/// Whether it gives a number.
fn has_data(server: &str, query: &str) -> bool {
    let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
    let Ok((200, reply)) = http_get(server, &format!("/api/v1/query?query={encoded}")) else {
        return false;
    };
    let reply: Value = serde_json::from_str(&reply).unwrap();
    reply["data"]["result"].as_array().unwrap().iter().any(|series| series["value"][1] != "NaN")
}

#[test]
fn every_query_of_the_dashboard_and_every_name_of_kafkas_has_data() {
    let mut cluster = Cluster::combined(3, &["offsets.topic.num.partitions=1"]).started();
    let (folder, port) = (scratch_directory(), Port::reserve());
    let settings = MANUAL.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let settings =
        (1..=3).fold(format!("global: {{scrape_interval: 1s}}\n{settings}"), |text, id| {
            text.replace(
                &format!("h{id}:9644"),
                &format!("'{}'", cluster.broker(id - 1).http_address()),
            )
        });
    fs::write(folder.path().join("prometheus.yml"), settings).unwrap();
    let _prometheus = Program::new("prometheus", peer("prometheus/prometheus"))
        .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
        .arg(format!("--web.listen-address={}", port.address()))
        .current_dir(folder.path())
        .spawn();

    let client = cluster.client();
    let topic = client.create_topic("watched", 3, 3, &["flush.messages=1"]);
    let mut group = Group::named(&client, "readers");
    assert_eq!(group.commit(8, group.commit_request(&topic, 0)), None);
    let mut queries = own_queries();
    assert!(queries.len() > 30);
    let names = listed_names().into_iter().chain(["process_open_fds".to_owned()]);
    queries.extend(names.map(|name| format!("{name}{{{STRIMZI}}}")));
    queries.push("count(up == 1) == 6".into());
    eventually_ok("every query has data", || {
        client.produce(&topic, 0, &Batch::of(["a"]));
        client.leader(&topic, 0).call(12, &topic.fetch_request(&[(0, 0), (9, 0)]));
        queries.retain(|query| !has_data(&port.address(), query));
        if queries.is_empty() { Ok(()) } else { Err(queries.clone()) }
    });
}
