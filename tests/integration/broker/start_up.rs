//! What stops a start, and that it leaves everything as it was.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use crate::harness::{Batch, Broker, Program, contents};
use crate::storage::rig::edit;

#[track_caller]
fn assert_refused(broker: &Broker, directory: &Path, reason: &str) {
    let before = contents(directory);
    let finished = broker.program().finish();
    assert_eq!(finished.status.code(), Some(1));
    let message = finished.stderr.lines().last().unwrap();
    assert!(message.starts_with("kring: ") && message.contains(reason), "{message}");
    assert!(contents(directory) == before, "the directory was changed");
}

fn stopped_with_a_topic() -> Broker {
    let mut broker = Broker::start(&[]);
    let topic = broker.client().new_topic(1, &[]);
    broker.client().produce(&topic, 0, &Batch::of(["a"]));
    broker.stop();
    broker
}

#[test]
fn a_taken_port_is_refused_before_a_directory_is_made() {
    let broker = Broker::new(&[]);
    let _taken = TcpListener::bind(broker.address()).unwrap();
    assert_refused(&broker, &broker.log_dir(), &format!("cannot listen on {}", broker.address()));
    assert!(!broker.log_dir().exists());
}

#[test]
fn a_directory_in_use_is_refused() {
    let first = Broker::start(&[]);
    let second = Broker::new(&[&format!("log.dirs={}", first.log_dir().display())]);
    assert_refused(&second, &first.log_dir(), "is locked by another process");
}

#[test]
fn a_directory_that_kafka_has_only_formatted_is_taken_and_one_that_it_has_used_is_refused() {
    const CLUSTER: &str = "MkU3OEVBNTcwNTJENDM2Qg";
    let formatted = || {
        let broker = Broker::new(&[]);
        fs::create_dir(broker.log_dir()).unwrap();
        let identity = format!("version=1\ncluster.id={CLUSTER}\nnode.id=1\n");
        fs::write(broker.log_dir().join("meta.properties"), identity).unwrap();
        broker
    };
    let segment = format!("orders-0/{:020}.log", 0);
    for file in ["recovery-point-offset-checkpoint", &segment] {
        let broker = formatted();
        let path = broker.log_dir().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "0\n0\n").unwrap();
        assert_refused(&broker, &broker.log_dir(), "was written by Apache Kafka");
    }
    let mut broker = formatted();
    for _ in 0..2 {
        broker.restart();
        assert_eq!(broker.client().metadata(&[]).cluster_id.as_deref(), Some(CLUSTER));
    }
}

#[test]
fn a_directory_of_another_broker_or_cluster_or_format_is_refused() {
    let (mut broker, other) = (stopped_with_a_topic(), stopped_with_a_topic());
    let (directory, identity) = (broker.log_dir(), broker.log_dir().join("meta.properties"));
    let original = fs::read_to_string(&identity).unwrap();
    fs::write(&identity, original.replace("kring.format.version=3", "kring.format.version=4"))
        .unwrap();
    assert_refused(&broker, &directory, "needs a newer kring");
    fs::remove_file(&identity).unwrap();
    assert_refused(&broker, &directory, "holds logs but no meta.properties");
    fs::write(&identity, original).unwrap();

    broker.set(&format!("log.dirs={},{}", directory.display(), other.log_dir().display()));
    assert_refused(&broker, &other.log_dir(), "belongs to cluster");
    broker.set("node.id=77");
    assert_refused(&broker, &directory, "not to broker 77");
}

#[test]
fn logs_are_kept_when_the_metadata_store_is_missing() {
    let broker = stopped_with_a_topic();
    fs::remove_file(broker.log_dir().join("metadata.redb")).unwrap();
    assert_refused(&broker, &broker.log_dir(), "metadata.redb");
}

#[test]
fn logs_are_kept_when_the_metadata_store_is_damaged() {
    let flip_names: fn(&mut Vec<u8>) = |file| {
        let names = (0..file.len()).filter(|&at| file[at..].starts_with(b"\"topic-"));
        names.collect::<Vec<_>>().into_iter().for_each(|at| file[at + 1] ^= 1);
    };
    for harm in [flip_names, |file| file.truncate(file.len() / 2), Vec::clear] {
        let broker = stopped_with_a_topic();
        edit(&broker.log_dir().join("metadata.redb"), harm);
        let log = contents(&broker.log_dir()).into_keys().find(|path| path.is_dir());
        assert_refused(&broker, &log.unwrap(), "metadata");
    }
}

#[test]
fn too_little_locked_memory_is_named_with_its_remedy() {
    let broker = Broker::new(&[]);
    let limited = Program::new("sh", "sh").args([
        "-c",
        r#"ulimit -l 64 && exec "$@""#,
        "sh",
        env!("CARGO_BIN_EXE_kring"),
    ]);
    let finished = limited
        .args(["serve", "--override", &format!("log.dirs={}", broker.log_dir().display())])
        .finish();
    assert_eq!((finished.status.code(), finished.stderr.lines().count()), (Some(1), 1));
    assert!(
        finished.stderr.contains("io_uring is unavailable")
            && finished.stderr.contains("ulimit -l")
    );
}

#[test]
fn the_log_commands_read_what_a_broker_stored() {
    let broker = stopped_with_a_topic();
    let log = |verb: &str| Program::kring().args(["log", verb]).arg(broker.log_dir()).finish();
    assert!(log("verify").status.success());
    assert!(log("dump").stdout.contains("00000000000000000000.log"));

    let (segment, mut bytes) = contents(&broker.log_dir())
        .into_iter()
        .find(|(path, _)| path.ends_with("00000000000000000000.log"))
        .unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(segment, bytes).unwrap();
    assert_eq!(log("verify").status.code(), Some(1));
}

#[test]
fn logs_can_be_json() {
    let mut broker = Broker::new(&[]);
    broker.set_env("KRING_LOG_FORMAT", "json");
    broker.restart();
    broker.stop();
    let events: Vec<serde_json::Value> =
        broker.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(events.iter().any(|event| event["message"] == "ready" && event["shards"] == 2));
}
