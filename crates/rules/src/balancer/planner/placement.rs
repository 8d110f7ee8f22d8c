//! Where every partition is, with running totals of the loads and of what it takes to get there.

use super::model::{Hosts, Model};

#[derive(Clone)]
pub struct Placement {
    /// For each item, its leader and then its followers in rising order.
    pub hosts: Vec<Hosts>,
    /// For each axis and broker.
    pub loads: Vec<Vec<f64>>,
    pub incoming_bytes: Vec<u64>,
    pub bytes: u64,
    copies: u64,
    elections: u64,
}

impl Placement {
    pub fn at_home(model: &Model) -> Self {
        let mut hosts = model.homes();
        hosts.iter_mut().for_each(|hosts| hosts[1..].sort_unstable());
        let loads = model.axes.iter().map(|axis| axis.sum(&hosts)).collect();
        let incoming_bytes = vec![0; model.nodes.len()];
        Self { hosts, loads, incoming_bytes, bytes: 0, copies: 0, elections: 0 }
    }

    pub fn cost(&self, model: &Model) -> f64 {
        self.bytes as f64 / model.cost_unit
            + self.copies as f64 * model.copy_overhead
            + self.elections as f64 * model.election_cost
    }

    /// Whether the item may be on `node` as far as disk space goes.
    pub fn has_room(&self, model: &Model, index: usize, node: usize) -> bool {
        let item = &model.items[index];
        self.incoming_bytes[node] + item.partition.size_bytes <= model.nodes[node].room_bytes
            || item.home.contains(&node)
            || self.hosts[index].contains(&node)
    }

    /// The bytes copied in all, if the item went to `hosts`.
    pub fn bytes_with(&self, model: &Model, index: usize, hosts: &[usize]) -> u64 {
        let item = &model.items[index];
        let size = item.partition.size_bytes;
        self.bytes - size * item.copies(&self.hosts[index]) + size * item.copies(hosts)
    }

    /// Moves an item, and returns where it was.
    pub fn set(&mut self, model: &Model, index: usize, hosts: Hosts) -> Hosts {
        let (item, old) = (&model.items[index], &self.hosts[index]);
        self.bytes = self.bytes_with(model, index, &hosts);
        self.copies = self.copies + item.copies(&hosts) - item.copies(old);
        self.elections += u64::from(hosts[0] != item.home[0]);
        self.elections -= u64::from(old[0] != item.home[0]);
        for &host in old.iter().filter(|host| !item.home.contains(host)) {
            self.incoming_bytes[host] -= item.partition.size_bytes;
        }
        for &host in hosts.iter().filter(|host| !item.home.contains(host)) {
            self.incoming_bytes[host] += item.partition.size_bytes;
        }
        for (axis, loads) in model.axes.iter().zip(&mut self.loads) {
            axis.add(loads, index, old, -1.0);
            axis.add(loads, index, &hosts, 1.0);
        }
        std::mem::replace(&mut self.hosts[index], hosts)
    }
}
