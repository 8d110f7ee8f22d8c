//! Events that follow each other, and events on a cluster that was not launched.

use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use crate::broker::free_addresses;
use crate::lab::{LOADGEN, Lab, eventually, fates, number};

const LOAD: &str = "consumerMode: assigned\nproducerRate: 100\nduration: 1s\n";
/// Stands for a lab's own way to control its brokers. Each call leaves a line in `calls`.
const CONTROL: &str = r#"
    echo "$1 $BROKER_ID $BROKER_HOST:$BROKER_PORT" >>calls
    if [ "$1" = start ]; then
        env -i ./kring serve server.properties >>log 2>&1 &
        echo $! >pid
    else
        kill -"$1" "$(cat pid)"
    fi"#;

/// One broker that a script starts and stops.
struct Scripted {
    lab: Lab,
    address: String,
}

impl Scripted {
    fn start(events: &str) -> Self {
        let (lab, [address]) =
            (Lab::with_workload(&format!("{LOAD}events: {events}")), free_addresses());
        lab.write("server.properties", format!("listeners=PLAINTEXT://{address}\nlog.dirs=data\nkring.shards=1\nkring.http.listener="));
        std::os::unix::fs::symlink(Path::new(LOADGEN).with_file_name("kring"), lab.path("kring"))
            .unwrap();
        lab.write("control", CONTROL);
        for (name, word) in [
            ("stop", "TERM"),
            ("kill", "KILL"),
            ("freeze", "STOP"),
            ("thaw", "CONT"),
            ("start", "start"),
        ] {
            lab.write(name, format!("sh control {word}"));
        }
        let scripted = Self { lab, address };
        scripted.control("start");
        eventually("the broker is ready", || {
            scripted.lab.read("log").contains("ready").then_some(())
        });
        scripted.lab.write("calls", "");
        scripted
    }

    fn control(&self, word: &str) {
        Command::new("sh").args(["control", word]).current_dir(self.lab.path("")).status().unwrap();
    }

    fn command(&self) -> String {
        let flags = ["stop", "kill", "freeze", "thaw", "start"]
            .map(|it| format!(" --{it}-command=sh<{it}"));
        format!(
            "run w.yaml --output r.json --bootstrap-server {} --allow-exec{}",
            self.address,
            flags.concat()
        )
    }

    fn calls(&self) -> String {
        self.lab.read("calls").replace(&format!(" 1 {}\n", self.address), " ")
    }
}

impl Drop for Scripted {
    fn drop(&mut self) {
        self.control("KILL");
    }
}

#[test]
fn commands_freeze_and_restart_a_running_broker_one_event_after_another() {
    let cluster = Scripted::start(
        "[{at: 200ms, freeze: {broker: 1, for: 1s}}, {after: 300ms, rolling_restart: {}}]",
    );
    cluster.lab.command(&cluster.command()).expect_health();
    assert_eq!(cluster.calls(), "STOP CONT TERM start ");
    let result = cluster.lab.json("r.json");
    let time = |field: &str| number(&result, &format!("/run/events/{field}"));
    assert!(time("1/start_s") >= time("0/end_s") + 0.3 && time("0/end_s") >= 1.2);
    assert_eq!(fates(&result)[1..], [0; 3]);
}

#[test]
fn an_interrupted_run_thaws_what_it_has_frozen() {
    let cluster = Scripted::start("[{at: 200ms, freeze: {broker: 1, for: 1h}}]");
    let mut running = cluster.lab.start(&cluster.command());
    running.await_that("the freeze", |_| cluster.calls() == "STOP ");
    running.signal(Signal::INT);
    running.finish().expect(3, "Bringing broker 1 back");
    assert_eq!(cluster.calls(), "STOP CONT ");
}

#[test]
fn an_event_that_follows_a_failed_one_is_left_out() {
    let lab = Lab::with_workload(&format!(
        "{LOAD}events: [{{at: 0s, exec: 'false'}}, {{exec: touch late}}]"
    ));
    lab.command("run w.yaml --output r.json --allow-exec")
        .expect(3, "exec touch late was left out");
    assert!(!lab.path("late").exists());
}

#[test]
fn a_running_cluster_needs_the_commands_and_the_permission() {
    let lab = Lab::with_workload(&format!("{LOAD}events: [{{at: 0s, rolling_restart: {{}}}}]"));
    let run = "run w.yaml --bootstrap-server 127.0.0.1:1";
    lab.command(run).expect(2, "--allow-exec with --stop-command and --start-command");
    lab.command(&format!("{run} --stop-command=a --start-command=b")).expect(2, "--allow-exec");
}
