//! When each record is due. Nothing that happens to earlier records changes it.

use fastrand::Rng;

use crate::clock::{Nanos, SECOND};

pub struct Schedule {
    start: Nanos,
    interval: f64,
    /// The next record's time in intervals, so that rounding does not add up.
    position: f64,
    poisson: bool,
}

impl Schedule {
    pub fn new(start: Nanos, rate: f64, phase: f64, poisson: bool) -> Self {
        Self { start, interval: SECOND as f64 / rate, position: phase, poisson }
    }

    /// Every record is due at once, so there is no falling behind.
    pub fn flat_out(start: Nanos) -> Self {
        Self { start, interval: 0.0, position: 0.0, poisson: false }
    }

    /// Moves a flat-out schedule on to `time`, and leaves any other as it is.
    pub fn keep_up(&mut self, time: Nanos) {
        if self.interval == 0.0 {
            self.start = self.start.max(time);
        }
    }

    pub fn due(&self) -> Nanos {
        self.start.saturating_add((self.position * self.interval) as u64)
    }

    pub fn advance(&mut self, random: &mut Rng) {
        self.position += if self.poisson { -(1.0 - random.f64()).ln() } else { 1.0 };
    }

    /// Passes over the records due before `time`, which is after the next one, and counts them.
    pub fn skip_to(&mut self, time: Nanos) -> u64 {
        let count = ((time - self.start) as f64 / self.interval - self.position).ceil().max(1.0);
        self.position += count;
        count as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gaps(poisson: bool) -> Vec<Nanos> {
        let (mut schedule, mut random) =
            (Schedule::new(0, 30_000.0, 0.5, poisson), Rng::with_seed(1));
        let gap = || {
            let due = Some(schedule.due()).filter(|due| *due < 3 * SECOND)?;
            schedule.advance(&mut random);
            Some(schedule.due() - due)
        };
        std::iter::from_fn(gap).collect()
    }

    #[test]
    fn even_arrivals_do_not_drift_and_skipping_counts_the_same() {
        assert_eq!(gaps(false).len(), 90_000);
        assert_eq!(Schedule::new(0, 30_000.0, 0.5, false).skip_to(3 * SECOND), 90_000);
    }

    #[test]
    fn poisson_gaps_are_exponential() {
        let gaps = gaps(true);
        let above_the_mean =
            gaps.iter().filter(|gap| **gap > 33_333).count() as f64 / gaps.len() as f64;
        assert!(gaps.len().abs_diff(90_000) < 900 && (above_the_mean - (-1f64).exp()).abs() < 0.01);
    }
}
