//! The manual's commands, with shorter times.

use serde_json::Value;

use crate::lab::{Lab, fates, number};

const MANUAL: &str = include_str!("../../../docs/experiments.md");

/// Runs the command that writes `name.json`, and gives its results.
fn run(name: &str, count: usize) -> (Lab, Vec<Value>) {
    let mut blocks = MANUAL.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let command = blocks.find(|it| it.contains(&format!("--output {name}.json"))).unwrap();
    let mut words: Vec<&str> = command.split_whitespace().filter(|word| *word != "\\").collect();
    for (flag, time) in [("--warmup", "1s"), ("--duration", "2s")] {
        let place = words.iter().position(|word| *word == flag).unwrap();
        words[place + 1] = time;
    }
    let lab = Lab::new();
    let finished = lab.command(&words[1..].join(" "));
    // A busy machine or a cold Kafka may miss the rate, or make the generator late.
    let mut doubts = finished.output.lines().filter(|line| line.starts_with("NOT VALID"));
    let is_only_slow =
        doubts.all(|it| it.contains("rate was missed") || it.contains("was the limit"));
    assert!(matches!(finished.code, Some(0 | 3)) && is_only_slow, "{}", finished.output);
    let names = (1..=count)
        .map(|it| if it == 1 { format!("{name}.json") } else { format!("{name}-{it}.json") });
    let results: Vec<_> = names.map(|name| lab.json(&name)).collect();
    assert!(results.iter().map(fates).all(|[acked, faults @ ..]| acked > 0 && faults == [0; 3]));
    (lab, results)
}

#[test]
fn linger_is_swept_by_partitions_on_kring_and_kafka() {
    let (lab, results) = run("linger", 8);
    let summary = |result: &Value| {
        let run = &result["run"];
        let [linger, partitions] =
            ["producer.linger.ms", "workload.partitions"].map(|it| &run["settings"][it]);
        format!("{} {linger} {partitions}", run["target"]).replace('"', "")
    };
    let summaries: Vec<_> = results.iter().map(summary).collect();
    assert_eq!(summaries[..3], ["kring:1 0 4", "kafka:1 0 4", "kring:1 0 64"]);
    assert_eq!(summaries[7], "kafka:1 10 64");
    assert!(lab.read("linger.html").contains("kafka:1, partitionsPerTopic=64 end-to-end"));

    let kafka = &results[1]["run"]["brokers"]["1"];
    assert!(kafka["version"].as_str().unwrap().starts_with("Apache Kafka 4."));
    assert_eq!(kafka["settings"]["num.network.threads"], "3");
    let log = lab.read("linger-2.logs/broker-1.log");
    assert!(log.contains("Kafka Server started") && log.contains("ms] GC(0) Pause "), "{log}");
}

#[test]
fn a_rolling_restart_ends_with_leadership_back_in_place() {
    let (lab, results) = run("roll", 1);
    for broker in ["1", "2", "3"] {
        let log = lab.read(&format!("roll.logs/broker-{broker}.log"));
        assert_eq!(
            (log.matches(" ready").count(), log.matches(" stopping").count()),
            (2, 1),
            "{log}"
        );
        let roles = results[0]["run"]["brokers"][broker]["roles"].as_array().unwrap();
        let last = roles.last().unwrap();
        assert_eq!([number(last, "/leaders"), number(last, "/in_sync")], [8.0, 24.0]);
    }
}

#[test]
fn the_cost_of_transactions_is_measured_against_none() {
    let (lab, results) = run("txn", 3);
    assert!(results[0]["measured"]["transactions"].is_null());
    for (result, records) in results[1..].iter().zip([100.0, 1000.0]) {
        let committed = number(result, "/measured/transactions/committed");
        assert!((number(result, "/measured/acked") / records - committed).abs() <= 2.0);
    }
    assert!(lab.read("txn.html").contains("<th>commit p99</th>"));
}
