//! The brokers' ingress, for placing new partitions.

use std::collections::BTreeMap;

use kring_wire::ids::BrokerId;

use super::Loads;
use super::history::Series;
use crate::metadata::Image;

#[derive(Clone, Debug)]
pub struct Weights {
    /// In bytes a second.
    pub(in crate::controller) ingress: BTreeMap<BrokerId, f64>,
    /// Relative to the mean of those that are known.
    pub(in crate::controller) capacities: BTreeMap<BrokerId, f64>,
    /// What a new replica is taken to bring: the mean of the partitions in use.
    pub(in crate::controller) expected: f64,
}

impl Weights {
    /// A broker's load over its capacity, if it took one more replica.
    pub(in crate::controller) fn with_one_more(&self, broker: BrokerId) -> f64 {
        let ingress = self.ingress.get(&broker).unwrap_or(&0.0) + self.expected;
        ingress / self.capacities.get(&broker).unwrap_or(&1.0)
    }

    pub(in crate::controller) fn add_replica(&mut self, broker: BrokerId) {
        *self.ingress.entry(broker).or_default() += self.expected;
    }
}

impl Loads {
    /// `None` while no traffic is known.
    pub fn weights(&self, image: &Image) -> Option<Weights> {
        let rate = |id| self.rate(self.history.longest(), id, Series::Produced);
        let rates: Vec<_> = image.partitions().map(|(id, _)| rate(id)).collect();
        let expected = mean(rates.iter().copied().filter(|&rate| rate > 0.0))?;
        let mut ingress = BTreeMap::new();
        for ((id, state), rate) in image.partitions().zip(rates) {
            // Or topics that are created together would all go to the same brokers.
            let is_new = self.age(id) < self.history.shortest().length_seconds as f64;
            for broker in state.replicas.iter().filter(|broker| !state.removing.contains(broker)) {
                *ingress.entry(*broker).or_default() +=
                    if is_new { rate.max(expected) } else { rate };
            }
        }
        let bandwidths = self.reporters.iter().filter_map(|(&id, reporter)| {
            let capacity = reporter.capacity.as_ref()?;
            let network = capacity.network_bytes_per_sec.map(|rate| rate as f64);
            Some((
                id,
                network.into_iter().chain(self.fullest_listener(id, capacity)).reduce(f64::min)?,
            ))
        });
        let mut capacities: BTreeMap<_, _> = bandwidths.collect();
        let usual = mean(capacities.values().copied()).unwrap_or(1.0);
        capacities.values_mut().for_each(|capacity| *capacity /= usual);
        Some(Weights { ingress, capacities, expected })
    }
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}
