//! What keeps a plan from its target.

use kring_wire::ids::BrokerId;

use super::band::{Band, EPSILON};
use super::model::{Axis, FULLEST_DISK, Item, Model};
use super::placement::Placement;
use super::start::{Blocker, Start};
use crate::balancer::units::Bytes;

/// Partitions and racks are named as they may be printed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error(
        "{count} partition(s), such as {example}, stay on a drained broker or crowd a rack: {reason}"
    )]
    Stuck { count: usize, example: String, reason: &'static str },
    #[error("the budget is {}, and the best plan copies {}", Bytes(*.budget), Bytes(*.wanted))]
    Budget { budget: u64, wanted: u64 },
    #[error(
        "{goal}: partition {partition} alone is {shares:.2} times a broker's share; it would take more partitions to spread that"
    )]
    LargePartition { goal: &'static str, partition: String, shares: f64 },
    #[error(
        "{goal}: the rack rule keeps the brokers of rack {rack} at {shares:.2} times their share; racks need equal capacity"
    )]
    Rack { goal: &'static str, rack: String, shares: f64 },
    #[error(
        "{goal}: partitions that may not move put {shares:.2} times its share on broker {broker}"
    )]
    Pinned { goal: &'static str, broker: BrokerId, shares: f64 },
    #[error("{goal}: broker {broker} has no room for more; copies fill a disk to {:.0}% at most", FULLEST_DISK * 100.0)]
    DiskFull { goal: &'static str, broker: BrokerId },
    #[error("{goal}: only {carriers} replica(s) carry load, for {brokers} brokers")]
    TooFewPartitions { goal: &'static str, carriers: usize, brokers: usize },
    #[error("{goal}: no closer placement was found; the partitions are too coarse{}", if *.alone { "" } else { ", or the goals pull against each other" })]
    Coarse { goal: &'static str, alone: bool },
    #[error("the best plan gains too little for its cost: it copies {} to bring the brokers closer by {:.1}% of the mean load", Bytes(*.bytes), .gain * 100.0)]
    TooLittleGain { bytes: u64, gain: f64 },
    #[error("the best plan for the longest window does not help in entry {} of other_windows; the load is not steady", .window - 1)]
    OtherWindow { window: usize },
}

fn name(item: &Item) -> String {
    format!("{}-{}", item.partition.topic.escape_debug(), item.partition.partition)
}

pub fn stuck(model: &Model, start: &Start) -> impl Iterator<Item = Obstacle> {
    let reasons = [
        (Blocker::Pinned, "they are excluded, cooling down, or wait for a broker that is down"),
        (Blocker::TooFewBrokers, "too few brokers are left for their replicas"),
        (Blocker::NoRoom, "no broker that may take them has the disk space"),
        (Blocker::Budget, "the budget does not cover them"),
    ];
    reasons.into_iter().filter_map(|(blocker, reason)| {
        let mut items = start.stuck.iter().filter(|stuck| stuck.1 == blocker);
        let example = name(&model.items[items.next()?.0]);
        Some(Obstacle::Stuck { count: 1 + items.count(), example, reason })
    })
}

/// Why a goal is missed in the placement `end`.
pub fn diagnose(model: &Model, end: &Placement, goal: usize, band: Band) -> Obstacle {
    let case = Case { model, axis: &model.axes[goal], band };
    case.too_few_partitions()
        .or_else(|| case.large_partition())
        .or_else(|| case.pinned())
        .or_else(|| case.rack())
        .or_else(|| case.disk_full(end, &end.loads[goal]))
        .unwrap_or(Obstacle::Coarse { goal: case.axis.goal.name, alone: model.axes.len() == 1 })
}

struct Case<'a> {
    model: &'a Model<'a>,
    axis: &'a Axis,
    band: Band,
}

impl Case<'_> {
    /// Whether brokers with this much `capacity` and `load` leave the rest out of the band.
    fn unbalances(&self, capacity: f64, load: f64) -> bool {
        let all = self.model.open.len() as f64;
        let (own, rest) = (load / capacity, (all - load) / (all - capacity));
        all - capacity > EPSILON && own.min(rest) + EPSILON < self.band.bottom(own.max(rest))
    }

    fn overloads(&self, capacity: f64, load: f64) -> bool {
        load > capacity && self.unbalances(capacity, load)
    }

    fn too_few_partitions(&self) -> Option<Obstacle> {
        let carriers = self.axis.loads.iter().zip(&self.model.items).map(|(load, item)| {
            usize::from(load.leader > 0.0)
                + usize::from(load.follower > 0.0) * (item.home.len() - 1)
        });
        let (goal, carriers, brokers) =
            (self.axis.goal.name, carriers.sum(), self.model.open.len());
        (carriers < brokers).then_some(Obstacle::TooFewPartitions { goal, carriers, brokers })
    }

    fn large_partition(&self) -> Option<Obstacle> {
        let loads = self.axis.loads.iter().zip(&self.model.items);
        let (load, item) = loads.max_by(|a, b| a.0.leader.total_cmp(&b.0.leader))?;
        let capacity =
            self.model.open.iter().map(|&node| self.axis.shares[node]).fold(0.0, f64::max);
        let (goal, shares) = (self.axis.goal.name, load.leader / capacity);
        self.overloads(capacity, load.leader).then(|| Obstacle::LargePartition {
            goal,
            partition: name(item),
            shares,
        })
    }

    fn pinned(&self) -> Option<Obstacle> {
        let mut loads = vec![0.0; self.model.nodes.len()];
        for (index, item) in self.model.items.iter().enumerate().filter(|(_, item)| item.pinned) {
            self.axis.add(&mut loads, index, &item.home, 1.0);
        }
        let shares = &self.axis.shares;
        let &node =
            self.model.open.iter().find(|&&node| self.overloads(shares[node], loads[node]))?;
        let broker = self.model.snapshot.brokers[node].id;
        Some(Obstacle::Pinned {
            goal: self.axis.goal.name,
            broker,
            shares: loads[node] / shares[node],
        })
    }

    /// Looks for a rack that must hold more than its share, or cannot hold enough.
    fn rack(&self) -> Option<Obstacle> {
        let model = self.model;
        let mut racks = vec![(0, 0.0); model.nodes.len()];
        for &node in &model.open {
            let (size, capacity) = &mut racks[model.nodes[node].rack];
            (*size, *capacity) = (*size + 1, *capacity + self.axis.shares[node]);
        }
        let places: Vec<usize> =
            (0..=model.items.iter().filter_map(|item| item.rack_limit).max()?)
                .map(|limit| racks.iter().map(|rack| limit.min(rack.0)).sum())
                .collect();
        racks.iter().enumerate().filter(|(_, rack)| rack.0 > 0).find_map(
            |(first, &(size, capacity))| {
                let (mut least, mut most) = (0.0, 0.0);
                for (item, load) in model.items.iter().zip(&self.axis.loads) {
                    let (limit, replicas) = (item.rack_limit?, item.home.len());
                    let here = limit.min(size);
                    least += replicas.saturating_sub(places[limit] - here) as f64
                        * load.follower.min(load.leader);
                    most += load.leader.max(load.follower) + (here - 1) as f64 * load.follower;
                }
                let load = capacity.max(least).min(most);
                let rack = model.snapshot.brokers[first].rack.as_deref().unwrap_or("(none)");
                self.unbalances(capacity, load).then(|| Obstacle::Rack {
                    goal: self.axis.goal.name,
                    rack: rack.escape_debug().to_string(),
                    shares: load / capacity,
                })
            },
        )
    }

    /// Whether the idlest broker lacks the room for most partitions.
    fn disk_full(&self, end: &Placement, loads: &[f64]) -> Option<Obstacle> {
        let (model, level) = (self.model, |node: usize| loads[node] / self.axis.shares[node]);
        let idlest = model.open.iter().copied().min_by(|&a, &b| level(a).total_cmp(&level(b)))?;
        let absent = (0..model.items.len()).filter(|&index| !end.hosts[index].contains(&idlest));
        let refused = absent.clone().filter(|&index| !end.has_room(model, index, idlest)).count();
        let (goal, broker) = (self.axis.goal.name, model.snapshot.brokers[idlest].id);
        (2 * refused > absent.count()).then_some(Obstacle::DiskFull { goal, broker })
    }
}
