//! Improvements that no single move finds: swaps, chains, and one move in place of several.

use super::band::EPSILON;
use super::market::Market;
use super::model::Hosts;
use super::placement::Placement;
use super::rules::Offer;
use super::search::{RIGID, Search};

const LONGEST_REPAIR: usize = 4;

impl Search<'_> {
    /// Disturbs a few partitions, lets the others repair the damage, and keeps what is no worse.
    pub fn polish(&mut self, best: &mut Placement) {
        let mut market = Market::new(self.model, self.bands);
        let mut sweeps = 0;
        // Where sweeps are dear, partitions are so many that single moves are fine enough.
        while self.sweeps > 100 && sweeps < self.sweeps / 3 {
            let mut trial = best.clone();
            let mut held: Vec<_> =
                (0..self.rng.usize(1..=3)).filter_map(|_| self.disturb(&mut trial)).collect();
            let mut stiffness = 10f64.powf(1.0 + 4.0 * self.rng.f64());
            for _ in 0..LONGEST_REPAIR {
                sweeps += 1;
                market.open(&trial, stiffness);
                if let Some((index, hosts)) = self.best_move(&mut market, &trial, &held) {
                    trial.set(self.model, index, hosts);
                    held.clear();
                }
                if self.gap(&trial) == 0.0 {
                    break;
                }
                stiffness = (stiffness * 10.0).min(RIGID);
            }
            if !self.prefers(best, &trial) {
                *best = trial;
            }
        }
    }

    /// Takes back a move, or makes one at random.
    fn disturb(&mut self, placement: &mut Placement) -> Option<usize> {
        let moved = self.moved(placement);
        if self.rng.u8(..4) > 0
            && let Some(index) = self.rng.choice(moved)
        {
            return self.take_back(placement, index).map(|_| index);
        }
        let index = *self.rng.choice(&self.start.movable)?;
        let (model, now) = (self.model, &placement.hosts[index]);
        let newcomer = *self.rng.choice(&model.open)?;
        let nodes = now.iter().copied().filter(|&node| node != newcomer).chain([newcomer]);
        let mut offers: Vec<_> = nodes
            .filter(|&node| placement.has_room(model, index, node))
            .map(|node| {
                let follower = if node == newcomer { 0.0 } else { self.rng.f64() };
                Offer { node, follower, leader: follower + self.rng.f64() }
            })
            .collect();
        let (hosts, _) = model.cheapest(&model.items[index], &mut offers)?;
        self.try_set(placement, index, hosts).map(|_| index)
    }

    fn best_move(
        &mut self,
        market: &mut Market,
        placement: &Placement,
        held: &[usize],
    ) -> Option<(usize, Hosts)> {
        let mut candidates = self.model.open.clone();
        self.shortlist(market, placement, &mut candidates);
        let free = self.start.movable.iter().filter(|index| !held.contains(index));
        free.filter_map(|&index| {
            Some((index, self.respond(market, placement, index, &candidates)?))
        })
        .max_by(|(_, (_, a)), (_, (_, b))| a.total_cmp(b))
        .map(|(index, (hosts, _))| (index, hosts))
    }

    /// Takes back every move that the bands do not need, the largest first.
    pub fn prune(&self, placement: &mut Placement) {
        let gap = self.gap(placement);
        let tolerated = if gap > 0.0 { gap + EPSILON } else { 0.0 };
        let mut moved = self.moved(placement);
        moved.sort_by_key(|&index| std::cmp::Reverse(self.model.items[index].partition.size_bytes));
        for index in moved {
            let cost = placement.cost(self.model);
            if let Some(was) = self.take_back(placement, index)
                && (self.gap(placement) > tolerated || placement.cost(self.model) >= cost)
            {
                placement.set(self.model, index, was);
            }
        }
    }

    fn moved(&self, placement: &Placement) -> Vec<usize> {
        let differs = |&index: &usize| placement.hosts[index] != self.start.placement.hosts[index];
        self.start.movable.iter().copied().filter(differs).collect()
    }

    fn take_back(&self, placement: &mut Placement, index: usize) -> Option<Hosts> {
        self.try_set(placement, index, self.start.placement.hosts[index].clone())
    }

    fn try_set(&self, placement: &mut Placement, index: usize, hosts: Hosts) -> Option<Hosts> {
        let allowed = hosts.iter().all(|&node| placement.has_room(self.model, index, node))
            && placement.bytes_with(self.model, index, &hosts) <= self.budget;
        allowed.then(|| placement.set(self.model, index, hosts))
    }
}
