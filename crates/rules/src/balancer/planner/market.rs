//! Prices that steer partitions: an augmented Lagrangian of the placement problem.
//!
//! Each broker has a price for each goal's load, and a penalty that grows with the square of its
//! distance from the band. A partition goes where copying, prices and penalties cost least.

use super::band::Band;
use super::model::{Hosts, Model};
use super::placement::Placement;
use super::rules::Offer;

/// A soft penalty leaves levels just outside its edges, so those are closer together by a margin.
const NARROWEST_MARGIN: f64 = 2e-5;
const WIDEST_MARGIN: f64 = 4e-3;

/// For each axis and broker, in cost per load.
pub type Prices = Vec<Vec<f64>>;

pub struct Market<'a> {
    model: &'a Model<'a>,
    bands: &'a [Band],
    /// The penalty's weight. The higher it is, the smaller the partitions that still dare to move.
    stiffness: f64,
    margin: f64,
    pub prices: Prices,
    /// For each axis and broker.
    edges: Vec<Vec<Edges>>,
    offers: Vec<Offer>,
}

/// The loads between which a broker is free of charge.
#[derive(Clone, Copy, Default)]
struct Edges {
    low: f64,
    high: f64,
    weight: f64,
}

impl Edges {
    fn excess(self, load: f64) -> f64 {
        let (over, under) = (load - self.high, load - self.low);
        0.5 * (over + over.abs() + under - under.abs())
    }

    fn penalty(self, load: f64) -> f64 {
        0.5 * self.weight * self.excess(load) * self.excess(load)
    }
}

impl<'a> Market<'a> {
    pub fn new(model: &'a Model<'a>, bands: &'a [Band]) -> Self {
        let prices = vec![vec![0.0; model.nodes.len()]; bands.len()];
        let edges = vec![vec![Edges::default(); model.nodes.len()]; bands.len()];
        Self {
            model,
            bands,
            stiffness: 1.0,
            margin: NARROWEST_MARGIN,
            prices,
            edges,
            offers: Vec::new(),
        }
    }

    /// Lays the bands where they suit the present loads best.
    pub fn open(&mut self, placement: &Placement, stiffness: f64) {
        self.stiffness = stiffness;
        for (goal, axis) in self.model.axes.iter().enumerate() {
            let (band, loads, shares) = (self.bands[goal], &placement.loads[goal], &axis.shares);
            let shift = |node: usize| self.prices[goal][node] / stiffness;
            let open = self.model.open.iter().copied();
            let band = band.widened(-self.margin);
            let top = band.fit(
                open.clone().map(|node| (loads[node] / shares[node] + shift(node), shares[node])),
            );
            for node in open {
                self.edges[goal][node] = Edges {
                    low: (band.bottom(top) - shift(node)) * shares[node],
                    high: (top - shift(node)) * shares[node],
                    weight: stiffness / shares[node],
                };
            }
        }
    }

    /// Aims deeper into the bands, which ends a slow approach. Returns false at the limit.
    pub fn widen_margin(&mut self) -> bool {
        let was = self.margin;
        self.margin = (2.0 * was).min(WIDEST_MARGIN);
        self.margin > was
    }

    /// What a little more load costs on a broker now.
    pub fn marginal(&self, placement: &Placement, goal: usize, node: usize) -> f64 {
        let edges = self.edges[goal][node];
        edges.weight * edges.excess(placement.loads[goal][node])
    }

    /// Moves each price by a share of the way to the marginal cost.
    pub fn reprice(&mut self, placement: &Placement, step: f64) {
        self.open(placement, self.stiffness);
        for goal in 0..self.bands.len() {
            for &node in &self.model.open {
                let change = self.marginal(placement, goal, node) - self.prices[goal][node];
                self.prices[goal][node] += step * change;
            }
        }
    }

    /// The best hosts for an item among its own and the `candidates`, and what going there saves.
    pub fn respond(
        &mut self,
        placement: &Placement,
        index: usize,
        candidates: &[usize],
    ) -> Option<(Hosts, f64)> {
        let (model, item, now) = (self.model, &self.model.items[index], &placement.hosts[index]);
        let (now, home) = (now.as_slice(), item.home.as_slice());
        let copy = item.partition.size_bytes as f64 / model.cost_unit + model.copy_overhead;
        let offer = |node, cost| {
            let election = if node == home[0] { 0.0 } else { model.election_cost };
            Offer { node, leader: cost + election, follower: cost }
        };
        self.offers.clear();
        self.offers.extend(
            now.iter().map(|&node| offer(node, if home.contains(&node) { 0.0 } else { copy })),
        );
        let left = home.iter().filter(|&&node| model.nodes[node].open && !now.contains(&node));
        self.offers.extend(left.map(|&node| offer(node, 0.0)));
        for &node in candidates {
            if !now.contains(&node)
                && !home.contains(&node)
                && placement.has_room(model, index, node)
            {
                self.offers.push(offer(node, copy));
            }
        }
        for ((axis, loads), edges) in model.axes.iter().zip(&placement.loads).zip(&self.edges) {
            let load = axis.loads[index];
            for (slot, offer) in self.offers.iter_mut().enumerate() {
                let own = if slot >= now.len() {
                    0.0
                } else if slot == 0 {
                    load.leader
                } else {
                    load.follower
                };
                let (others, edges) = (loads[offer.node] - own, edges[offer.node]);
                let without = edges.penalty(others);
                offer.leader += edges.penalty(others + load.leader) - without;
                offer.follower += edges.penalty(others + load.follower) - without;
            }
        }
        let followers = self.offers[1..now.len()].iter().map(|offer| offer.follower);
        let present = self.offers[0].leader + followers.sum::<f64>();
        let (hosts, cost) = model.cheapest(item, &mut self.offers)?;
        (cost < present && hosts.as_slice() != now).then_some((hosts, present - cost))
    }
}
