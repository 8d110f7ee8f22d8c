//! The least that any plan within given bands must copy.
//!
//! Put any prices on the brokers' loads. A plan's bytes are at least what the partitions pay when
//! each takes its cheapest hosts, less the most that loads within the bands can be charged. So any
//! prices prove a bound, and the best prove that of the linear relaxation.

use super::band::Band;
use super::market::Prices;
use super::model::Model;
use super::rules::Offer;
use super::start::Start;

/// Climbs from `prices` along supergradients. `known_bytes` is what some plan in the bands copies.
pub fn lower_bound(
    model: &Model,
    start: &Start,
    bands: &[Band],
    mut prices: Prices,
    known_bytes: u64,
) -> u64 {
    let known = known_bytes as f64 / model.cost_unit;
    let rounds = (8_000_000 / (start.movable.len() * model.open.len()).max(1)).min(300);
    let (mut best, mut pace) = (deflate(model, start, bands, &mut prices), 1.0);
    let mut direction = vec![vec![0.0; model.nodes.len()]; bands.len()];
    for _ in 0..rounds {
        let (value, slope) = evaluate(model, start, bands, &prices);
        if value > best {
            best = value
        } else {
            pace *= 0.98
        }
        for (kept, new) in direction.iter_mut().flatten().zip(slope.iter().flatten()) {
            *kept = 0.7 * *kept + new;
        }
        let norm: f64 = direction.iter().flatten().map(|part| part * part).sum();
        if norm < 1e-18 || best >= known {
            break;
        }
        for (price, part) in prices.iter_mut().flatten().zip(direction.iter().flatten()) {
            *price += pace * (known - value) * part / norm;
        }
    }
    ((best * model.cost_unit) as u64).max(start.placement.bytes).min(known_bytes)
}

/// The search's prices cover overheads too, and prices a little too high prove far less than ones
/// a little too low. Lowers them while that helps, and returns their bound.
fn deflate(model: &Model, start: &Start, bands: &[Band], prices: &mut Prices) -> f64 {
    let mut best = evaluate(model, start, bands, prices).0;
    for factor in [0.96, 0.94, 0.92, 0.9, 0.8, 0.5] {
        let lower =
            prices.iter().map(|row| row.iter().map(|price| price * factor).collect()).collect();
        let value = evaluate(model, start, bands, &lower).0;
        if value <= best {
            break;
        }
        (best, *prices) = (value, lower);
    }
    best
}

/// The bound that these prices prove, and its slope in each price.
fn evaluate(model: &Model, start: &Start, bands: &[Band], prices: &Prices) -> (f64, Prices) {
    let (mut value, mut loads) = (0.0, start.placement.loads.clone());
    let mut offers = Vec::new();
    for &index in &start.movable {
        let item = &model.items[index];
        let copy = item.partition.size_bytes as f64 / model.cost_unit;
        offers.clear();
        offers.extend(model.open.iter().map(|&node| {
            let cost = if item.home.contains(&node) { 0.0 } else { copy };
            Offer { node, leader: cost, follower: cost }
        }));
        for (axis, prices) in model.axes.iter().zip(prices) {
            for offer in &mut offers {
                offer.leader += prices[offer.node] * axis.loads[index].leader;
                offer.follower += prices[offer.node] * axis.loads[index].follower;
            }
        }
        let (hosts, _) =
            model.cheapest(item, &mut offers).expect("it has lawful hosts at the start");
        value += copy * item.copies(&hosts) as f64;
        for (axis, loads) in model.axes.iter().zip(&mut loads) {
            axis.add(loads, index, &start.placement.hosts[index], -1.0);
            axis.add(loads, index, &hosts, 1.0);
        }
    }
    let mut slope = vec![vec![0.0; model.nodes.len()]; bands.len()];
    for (goal, axis) in model.axes.iter().enumerate() {
        let (band, prices, loads) = (bands[goal], &prices[goal], &loads[goal]);
        let edge = |node: usize, top| {
            axis.shares[node] * if prices[node] > 0.0 { top } else { band.bottom(top) }
        };
        let charge =
            |top| model.open.iter().map(|&node| prices[node] * edge(node, top)).sum::<f64>();
        // The mean level is within the band, which leaves the top between these two.
        let mean =
            model.open.iter().map(|&node| loads[node]).sum::<f64>() / model.open.len() as f64;
        let highest = (mean + band.allowance) / band.ratio;
        let top = if charge(mean) > charge(highest) { mean } else { highest };
        for &node in &model.open {
            slope[goal][node] = loads[node] - edge(node, top);
            value += prices[node] * slope[goal][node];
        }
    }
    (value, slope)
}
