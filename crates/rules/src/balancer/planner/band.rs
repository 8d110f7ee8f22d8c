//! The range of levels that satisfies a goal.

use super::model::{Axis, Model};

/// Rounding errors are smaller than this.
pub const EPSILON: f64 = 1e-9;

/// With the highest level at `top`, the lowest must reach `ratio * top - allowance`.
#[derive(Clone, Copy, Debug)]
pub struct Band {
    pub ratio: f64,
    /// Widens the band of a goal that cannot be met. Unlike a lower ratio, it still holds the top
    /// down when some broker has to stay idle.
    pub allowance: f64,
}

impl Band {
    pub fn new(target: f64) -> Self {
        Self { ratio: 1.0 - target, allowance: 0.0 }
    }

    pub fn widened(self, by: f64) -> Self {
        Self { allowance: self.allowance + by, ..self }
    }

    pub fn bottom(self, top: f64) -> f64 {
        self.ratio * top - self.allowance
    }

    /// How far the lowest level is below the band, as a share of the mean load.
    pub fn gap(self, model: &Model, axis: &Axis, loads: &[f64]) -> f64 {
        let (low, high) = model.extremes(axis, loads);
        let gap = self.bottom(high) - low;
        if gap > EPSILON { gap } else { 0.0 }
    }

    /// The top that leaves the least weighted square of levels outside the band.
    pub fn fit(self, levels: impl Iterator<Item = (f64, f64)> + Clone) -> f64 {
        let (low, high) = levels.clone().fold((f64::MAX, f64::MIN), |(low, high), (level, _)| {
            (level.min(low), level.max(high))
        });
        let (mut below, mut above) = ((low + self.allowance) / self.ratio, high);
        while above - below > EPSILON * (1.0 + above.abs()) {
            let top = below.midpoint(above);
            let pulls = levels.clone().map(|(level, weight)| {
                weight * ((level - top).max(0.0) + self.ratio * (level - self.bottom(top)).min(0.0))
            });
            if pulls.sum::<f64>() > 0.0 { below = top } else { above = top }
        }
        below.midpoint(above)
    }
}

/// Each goal's gap.
pub fn gaps(model: &Model, bands: &[Band], loads: &[Vec<f64>]) -> impl Iterator<Item = f64> {
    let goals = bands.iter().zip(&model.axes).zip(loads);
    goals.map(move |((band, axis), loads)| band.gap(model, axis, loads))
}
