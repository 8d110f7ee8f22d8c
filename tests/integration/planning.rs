//! `kring balance plan` on a snapshot file.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

/// Plans for a cluster with both its partitions on broker 0. Returns the exit code and both outputs.
fn plan(directory: &Path, options: &str) -> (i32, String, String) {
    let partition = |number, size| {
        json!({"topic": "t", "partition": number, "replicas": [0], "size_bytes": size,
               "bytes_in_per_sec": 10, "bytes_out_per_sec": 10})
    };
    let snapshot = json!({"version": 1, "brokers": [{"id": 0}, {"id": 1}],
                          "partitions": [partition(0, 9_000), partition(1, 1_000)]});
    fs::write(directory.join("snapshot.json"), snapshot.to_string()).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_kring"))
        .current_dir(directory)
        .args(["balance", "plan", "--snapshot"])
        .args(options.split(' '))
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn the_plan_goes_to_a_file_or_a_pipe_and_the_explanation_beside_it() {
    let directory = tempfile::tempdir().unwrap();
    let (code, piped, explanation) = plan(directory.path(), "snapshot.json");
    assert_eq!(code, 0, "{explanation}");
    assert!(explanation.contains("ingress: imbalance 100.00% -> 0.00%"), "{explanation}");
    let moves = json!([{"topic": "t", "partition": 1, "replicas": [1], "from": [0]}]);
    assert_eq!(serde_json::from_str::<Value>(&piped).unwrap()["partitions"], moves);

    assert_eq!(plan(directory.path(), "snapshot.json --output plan.json").1, explanation);
    assert_eq!(fs::read_to_string(directory.path().join("plan.json")).unwrap(), piped);
}

#[test]
fn options_reach_the_planner_and_wrong_ones_are_refused() {
    let directory = tempfile::tempdir().unwrap();
    for (options, expected_code, expected) in [
        ("snapshot.json --drain 0 --throttle 1000", 0, "Expected time: 10s"),
        ("snapshot.json --max-bytes 999", 0, "the budget is 999 B"),
        ("snapshot.json --exclude-topic t", 0, "may not move"),
        ("snapshot.json --goals disk --target 0.9", 0, "disk: imbalance 100.00% -> 88.89%"),
        ("snapshot.json --goals speed", 2, "the goals are ingress, egress"),
        ("snapshot.json --target 2", 2, "such as 0.02"),
        ("snapshot.json --exclude-topic u", 2, "there is no topic \"u\""),
        ("absent.json", 1, "cannot read absent.json"),
    ] {
        let (code, _, said) = plan(directory.path(), options);
        assert!(code == expected_code && said.contains(expected), "{options}: {code}, {said}");
    }
}
