//! The hard rules, and the cheapest hosts for one partition under them.

use smallvec::SmallVec;

use super::model::{Hosts, Item, Model};

/// What it costs to put a replica on a broker, in either role.
#[derive(Clone, Copy)]
pub struct Offer {
    pub node: usize,
    pub leader: f64,
    pub follower: f64,
}

impl Model<'_> {
    /// Whether the item is on a drained broker or crowds a rack.
    pub fn must_move(&self, item: &Item) -> bool {
        let crowded = |&host| {
            item.rack_limit
                .is_some_and(|limit| self.on_rack_of(host, item.home.iter().copied()) > limit)
        };
        item.home.iter().any(|host| self.nodes[*host].drained || crowded(host))
    }

    fn on_rack_of(&self, node: usize, hosts: impl Iterator<Item = usize>) -> usize {
        hosts.filter(|&host| self.nodes[host].rack == self.nodes[node].rack).count()
    }

    /// The cheapest hosts that keep the rack rule, and their cost.
    ///
    /// Sets within the rack limit form a matroid. So the greedy choice of followers is the best,
    /// and the best set with any given leader is one exchange away from it.
    pub fn cheapest(&self, item: &Item, offers: &mut [Offer]) -> Option<(Hosts, f64)> {
        let limit = item.rack_limit?;
        let rack_is_full = |node, chosen: &[Offer]| {
            self.on_rack_of(node, chosen.iter().map(|offer| offer.node)) >= limit
        };
        for taken in 0..item.home.len() {
            let (chosen, rest) = offers.split_at_mut(taken);
            let (mut best, mut lowest) = (None, f64::INFINITY);
            for (index, offer) in rest.iter().enumerate() {
                if offer.follower < lowest && !rack_is_full(offer.node, chosen) {
                    (best, lowest) = (Some(index), offer.follower);
                }
            }
            rest.swap(0, best?);
        }

        let (chosen, dearest) = (&offers[..item.home.len()], item.home.len() - 1);
        let (mut leader, mut replaced, mut extra) = (0, 0, f64::INFINITY);
        for (index, offer) in offers.iter().enumerate() {
            let slot = if index <= dearest {
                index
            } else if offer.leader - chosen[dearest].follower >= extra {
                continue;
            } else if rack_is_full(offer.node, chosen) {
                let rack = self.nodes[offer.node].rack;
                chosen.iter().rposition(|other| self.nodes[other.node].rack == rack)?
            } else {
                dearest
            };
            if offer.leader - chosen[slot].follower < extra {
                (leader, replaced, extra) =
                    (offer.node, slot, offer.leader - chosen[slot].follower);
            }
        }
        let mut hosts: SmallVec<_> = chosen.iter().map(|offer| offer.node).collect();
        hosts[replaced] = leader;
        hosts.swap(0, replaced);
        hosts[1..].sort_unstable();
        Some((hosts, chosen.iter().map(|offer| offer.follower).sum::<f64>() + extra))
    }
}
