//! `apply` does the same on Apache Kafka, where it sets the throttles itself.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, BrokerId};
use rustix::process::Signal;

use super::*;
use crate::harness::{Connection, Process, Target, eventually, target_cluster, unique};

const SENDERS: &str = "leader.replication.throttled.replicas";

/// The throttle is refused for as long as the topic's filling counts as traffic.
fn start_slowly(client: &Client, plan: &PlanFile, topic: &Topic) -> Process {
    let start = || plan.apply(client, 1_000).args(["--sample", "500ms"]).spawn();
    let mut apply = start();
    eventually("the copy has begun", || {
        if !apply.is_running() {
            assert!(apply.stderr().contains("never catch up"), "{}", apply.stderr());
            apply = start();
        }
        replicas(client, topic, 0).len() == 3
    });
    apply
}

fn reassign(client: &Client, topic: &Topic, target: &[i32]) {
    let target = target.iter().copied().map(BrokerId).collect();
    let partition = ReassignablePartition::default().with_replicas(Some(target));
    let topic =
        ReassignableTopic::default().with_name(topic.wire_name()).with_partitions(vec![partition]);
    let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
    assert_eq!(client.connect().call(0, &request).responses[0].partitions[0].error_code, 0);
}

#[test]
fn an_interrupted_an_overruled_and_a_finished_plan_each_leave_only_the_operators_throttles() {
    let client = target_cluster();
    let topic = client.create_topic(&unique("topic"), 1, 2, &[]);
    let [first, second] = replicas(&client, &topic, 0)[..] else { panic!("not two replicas") };
    let new = 3 - first - second;
    let operators = BTreeMap::from([(SENDERS.to_owned(), format!("0:{first},7:7"))]);
    set(&client, TOPIC, &topic.name, SENDERS, &operators[SENDERS]);
    fill(&client, &topic, 0, 40);
    let plan = PlanFile::of(&[entry(&topic, &[new, second])]);
    let wait_for_throttles = || {
        eventually_ok("only the operator's throttles are left", || {
            let found = throttles(&client, &topic);
            (found == operators).then_some(()).ok_or(found)
        });
    };

    let mut apply = start_slowly(&client, &plan, &topic);
    // Not SIGINT, which a shell's background job inherits as ignored.
    apply.signal(Signal::TERM);
    assert!(!apply.wait().success());
    // A controller that holds the plan goes on until it is told; any other refuses this.
    balance(&client, "cancel").finish();
    wait_for_placement(&client, &topic, &[first, second]);
    wait_for_throttles();

    let mut apply = start_slowly(&client, &plan, &topic);
    reassign(&client, &topic, &[first, new]);
    assert!(apply.wait().success() && apply.stdout().contains("1 skipped"), "{}", apply.stdout());
    wait_for_placement(&client, &topic, &[first, new]);
    wait_for_throttles();

    let report = plan.apply(&client, 100_000_000).args(["--sample", "500ms"]).run();
    assert!(report.contains("has finished: 1 of 1 moves done"), "{report}");
    wait_for_placement(&client, &topic, &[new, second]);
    assert_eq!(client.batches(&topic, 0).len(), 40);
    wait_for_throttles();
}

#[test]
fn a_plans_log_dirs_move_the_replicas_that_stay_and_place_the_new_ones() {
    let cluster = Target::cluster(&["log.dirs=one,two"]);
    let client = cluster.client();
    let topic = client.create_topic(&unique("topic"), 1, 2, &[]);
    let [first, second] = replicas(&client, &topic, 0)[..] else { panic!("not two replicas") };
    let new = 3 - first - second;
    fill(&client, &topic, 0, 3);
    let broker = |id| Connection::open(&client.brokers()[&id]);
    let place_on = |id| broker(id).directory_of(&topic, 0);
    let path = |id, place: usize| broker(id).log_dirs().remove(place).0;
    let apply = |replicas: &[i32], log_dirs: &[String]| {
        let mut planned = entry(&topic, replicas);
        planned["log_dirs"] = json!(log_dirs);
        let plan = PlanFile::of(&[planned]);
        plan.apply(&client, 100_000_000).args(["--sample", "500ms"]).finish()
    };
    let is_only_in = |id, place| matches!(broker(id).logs(&topic, 0)[..], [(it, _)] if it == place);
    let (from, kept) = (place_on(first), place_on(second));

    let done = apply(&[first, second], &[path(first, 1 - from), "any".into()]);
    assert!(done.status.success(), "{}", done.stderr);
    assert!(is_only_in(first, 1 - from) && is_only_in(second, kept));

    let refused = apply(&[first, new], &[path(first, from), "/no/such".into()]);
    assert!(refused.stderr.contains("usable log directories of broker"), "{}", refused.stderr);
    assert!(is_only_in(first, 1 - from) && replicas(&client, &topic, 0) == [first, second]);

    for (arriving, place) in [(new, 1), (second, 0)] {
        let done = apply(&[first, arriving], &[path(first, place), path(arriving, place)]);
        assert!(done.stdout.contains("2 replicas are in the log directories"), "{}", done.stderr);
        assert!(is_only_in(first, place) && is_only_in(arriving, place));
    }
    assert_eq!(client.batches(&topic, 0).len(), 3);
}
