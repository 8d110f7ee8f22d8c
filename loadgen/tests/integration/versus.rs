//! `benches/versus-kafka`, on kring alone and too briefly for its figures to mean anything.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::lab::{LOADGEN, Lab};

fn rows(lab: &Lab, arguments: &str) -> Value {
    let mut command =
        Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../benches/versus-kafka"));
    command.args(arguments.split(' ')).args(["--results=.", "--data-dir=.", "--loadgen", LOADGEN]);
    command.arg("--kring").arg(Path::new(LOADGEN).with_file_name("kring"));
    let output = command.current_dir(lab.path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    lab.json("table.json")["rows"].take()
}

#[test]
fn kring_and_the_floor_are_measured_and_the_table_is_written() {
    let lab = Lab::new();
    let rows = rows(&lab, "small-steady --only kring --runs 1 --seconds 0.5 --scale 0.4");
    assert_eq!(rows[1]["other"]["variant"], "floor");
    assert!(rows[1]["ratio"].as_f64().unwrap() > 0.0);
    assert!(lab.read("report.html").contains("small-steady on kring:1"));
}

#[test]
fn verdicts_follow_the_better_kafka_and_say_what_weakens_them() {
    let lab = Lab::new();
    let store = |name: &str, started: &str, samples: Vec<Value>| {
        let setup = json!({"version": "v", "command": "c", "machine": "m"});
        let series = json!({"format": 1, "started": started, "setup": setup, "samples": samples});
        lab.write(&format!("{name}.json"), series.to_string());
    };
    let bulk = |variant, cost: f64| json!({"variant": variant, "figures": {"rate": 9, "cpu_s_per_gb": cost}});
    store("bulk.kring", "today", [0.1, 0.7, 0.8].map(|cost| bulk("kring", cost)).into());
    store("bulk.kafka", "yesterday", vec![bulk("kafka", 2.0), bulk("kafka-tuned", 1.0)]);
    let search = |variant, rate: f64, cost: f64, cap: Option<&str>| {
        vec![
            json!({"variant": variant, "figures": {"rate": rate, "cpu_us_per_record": cost}, "cap": cap}),
        ]
    };
    store("sync.kring", "today", search("kring", 15.0, 1.0, Some("the generator")));
    store("sync.kafka", "today", search("kafka", 10.0, 4.0, None));
    let rows = rows(&lab, "--table");
    let judged = rows.as_array().unwrap().iter().filter(|row| row["verdict"] != "");
    assert_eq!(
        Value::from_iter(judged.map(|row| json!([row["ratio"], row["verdict"]]))),
        json!([[0.7, "missed"], [1.5, "capped"], [0.25, "met"]])
    );
    assert!(lab.read("table.md").contains("different runs, of today and yesterday"));
}
