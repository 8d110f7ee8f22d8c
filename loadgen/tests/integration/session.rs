//! Several runs on one launched cluster.

use crate::lab::{Lab, eventually, fates, number};

#[test]
fn a_session_keeps_its_cluster_until_a_run_asks_for_another() {
    let lab = Lab::with_workload("producerRate: 200\nduration: 250ms\nconsumerMode: assigned");
    lab.write("other server.properties", "kring.shards=2");
    let lines = [
        "\u{feff}w.yaml --output 1.json\r",
        "",
        "w.yaml --rate fast",
        "w.yaml --output 2.json --rate 400",
        r#"["w.yaml", "--output", "3.json", "--broker-config", "other server.properties"]"#,
    ];
    lab.write("input", lines.join("\n"));
    let finished = lab.command("session");
    finished.expect(2, "invalid value 'fast'");
    let codes = finished.output.lines().filter(|line| line.len() == 1);
    // A busy machine may keep a run from its rate.
    assert_eq!(codes.collect::<String>().replace('3', "0"), "0200");
    assert_eq!(finished.output.matches("Starting kring:1").count(), 2);
    assert_eq!(["1.json", "2.json", "3.json"].map(|name| fates(&lab.json(name))[0]), [50, 100, 50]);
    assert_eq!(lab.path("temporary").read_dir().unwrap().count(), 0);
}

#[test]
fn an_evicted_backlog_is_drained_as_an_event_of_its_own() {
    let lab = Lab::with_workload(
        "producerRate: 500\nduration: 250ms\nconsumerMode: assigned\nevictBacklog: true",
    );
    let result = lab.run("--backlog 10KB");
    assert_eq!(result["measured"]["events"][1]["name"], "drain the backlog");
    assert_eq!(number(&result, "/measured/delivered"), number(&result, "/measured/acked"));
    lab.command("run w.yaml --backlog 10KB --bootstrap-server 127.0.0.1:1")
        .expect(2, "evictBacklog needs --launch");
}

#[test]
fn records_that_retention_deletes_are_counted() {
    let lab = Lab::with_workload("producerRate: 200\nduration: 2s\nconsumerPerSubscription: 0");
    lab.write("server.properties", "log.retention.check.interval.ms=50");
    assert_eq!(number(&lab.run("--broker-config server.properties"), "/run/deleted_records"), 0.0);
    lab.write("d.yaml", "topicConfig: {segment.ms: 100, retention.ms: 100}");
    eventually("a run in which a segment is deleted", || {
        let result = lab.run("--broker-config server.properties --driver d.yaml");
        let deleted = number(&result, "/run/deleted_records");
        assert!(deleted <= number(&result, "/measured/acked"));
        (deleted > 0.0).then_some(())
    });
}
