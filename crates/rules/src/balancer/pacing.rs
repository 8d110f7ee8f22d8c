//! The copy rate: it grows while the brokers do as well as before the plan, and is halved when one
//! of them does not.

use std::collections::{BTreeMap, VecDeque};

use kring_wire::ids::BrokerId;

/// The slowest rate, and the first, is this fraction of the ceiling.
const LOWEST_SHARE: u64 = 16;
/// The readings from before the plan that say what is usual for a broker.
const USUAL_READINGS: usize = 30;
/// A controller that inherits a plan has none of those, and takes this many at the slowest rate.
const FEWEST_USUAL_READINGS: usize = 3;
/// Of fewer requests, the p99 is chance.
const FEWEST_PRODUCES: u64 = 20;
const TOLERATED_GROWTH: f64 = 1.25;
const TOLERATED_P99_US: f64 = 100.0;
const TOLERATED_LAG_MS: f64 = 250.0;

/// How a broker did in about one second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub produces: u64,
    pub produce_p99_us: u64,
    /// Of its slowest follower that is in sync.
    pub replica_lag_ms: u64,
}

#[derive(Debug, Default)]
pub struct Pacer(BTreeMap<BrokerId, Record>);

#[derive(Debug, Default)]
struct Record {
    usual: VecDeque<Reading>,
    bad_in_a_row: u32,
}

/// In rising order of concern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Well,
    Unsure,
    Suffering,
    Unknown,
}

/// The rates between which a plan is paced.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub ceiling: u64,
    /// What the copies need just to keep up with their producers.
    pub break_even: u64,
}

impl Bounds {
    /// Fast enough that every copy ends, if the ceiling allows that.
    pub fn floor(self) -> u64 {
        (self.ceiling / LOWEST_SHARE)
            .max(self.break_even.saturating_mul(2))
            .max(1)
            .min(self.ceiling)
    }
}

impl Pacer {
    /// Takes a reading from while no plan runs.
    pub fn learn(&mut self, broker: BrokerId, reading: Reading) {
        self.0.entry(broker).or_default().learn(reading);
    }

    /// The next rate, from each live broker's new reading. One that has sent none may be
    /// overloaded, and holds the rate.
    pub fn pace(
        &mut self,
        rate: u64,
        bounds: Bounds,
        readings: impl IntoIterator<Item = (BrokerId, Option<Reading>)>,
    ) -> u64 {
        let judge = |(broker, reading): (_, Option<_>)| {
            reading.map_or(Verdict::Unsure, |it| self.0.entry(broker).or_default().judge(it))
        };
        let wanted = match readings.into_iter().map(judge).max().unwrap_or(Verdict::Unsure) {
            Verdict::Well => rate.saturating_add(rate.div_ceil(4)),
            Verdict::Unsure => rate,
            Verdict::Suffering => rate / 2,
            Verdict::Unknown => 0,
        };
        wanted.clamp(bounds.floor(), bounds.ceiling)
    }
}

impl Record {
    fn learn(&mut self, reading: Reading) {
        self.bad_in_a_row = 0;
        if self.usual.len() == USUAL_READINGS {
            self.usual.pop_front();
        }
        self.usual.push_back(reading);
    }

    fn judge(&mut self, reading: Reading) -> Verdict {
        if self.usual.len() < FEWEST_USUAL_READINGS {
            self.learn(reading);
            return Verdict::Unknown;
        }
        let p99 = |it: &Reading| (it.produces >= FEWEST_PRODUCES).then_some(it.produce_p99_us);
        let is_bad = self.exceeds(&reading, p99, TOLERATED_P99_US)
            || self.exceeds(&reading, |it| Some(it.replica_lag_ms), TOLERATED_LAG_MS);
        self.bad_in_a_row = if is_bad { self.bad_in_a_row.saturating_add(1) } else { 0 };
        // Among many brokers, one has a bad second nearly all the time.
        match self.bad_in_a_row {
            0 => Verdict::Well,
            1 => Verdict::Unsure,
            _ => Verdict::Suffering,
        }
    }

