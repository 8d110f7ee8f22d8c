//! The search for the cheapest placement within given bands.

use fastrand::Rng;

use super::band::{Band, EPSILON, gaps};
use super::market::{Market, Prices};
use super::model::{Hosts, Model};
use super::placement::Placement;
use super::start::Start;

/// Attempts start at each of these stiffnesses in turn, because no one suits every cluster.
const SOFT: [f64; 4] = [0.02, 0.1, 0.004, 0.05];
/// Prices form up to this stiffness, which then rises to `RIGID` in a few sweeps.
const FIRM: f64 = 1e3;
pub const RIGID: f64 = 1e9;
const PRICE_STEP: f64 = 0.6;
const SWEEPS_PER_ATTEMPT: usize = 64;
const SETTLING_SWEEPS: usize = 20;
/// In a larger cluster, a partition weighs only this many brokers in each sweep.
const SHORTLIST: usize = 12;
const ITEMS_PER_SHORTLIST: usize = 32;

pub struct Search<'a> {
    pub model: &'a Model<'a>,
    pub start: &'a Start,
    pub bands: &'a [Band],
    pub budget: u64,
    /// About how often to visit each item. Counting work rather than time keeps plans repeatable.
    pub sweeps: usize,
    /// Has a fixed seed.
    pub rng: Rng,
}

impl<'a> Search<'a> {
    pub fn new(model: &'a Model<'a>, start: &'a Start, bands: &'a [Band]) -> Self {
        let sweeps = (500_000 / start.movable.len().max(1)).clamp(48, 2_000);
        Self { model, start, bands, budget: u64::MAX, sweeps, rng: Rng::with_seed(0) }
    }

    pub fn gap(&self, placement: &Placement) -> f64 {
        gaps(self.model, self.bands, &placement.loads).sum()
    }

    /// The bands come first, and then the cost.
    pub fn prefers(&self, this: &Placement, that: &Placement) -> bool {
        let closer = self.gap(that) - self.gap(this);
        closer > EPSILON || (closer >= -EPSILON && this.cost(self.model) < that.cost(self.model))
    }

    /// Improves on `best`, and returns the prices that formed on the way.
    pub fn improve(&mut self, best: &mut Placement) -> Prices {
        let sweeps = self.sweeps.min(SWEEPS_PER_ATTEMPT);
        let (mut order, mut prices) = (self.start.movable.clone(), Prices::new());
        for soft in SOFT.into_iter().cycle().take((self.sweeps * 2 / 3 / sweeps).max(1)) {
            let mut placement = self.start.placement.clone();
            prices = self.anneal(&mut placement, &order, soft, sweeps);
            self.prune(&mut placement);
            if self.prefers(&placement, best) {
                *best = placement;
            }
            // Another order ends in another placement, but heavy items should still go early.
            for index in 1..order.len() {
                order.swap(index, self.rng.usize(index / 2..=index));
            }
        }
        self.polish(best);
        self.prune(best);
        prices
    }

    /// As the stiffness rises the large partitions come to rest, and ever smaller ones make up for
    /// what those leave uneven.
    fn anneal(
        &mut self,
        placement: &mut Placement,
        order: &[usize],
        soft: f64,
        sweeps: usize,
    ) -> Prices {
        let mut market = Market::new(self.model, self.bands);
        // While nearly everything can still move, the mean prices are those of the relaxation.
        let (mut prices, fluid) = (market.prices.clone(), sweeps * 3 / 10..sweeps * 6 / 10);
        for sweep in 0..sweeps {
            market.open(placement, soft * (FIRM / soft).powf(sweep as f64 / sweeps as f64));
            self.sweep(&mut market, placement, order);
            market.reprice(placement, PRICE_STEP);
            if fluid.contains(&sweep) {
                for (mean, price) in prices.iter_mut().flatten().zip(market.prices.iter().flatten())
                {
                    *mean += price / fluid.len() as f64;
                }
            }
        }
        self.settle(&mut market, placement, FIRM);
        prices
    }

    /// Goes downhill until little but the bands counts.
    pub fn settle(&mut self, market: &mut Market, placement: &mut Placement, mut stiffness: f64) {
        for _ in 0..SETTLING_SWEEPS {
            market.open(placement, stiffness);
            let moved = self.sweep(market, placement, &self.start.movable);
            let pressing = stiffness < RIGID || market.widen_margin();
            if self.gap(placement) == 0.0 || !(moved || pressing) {
                return;
            }
            stiffness = (stiffness * 8.0).min(RIGID);
        }
    }

    fn sweep(&mut self, market: &mut Market, placement: &mut Placement, order: &[usize]) -> bool {
        let (mut moved, mut candidates) = (false, self.model.open.clone());
        for items in order.chunks(ITEMS_PER_SHORTLIST) {
            self.shortlist(market, placement, &mut candidates);
            for &index in items {
                if let Some((hosts, _)) = self.respond(market, placement, index, &candidates) {
                    placement.set(self.model, index, hosts);
                    moved = true;
                }
            }
        }
        moved
    }

    /// An item's best move within the budget.
    pub fn respond(
        &self,
        market: &mut Market,
        placement: &Placement,
        index: usize,
        candidates: &[usize],
    ) -> Option<(Hosts, f64)> {
        let fits = |(hosts, _): &(Hosts, f64)| {
            placement.bytes_with(self.model, index, hosts) <= self.budget
        };
        let best = market.respond(placement, index, candidates)?;
        if fits(&best) { Some(best) } else { market.respond(placement, index, &[]).filter(fits) }
    }

    /// Draws brokers by tournaments of all sizes, so the cheapest are likely and any is possible.
    pub fn shortlist(
        &mut self,
        market: &Market,
        placement: &Placement,
        candidates: &mut Vec<usize>,
    ) {
        let (open, rng) = (&self.model.open, &mut self.rng);
        if open.len() <= SHORTLIST {
            return;
        }
        candidates.clear();
        for _ in 0..SHORTLIST {
            let goal = rng.usize(..self.bands.len());
            let price = |node| market.marginal(placement, goal, node);
            let entrants = 1 << rng.u32(..=open.len().ilog2());
            let drawn = (0..entrants).map(|_| open[rng.usize(..open.len())]);
            let winner = drawn.min_by(|&a, &b| price(a).total_cmp(&price(b)));
            candidates.extend(winner.filter(|winner| !candidates.contains(winner)));
        }
    }
}
