//! The first placement: the moves that the hard rules demand, and no others.

use super::model::Model;
use super::placement::Placement;
use super::rules::Offer;

/// Why a partition that breaks a hard rule stays where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocker {
    Pinned,
    TooFewBrokers,
    NoRoom,
    Budget,
}

pub struct Start {
    pub placement: Placement,
    /// The items that the search may move, the heaviest first.
    pub movable: Vec<usize>,
    pub stuck: Vec<(usize, Blocker)>,
    /// The least that the hard rules need copied, whatever the budget.
    pub required_bytes: u64,
}

impl Start {
    pub fn new(model: &Model, budget: u64) -> Self {
        let placement = Placement::at_home(model);
        let mut start =
            Self { placement, movable: Vec::new(), stuck: Vec::new(), required_bytes: 0 };
        for (index, item) in model.items.iter().enumerate() {
            let outcome =
                if model.must_move(item) { start.rehome(model, index, budget) } else { Ok(()) };
            match outcome {
                Err(blocker) => start.stuck.push((index, blocker)),
                Ok(()) if item.pinned => {}
                Ok(()) => start.movable.push(index),
            }
        }
        start
    }

    /// Makes the fewest copies, to the brokers whose levels are lowest.
    fn rehome(&mut self, model: &Model, index: usize, budget: u64) -> Result<(), Blocker> {
        let (item, placement) = (&model.items[index], &mut self.placement);
        if item.pinned {
            return Err(Blocker::Pinned);
        }
        let offer = |&node: &usize| {
            let axes = model.axes.iter().zip(&placement.loads);
            let level: f64 = axes.map(|(axis, loads)| loads[node] / axis.shares[node]).sum();
            // Below 1 for all the hosts together, so that it only breaks ties.
            let tie = level / (1.0 + level) / (item.home.len() + 1) as f64;
            let follower = tie + if item.home.contains(&node) { 0.0 } else { 4.0 };
            Offer {
                node,
                follower,
                leader: follower + if node == item.home[0] { 0.0 } else { 1.0 },
            }
        };
        let mut offers: Vec<_> = model.open.iter().map(offer).collect();
        model.cheapest(item, &mut offers).ok_or(Blocker::TooFewBrokers)?;
        offers.retain(|offer| placement.has_room(model, index, offer.node));
        let (hosts, _) = model.cheapest(item, &mut offers).ok_or(Blocker::NoRoom)?;
        self.required_bytes += item.partition.size_bytes * item.copies(&hosts);
        if placement.bytes_with(model, index, &hosts) > budget {
            return Err(Blocker::Budget);
        }
        placement.set(model, index, hosts);
        Ok(())
    }
}
