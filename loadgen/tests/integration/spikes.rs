//! The report names the cause of a spike. Each fault lasts far longer than a busy machine's stalls.

use std::io::Write;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use kafka_protocol::messages::AlterClientQuotasRequest;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use rustix::process::Signal;
use serde_json::json;

use crate::broker::Broker;
use crate::lab::{Lab, Running};

const LOAD: &str = "partitionsPerTopic: 3\npartitionDistributor: UNIFORM\nprobe: true\n\
    producerRate: 200\nspikeLimit: 500ms\n";
const RUN: &str = "run w.yaml --output r.json --html r.html";
const FAULT: Duration = Duration::from_secs(3);

/// Checks the longest spike, in the result and on the page.
#[track_caller]
fn expect(lab: &Lab, running: Running, (cause, broker): (&str, Option<i32>), words: &str) {
    let output = running.finish().output;
    let result = lab.json("r.json");
    let spikes = result["measured"]["spikes"].as_array().unwrap();
    let worst = spikes.iter().max_by_key(|spike| spike["longest_us"].as_u64());
    let worst = worst.unwrap_or_else(|| panic!("there is no spike:\n{output}"));
    let seen = &result["run"]["observations"];
    assert_eq!(
        (&worst["cause"], &worst["broker"]),
        (&json!(cause), &json!(broker)),
        "{output}{seen}"
    );
    let sentence = worst["explanation"].as_str().unwrap();
    assert!(sentence.contains("records waited up to") && sentence.contains(words), "{sentence}");
    assert!(lab.read("r.html").contains(sentence) && output.contains(sentence));
}

/// A workload that says when its load has run for a second.
fn announcing() -> Lab {
    Lab::with_workload(&format!(
        "{LOAD}consumerMode: assigned\nduration: 7s\nevents: [{{at: 1s, exec: echo is $((0 + 1)) up}}]"
    ))
}

#[test]
fn a_frozen_follower_is_named() {
    let lab = Lab::with_workload(&format!(
        "{LOAD}consumerMode: assigned\nduration: 6s\nevents: [{{at: 1s, freeze: {{broker: 3, for: 3s}}}}]"
    ));
    lab.write("server.properties", "broker.session.timeout.ms=60000");
    let running = lab.start(&format!("{RUN} --launch kring:3 --broker-config server.properties"));
    expect(&lab, running, ("follower", Some(3)), "for follower 3, whose process was stopped");
}

#[test]
fn a_killed_leader_is_named() {
    let lab = Lab::with_workload(&format!(
        "{LOAD}consumerMode: assigned\nduration: 6s\nevents: [{{at: 1s, kill: {{broker: 2}}}}]"
    ));
    // The new leader may be there at once, so the clients take their time to ask for it.
    lab.write("d.yaml", "commonConfig: {retry.backoff.ms: 3000, retry.backoff.max.ms: 3000}");
    let running = lab.start(&format!("{RUN} --launch kring:3 --driver d.yaml"));
    expect(&lab, running, ("leader", Some(2)), "for a new leader in place of broker 2");
}

#[test]
fn a_group_rebalance_is_named() {
    let lab = Lab::with_workload(&format!(
        "{LOAD}consumerPerSubscription: 2\nduration: 4s\nevents: [{{at: 1s, leave: {{}}}}]"
    ));
    // The member that stays hears of it at its next heartbeat.
    lab.write_driver("", "heartbeat.interval.ms=8000");
    let running = lab.start(&format!("{RUN} --driver d.yaml"));
    expect(&lab, running, ("rebalance", Some(1)), "for their group to rebalance");
}

