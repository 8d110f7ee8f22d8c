//! Plans that the controller carries out.

use super::super::replicas::{NO_FENCING_BY_TIME, identical_logs, roles, stored_bytes, topic_on};
use super::super::writer::Writer;
use super::*;
use crate::harness::{Cluster, eventually};

fn start_cluster() -> Cluster {
    Cluster::start(3, &[&NO_FENCING_BY_TIME[..], &[SHORT_WINDOW]].concat())
}

/// Until the records that filled the topic have left the window, a low throttle is refused.
pub fn wait_until_idle(client: &Client) {
    eventually("nothing is produced", || {
        let snapshot: Value = serde_json::from_str(&balance(client, "snapshot").run()).unwrap();
        let is_idle = |it: &Value| it["size_bytes"] != 0 && it["bytes_in_per_sec"] == 0.0;
        snapshot["partitions"].as_array().unwrap().iter().all(is_idle)
    });
}

#[test]
fn a_plan_outlives_its_controller_and_obeys_an_operators_lower_throttle() {
    let mut cluster = start_cluster();
    let ([controller, from, to], client) = (roles(&cluster), cluster.client());
    let held = topic_on(&cluster, &[from], &[("follower.replication.throttled.replicas", "*")]);
    let (written, led) = (topic_on(&cluster, &[from], &[]), topic_on(&cluster, &[from, to], &[]));
    set(&client, BROKER, ALL_BROKERS, OPERATORS_RATE, "1");
    fill(&client, &held, 0, 10);
    let writer = Writer::start(&cluster, &written, 1);
    let plan =
        PlanFile::of(&[entry(&led, &[to, from]), entry(&held, &[to]), entry(&written, &[to])]);
    let mut apply = plan.apply(&client, 1 << 30).spawn();
    wait_for_status(&client, &format!("{}-0: [{from}] to [{to}]", held.name));

    cluster.broker(controller).kill();
    wait_for_status(&client, "The plan is running");
    set(&client, BROKER, ALL_BROKERS, OPERATORS_RATE, "7000000");
    assert!(apply.wait().success());
    assert!(apply.stdout().contains("has finished: 3 of 3 moves done"), "{}", apply.stdout());
    wait_for_placement(&client, &led, &[to, from]);
    wait_for_placement(&client, &held, &[to]);
    assert_eq!(identical_logs(&cluster, &held, 0, &[to]).len(), 10);
    writer.verify(&cluster, &[to]);
    assert_eq!(Vec::from_iter(throttles(&client, &held).into_values()), ["7000000", "*"]);
}

#[test]
fn a_slow_plan_reports_a_dead_broker_and_leaves_nothing_behind_when_cancelled() {
    let mut cluster = start_cluster();
    let ([first, second, new], client) = (roles(&cluster), cluster.client());
    let topic = topic_on(&cluster, &[first, second], &[]);
    fill(&client, &topic, 0, 20);
    wait_until_idle(&client);
    let plan = PlanFile::of(&[entry(&topic, &[new, second])]);
    let mut apply = plan.apply(&client, 1_000).spawn();
    let copied = |cluster: &Cluster| stored_bytes(&cluster.brokers[new as usize], &topic, 0).len();
    eventually("the copy has begun", || copied(&cluster) > 0);
    let second_plan = plan.apply(&client, 1_000).finish();
    assert!(second_plan.stderr.contains("another plan is running"), "{}", second_plan.stderr);
    wait_for_status(&client, "[#-----");
    assert!(copied(&cluster) < 500_000, "{} bytes were copied", copied(&cluster));

    cluster.broker(new).kill();
    wait_for_status(&client, &format!("Stalled: {}-0 waits for broker {new}", topic.name));
    assert!(balance(&client, "cancel").run().contains("was cancelled: 0 of 1 moves"));
    assert_eq!(apply.wait().code(), Some(1));
    wait_for_placement(&client, &topic, &[first, second]);
    assert_eq!(balance(&client, "cancel").run(), "No plan is running.\n");

    cluster.broker(new).restart();
    eventually("the partial copy is gone", || copied(&cluster) == 0);
    plan.apply(&client, 1 << 30).run();
    assert_eq!(identical_logs(&cluster, &topic, 0, &[new, second]).len(), 20);
}

#[test]
fn without_a_plan_it_makes_one_and_then_finds_nothing_to_move() {
    let cluster = start_cluster();
    let client = cluster.client();
    let topics = [0, 0, 1].map(|broker| topic_on(&cluster, &[broker], &[]));
    let apply = || balance(&client, "apply").args(["--goals", "replicas"]).run();
    assert!(apply().contains("has finished: 1 of 1 moves done"));
    eventually("broker 2 has a replica", || {
        topics.iter().any(|it| replicas(&client, it, 0) == [2])
    });
    assert!(apply().ends_with("Nothing to move.\n"));
}

#[test]
fn a_stale_plan_and_a_hopeless_throttle_are_refused_before_anything_moves() {
    let cluster = start_cluster();
    let client = cluster.client();
    let (idle, busy) = (topic_on(&cluster, &[0], &[]), topic_on(&cluster, &[1], &[]));
    let mut stale = entry(&busy, &[2]);
    stale["from"] = json!([0]);
    let refusal = PlanFile::of(&[entry(&idle, &[1]), stale]).apply(&client, 1 << 30).finish();
    assert_eq!(refusal.status.code(), Some(1));
    assert!(refusal.stderr.contains("was on [0] and is now on [1]"), "{}", refusal.stderr);

    // The last entry is refused in any case, but only after the one before it has passed.
    let unknown = topic_on(&cluster, &[0], &[]);
    let plan = PlanFile::of(&[entry(&idle, &[1]), entry(&busy, &[2]), entry(&unknown, &[9])]);
    eventually("the throttle is refused", || {
        fill(&client, &busy, 0, 1);
        plan.apply(&client, 100).finish().stderr.contains("could never catch up")
    });
    assert_eq!(balance(&client, "status").run(), "No plan has run.\n");
    assert_eq!(replicas(&client, &idle, 0), [0]);
}
