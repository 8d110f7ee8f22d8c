//! `kring check-config`, run as a user runs it, and the settings that are made at run time.

mod conformance;
mod run_time;
pub mod steps;
mod stores;
mod topics;

use std::fs;

use crate::harness::{Broker, Finished, Program, scratch_directory};

const SINGLE_NODE: &str = "process.roles=broker,controller\n\
                           node.id=4\n\
                           listeners=PLAINTEXT://127.0.0.1:19092,CONTROLLER://127.0.0.1:19093\n\
                           controller.listener.names=CONTROLLER\n\
                           controller.quorum.voters=4@127.0.0.1:19093\n\
                           log.dirs=data\n\
                           log.retention.hours=2\n\
                           ssl.key.password=hunter2\n";

fn check(file: impl AsRef<[u8]>, arguments: &[&str]) -> Finished {
    let directory = scratch_directory();
    fs::write(directory.path().join("server.properties"), file).unwrap();
    let command = Program::kring().current_dir(directory.path()).arg("check-config");
    let finished = command.args(arguments).finish();
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1, "checking creates nothing");
    finished
}

#[track_caller]
fn assert_prints(finished: &Finished, lines: &[&str]) {
    assert_eq!(finished.status.code(), Some(0), "{}", finished.stderr);
    for line in lines {
        assert!(finished.stdout.lines().any(|it| it == *line), "{line}: {}", finished.stdout);
    }
}

#[track_caller]
fn assert_refuses(finished: &Finished, message: &str) {
    assert_eq!((finished.status.code(), finished.stdout.as_str()), (Some(2), ""));
    assert!(finished.stderr.contains(message), "{}", finished.stderr);
}

#[test]
fn without_a_file_the_defaults_are_printed_in_order() {
    let finished = check("", &[]);
    assert_prints(&finished, &["listeners=PLAINTEXT://127.0.0.1:9092", "log.dirs=./kring-data"]);
    assert!(finished.stdout.lines().map(|line| line.split_once('=').unwrap().0).is_sorted());
    assert_eq!(finished.stderr, "");
}

#[test]
fn a_file_for_one_kraft_node_passes_and_keeps_its_secret() {
    let arguments = ["server.properties", "--override", "node.id=4", "--override=kring.shards=3"];
    let finished = check(SINGLE_NODE, &arguments);
    let listeners = "listeners=PLAINTEXT://127.0.0.1:19092,CONTROLLER://127.0.0.1:19093";
    assert_prints(&finished, &[listeners, "log.retention.ms=7200000", "kring.shards=3"]);
    assert!(finished.stderr.contains("server.properties, line 8: ssl.key.password has no effect"));
    assert_eq!(finished.stderr.lines().count(), 1, "{}", finished.stderr);
    assert!(!(finished.stdout + &finished.stderr).contains("hunter2"));
}

#[test]
fn a_file_that_leaves_the_data_in_tmp_gets_a_warning() {
    let finished = check("node.id=4", &["server.properties"]);
    assert_prints(&finished, &["log.dirs=/tmp/kafka-logs"]);
    assert!(finished.stderr.contains("log.dirs is not set"), "{}", finished.stderr);
    assert_eq!(check("log.dir=data", &["server.properties"]).stderr, "");
}

#[test]
fn a_misspelt_directory_is_not_taken_for_cordoned() {
    let finished = check("log.dirs=one,two\ncordoned.log.dirs=one/,tow", &["server.properties"]);
    assert_refuses(&finished, "cordoned.log.dirs names tow, which log.dirs lacks");
}

#[test]
fn every_way_of_saving_a_file_gives_the_same_settings() {
    let expected = check(SINGLE_NODE, &["server.properties"]);
    assert_prints(&expected, &["node.id=4"]);
    let windows = format!("\u{feff}{}", SINGLE_NODE.replace('\n', " \r\n").replace('=', " = "));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let continued = SINGLE_NODE.replace(',', ",\\\n    ").replace("://", "\\://");
    for file in [windows.into_bytes(), utf16, continued.into_bytes()] {
        assert_eq!(check(file, &["server.properties"]).stdout, expected.stdout);
    }
}

#[test]
fn a_bad_setting_exits_2_with_one_message() {
    let finished = check(format!("{SINGLE_NODE}num.partitions=many"), &["server.properties"]);
    assert_refuses(&finished, "server.properties, line 9: num.partitions must be a whole number");
    assert_eq!(finished.stderr.lines().count(), 1, "{}", finished.stderr);
    assert_refuses(&check("", &["--override", "kring.shards=0"]), "--override: kring.shards must");
    assert_refuses(&check("", &["--override", "kring.shards"]), "must be written as KEY=VALUE");
}

#[test]
fn every_mistake_of_a_file_is_in_one_message() {
    let file = SINGLE_NODE.replace("4@", "5@").replace("hours=2", "hours=two");
    let finished = check(file + "num.partitions=many", &["server.properties"]);
    assert_refuses(&finished, "line 5: controller.quorum.voters must have this node's id 4");
    assert_refuses(&finished, "line 7: log.retention.hours must be");
    assert_refuses(&finished, "line 9: num.partitions must be");
}

#[test]
fn what_is_not_a_properties_file_exits_2() {
    assert_refuses(&check("", &["absent"]), "cannot read absent: No such file");
    assert_refuses(&check("", &["."]), "cannot read .: Is a directory");
    assert_refuses(&check([0; 64], &["server.properties"]), "line 1: this line is not text");
    assert_refuses(&check(vec![b'#'; 9 << 20], &["server.properties"]), "at most 8 MiB");
}

#[test]
fn a_broker_takes_settings_from_the_variables_of_kafkas_container_image() {
    let mut broker = Broker::new(&[]);
    let variables = [
        ("KAFKA_NODE_ID", "12"),
        ("KAFKA_PROCESS_ROLES", "broker,controller"),
        ("KAFKA_NUM_PARTITIONS", "3"),
        ("KAFKA_HOME", "/opt/kafka"),
        ("KAFKA_HEAP_OPTS", "-Xmx1G"),
    ];
    variables.iter().for_each(|(name, value)| broker.set_env(name, value));
    broker.restart();
    broker.client().create_topic("wide", -1, 1, &[]);
    let metadata = broker.client().metadata(&["wide"]);
    assert_eq!((metadata.brokers[0].node_id.0, metadata.topics[0].partitions.len()), (12, 3));
    let log = broker.log();
    assert!(log.contains("KAFKA_PROCESS_ROLES: process.roles has no effect"), "{log}");
    assert!(!log.contains("KAFKA_H"), "{log}");
}
