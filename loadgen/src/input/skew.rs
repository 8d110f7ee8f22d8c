//! A cluster's worth of topics, made from a seed: even counts of replicas, but uneven traffic.

use anyhow::{Result, bail, ensure};
use fastrand::Rng;

use super::workload::{MAX_CLIENTS, PartitionShape, TopicShape};
use super::yaml::Field;

const MAX_PARTITIONS: usize = 100_000;
const MAX_BROKERS: usize = 1000;
/// Of the logarithm of a partition's rate. A tenth of the partitions get over half of the traffic.
const SPREAD: f64 = 1.5;
const REPLICA_COUNTS: [usize; 6] = [1, 1, 1, 2, 2, 3];
const TOLERANCE: f64 = 0.005;
const ATTEMPTS: usize = 2000;

struct Skew {
    brokers: usize,
    topics: usize,
    partitions: usize,
    imbalance: f64,
}

pub fn read(field: &Field, warnings: &mut Vec<String>) -> Result<Vec<TopicShape>> {
    let mut fields = field.fields()?;
    let topics = fields.require("topics")?.count(1..=MAX_CLIENTS)?;
    let skew = Skew {
        topics,
        brokers: fields.require("brokers")?.count(2..=MAX_BROKERS)?,
        partitions: fields.require("partitions")?.count(topics..=MAX_PARTITIONS)?,
        imbalance: fields.require("imbalance")?.parse(|text| {
            super::values::fraction(text)
                .filter(|share| (0.0..1.0).contains(share))
                .ok_or("a share below 1, such as 37%")
        })?,
    };
    let seed = fields.read("seed", |field| field.count(0..=u32::MAX as usize))?.unwrap_or(0);
    fields.finish(warnings);
    ensure!(skew.partitions >= skew.brokers, "{}: fewer partitions than brokers", field.place());
    let Some(topics) = skew.generate(&mut Rng::with_seed(seed as u64)) else {
        bail!("{}: this imbalance is out of reach; try another, or another seed", field.place());
    };
    Ok(topics)
}

impl Skew {
    /// Places the same topics anew until chance gives the imbalance that is asked for.
    fn generate(&self, random: &mut Rng) -> Option<Vec<TopicShape>> {
        let mut topics = self.unplaced(random);
        (0..ATTEMPTS).find(|_| {
            topics.iter_mut().for_each(|topic| self.place(topic, random));
            (self.imbalance_of(&topics) - self.imbalance).abs() <= TOLERANCE
        })?;
        Some(topics)
    }

    fn unplaced(&self, random: &mut Rng) -> Vec<TopicShape> {
        let mut sizes = vec![1; self.topics];
        (self.topics..self.partitions).for_each(|_| sizes[random.usize(..self.topics)] += 1);
        let topic = |size| {
            let replicas = REPLICA_COUNTS[random.usize(..REPLICA_COUNTS.len())].min(self.brokers);
            let partition = |_| PartitionShape {
                weight: (SPREAD * normal(random)).exp(),
                replicas: vec![0; replicas],
            };
            TopicShape { partitions: (0..size).map(partition).collect(), subscriptions: 1 }
        };
        sizes.into_iter().map(topic).collect()
    }

    /// In turn from a random broker, as Kafka places a new topic.
    fn place(&self, topic: &mut TopicShape, random: &mut Rng) {
        for (partition, first) in topic.partitions.iter_mut().zip(random.usize(..self.brokers)..) {
            for (replica, turn) in partition.replicas.iter_mut().zip(first..) {
                *replica = turn % self.brokers;
            }
        }
    }

    fn imbalance_of(&self, topics: &[TopicShape]) -> f64 {
        let mut loads = vec![0.0; self.brokers];
        for partition in topics.iter().flat_map(|topic| &topic.partitions) {
            partition.replicas.iter().for_each(|broker| loads[*broker] += partition.weight);
        }
        imbalance(loads.into_iter())
    }
}

/// One less the least load over the greatest.
pub fn imbalance(loads: impl Iterator<Item = f64> + Clone) -> f64 {
    let most = loads.clone().fold(0.0, f64::max);
    if most > 0.0 { 1.0 - loads.fold(most, f64::min) / most } else { 0.0 }
}

/// Close to the standard normal distribution.
fn normal(random: &mut Rng) -> f64 {
    (0..12).map(|_| random.f64()).sum::<f64>() - 6.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_gives_the_counts_and_the_imbalance_that_are_asked_for() {
        let skew = Skew { brokers: 4, topics: 95, partitions: 803, imbalance: 0.37 };
        for seed in 0..5 {
            let topics = skew.generate(&mut Rng::with_seed(seed)).unwrap();
            let partitions = || topics.iter().flat_map(|topic| &topic.partitions);
            let mut loads = [0, 1, 2, 3].map(|broker| {
                let held = partitions().filter(|one| one.replicas.contains(&broker));
                held.map(|one| one.weight).sum::<f64>()
            });
            loads.sort_by(f64::total_cmp);
            assert_eq!((topics.len(), partitions().count()), (95, 803));
            assert!((0.625..=0.635).contains(&(loads[0] / loads[3])), "{loads:?}");
            assert_eq!(skew.generate(&mut Rng::with_seed(seed)).unwrap(), topics);
        }
    }
}
