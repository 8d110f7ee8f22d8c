use super::*;
use crate::balancer::Rates;

/// Six equal partitions, five of them on the first of two brokers.
fn lopsided() -> Snapshot {
    cluster("aa", &[(&[0], 10), (&[0], 10), (&[0], 10), (&[0], 10), (&[0], 10), (&[1], 10)])
}

fn ingress(snapshot: &Snapshot) -> Outcome {
    plan(snapshot, &levelling("ingress")).unwrap()
}

fn obstacles(outcome: &Outcome) -> String {
    outcome.obstacles.iter().map(Obstacle::to_string).collect::<Vec<_>>().join("\n")
}

fn replicas_on(snapshot: &Snapshot, outcome: &Outcome, id: i32) -> usize {
    let end = after(snapshot, &outcome.plan, usize::MAX);
    end.partitions.iter().filter(|entry| entry.replicas.contains(&BrokerId(id))).count()
}

#[test]
fn a_plan_explains_itself() {
    let outcome = ingress(&cluster("aa", &[(&[0], 3_000), (&[0], 1_000), (&[1], 2_000)]));
    let expected = "\
ingress: imbalance 50.00% -> 0.00% (target 2.00%)
  broker 0 ████████████████████   4.0 kB/s -> ███████████████·····   3.0 kB/s
  broker 1 ██████████··········   2.0 kB/s -> ███████████████·····   3.0 kB/s

  100.0 kB  t-1: 0 -> 1

Moves:         1 (replicas copied: 1, leaders changed: 1)
Bytes copied:  100.0 kB
Lower bound:   ";
    let text = outcome.explain(1_000).to_string();
    assert!(text.starts_with(expected), "{text}");
    assert!(text.ends_with("Expected time: 1m 40s at 1.0 kB/s for each broker\n"), "{text}");
}

#[test]
fn one_broker_no_traffic_and_no_partitions_need_no_moves() {
    for snapshot in
        [cluster("a", &[(&[0], 5)]), cluster("aa", &[(&[0], 0), (&[0], 0)]), cluster("ab", &[])]
    {
        let outcome = plan(&snapshot, &Request::default()).unwrap();
        assert!(outcome.explain(1).to_string().ends_with("No moves: the target is met.\n"));
    }
}

#[test]
fn egress_is_levelled_by_changing_leaders() {
    let outcome =
        plan(&cluster("ab", &[(&[0, 1], 10), (&[0, 1], 10)]), &Request::default()).unwrap();
    assert_eq!((outcome.plan.moves.len(), outcome.bytes_copied), (1, 0));
    assert_eq!(outcome.goals[1].after.imbalance, 0.0);
}

#[test]
fn what_followers_serve_is_their_egress() {
    let mut snapshot = cluster("ab", &[(&[0, 1], 10)]);
    snapshot.partitions[0].bytes_out_per_sec = 40.0;
    snapshot.partitions[0].follower_bytes_out_per_sec = 10.0;
    assert!((snapshot.imbalance(Goal::EGRESS, 0).unwrap() - 0.75).abs() < 1e-9);
}

#[test]
fn load_follows_capacity_which_a_listener_caps() {
    let mut snapshot = lopsided();
    snapshot.brokers[0].network_in_bytes_per_sec = Some(900.0);
    snapshot.brokers[0].listener_bytes_per_sec = Some(100.0);
    snapshot.brokers[1].network_in_bytes_per_sec = Some(200.0);
    assert_eq!(replicas_on(&snapshot, &ingress(&snapshot), 1), 4);
}

#[test]
fn a_huge_partition_gets_a_broker_to_itself() {
    let snapshot = cluster("aaa", &[(&[0], 100), (&[0], 10), (&[0], 10), (&[1], 10), (&[1], 10)]);
    let outcome = ingress(&snapshot);
    assert_eq!([0, 1, 2].map(|id| replicas_on(&snapshot, &outcome, id)), [1, 2, 2]);
    assert_eq!(outcome.bytes_copied, 2_000);
    assert!(obstacles(&outcome).contains("t-0 alone is 2.14 times a broker's share"));
}

#[test]
fn fewer_partitions_than_brokers_are_still_spread() {
    let outcome = ingress(&cluster("aaa", &[(&[0], 10), (&[0], 10)]));
    assert_eq!(outcome.plan.moves.len(), 1);
    assert_eq!(obstacles(&outcome), "ingress: only 2 replica(s) carry load, for 3 brokers");
}

