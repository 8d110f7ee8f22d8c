//! `/metrics`

use std::collections::BTreeSet;

use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use regex::Regex;

use super::wait_for_metric;
use crate::groups::wire::Group;
use crate::harness::{Batch, Broker};
use crate::transactions::producer::Producer;

const REFERENCE: &str = include_str!("../../../docs/metrics.md");
const PRODUCE: (&str, &str) = ("api", "Produce");
const FETCH: (&str, &str) = ("api", "Fetch");

/// Checks the grammar and the naming rules of Prometheus, and returns each family with its type.
#[track_caller]
pub fn families(page: &str) -> BTreeSet<(&str, &str)> {
    let label = r#"[a-zA-Z_]+="([^"\\]|\\["\\n])*""#;
    let sample = Regex::new(&format!(r"^(([a-z_]+)(\{{{label}(,{label})*\}})?) [0-9.]+$")).unwrap();
    let (mut families, mut series) = (BTreeSet::new(), BTreeSet::new());
    let lines = Vec::from_iter(page.strip_suffix('\n').unwrap().split('\n'));
    for family in lines.chunk_by(|_, next| !next.starts_with("# HELP ")) {
        let (name, kind) = family[1].strip_prefix("# TYPE ").unwrap().split_once(' ').unwrap();
        assert!(family[0].starts_with(&format!("# HELP {name} ")) && families.insert((name, kind)));
        assert_eq!(name.ends_with("_total"), kind == "counter", "{name}");
        let suffixes = if kind == "histogram" { &["_bucket", "_sum", "_count"][..] } else { &[""] };
        for line in &family[2..] {
            let parts = sample.captures(line).unwrap_or_else(|| panic!("{line:?}"));
            assert!(suffixes.iter().any(|suffix| parts[2] == format!("{name}{suffix}")), "{line}");
            assert!(series.insert(parts[1].to_owned()), "{line} is there twice");
        }
    }
    families
}

#[test]
fn the_reference_has_exactly_the_metrics_that_are_served() {
    let broker = Broker::start(&[]);
    let row = Regex::new(r"(?m)^\| `((?:kring|process)_\w+)` \| (\w+) \|").unwrap();
    let rows = row.captures_iter(REFERENCE).map(|row| row.extract().1.into());
    assert_eq!(families(&broker.get("/metrics").1), rows.collect::<BTreeSet<(&str, &str)>>());
}

#[test]
fn a_produce_is_counted_and_timed_in_each_stage() {
    let broker = Broker::start(&[]);
    let (topic, batch) = (broker.client().new_topic(1, &[]), Batch::of(["a"]));
    (0..5).for_each(|_| _ = broker.client().produce(&topic, 0, &batch));
    wait_for_metric(&broker, "kring_request_duration_seconds_count", &[PRODUCE], 5.0);
    assert_eq!(broker.metric("kring_requests_total", &[PRODUCE]), 5.0);
    for stage in ["queue", "handle", "acknowledge", "send"] {
        let labels = [PRODUCE, ("stage", stage)];
        assert_eq!(broker.metric("kring_request_stage_seconds_count", &labels), 5.0);
    }
    let [whole, stages] = ["duration", "stage"]
        .map(|it| broker.metric(&format!("kring_request_{it}_seconds_sum"), &[PRODUCE]));
    assert!(whole > 0.0 && (whole - stages).abs() < 1e-6, "{whole} and {stages}");

    let bytes = 5.0 * batch.encode().len() as f64;
    let labels = [("topic", &*topic.name), ("kind", "produce")];
    wait_for_metric(&broker, "kring_topic_bytes_total", &labels, bytes);
    assert_eq!(broker.metric("kring_log_bytes", &[]), bytes);
    assert!(broker.metric("kring_shard_cpu_seconds_total", &[("shard", "1")]) > 0.0);
    broker.client().delete_topic(&topic);
    assert!(!broker.get("/metrics").1.contains(&topic.name));
}

