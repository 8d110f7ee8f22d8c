//! A histogram of durations, small enough to keep hundreds on each thread.

use std::ops::AddAssign;
use std::time::Duration;

/// Each bucket's longest duration. One more bucket takes the rest.
const BOUNDS_US: [u64; 19] = [
    10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000,
    500_000, 1_000_000, 2_500_000, 5_000_000, 10_000_000,
];

#[derive(Clone, Copy, Debug, Default)]
pub struct Latencies {
    counts: [u64; BOUNDS_US.len() + 1],
    sum_seconds: f64,
}

impl Latencies {
    pub fn record(&mut self, elapsed: Duration, times: u32) {
        let elapsed_ns = elapsed.as_nanos();
        let bucket =
            BOUNDS_US.partition_point(|&bound_us| u128::from(bound_us * 1000) < elapsed_ns);
        self.counts[bucket] += u64::from(times);
        self.sum_seconds += elapsed.as_secs_f64() * f64::from(times);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn sum_seconds(&self) -> f64 {
        self.sum_seconds
    }

    /// Each bound in seconds, and how many took at most that long.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        BOUNDS_US.iter().zip(&self.counts).scan(0, |within, (&bound_us, count)| {
            *within += count;
            Some((bound_us as f64 / 1e6, *within))
        })
    }
}

impl AddAssign for Latencies {
    fn add_assign(&mut self, other: Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(sum, count)| *sum += count);
        self.sum_seconds += other.sum_seconds;
    }
}
