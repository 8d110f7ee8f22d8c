//! What holds for every plan.

use std::collections::HashMap;

use fastrand::Rng;

use super::skewed::{Shape, skewed};
use super::*;

/// Any racks, capacities and wishes, on a placement that may already break the rules.
fn awkward(rng: &mut Rng) -> (Snapshot, Request) {
    let brokers = if rng.u8(..8) == 0 { 15 } else { rng.usize(1..=6) };
    let shape = Shape {
        brokers,
        empty: 0,
        racks: 1,
        partitions: rng.usize(..10),
        replication_factor: rng.usize(1..=brokers.min(4)),
    };
    let mut snapshot = skewed(&shape, rng.u64(..));
    let stored = snapshot.stored_bytes() as u64;
    for broker in &mut snapshot.brokers {
        broker.rack = rng.choice([None, Some("a"), Some("b"), Some("c")]).unwrap().map(Into::into);
        broker.disk_bytes = rng.bool().then(|| 1 + rng.u64(..=2 * stored / brokers as u64));
        broker.network_in_bytes_per_sec = rng.bool().then(|| 1e9 * (0.1 + rng.f64()));
        let spare = broker.id.0 > 0;
        (broker.drained, broker.down) = (spare && rng.u8(..6) == 0, spare && rng.u8(..12) == 0);
    }
    let mut request = Request { target: [0.0, 0.02, 0.3][rng.usize(..3)], ..Request::default() };
    request.goals =
        Goal::ALL.into_iter().cycle().skip(rng.usize(..5)).take(rng.usize(1..=3)).collect();
    request.max_bytes = (rng.u8(..4) == 0).then(|| rng.u64(..=stored / 3));
    for entry in &mut snapshot.partitions {
        entry.replicas.truncate(rng.usize(1..=6));
        match rng.u8(..24) {
            0 => drop(request.excluded_topics.insert(entry.topic.clone())),
            1 | 2 => drop(request.pinned.insert((entry.topic.clone(), entry.partition))),
            3 | 4 => entry.size_bytes = 0,
            5 | 6 => entry.bytes_in_per_sec = 0.0,
            _ => {}
        }
    }
    (snapshot, request)
}

/// The least crowding of any set of that many brokers that are not drained.
fn least_crowding(snapshot: &Snapshot, replicas: usize) -> usize {
    let mut racks = HashMap::new();
    let kept = snapshot.brokers.iter().filter(|broker| !broker.drained);
    let mut ranks: Vec<usize> = kept
        .map(|broker| *racks.entry(&broker.rack).and_modify(|rank| *rank += 1).or_insert(1))
        .collect();
    ranks.sort_unstable();
    *ranks.get(replicas - 1).unwrap_or(&replicas)
}

fn assert_lawful(snapshot: &Snapshot, request: &Request, outcome: &Outcome) {
    let end = after(snapshot, &outcome.plan, usize::MAX);
    end.validate().unwrap();
    let broker = |id: &BrokerId| &snapshot.brokers[id.0 as usize];
    let (mut copied, mut broken) = (0, 0);
    for (old, new) in snapshot.partitions.iter().zip(&end.partitions) {
        let lawful = new.replicas.iter().all(|id| !broker(id).drained)
            && crowding(snapshot, &new.replicas) <= least_crowding(snapshot, new.replicas.len());
        broken += usize::from(!lawful);
        if old.replicas != new.replicas {
            assert!(lawful && new.replicas.len() == old.replicas.len());
            assert!(new.replicas.iter().all(|id| !broker(id).down));
            assert!(!request.excluded_topics.contains(&old.topic));
            assert!(!request.pinned.contains(&(old.topic.clone(), old.partition)));
            copied += old.size_bytes
                * new.replicas.iter().filter(|id| !old.replicas.contains(id)).count() as u64;
        }
    }
    assert_eq!(copied, outcome.bytes_copied);
    assert!(copied <= request.max_bytes.unwrap_or(u64::MAX));
    let admitted = outcome.obstacles.iter().map(|obstacle| match obstacle {
        Obstacle::Stuck { count, .. } => *count,
        _ => 0,
    });
    assert_eq!(admitted.sum::<usize>(), broken);

    for Broker { id, disk_bytes, .. } in &snapshot.brokers {
        let pairs = snapshot.partitions.iter().zip(&end.partitions);
        let ever =
            pairs.filter(|(old, new)| old.replicas.contains(id) || new.replicas.contains(id));
        let gains = ever.clone().any(|(old, _)| !old.replicas.contains(id) && old.size_bytes > 0);
        let peak: u64 = ever.map(|(old, _)| old.size_bytes).sum();
        assert!(!gains || disk_bytes.is_none_or(|disk| peak as f64 <= 0.9 * disk as f64));
    }
}

#[test]
fn no_plan_breaks_a_hard_rule_or_misses_its_target_in_silence() {
    let mut with_moves = 0;
    for seed in 0..96 {
        println!("seed {seed}");
        let (snapshot, request) = awkward(&mut Rng::with_seed(seed));
        let outcome = plan(&snapshot, &request).unwrap();
        assert_lawful(&snapshot, &request, &outcome);
        let met = outcome.goals.iter().all(|goal| goal.after.imbalance <= request.target + 1e-6);
        assert!(met || !outcome.obstacles.is_empty());
        assert!(!outcome.explain(1).to_string().contains("NaN"));
        with_moves += usize::from(!outcome.plan.moves.is_empty());
    }
    assert!(with_moves > 32, "only {with_moves} plans had moves");
}

#[test]
fn a_skewed_cluster_is_levelled_near_the_bound_once_and_for_all() {
    for (brokers, empty, racks, replication_factor) in [(4, 0, 1, 1), (6, 0, 3, 3), (5, 1, 1, 2)] {
        let snapshot =
            skewed(&Shape { brokers, empty, racks, partitions: 120, replication_factor }, 1);
        let request = Request::default();
        let outcome = plan(&snapshot, &request).unwrap();
        assert_lawful(&snapshot, &request, &outcome);
        assert!(
            outcome.bytes_copied as f64 <= 1.2 * outcome.bound_bytes as f64,
            "{}",
            outcome.explain(1)
        );

        let end = after(&snapshot, &outcome.plan, usize::MAX);
        assert!(request.goals.iter().all(|&goal| imbalance(&end, goal) <= 0.02));
        assert_eq!(plan(&end, &request).unwrap().plan.moves, []);
    }
}

#[test]
fn every_move_of_a_plan_leaves_the_cluster_no_worse() {
    let snapshot =
        skewed(&Shape { brokers: 5, empty: 0, racks: 1, partitions: 80, replication_factor: 2 }, 2);
    let levelled = plan(&snapshot, &levelling("ingress")).unwrap().plan;
    let steps = (0..=levelled.moves.len()).map(|moves| after(&snapshot, &levelled, moves));
    let imbalances: Vec<_> = steps.map(|step| imbalance(&step, Goal::INGRESS)).collect();
    assert!(imbalances.len() > 3 && imbalances.is_sorted_by(|a, b| a >= b), "{imbalances:?}");
    assert_eq!(plan(&snapshot, &levelling("ingress")).unwrap().plan, levelled, "plans repeat");
}