#[test]
fn a_long_poll_counts_as_waiting_until_it_is_answered() {
    let broker = Broker::start(&[]);
    let (topic, mut connection) = (broker.client().new_topic(1, &[]), broker.connect());
    let poll = connection.send(12, &topic.fetch_request(&[(0, 0)]).with_max_wait_ms(i32::MAX));
    wait_for_metric(&broker, "kring_waiting_requests", &[FETCH], 1.0);
    wait_for_metric(&broker, "kring_connections", &[], 1.0);
    broker.client().produce(&topic, 0, &Batch::of(["a"]));
    connection.receive(poll);
    wait_for_metric(&broker, "kring_waiting_requests", &[], 0.0);
    assert_eq!(broker.metric("kring_request_duration_seconds_count", &[FETCH]), 1.0);
}

#[test]
fn a_groups_lag_follows_its_commits_and_its_topic() {
    let broker = Broker::start(&[]);
    let (client, topic) = (broker.client(), broker.client().new_topic(3, &[]));
    (0..3).for_each(|partition| _ = client.produce(&topic, partition, &Batch::of(["a"; 10])));
    let mut group = Group::named(&client, "readers");
    let mut commit = group.commit_request(&topic, 4);
    let second = OffsetCommitRequestPartition::default().with_partition_index(1);
    commit.topics[0].partitions.push(second.with_committed_offset(9));
    assert_eq!(group.commit(8, commit), None);
    let labels = [("group", "readers"), ("topic", &*topic.name)];
    let lag = || broker.find_metric("kring_consumer_lag_records", &labels);
    assert_eq!(lag(), Some(7.0));

    client.produce(&topic, 1, &Batch::of(["a"; 2]));
    assert_eq!(lag(), Some(9.0));
    assert_eq!(group.delete(2), None);
    assert_eq!((lag(), broker.metric("kring_consumer_lags_omitted", &[])), (None, 0.0));
}

#[test]
fn errors_records_and_the_process_are_counted_at_once() {
    let broker = Broker::start(&[]);
    let (client, mut connection) = (broker.client(), broker.connect());
    let topic = client.new_topic(1, &["max.message.bytes=200", "flush.messages=1"]);
    client.produce(&topic, 0, &Batch::of(["a"; 3]));
    connection.call(9, &topic.produce_request(0, Batch::of(["a".repeat(200)]).encode()));
    connection.call(12, &topic.fetch_request(&[(0, 9), (1, 0)]));
    connection.call(7, &topic.list_offsets_request(5, 0));
    for (api, error) in [
        ("Produce", "MESSAGE_TOO_LARGE"),
        ("Fetch", "OFFSET_OUT_OF_RANGE"),
        ("Fetch", "UNKNOWN_TOPIC_OR_PARTITION"),
        ("ListOffsets", "UNKNOWN_TOPIC_OR_PARTITION"),
    ] {
        assert_eq!(broker.metric("kring_errors_total", &[("api", api), ("error", error)]), 1.0);
    }
    assert_eq!(broker.metric("kring_topic_records_total", &[("topic", &topic.name)]), 3.0);
    client.delete_topic(&topic);
    assert_eq!(broker.metric("kring_produced_records_total", &[]), 3.0);
    for name in ["kring_write_duration_seconds_sum", "kring_sync_duration_seconds_sum"] {
        assert!(broker.metric(name, &[]) > 0.0, "{name}");
    }
    let [open, most] = ["open", "max"].map(|it| broker.metric(&format!("process_{it}_fds"), &[]));
    assert!(3.0 < open && open < most && broker.metric("process_resident_memory_bytes", &[]) > 1e6);
}

#[test]
fn rebalances_and_transactions_are_counted_by_their_kind() {
    let broker = Broker::start(&["group.initial.rebalance.delay.ms=0"]);
    let (client, topic) = (broker.client(), broker.client().new_topic(1, &[]));
    let [mut classic, mut modern] = ["classic", "modern"].map(|name| Group::named(&client, name));
    classic.settle(&classic.subscriber(&topic), b"");
    wait_for_metric(&broker, "kring_group_rebalances_total", &[("protocol", "classic")], 1.0);
    modern.enter(modern.entry_request("member", &[&topic]), 1);
    wait_for_metric(&broker, "kring_group_rebalances_total", &[("protocol", "consumer")], 1.0);

    let mut producer = Producer::start(&client);
    for commits in [true, false, true] {
        producer.write(&topic, 0, Batch::of(["a"]));
        producer.finish(5, commits);
    }
    wait_for_metric(&broker, "kring_transactions_total", &[("outcome", "committed")], 2.0);
    wait_for_metric(&broker, "kring_transactions_total", &[("outcome", "aborted")], 1.0);
}