#[test]
fn uneven_racks_are_levelled_within_themselves() {
    let outcome = ingress(&cluster("abb", &[(&[0, 1], 10), (&[0, 1], 10)]));
    assert_eq!(outcome.goals[0].after.imbalance, 0.5);
    assert!(obstacles(&outcome).contains("rack a at 1.50 times their share"));
}

#[test]
fn a_crowded_rack_is_repaired_even_without_traffic() {
    let outcome = ingress(&cluster("aab", &[(&[1, 0], 0)]));
    assert_eq!(outcome.plan.moves[0].replicas, [BrokerId(1), BrokerId(2)]);
}

#[test]
fn a_drained_broker_is_emptied_if_enough_others_remain() {
    let request = Request { drain: [BrokerId(2)].into(), ..Request::default() };
    let snapshot = cluster("abc", &[(&[2], 10), (&[2, 0], 10), (&[0, 1, 2], 10)]);
    let outcome = plan(&snapshot, &request).unwrap();
    assert_eq!(replicas_on(&snapshot, &outcome, 2), 1);
    assert!(obstacles(&outcome).contains("t-2, stay on a drained broker or crowd a rack: too few"));
}

#[test]
fn a_budget_buys_the_moves_that_help_most() {
    let mut snapshot = lopsided();
    snapshot.partitions[3].size_bytes = 400;
    let request = Request { max_bytes: Some(1_200), ..levelling("ingress") };
    let outcome = plan(&snapshot, &request).unwrap();
    assert_eq!((outcome.plan.moves.len(), outcome.bytes_copied), (1, 400));
    assert_eq!(outcome.obstacles, [Obstacle::Budget { budget: 1_200, wanted: 1_400 }]);
}

#[test]
fn a_full_disk_and_an_excluded_topic_are_named() {
    let request = Request { excluded_topics: ["t".into()].into(), ..levelling("ingress") };
    assert!(
        obstacles(&plan(&lopsided(), &request).unwrap()).contains("may not move put 1.67 times")
    );

    let mut snapshot = lopsided();
    snapshot.brokers[1].disk_bytes = Some(2_500);
    let outcome = ingress(&snapshot);
    assert_eq!(outcome.plan.moves.len(), 1);
    assert!(obstacles(&outcome).contains("broker 1 has no room"));
}

#[test]
fn a_plan_that_gains_too_little_for_its_cost_is_empty() {
    let mut snapshot = cluster("aa", &[(&[0], 1_000), (&[0], 12), (&[1], 988)]);
    assert_eq!(ingress(&snapshot).plan.moves.len(), 1);
    snapshot.partitions.iter_mut().for_each(|entry| entry.size_bytes = 1_000);
    let outcome = ingress(&snapshot);
    assert_eq!(outcome.plan.moves, []);
    assert!(obstacles(&outcome).contains("gains too little for its cost"));
}

#[test]
fn a_plan_must_help_in_the_other_windows() {
    for (rate_elsewhere, moves, expected) in
        [(12.0, 2, vec![]), (50.0, 0, vec![Obstacle::OtherWindow { window: 1 }])]
    {
        let mut snapshot = lopsided();
        let rates = Rates { bytes_in_per_sec: rate_elsewhere, bytes_out_per_sec: 0.0 };
        snapshot.partitions[5].other_windows = vec![rates];
        let outcome = ingress(&snapshot);
        assert_eq!((outcome.plan.moves.len(), outcome.obstacles), (moves, expected));
    }
}

#[test]
fn an_impossible_request_is_refused() {
    let refusal = |request| plan(&lopsided(), &request).unwrap_err().to_string();
    let draining = |ids: &[i32]| Request {
        drain: ids.iter().copied().map(BrokerId).collect(),
        ..Request::default()
    };
    assert!(refusal(Request { target: f64::NAN, ..Request::default() }).contains("below 1"));
    assert!(refusal(levelling("disk,disk")).contains("only once"));
    assert_eq!(refusal(draining(&[7])), "there is no broker 7 to drain");
    assert_eq!(refusal(draining(&[0, 1])), "every broker is drained, cordoned or down");
}

#[test]
fn a_partition_with_no_live_replica_to_copy_from_is_stuck() {
    let mut snapshot = cluster("aaa", &[(&[2], 1_000_000), (&[2, 0], 1_000_000)]);
    (snapshot.brokers[2].down, snapshot.brokers[2].drained) = (true, true);
    let outcome = plan(&snapshot, &Request::default()).unwrap();
    assert_eq!(Vec::from_iter(outcome.plan.moves.iter().map(|step| step.partition)), [1]);
    assert!(outcome.obstacles.iter().any(|it| matches!(it, Obstacle::Stuck { count: 1, .. })));
}
