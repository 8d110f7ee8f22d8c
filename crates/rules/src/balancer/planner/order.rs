//! An order of moves in which stopping early still helps.

use super::band::EPSILON;
use super::model::{Hosts, Model};
use super::placement::Placement;

/// The items that move: first those that the hard rules move, then by gain for the cost.
pub fn order(model: &Model, end: &Placement) -> Vec<usize> {
    let now = Placement::at_home(model);
    let moved = (0..model.items.len()).filter(|&index| now.hosts[index] != end.hosts[index]);
    let (required, chosen) = moved.partition(|&index| model.must_move(&model.items[index]));
    let mut queue = Queue { model, end, now, order: Vec::new() };
    queue.append(required);
    queue.append(chosen);
    queue.order
}

struct Queue<'a> {
    model: &'a Model<'a>,
    end: &'a Placement,
    now: Placement,
    order: Vec<usize>,
}

impl Queue<'_> {
    /// Each round takes a small share of the best moves, which is a single one in a short plan.
    fn append(&mut self, mut waiting: Vec<usize>) {
        while !waiting.is_empty() {
            let limits = self.limits();
            let mut ranked: Vec<_> =
                waiting.iter().map(|&index| (self.merit(index, &limits), index)).collect();
            ranked.sort_by(|(a, _), (b, _)| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)));
            let mut quota = 1 + ranked.len() / 64;
            let first = ranked[0].1;
            waiting.clear();
            for ((harmless, gain), index) in ranked {
                // The moves taken in this round may have done this one's work.
                let holds =
                    |now: (bool, f64)| now.0 >= harmless && now.1 >= gain - gain.abs() / 2.0;
                if index == first || (quota > 0 && holds(self.merit(index, &limits))) {
                    self.now.set(self.model, index, self.end.hosts[index].clone());
                    self.order.push(index);
                    quota -= 1;
                } else {
                    waiting.push(index);
                }
            }
        }
    }

    /// For each goal, the range of levels that holds both the present and the end.
    fn limits(&self) -> Vec<(f64, f64)> {
        let limits = self.model.axes.iter().enumerate().map(|(goal, axis)| {
            let now = self.model.extremes(axis, &self.now.loads[goal]);
            let end = self.model.extremes(axis, &self.end.loads[goal]);
            (now.0.min(end.0) - EPSILON, now.1.max(end.1) + EPSILON)
        });
        limits.collect()
    }

    /// Whether the move keeps every level within the limits, and by how much for its cost it
    /// lowers the sum of the squared levels.
    fn merit(&mut self, index: usize, limits: &[(f64, f64)]) -> (bool, f64) {
        let (model, hosts) = (self.model, &self.end.hosts[index]);
        let mut touched: Hosts = hosts.clone();
        touched.extend(self.now.hosts[index].iter().copied().filter(|host| !hosts.contains(host)));
        touched.retain(|host| model.nodes[*host].open);
        let measure = |placement: &Placement| {
            let (mut within, mut squares) = (true, 0.0);
            for ((axis, loads), (low, high)) in model.axes.iter().zip(&placement.loads).zip(limits)
            {
                for &host in &touched {
                    let level = loads[host] / axis.shares[host];
                    within &= (*low..=*high).contains(&level);
                    squares += axis.shares[host] * (level - 1.0) * (level - 1.0);
                }
            }
            (within, squares, placement.cost(model))
        };
        let (_, squares_before, cost_before) = measure(&self.now);
        let was = self.now.set(model, index, hosts.clone());
        let (within, squares, cost) = measure(&self.now);
        self.now.set(model, index, was);
        (within, (squares_before - squares) / (cost - cost_before).max(model.election_cost))
    }
}
