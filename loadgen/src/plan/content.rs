//! What records contain: payloads, sizes and keys.

use std::ops::RangeInclusive;

use fastrand::Rng;

use crate::input::records::{KeyOrder, Keys, Payload};
use crate::input::workload::Workload;
use crate::kafka::batch::{HEADER_BYTES, RECORD_OVERHEAD_BYTES};
use crate::measure::stamp::Stamp;

/// As long as the OpenMessaging Benchmark's keys.
const KEY_BYTES: usize = 10;

/// The most that a batch of one record can take.
pub fn room_for_record(workload: &Workload) -> usize {
    workload.largest_record_bytes() + KEY_BYTES + RECORD_OVERHEAD_BYTES + HEADER_BYTES
}

/// Draws indexes in proportion to their weights.
pub struct Weights(Vec<f64>);

impl Weights {
    pub fn new(weights: impl Iterator<Item = f64>) -> Self {
        let mut sum = 0.0;
        let running = weights.map(|weight| {
            sum += weight;
            sum
        });
        Self(running.collect())
    }

    pub fn draw(&self, random: &mut Rng) -> usize {
        self.at(random.f64())
    }

    /// Successive turns step by the golden ratio, which meets the weights far sooner than chance.
    pub fn deal(&self, turn: usize, phase: f64) -> usize {
        let step = (turn as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) as f64 / u64::MAX as f64;
        self.at((step + phase).fract())
    }

    fn at(&self, fraction: f64) -> usize {
        let Some((total, others)) = self.0.split_last() else { return 0 };
        others.partition_point(|sum| *sum <= fraction * total)
    }
}

pub struct Content {
    payloads: Vec<Vec<u8>>,
    sizes: Vec<RangeInclusive<usize>>,
    size_weights: Weights,
    /// The fraction of a payload that is random, at its start.
    random_ratio: f64,
    keys: Option<Keys>,
    key_weights: Weights,
}

impl Content {
    pub fn new(workload: &Workload) -> Self {
        let (payloads, random_ratio) = match workload.payload {
            Payload::File(ref bytes) => (vec![bytes.clone()], 1.0),
            Payload::Random { ratio, pool } => {
                let (mut random, size) = (Rng::with_seed(0), workload.largest_record_bytes());
                let payload = |_| {
                    let mut bytes = vec![0; size];
                    random.fill(&mut bytes[..(size as f64 * ratio) as usize]);
                    bytes
                };
                ((0..pool).map(payload).collect(), ratio)
            }
        };
        let (ranks, exponent) = match workload.keys {
            Some(Keys { count, order: KeyOrder::Zipf(exponent) }) => (count, exponent),
            _ => (0, 0.0),
        };
        Self {
            payloads,
            sizes: workload.sizes.iter().map(|(range, _)| range.clone()).collect(),
            size_weights: Weights::new(workload.sizes.iter().map(|(_, weight)| *weight)),
            random_ratio,
            keys: workload.keys,
            key_weights: Weights::new((1..=ranks).map(|rank| (rank as f64).powf(-exponent))),
        }
    }

    /// The part of a value that follows the stamp.
    pub fn filler(&self, random: &mut Rng) -> &[u8] {
        let payload = &self.payloads[random.usize(..self.payloads.len())];
        let sizes = self.sizes[self.size_weights.draw(random)].clone();
        let size = random.usize(sizes);
        // A shorter record is cut from both ends, so that it compresses as well as a long one.
        let skipped = ((payload.len() - size) as f64 * self.random_ratio) as usize;
        &payload[skipped + Stamp::BYTES..skipped + size]
    }

    /// The key of a producer's record number `turn`.
    pub fn key(&self, turn: usize, random: &mut Rng) -> Option<[u8; KEY_BYTES]> {
        let keys = self.keys?;
        let rank = match keys.order {
            KeyOrder::RoundRobin => turn % keys.count,
            KeyOrder::Uniform => random.usize(..keys.count),
            KeyOrder::Zipf(_) => self.key_weights.draw(random),
        };
        // An odd factor keeps different ranks apart in the 40 bits that are written.
        let mixed = (rank as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Some(std::array::from_fn(|digit| b"0123456789abcdef"[(mixed >> (4 * digit)) as usize & 15]))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::path::Path;

    use super::*;

    fn content(fields: &str) -> Content {
        let text = format!("{{producerRate: 1, duration: 1s, {fields}}}");
        Content::new(
            &Workload::parse(
                Path::new("w"),
                &text,
                Default::default(),
                &Default::default(),
                &mut Vec::new(),
            )
            .unwrap(),
        )
    }

    #[test]
    fn zipf_keys_fall_off_with_their_rank() {
        let (content, mut random) =
            (content("messageSize: 24, keyDistributor: ZIPF, keyCount: 3"), Rng::with_seed(1));
        let mut counts = BTreeMap::new();
        (0..110_000)
            .for_each(|turn| *counts.entry(content.key(turn, &mut random)).or_insert(500) += 1);
        let mut thousands: Vec<u32> = counts.values().map(|count| count / 1000).collect();
        thousands.sort_unstable();
        assert_eq!(thousands, [20, 30, 60]);
    }

    #[test]
    fn dealing_meets_the_weights_within_a_few_turns() {
        let (weights, mut counts) = (Weights::new([1.0, 3.0, 6.0].into_iter()), [0usize; 3]);
        (0..10_000).for_each(|turn| counts[weights.deal(turn, 0.3)] += 1);
        assert!(counts.iter().zip([1000, 3000, 6000]).all(|(count, due)| count.abs_diff(due) <= 4));
    }

    #[test]
    fn records_of_every_size_keep_their_random_share() {
        let content = content("messageSizeDistribution: {1000: 1, 9000: 1}, randomBytesRatio: 0.5");
        let mut random = Rng::with_seed(1);
        for _ in 0..20 {
            let filler = content.filler(&mut random);
            let (size, zeros) = (
                filler.len() + Stamp::BYTES,
                filler.iter().rev().take_while(|byte| **byte == 0).count(),
            );
            assert!(
                [1000, 9000].contains(&size) && zeros.abs_diff(size / 2) <= 1,
                "{size} {zeros}"
            );
        }
    }
}
