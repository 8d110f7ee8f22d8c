//! The three tiers: hard rules, then the bands as far as they can be met, then the fewest bytes.

use super::band::{Band, gaps};
use super::bound::lower_bound;
use super::market::Market;
use super::model::Model;
use super::placement::Placement;
use super::search::{RIGID, Search};
use super::start::Start;

/// What a goal that cannot be met gives up beyond that, because the last bit is the dearest.
const CONCESSION: f64 = 0.0025;
const BUDGET_ROUNDS: usize = 6;

pub struct Solution {
    pub placement: Placement,
    /// For each goal, whether it was missed even without a budget.
    pub out_of_reach: Vec<bool>,
    /// What the best plan copies, if that is over the budget.
    pub wanted_bytes: Option<u64>,
    pub bound_bytes: u64,
}

/// Tries for `aim`, which is `target` or narrower.
pub fn solve(model: &Model, start: &Start, target: Band, aim: Band, budget: u64) -> Solution {
    let (targets, mut bands) = (vec![target; model.axes.len()], vec![aim; model.axes.len()]);
    let mut best = level(model, start, &bands);
    let missed =
        |bands: &[Band], best: &Placement| gaps(model, bands, &best.loads).collect::<Vec<_>>();
    let (off_aim, off_target) = (missed(&bands, &best), missed(&targets, &best));
    for (goal, band) in bands.iter_mut().enumerate() {
        *band = band.widened(off_aim[goal] + off_target[goal].min(CONCESSION));
    }
    let prices = Search::new(model, start, &bands).improve(&mut best);

    let shortfalls = missed(&targets, &best);
    let reached: Vec<_> = shortfalls.iter().map(|&gap| target.widened(gap)).collect();
    let bound_bytes = lower_bound(model, start, &reached, prices, best.bytes);
    let wanted_bytes = (best.bytes > budget).then_some(best.bytes);
    Solution {
        placement: if best.bytes > budget { economise(model, start, &bands, budget) } else { best },
        out_of_reach: shortfalls.iter().map(|&gap| gap > 0.0).collect(),
        wanted_bytes,
        bound_bytes,
    }
}

/// Gets as near to the bands as it can, at any cost.
fn level(model: &Model, start: &Start, bands: &[Band]) -> Placement {
    let (mut search, mut best) = (Search::new(model, start, bands), start.placement.clone());
    search.settle(&mut Market::new(model, bands), &mut best, RIGID);
    if search.gap(&best) > 0.0 {
        search.sweeps /= 2;
        search.improve(&mut best);
    }
    best
}

/// Bisects between the `bands` and the start for the narrowest ones that the budget can buy.
fn economise(model: &Model, start: &Start, bands: &[Band], budget: u64) -> Placement {
    let widened_to = |placement: &Placement, share: f64| -> Vec<Band> {
        let gaps = gaps(model, bands, &placement.loads);
        bands.iter().zip(gaps).map(|(band, gap)| band.widened(share * gap)).collect()
    };
    let mut closest = Search { budget, ..Search::new(model, start, bands) };
    let (mut too_dear, mut affordable) = (0.0, 1.0);
    let mut best = start.placement.clone();
    for _ in 0..BUDGET_ROUNDS {
        let share = f64::midpoint(too_dear, affordable);
        let (wider, mut trial) = (widened_to(&start.placement, share), start.placement.clone());
        let mut search = Search::new(model, start, &wider);
        search.sweeps /= 3;
        search.improve(&mut trial);
        if trial.bytes > budget {
            too_dear = share;
            continue;
        }
        affordable = share;
        if closest.prefers(&trial, &best) {
            best = trial;
        }
    }
    // Changes of leader are free, and some of the budget is left.
    let mut trial = best.clone();
    closest.settle(&mut Market::new(model, bands), &mut trial, RIGID);
    if closest.prefers(&trial, &best) {
        best = trial;
    }
    closest.polish(&mut best);
    closest.prune(&mut best);
    best
}