    /// Compares with the upper quartile of the usual readings.
    fn exceeds(&self, reading: &Reading, figure: fn(&Reading) -> Option<u64>, slack: f64) -> bool {
        let mut usual: Vec<_> = self.usual.iter().filter_map(figure).collect();
        usual.sort_unstable();
        (figure(reading).zip(usual.get(usual.len() * 3 / 4)))
            .is_some_and(|(now, usual)| now as f64 > *usual as f64 * TOLERATED_GROWTH + slack)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BROKER: BrokerId = BrokerId(1);
    const BOUNDS: Bounds = Bounds { ceiling: 160_000, break_even: 0 };
    const USUAL: Reading = Reading { produces: 1_000, produce_p99_us: 2_000, replica_lag_ms: 5 };
    const SLOW: Reading = Reading { produce_p99_us: 3_000, ..USUAL };

    fn taught() -> Pacer {
        let mut pacer = Pacer::default();
        (0..10).for_each(|_| pacer.learn(BROKER, USUAL));
        pacer
    }

    fn rates(pacer: &mut Pacer, bounds: Bounds, readings: &[Reading]) -> Vec<u64> {
        let mut rate = 64_000;
        let pace = |reading: &Reading| {
            rate = pacer.pace(rate, bounds, [(BROKER, Some(*reading))]);
            rate
        };
        readings.iter().map(pace).collect()
    }

    #[test]
    fn the_rate_follows_latency_and_lag_down_and_up() {
        for bad in [SLOW, Reading { replica_lag_ms: 900, ..USUAL }] {
            let paced = rates(&mut taught(), BOUNDS, &[USUAL, bad, bad, bad, USUAL]);
            assert_eq!(paced, [80_000, 80_000, 40_000, 20_000, 25_000]);
        }
    }

    #[test]
    fn the_rate_stays_under_the_ceiling_and_high_enough_to_catch_up() {
        assert_eq!(rates(&mut taught(), BOUNDS, &[USUAL; 20])[19], 160_000);
        assert_eq!(rates(&mut taught(), BOUNDS, &[SLOW; 20])[19], 10_000);
        for (break_even, floor) in [(30_000, 60_000), (u64::MAX, 160_000)] {
            assert_eq!(
                rates(&mut taught(), Bounds { break_even, ..BOUNDS }, &[SLOW; 20])[19],
                floor
            );
        }
    }

    #[test]
    fn a_pacer_that_knows_nothing_learns_at_the_slowest_rate() {
        let paced = rates(&mut Pacer::default(), BOUNDS, &[USUAL; 4]);
        assert_eq!(paced, [10_000, 10_000, 10_000, 12_500]);
    }

    #[test]
    fn a_silent_broker_holds_the_rate_and_a_nearly_idle_one_does_not() {
        assert_eq!(taught().pace(64_000, BOUNDS, [(BROKER, None)]), 64_000);
        let idle = Reading { produces: 2, ..SLOW };
        assert_eq!(rates(&mut taught(), BOUNDS, &[idle; 2]), [80_000, 100_000]);
    }

    /// A broker whose p99 is noisy, and rises steeply once copying passes a knee.
    #[test]
    fn the_rate_settles_near_what_a_broker_can_spare() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let knee = random.u64(20_000..120_000);
            let mut read = |rate: u64| {
                let strain = 1.0 + 2.0 * rate.saturating_sub(knee) as f64 / knee as f64;
                let p99 = 2_000.0 * strain * (0.85 + 0.3 * random.f64());
                Reading { produce_p99_us: p99 as u64, ..USUAL }
            };
            let mut pacer = Pacer::default();
            (0..30).for_each(|_| pacer.learn(BROKER, read(0)));
            let (mut rate, mut copied, mut p99_sum) = (BOUNDS.floor(), 0, 0);
            for _ in 0..300 {
                let reading = read(rate);
                (copied, p99_sum) = (copied + rate, p99_sum + reading.produce_p99_us);
                rate = pacer.pace(rate, BOUNDS, [(BROKER, Some(reading))]);
            }
            assert!(copied / 300 > knee * 3 / 4, "seed {seed}: {} of {knee}", copied / 300);
            assert!(p99_sum / 300 < 3_000, "seed {seed}: p99 {}", p99_sum / 300);
        }
    }
}
