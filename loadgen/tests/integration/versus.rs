//! The scripts of `benches/`, too briefly for their figures to mean anything.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::lab::{Finished, LOADGEN, Lab, number};

fn bench(lab: &Lab, script: &str, arguments: &str) -> Finished {
    let mut command =
        Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../benches").join(script));
    let kring = Path::new(LOADGEN).with_file_name("kring").display().to_string();
    command.args(arguments.split(' ').map(|word| word.replace("KRING", &kring)));
    let output = command.args(["--data-dir=.", "--loadgen", LOADGEN]).current_dir(lab.path(""));
    let output = output.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    Finished { code: output.status.code(), output: text }
}

fn versus(lab: &Lab, arguments: &str) -> Finished {
    bench(lab, "versus-kafka", &format!("{arguments} --results=. --file-system=host --kring=KRING"))
}

fn row(lab: &Lab, measurement: &str, name: &str) -> Value {
    let table = lab.json("table.json");
    let mut rows = table["rows"].as_array().unwrap().iter();
    let is_it = |figure: &Value| figure["measurement"] == measurement && figure["name"] == name;
    rows.find(|row| is_it(&row["figure"])).unwrap().clone()
}

fn outcomes(lab: &Lab, measurement: &str, name: &str) -> Value {
    let row = row(lab, measurement, name);
    let verdicts = row["verdicts"].as_array().unwrap().iter();
    verdicts.map(|verdict| json!([verdict["value"], verdict["outcome"]])).collect()
}

fn store(lab: &Lab, name: &str, format: u32, started: &str, samples: Value) {
    let setup = json!({"version": "v", "command": "c", "machine": "m"});
    let series = json!({"format": format, "started": started, "setup": setup, "samples": samples});
    lab.write(&format!("{name}.json"), series.to_string());
}

#[test]
fn kring_its_baseline_and_the_floor_are_measured_in_turns_and_not_again_on_resuming() {
    let lab = Lab::new();
    let arguments = "small small-steady --only kring --only baseline --only floor --baseline=KRING \
                     --seconds 0.5 --scale 0.1";
    versus(&lab, arguments).expect(0, "small-steady on floor");
    let sides = &row(&lab, "small", "records_per_request")["sides"];
    for side in ["kring", "baseline", "floor"] {
        assert!(number(sides, &format!("/{side}/median")) > 0.0);
    }
    let floor = &lab.json("runs/small-steady.floor.1.json")["measured"];
    assert_eq!((&floor["acked"], &floor["delivered"]), (&json!(100), &json!(100)));
    assert!(lab.read("report.html").contains("small-steady"));

    std::fs::remove_file(lab.path("small.baseline.json")).unwrap();
    let resumed = versus(&lab, &format!("{arguments} --resume"));
    resumed.expect(0, "small on baseline");
    assert_eq!(resumed.output.matches(" s  small").count(), 1, "{}", resumed.output);
}

#[cfg(feature = "peers")]
#[test]
fn kafka_is_warmed_up_and_tuned_and_its_compilers_are_shown_apart() {
    let lab = Lab::new();
    versus(&lab, "small --quick --only kafka --seconds 1 --warmup-limit 1")
        .expect(0, "Kafka was still improving");
    assert!(lab.read("table.md").contains("I/O threads in small"));
    let figures = &row(&lab, "small", "cpu_us_per_record")["sides"]["kafka"]["figures"];
    assert!((0.0..1.0).contains(&number(figures, "/compiler_share")));
    let result = lab.json("runs/small.kafka.1.json");
    let broker = &result["run"]["launched"]["processes"][0];
    let serving = number(broker, "/cpu_seconds") - number(broker, "/compiler_cpu_seconds");
    let shown = number(figures, "/cpu_us_per_record") * number(figures, "/rate") / 1e6;
    assert!((shown * number(figures, "/seconds") - serving).abs() < 1e-6);
}

#[test]
fn verdicts_say_what_weakens_them() {
    let lab = Lab::new();
    let sample = |variant, figures: Value| json!({"variant": variant, "figures": figures});
    let cost = |variant, rate: f64, cost: f64| {
        sample(variant, json!({"rate": rate, "p50_ms": 1, "cpu_s_per_gb": cost}))
    };
    let costs = [0.1, 0.7, 0.8].map(|it| cost("kring", 9.0, it));
    store(&lab, "bulk.kring", 2, "today", json!(costs));
    store(&lab, "bulk.floor", 2, "today", json!([cost("floor", 5.0, 0.7)]));
    let kafkas = json!([cost("kafka", 9.0, 2.0), cost("kafka-tuned", 9.0, 1.0)]);
    store(&lab, "bulk.kafka", 1, "yesterday", kafkas);
    for (name, rate) in [("sync", 15.0), ("keyed", 25.0)] {
        let capped = json!({"variant": "kring", "figures": {"rate": rate}, "cap": "the generator"});
        store(&lab, &format!("{name}.kring"), 2, "today", json!([capped]));
        let kafka = json!([sample("kafka", json!({"rate": 10}))]);
        store(&lab, &format!("{name}.kafka"), 2, "today", kafka);
    }
    let finished = versus(&lab, "--table");
    finished.expect(0, "different invocations, of today and yesterday");
    finished.expect(0, "by an earlier method");
    assert_eq!(
        outcomes(&lab, "bulk", "cpu_s_per_gb"),
        json!([[0.7, "missed"], [1.0, "cannot tell"]])
    );
    assert_eq!(outcomes(&lab, "sync", "rate"), json!([[1.5, "capped"]]));
    assert_eq!(outcomes(&lab, "keyed", "rate"), json!([[2.5, "met"]]));
}

#[test]
fn only_runs_of_thirty_seconds_are_published() {
    let lab = Lab::new();
    let page = "Before\n<!-- versus-kafka -->\nold\n<!-- /versus-kafka -->\nAfter\n";
    lab.write("docs/page.md", page);
    let publish = |seconds: f64| {
        let sample = json!({"variant": "kring", "figures": {"rate": 4321, "seconds": seconds}});
        store(&lab, "sync.kring", 2, "today", json!([sample]));
        versus(&lab, "--table --publish docs/page.md")
    };
    publish(29.0).expect(1, "lasted under 30 s");
    assert_eq!(lab.read("docs/page.md"), page);
    publish(30.0).expect(0, "4,320");
    let published = lab.read("docs/page.md");
    assert!(published.starts_with("Before") && published.ends_with("After\n"));
    assert!(published.contains("| 4,320 |") && !published.contains("old"));
    assert!(lab.read("docs/latency.svg").starts_with("<svg"));
}

#[test]
fn the_soak_reaches_its_verdicts_and_leaves_nothing_behind() {
    let lab = Lab::new();
    // So short a run gives retention no time, and so misses.
    bench(&lab, "soak", "--seconds 2 --binary=KRING").expect(1, "topics and groups came and went");
    assert_eq!(lab.path("").read_dir().unwrap().count(), 0);
}
