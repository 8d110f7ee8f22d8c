//! Several values, several targets, and one report.

use rustix::process::Signal;
use serde_json::json;

use crate::broker::Broker;
use crate::lab::{Lab, number};

const SHORT: &str = "consumerMode: assigned\nproducerRate: 100\nduration: 300ms";

#[test]
fn each_kind_of_key_takes_effect_and_has_its_column() {
    let lab = Lab::with_workload(SHORT);
    let result = lab.run(
        "--sweep rate=50,100 --sweep producer.linger.ms=7 --sweep consumer.fetch.min.bytes=2 \
         --sweep topic.retention.ms=7654321 --sweep broker.num.partitions=3 --sweep replicationFactor=1 \
         --label <b>new --html r.html",
    );
    assert_eq!(
        (&result["run"]["varied"]["rate"], &result["run"]["label"]),
        (&json!("50"), &json!("<b>new"))
    );
    let offered =
        [&result, &lab.json("r-2.json")].map(|it| number(it, "/measured/offered_per_sec"));
    assert_eq!(offered.map(f64::round), [50.0, 100.0]);
    for key in ["producer.linger.ms", "consumer.fetch.min.bytes", "topic.retention.ms"] {
        assert_eq!(result["run"]["settings"][key], result["run"]["varied"][key], "{key}");
    }
    assert_eq!(result["run"]["brokers"]["1"]["settings"]["num.partitions"], "3");
    let page = lab.read("r.html");
    assert!(page.contains("<th>rate</th>") && page.contains("p99 against load"));
    assert!(page.contains("2. &lt;b&gt;new: ") && !page.contains("<b>"));
}

#[test]
fn a_key_that_would_not_be_in_force_is_refused_before_anything_runs() {
    let lab = Lab::with_workload(SHORT);
    for (flags, expected) in [
        (
            "partitions=1,2",
            "--sweep: unknown field \"partitions\"; did you mean partitionsPerTopic?",
        ),
        ("producer.lingr.ms=1,2", "did you mean linger.ms?"),
        ("producer.acks=1,2", "--sweep: acks=\"2\" is not supported"),
        ("messageSize=100,x", "--sweep: messageSize is \"x\""),
        ("consumer.group.id=a,b", "consumer.group.id changes nothing"),
        ("testDurationMinutes=1,2", "testDurationMinutes changes nothing"),
        ("producer.compression.gzip.level=1,9", "level changes nothing"),
        ("replicationFactor=1,3", "needs as many brokers"),
        ("rate=1,2 --html r-2.json", "--html would overwrite a result"),
        ("rate=1 --rate 5", "--rate would override producerRate"),
        ("broker.log.dirs=a,b", "the launch decides broker.log.dirs"),
        ("broker.num.partitions=1 --bootstrap-server 127.0.0.1:1", "every target to be launched"),
    ] {
        lab.command(&format!("run w.yaml --output r.json --sweep {flags}")).expect(2, expected);
    }
    assert!(!lab.path("r.json").exists());
}

#[test]
fn a_resumed_sweep_replaces_only_a_result_that_was_cut_short() {
    let (lab, resume) = (Lab::with_workload(SHORT), "run w.yaml --output r.json --resume");
    lab.write("r.json", r#"{"mine": 1}"#);
    lab.command(resume).expect(2, "cannot resume: r.json is not a result");
    lab.write("r.json", r#"{"measured": {"#);
    lab.command(resume).expect_health();

    let mut result = lab.json("r.json");
    result["run"]["launched"]["build"] = "another".into();
    lab.write("r.json", result.to_string());
    lab.command(resume).expect(2, "another run, build or machine");
}

#[test]
fn an_interrupted_sweep_on_two_targets_is_resumed_where_it_stopped() {
    let broker = Broker::start();
    // The second run waits for as long as there is a file that says so.
    let lab = Lab::with_workload(&format!(
        "{SHORT}\nevents: [{{at: 0s, exec: 'while [ -e r.json -a -e hold ]; do touch held; sleep 1; done'}}]"
    ));
    lab.write("hold", "");
    let command = format!(
        "run w.yaml --allow-exec --launch kring:1 {} --sweep messageSize=50,60 --output r.json --html r.html",
        broker.flag()
    );
    let mut running = lab.start(&command);
    running.await_that("the second run", |_| lab.path("held").exists());
    running.signal(Signal::INT);
    running.finish().expect(3, "To go on, run the same command with --output r.json --resume");

    std::fs::remove_file(lab.path("hold")).unwrap();
    let first = lab.read("r.json");
    lab.command(&format!("{command} --resume --label other"))
        .expect(2, "r.json is the result of another run");
    let resumed = lab.command(&format!("{command} --resume"));
    resumed.expect_health();
    assert!(
        resumed.output.contains("Run 3 of 4: kring:1, messageSize=60; about "),
        "{}",
        resumed.output
    );
    assert_eq!(lab.read("r.json"), first);
    let runs = ["r-2.json", "r-4.json"].map(|name| lab.json(name)["run"].take());
    assert!(runs.iter().all(|run| run["target"] == broker.address && run["doubts"] == json!([])));
    let page = lab.read("r.html");
    assert!(page.contains("p99 against messageSize") && page.contains("kring:1 end-to-end"));
}

#[test]
fn compare_takes_only_the_difference_that_it_is_told_of() {
    let lab = Lab::new();
    let mut result: serde_json::Value = serde_json::from_str(crate::results::FORMAT_1[0]).unwrap();
    lab.write("a.json", result.to_string());
    result["run"]["settings"]["workload.partitions"] = "9".into();
    result["run"]["settings"]["producer.linger.ms"] = "9".into();
    lab.write("b.json", result.to_string());
    let compare =
        |more: &str| lab.command(&format!("compare --baseline a.json --candidate {more}"));
    compare("b.json --differs producer.linger.ms").expect(3, "workload.partitions is 2 in one");
    compare("b.json --differs producer.linger.ms,partitionsPerTopic").expect(0, "pass");
    compare("b.json --differs linger.ms").expect(2, "no setting \"linger.ms\"");
    compare("a.json b.json --differs producer.linger.ms,partitionsPerTopic")
        .expect(3, "cannot compare b.json");
}
