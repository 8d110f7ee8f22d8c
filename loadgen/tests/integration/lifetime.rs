//! What a run leaves behind, however it ends.

use std::time::{SystemTime, UNIX_EPOCH};

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::{CreateTopicsRequest, TopicName};
use rustix::process::Signal;

use crate::broker::Broker;
use crate::lab::{Lab, eventually, fates};

const ENDLESS: &str = "producerRate: 200\nduration: 1h";

fn is_running(process: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{process}/stat"))
        .is_ok_and(|status| !status.contains(") Z "))
}

#[test]
fn ctrl_c_writes_what_was_measured_and_removes_the_cluster() {
    let lab = Lab::with_workload(ENDLESS);
    let mut running = lab.start("run w.yaml --backlog 10KB --output r.json");
    // By then records have been acknowledged.
    running.await_text("drain the backlog");
    let children = running.children();
    running.signal(Signal::INT);
    running.finish().expect(3, "the run was interrupted");
    let [acked, faults @ ..] = fates(&lab.json("r.json"));
    assert!(acked > 0 && faults == [0; 3]);
    assert!(!children.is_empty() && !children.iter().any(|child| is_running(child)));
    assert_eq!(lab.path("temporary").read_dir().unwrap().count(), 0);
}

#[test]
fn a_launched_broker_does_not_outlive_a_killed_generator() {
    let lab = Lab::with_workload(ENDLESS);
    let mut running = lab.start("run w.yaml --output r.json");
    running.await_text("Offering");
    let children = running.children();
    running.signal(Signal::KILL);
    assert!(!children.is_empty());
    eventually("the broker to end", || {
        children.iter().all(|child| !is_running(child)).then_some(())
    });
}

#[test]
fn a_topic_that_the_run_did_not_create_is_left_alone() {
    let (broker, lab) =
        (Broker::start(), Lab::with_workload("topics: 2\nproducerRate: 100\nduration: 1s"));
    let start = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 3600;
    let name = format!("loadgen-{start}000-1-1");
    let topic = CreatableTopic::default()
        .with_name(TopicName(name.clone().into()))
        .with_num_partitions(1)
        .with_replication_factor(1);
    let created = broker
        .call(&CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000), 5);
    assert_eq!(created.topics[0].error_code, 0);
    lab.command(&format!("run w.yaml --start-at {start} --output r.json {}", broker.flag()))
        .expect(1, "TopicAlreadyExists");
    eventually("only the stranger's topic to be left", || {
        (broker.topics() == [name.as_str()]).then_some(())
    });
}

#[test]
fn a_failed_event_makes_the_run_invalid() {
    let lab =
        Lab::with_workload("producerRate: 100\nduration: 1s\nevents: [{at: 0s, exec: exit 7}]");
    lab.command("run w.yaml --output r.json")
        .expect(2, "w.yaml:6: exec exit 7: it runs only with --allow-exec");
    lab.command("run w.yaml --allow-exec --output r.json").expect(3, "exec exit 7 failed");
}
