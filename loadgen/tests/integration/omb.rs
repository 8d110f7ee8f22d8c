//! A file of the OpenMessaging Benchmark gives the load that it gives there, or is refused.

use serde_json::Value;

use crate::broker::Broker;
use crate::lab::{Lab, eventually, fates, number};
use crate::proxy::{Fault, Proxy};

const SHORT: &str = "producerRate: 200\nduration: 1s";

/// The commits of a run of 200 records.
fn commits_of(workload: &str, consumer: &str) -> Vec<Vec<i64>> {
    let (proxy, lab) =
        (Proxy::start(|_| Fault::None), Lab::with_workload(&format!("{SHORT}\n{workload}")));
    lab.write_driver("linger.ms=0", consumer);
    let finished =
        lab.command(&format!("run w.yaml --driver d.yaml --output r.json {}", proxy.flag()));
    finished.expect_health();
    assert!(!finished.output.contains("d.yaml:"), "{}", finished.output);
    proxy.commits()
}

#[test]
fn a_commit_holds_only_the_partitions_just_polled() {
    let commits = commits_of(
        "partitionsPerTopic: 50\npartitionDistributor: UNIFORM",
        "enable.auto.commit=false",
    );
    // Each follows a record, except those with which the consumer leaves.
    let offsets = commits.concat().len();
    assert!((1..=200 + 50).contains(&offsets), "{offsets}");
}

#[test]
fn without_enable_auto_commit_each_poll_is_committed() {
    let (proxy, lab) =
        (Proxy::start(|_| Fault::None), Lab::with_workload("producerRate: 50\nduration: 1m"));
    lab.write_driver("linger.ms=100", "max.poll.records=1 auto.commit.interval.ms=3600000");
    let mut running =
        lab.start(&format!("run w.yaml --driver d.yaml --output r.json {}", proxy.flag()));
    running.await_that("ten commits", |_| proxy.commits().len() >= 10);
    assert_eq!(proxy.commits()[..10].concat(), Vec::from_iter(1..=10));
}

#[test]
fn with_auto_commit_no_poll_is_committed() {
    let commits = commits_of("", "enable.auto.commit=true auto.commit.interval.ms=3600000");
    assert!(commits.iter().all(|offsets| offsets == &[200]), "{commits:?}");
}

#[test]
fn a_commit_linger_holds_back_the_commits_of_later_polls() {
    let commits = commits_of("", "enable.auto.commit=false offsetCommitLingerMs=3600000");
    // The first poll's, and the one with which the consumer leaves.
    assert!((1..=2).contains(&commits.len()), "{commits:?}");
}

#[test]
fn a_rate_of_ten_million_is_flat_out_and_has_no_latency_from_due_times() {
    let (broker, lab) =
        (Broker::start(), Lab::with_workload("producerRate: 10000000\nduration: 1s"));
    lab.write_driver("buffer.memory=200000", "");
    let finished = eventually("a run in which the broker has a turn", || {
        let command = format!("run w.yaml --driver d.yaml --output r.json {}", broker.flag());
        Some(lab.command(&command)).filter(|it| !it.output.contains("took 0 records"))
    });
    finished.expect(0, "Flat out: ");
    let result = lab.json("r.json");
    let measured = &result["measured"];
    assert_eq!((&fates(&result)[1..], &measured["unsent"]), (&[0; 3][..], &Value::from(0)));
    assert_eq!(measured["delivered"], measured["acked"]);
    assert!(number(measured, "/achieved_per_sec") > 0.0);
    for latency in ["produce_us", "end_to_end_us", "schedule_lateness_us"] {
        assert_eq!(measured[latency], Value::Null);
    }
    assert!(number(&result, "/aggregatedPublishLatency50pct") > 0.0, "from the send");
    lab.command("report r.json --html page.html").expect(0, "Flat out: ");

    let with_load = |load: f64| {
        let mut result = result.clone();
        result["run"]["hosts"][0]["worker_load"] = Value::from([load]);
        lab.write("r.json", result.to_string());
        lab.command("compare --baseline r.json --candidate r.json")
    };
    with_load(0.5).expect(0, "achieved_per_sec");
    with_load(1.0).expect(3, "its rate is the generator's");
    lab.command("run w.yaml --backlog 1MB").expect(2, "means flat out");
}

#[test]
fn a_field_that_changes_the_load_and_is_not_served_is_refused() {
    let (lab, command) = (Lab::with_workload(SHORT), "run w.yaml --driver d.yaml --output r.json");
    for (driver, expected) in [
        ("abortShare: 5%", "allowed: 0 without requestsPerTransaction"),
        ("useTransactions: yes", "allowed: false, because it is not served"),
        ("driverClass: a.redpanda.tx.RedpandaBenchmarkDriver", "d.yaml:1: driverClass"),
        ("producerConfig: {compression.type: lz4, compression.lz4.level: 3}", "allowed: 9"),
    ] {
        lab.write("d.yaml", driver);
        lab.command(command).expect(2, expected);
    }
    for field in ["existingTopicList: [a]", "consumerOnly: true", "producerRateList: [[0, 5]]"] {
        let lab = Lab::with_workload(&format!("{SHORT}\n{field}"));
        lab.command("run w.yaml").expect(2, "because it is not served");
    }
}

#[test]
fn what_java_passes_over_is_named_in_a_warning() {
    let lab = Lab::with_workload(&format!("{SHORT}\nexistingTopicList: []\nconsumerOnly: No"));
    lab.write_driver(
        "offsetCommitLingerMs=5000 settingOfSomeOtherFork=1 sasl.mechanism=PLAIN \
         compression.lz4.level=3 connections.max.idle.ms=9",
        "acks=1",
    );
    let finished = lab.command("run w.yaml --driver d.yaml --output r.json");
    finished.expect_health();
    let warnings = finished.output.lines().filter_map(|line| line.strip_prefix("warning: "));
    assert_eq!(
        Vec::from_iter(warnings),
        [
            "d.yaml:3: offsetCommitLingerMs is a setting of the consumer, and is ignored here",
            "d.yaml:4: unknown setting \"settingofsomeotherfork\" is ignored",
            "d.yaml:5: sasl.mechanism has no effect with security.protocol=PLAINTEXT",
            "d.yaml:7: connections.max.idle.ms is not served, and is ignored",
            "d.yaml:9: acks is a setting of the producer, and is ignored here",
        ]
    );
}