#[test]
fn a_quota_is_named() {
    let (lab, broker) = (announcing(), Broker::start());
    let mut running = lab.start(&format!("{RUN} --allow-exec {}", broker.flag()));
    let set_quota = |rate| {
        let entity =
            EntityData::default().with_entity_type("client-id".into()).with_entity_name(None);
        let change = OpData::default().with_key("producer_byte_rate".into()).with_value(rate);
        let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![change]);
        let reply = broker.call(&AlterClientQuotasRequest::default().with_entries(vec![entry]), 1);
        assert_eq!(reply.entries[0].error_code, 0);
    };
    running.await_text("is 1 up");
    set_quota(1000.0);
    sleep(FAULT);
    set_quota(1e9);
    expect(&lab, running, ("quota", Some(1)), "for a quota on broker 1");
}

#[test]
fn a_starved_generator_is_named() {
    let lab = announcing();
    let mut running = lab.start(&format!("{RUN} --allow-exec"));
    running.await_text("is 1 up");
    running.signal(Signal::STOP);
    sleep(FAULT);
    running.signal(Signal::CONT);
    expect(&lab, running, ("generator", None), "for the generator itself");
}

#[test]
fn a_slow_disk_is_named_by_a_broker_that_was_not_launched() {
    let lab = announcing();
    let Some(disk) = LoopDisk::mount(&lab) else { return };
    let broker = Broker::with(None, &format!("log.dirs={}", lab.path("disk/data").display()));
    let mut running =
        lab.start(&format!("{RUN} --allow-exec {} --metrics {}", broker.flag(), broker.http));
    running.await_text("is 1 up");
    // One command, so that the disk thaws whatever becomes of the test.
    disk.run("fsfreeze --freeze disk; sleep 3; fsfreeze --unfreeze disk").unwrap();
    expect(&lab, running, ("disk", Some(1)), "for the disk of broker 1");
    let usage = &lab.json("r.json")["run"]["brokers"]["1"]["usage"];
    assert!(
        usage.as_array().unwrap().iter().any(|it| it["network_bytes_per_sec"].as_f64() > Some(0.0))
    );
}

#[test]
fn a_quiet_run_has_no_spike() {
    let lab = Lab::with_workload(&format!("{}duration: 4s", LOAD.replace("500ms", "2s")));
    assert_eq!(lab.run("--launch kring:3")["measured"]["spikes"], json!([]));
}

#[test]
fn waiting_for_a_long_transaction_to_fill_is_no_spike() {
    let lab = Lab::with_workload(&format!("{LOAD}consumerMode: assigned\nduration: 6s"));
    lab.write(
        "d.yaml",
        "requestsPerTransaction: 600\nconsumerConfig: {isolation.level: read_committed}",
    );
    let result = lab.run("--driver d.yaml");
    let spikes = result["measured"]["spikes"].as_array().unwrap();
    assert!(
        spikes.iter().all(|it| !it["explanation"].to_string().contains("delivered")),
        "{spikes:?}"
    );
}

/// A real file system at `disk` in a lab.
struct LoopDisk<'a>(&'a Lab);

impl<'a> LoopDisk<'a> {
    /// Gives nothing, and says so, where this user may not mount. In CI that is a failure.
    fn mount(lab: &'a Lab) -> Option<Self> {
        let disk = Self(lab);
        let made =
            disk.run("truncate -s 256M image; mkfs.ext4 -q image; mkdir disk; mount image disk");
        let Err(obstacle) = made else { return Some(disk) };
        assert!(std::env::var("KRING_CI").unwrap_or_default().is_empty(), "{obstacle}");
        // Unlike `eprintln!`, this is shown for a test that passes.
        _ = write!(std::io::stderr(), "A test on a slow disk is left out: {obstacle}");
        None
    }

    fn run(&self, script: &str) -> Result<(), String> {
        let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
        let done = Command::new("sh").args(["-ec", &script]).current_dir(self.0.path("")).output();
        let done = done.unwrap();
        done.status.success().then_some(()).ok_or(String::from_utf8_lossy(&done.stderr).into())
    }
}

impl Drop for LoopDisk<'_> {
    fn drop(&mut self) {
        _ = self.run("umount --lazy disk");
    }
}
