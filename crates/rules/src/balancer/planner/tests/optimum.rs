//! Tiny clusters, in which every placement can be tried.

use fastrand::Rng;

use super::*;

/// Every lawful list of replicas, up to the order of the followers.
fn choices(snapshot: &Snapshot, replicas: usize, rack_limit: usize) -> Vec<Vec<BrokerId>> {
    let ids = || snapshot.brokers.iter().map(|broker| broker.id);
    let all: Vec<_> = match replicas {
        1 => ids().map(|id| vec![id]).collect(),
        _ => ids().flat_map(|a| ids().filter(move |&b| a != b).map(move |b| vec![a, b])).collect(),
    };
    all.into_iter().filter(|choice| crowding(snapshot, choice) <= rack_limit).collect()
}

/// The fewest bytes that meet the request, if the partitions from `next` on may move.
fn fewest_bytes(
    snapshot: &mut Snapshot,
    request: &Request,
    rack_limit: usize,
    next: usize,
) -> Option<u64> {
    let Some(home) = snapshot.partitions.get(next).cloned() else {
        let met = |&goal| imbalance(snapshot, goal) <= request.target + 1e-12;
        return request.goals.iter().all(met).then_some(0);
    };
    let costs =
        choices(snapshot, home.replicas.len(), rack_limit).into_iter().filter_map(|choice| {
            let copies = choice.iter().filter(|id| !home.replicas.contains(id)).count() as u64;
            snapshot.partitions[next].replicas = choice;
            Some(copies * home.size_bytes + fewest_bytes(snapshot, request, rack_limit, next + 1)?)
        });
    let fewest = costs.min();
    snapshot.partitions[next] = home;
    fewest
}

#[test]
fn no_placement_beats_the_bound_and_plans_are_near_the_best() {
    let (mut solvable, mut optimal, mut bounds, mut optima) = (0, 0, 0, 0);
    for seed in 0..48 {
        let rng = &mut Rng::with_seed(seed);
        let (racks, rack_limit) = [("aaa", 2), ("abc", 1), ("aab", 1)][rng.usize(..3)];
        let replicas: [&[i32]; 6] = [&[0], &[0], &[1], &[2], &[0, 2], &[2, 1]];
        let partitions: Vec<_> =
            (0..6).map(|_| (replicas[rng.usize(..6)], rng.u64(10..100))).collect();
        let mut snapshot = cluster(racks, &partitions);
        for entry in &mut snapshot.partitions {
            (entry.size_bytes, entry.bytes_out_per_sec) =
                (rng.u64(1_000..9_000), rng.f64() * 100.0);
        }
        let goals = ["ingress", "ingress,egress", "disk,leaders"][rng.usize(..3)];
        let request = Request { target: 0.2, ..levelling(goals) };
        let Some(fewest) = fewest_bytes(&mut snapshot, &request, rack_limit, 0) else { continue };

        let outcome = plan(&snapshot, &request).unwrap();
        assert_eq!(outcome.obstacles, [], "seed {seed}");
        assert!((outcome.bound_bytes..=outcome.bytes_copied).contains(&fewest), "seed {seed}");
        solvable += 1;
        optimal += usize::from(outcome.bytes_copied as f64 <= 1.05 * fewest as f64);
        (bounds, optima) = (bounds + outcome.bound_bytes, optima + fewest);
    }
    assert!(solvable >= 24 && optimal * 10 >= solvable * 9, "{optimal} of {solvable}");
    assert!(bounds * 4 >= optima, "the bounds, {bounds} in all, say little about {optima}");
}
