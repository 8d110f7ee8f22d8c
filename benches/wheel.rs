//! What a timer costs in a wheel that already holds few or many others.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use fastrand::Rng;
use kring::wheel::Wheel;

const POPULATIONS: [usize; 2] = [1_000, 1_000_000];
/// Kafka's default request timeout.
const LONGEST_DELAY_MS: u64 = 30_000;

fn populated(timers: usize, rng: &mut Rng) -> Wheel<()> {
    let mut wheel = Wheel::new(0);
    for _ in 0..timers {
        wheel.insert(rng.u64(1..LONGEST_DELAY_MS), ());
    }
    wheel
}

/// The usual life of a delayed request: it is satisfied before its deadline.
fn insert_and_cancel(criterion: &mut Criterion) {
    for timers in POPULATIONS {
        let rng = &mut Rng::with_seed(1);
        let mut wheel = populated(timers, rng);
        criterion.bench_function(&format!("wheel/insert_and_cancel/{timers}"), |bencher| {
            bencher.iter(|| {
                let key = wheel.insert(rng.u64(1..LONGEST_DELAY_MS), ());
                wheel.cancel(black_box(key))
            });
        });
    }
}

/// A timer that descends every level and fires. Each is replaced, so the population stays.
fn expire_and_insert(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("wheel");
    for timers in POPULATIONS {
        let rng = &mut Rng::with_seed(1);
        let mut wheel = populated(timers, rng);
        let mut now = 0;
        group.bench_function(BenchmarkId::new("expire_and_insert", timers), |bencher| {
            bencher.iter(|| {
                while wheel.pop_expired(now).is_none() {
                    now = wheel.next_wake().expect("the wheel is never empty");
                }
                wheel.insert(now + rng.u64(1..LONGEST_DELAY_MS), ())
            });
        });
    }
}

criterion_group!(benches, insert_and_cancel, expire_and_insert);
criterion_main!(benches);
