mod files;
mod optimum;
mod properties;
mod scenarios;
mod skewed;

use kring_wire::ids::BrokerId;

use super::{Obstacle, Outcome, Request, plan};
use crate::balancer::{Broker, Goal, Partition, Plan, Snapshot};

/// One broker for each letter, which names its rack. Partitions of topic `t` are given by their
/// replicas and their rate in, and hold 100 seconds of it.
fn cluster(racks: &str, partitions: &[(&[i32], u64)]) -> Snapshot {
    let broker = |(rack, id): (char, _)| Broker {
        id: BrokerId(id),
        rack: Some(rack.into()),
        ..Broker::default()
    };
    let partition = |(&(replicas, rate), partition): (&(&[i32], u64), _)| Partition {
        topic: "t".to_owned(),
        partition,
        replicas: replicas.iter().copied().map(BrokerId).collect(),
        size_bytes: 100 * rate,
        bytes_in_per_sec: rate as f64,
        ..Partition::default()
    };
    Snapshot {
        estimated: false,
        brokers: racks.chars().zip(0..).map(broker).collect(),
        partitions: partitions.iter().zip(0..).map(partition).collect(),
    }
}

fn levelling(goals: &str) -> Request {
    Request {
        goals: goals.split(',').map(|name| name.parse().unwrap()).collect(),
        ..Request::default()
    }
}

/// The cluster after the first `moves` of a plan.
fn after(snapshot: &Snapshot, plan: &Plan, moves: usize) -> Snapshot {
    let mut after = snapshot.clone();
    for step in plan.moves.iter().take(moves) {
        let named =
            |entry: &&mut Partition| entry.topic == step.topic && entry.partition == step.partition;
        after.partitions.iter_mut().find(named).unwrap().replicas = step.replicas.clone();
    }
    after
}

/// Written without the planner's model, for brokers of equal capacity.
fn imbalance(snapshot: &Snapshot, goal: Goal) -> f64 {
    let mut loads = vec![0.0; snapshot.brokers.len()];
    for entry in &snapshot.partitions {
        let copies = entry.bytes_in_per_sec * (entry.replicas.len() - 1) as f64;
        for (slot, id) in entry.replicas.iter().enumerate() {
            loads[id.0 as usize] += match (goal.name, slot) {
                ("ingress", _) => entry.bytes_in_per_sec,
                ("egress", 0) => entry.bytes_out_per_sec + copies,
                ("disk", _) => entry.size_bytes as f64,
                ("replicas", _) | ("leaders", 0) => 1.0,
                _ => 0.0,
            };
        }
    }
    loads.sort_by(f64::total_cmp);
    let highest = loads[loads.len() - 1];
    if highest > 0.0 { 1.0 - loads[0] / highest } else { 0.0 }
}

/// The most replicas on one rack.
fn crowding(snapshot: &Snapshot, replicas: &[BrokerId]) -> usize {
    let rack = |id: &BrokerId| &snapshot.brokers[id.0 as usize].rack;
    let beside = |id| replicas.iter().filter(|other| rack(other) == rack(id)).count();
    replicas.iter().map(beside).max().unwrap()
}
