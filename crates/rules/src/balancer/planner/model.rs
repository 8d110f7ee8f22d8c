//! A snapshot in the form that the search works on: dense indexes, and loads scaled to a mean of 1.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::Request;
use crate::balancer::goals::{Goal, Load};
use crate::balancer::snapshot::{Partition, Snapshot};

/// Copies fill a disk to this share at most.
pub const FULLEST_DISK: f64 = 0.9;
/// What a copy costs beyond its bytes, as a share of the median partition's size. It makes one
/// large move better than many small ones.
const COPY_OVERHEAD: f64 = 0.1;
/// What a change of leader costs, as a share of a copy's overhead.
const ELECTION: f64 = 0.1;

/// Brokers by their index in the snapshot. The first leads.
pub type Hosts = SmallVec<[usize; 4]>;

pub struct Model<'a> {
    pub snapshot: &'a Snapshot,
    pub nodes: Vec<Node>,
    /// The brokers that may gain replicas, and whose loads are levelled.
    pub open: Vec<usize>,
    /// The heaviest first.
    pub items: Vec<Item<'a>>,
    pub axes: Vec<Axis>,
    /// The bytes that make a cost of 1: about what a mean broker stores.
    pub cost_unit: f64,
    pub copy_overhead: f64,
    pub election_cost: f64,
}

/// A broker.
pub struct Node {
    pub rack: usize,
    pub open: bool,
    pub drained: bool,
    /// What may be copied to it. Departures free nothing, so moves may run in any order.
    pub room_bytes: u64,
}

/// A partition.
pub struct Item<'a> {
    pub partition: &'a Partition,
    pub home: Hosts,
    pub pinned: bool,
    /// The most replicas on one rack. `None` if the open brokers are too few.
    pub rack_limit: Option<usize>,
}

/// One goal in one window.
pub struct Axis {
    pub goal: Goal,
    /// The mean load of an open broker, in the goal's unit.
    pub mean: f64,
    /// Each broker's capacity over the mean capacity. A broker's level is its load over this.
    pub shares: Vec<f64>,
    /// For each item, over `mean`.
    pub loads: Vec<Load>,
}

impl<'a> Model<'a> {
    pub fn new(snapshot: &'a Snapshot, request: &Request) -> Self {
        let mut nodes = nodes(snapshot, request);
        let open = (0..nodes.len()).filter(|&node| nodes[node].open).collect();
        let items = items(snapshot, request, &nodes);
        for item in &items {
            for &host in &item.home {
                let room = &mut nodes[host].room_bytes;
                *room = room.saturating_sub(item.partition.size_bytes);
            }
        }
        let mut sizes: Vec<u64> = items.iter().map(|item| item.partition.size_bytes).collect();
        sizes.sort_unstable();
        let overhead = (COPY_OVERHEAD * *sizes.get(sizes.len() / 2).unwrap_or(&0) as f64).max(1.0);
        let cost_unit =
            (snapshot.stored_bytes() + overhead * (items.len() + 1) as f64) / nodes.len() as f64;
        let copy_overhead = overhead / cost_unit;
        let election_cost = ELECTION * copy_overhead;
        let axes = Vec::new();
        let mut model =
            Self { snapshot, nodes, open, items, axes, cost_unit, copy_overhead, election_cost };
        model.put_heaviest_first(&request.goals);
        model.axes = request.goals.iter().map(|&goal| model.axis(goal, 0)).collect();
        model
    }

    fn put_heaviest_first(&mut self, goals: &[Goal]) {
        let axes: Vec<_> = goals.iter().map(|&goal| self.axis(goal, 0)).collect();
        let weigh = |(index, item): (usize, _)| {
            (axes.iter().map(|axis| axis.loads[index].leader).sum(), item)
        };
        let mut weighed: Vec<(f64, Item)> = self.items.drain(..).enumerate().map(weigh).collect();
        weighed.sort_by(|a, b| b.0.total_cmp(&a.0));
        self.items.extend(weighed.into_iter().map(|(_, item)| item));
    }

    pub fn axis(&self, goal: Goal, window: usize) -> Axis {
        let mut total = 0.0;
        let mut loads = Vec::with_capacity(self.items.len());
        for Item { partition, home, .. } in &self.items {
            let load = (goal.load)(partition, partition.rates(window));
            total += load.leader + load.follower * (home.len() - 1) as f64;
            loads.push(load);
        }
        let mean = if total > 1e-9 { total / self.open.len().max(1) as f64 } else { 1.0 };
        for load in &mut loads {
            *load = Load { leader: load.leader / mean, follower: load.follower / mean };
        }
        let capacities: Vec<_> = self.snapshot.brokers.iter().map(goal.capacity).collect();
        let known: Vec<f64> = self.open.iter().filter_map(|&node| capacities[node]).collect();
        let usual = (!known.is_empty()).then(|| known.iter().sum::<f64>() / known.len() as f64);
        let share =
            |capacity: Option<f64>| capacity.zip(usual).map_or(1.0, |(own, usual)| own / usual);
        Axis { goal, mean, shares: capacities.into_iter().map(share).collect(), loads }
    }

    pub fn homes(&self) -> Vec<Hosts> {
        self.items.iter().map(|item| item.home.clone()).collect()
    }

    /// The lowest and the highest level among the open brokers.
    pub fn extremes(&self, axis: &Axis, loads: &[f64]) -> (f64, f64) {
        let levels = self.open.iter().map(|&node| loads[node] / axis.shares[node]);
        levels.fold((f64::MAX, 0.0), |(low, high), level| (level.min(low), level.max(high)))
    }

    pub fn imbalance(&self, axis: &Axis, loads: &[f64]) -> f64 {
        let (low, high) = self.extremes(axis, loads);
        if high > 0.0 { 1.0 - low / high } else { 0.0 }
    }
}

impl Item<'_> {
    pub fn copies(&self, hosts: &[usize]) -> u64 {
        hosts.iter().filter(|host| !self.home.contains(host)).count() as u64
    }
}

impl Axis {
    /// Adds an item's load to its hosts', or with a `sign` of -1 takes it away.
    pub fn add(&self, loads: &mut [f64], item: usize, hosts: &[usize], sign: f64) {
        loads[hosts[0]] += sign * self.loads[item].leader;
        for &host in &hosts[1..] {
            loads[host] += sign * self.loads[item].follower;
        }
    }

    /// Each broker's load, with every item on its `hosts`.
    pub fn sum(&self, hosts: &[Hosts]) -> Vec<f64> {
        let mut loads = vec![0.0; self.shares.len()];
        for (item, hosts) in hosts.iter().enumerate() {
            self.add(&mut loads, item, hosts, 1.0);
        }
        loads
    }
}

fn nodes(snapshot: &Snapshot, request: &Request) -> Vec<Node> {
    let brokers = &snapshot.brokers;
    let nodes = brokers.iter().enumerate().map(|(index, broker)| {
        let drained = broker.drained || request.drain.contains(&broker.id);
        Node {
            rack: brokers.iter().position(|other| other.rack == broker.rack).unwrap_or(index),
            open: !drained && !broker.down && !broker.cordoned,
            drained,
            room_bytes: broker
                .disk_bytes
                .map_or(u64::MAX, |disk| (disk as f64 * FULLEST_DISK) as u64),
        }
    });
    nodes.collect()
}

fn items<'a>(snapshot: &'a Snapshot, request: &Request, nodes: &[Node]) -> Vec<Item<'a>> {
    let indexes: HashMap<_, _> = snapshot.brokers.iter().map(|broker| broker.id).zip(0..).collect();
    let mut rack_limits = HashMap::new();
    let items = snapshot.partitions.iter().map(|partition| {
        let home: Hosts = partition.replicas.iter().map(|id| indexes[id]).collect();
        let pinned = request.excluded_topics.contains(&partition.topic)
            || request.pinned.contains(&(partition.topic.clone(), partition.partition))
            || home.iter().any(|&host| !nodes[host].open && !nodes[host].drained)
            || home.iter().all(|&host| snapshot.brokers[host].down);
        let rack_limit =
            *rack_limits.entry(home.len()).or_insert_with(|| rack_limit(nodes, home.len()));
        Item { partition, home, pinned, rack_limit }
    });
    items.collect()
}

/// The widest spread that the racks allow. A broker that is only down still counts, so that an
/// outage does not loosen the rule.
fn rack_limit(nodes: &[Node], replicas: usize) -> Option<usize> {
    let mut racks = vec![0; nodes.len()];
    for node in nodes.iter().filter(|node| !node.drained) {
        racks[node.rack] += 1;
    }
    (1..=replicas)
        .find(|&limit| racks.iter().map(|&size| limit.min(size)).sum::<usize>() >= replicas)
}
