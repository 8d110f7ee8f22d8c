//! The brokers' load reports, as the controller keeps them for one term.
//!
//! Rates belong to partitions and not to replicas, so they run on through elections and moves.

mod history;
mod overview;
mod snapshot;
#[cfg(test)]
mod tests;
mod weights;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use kring_config::Config;
use kring_wire::ids::{BrokerEpoch, BrokerId, PartitionId, TopicId};

use self::history::{History, Series, Window};
use self::overview::Trend;
pub use self::weights::Weights;
use crate::link::{Capacity, Flow, Load, LoadReport};
use crate::metadata::{Image, ImageVersion};

/// When a live broker's reports stay away for this long, the history starts again.
const MAX_OPEN_SECONDS: f64 = 30.0;
/// A broker's clock may run slower than the controller's by this share.
const CLOCK_DRIFT: f64 = 2e-4;

pub struct Loads {
    /// Times here are seconds since this.
    origin: Instant,
    history: History,
    reporters: BTreeMap<BrokerId, Reporter>,
    trends: BTreeMap<BrokerId, Trend>,
    /// When each partition was first seen in an image, and the last image looked at.
    births: HashMap<TopicId, Vec<f64>>,
    births_version: Option<ImageVersion>,
}

/// A broker's last second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Health {
    /// When the report arrived.
    pub at: Instant,
    pub produces: u64,
    pub produce_p99_us: u64,
    pub replica_lag_ms: u64,
}

struct Reporter {
    epoch: BrokerEpoch,
    until_us: u64,
    /// Turns the broker's time into the controller's. It comes from the least delayed report.
    clock_offset: f64,
    health: Health,
    sizes: HashMap<PartitionId, u64>,
    capacity: Option<Capacity>,
}

impl Loads {
    pub fn new(now: Instant, config: &Config) -> Self {
        let lengths = config.balancer_windows_seconds.iter().map(|&seconds| seconds as u64);
        Self {
            origin: now,
            history: History::new(lengths.collect()),
            reporters: BTreeMap::new(),
            trends: BTreeMap::new(),
            births: HashMap::default(),
            births_version: None,
        }
    }

    /// Returns whether the broker's next report should have its capacity and every size.
    pub fn record(&mut self, now: Instant, image: &Image, report: LoadReport) -> bool {
        let (broker, time) = (report.broker, (now - self.origin).as_secs_f64());
        self.note_births(time, image);
        if time - self.history.end() > MAX_OPEN_SECONDS {
            self.history.restart(time);
        }
        let last = self.reporters.get(&broker).map(|it| (it.epoch, it.until_us));
        let is_new = last < Some((report.epoch, report.until_us));
        if is_new && report.from_us <= report.until_us && image.brokers.contains_key(&broker) {
            self.accept(now, time, report);
        }
        let live = image.brokers.keys().filter(|&&id| image.is_active(id));
        let ends = live.map(|id| self.reporters.get(id).map_or(0.0, Reporter::end));
        self.history.close_until(ends.fold(time, f64::min));
        self.reporters.get(&broker).is_none_or(|reporter| reporter.capacity.is_none())
    }

    fn accept(&mut self, now: Instant, time: f64, report: LoadReport) {
        let LoadReport { broker, epoch, from_us, until_us, load } = report;
        let (from, until) = (seconds(from_us), seconds(until_us));
        self.trends.entry(broker).or_default().add(time, until - from, &load);
        let former = self.reporters.remove(&broker);
        let former = former.filter(|it| (it.epoch, it.until_us) == (epoch, from_us));
        let mut clock_offset = time - until;
        match &former {
            Some(former) => {
                clock_offset = clock_offset.min(former.clock_offset + (until - from) * CLOCK_DRIFT);
                let span = from + clock_offset..until + clock_offset;
                self.history.add(span, &amounts(broker, &load));
            }
            // Its earlier traffic went to another controller.
            None if from_us > 0 => self.history.restart(time),
            None => {}
        }
        let Load { sizes: fresh, capacity, produces, produce_p99_us, replica_lag_ms, .. } = load;
        let (mut sizes, capacity) = match former {
            Some(former) if capacity.is_none() => (former.sizes, former.capacity),
            _ => (HashMap::default(), capacity),
        };
        sizes.extend(fresh);
        let health = Health { at: now, produces, produce_p99_us, replica_lag_ms };
        let reporter = Reporter { epoch, until_us, clock_offset, health, sizes, capacity };
        self.reporters.insert(broker, reporter);
    }

    fn note_births(&mut self, time: f64, image: &Image) {
        let former = self.births_version.replace(image.version);
        if former == Some(image.version) {
            return;
        }
        self.reporters.retain(|id, _| image.brokers.contains_key(id));
        self.births.retain(|id, _| image.topics.contains_key(id));
        let born = former.map_or(f64::NEG_INFINITY, |_| time);
        for (id, topic) in &image.topics {
            self.births.entry(*id).or_default().resize(topic.partitions.len(), born);
        }
    }

    /// How much of the longest window is filled.
    pub fn covered(&self) -> Duration {
        Duration::from_secs(self.history.longest().covered_seconds())
    }

    /// Whether every window is full.
    pub fn is_mature(&self) -> bool {
        self.covered().as_secs() >= self.history.longest().length_seconds
    }

    pub fn health(&self, broker: BrokerId) -> Option<Health> {
        self.reporters.get(&broker).map(|reporter| reporter.health)
    }

    pub fn size_bytes(&self, id: PartitionId, broker: BrokerId) -> Option<u64> {
        self.reporters.get(&broker)?.sizes.get(&id).copied()
    }

    /// The bytes produced in a second, over the shortest window.
    pub fn ingress(&self, id: PartitionId) -> f64 {
        self.rate(self.history.shortest(), id, Series::Produced)
    }

    /// A young partition is averaged over its life, but over no less than the shortest window.
    fn rate(&self, window: &Window, id: PartitionId, series: fn(PartitionId) -> Series) -> f64 {
        let least = self.history.shortest().covered_seconds().max(1) as f64;
        window.bytes(series(id)) / self.age(id).min(window.covered_seconds() as f64).max(least)
    }

    /// In seconds, at the end of the windows.
    fn age(&self, id: PartitionId) -> f64 {
        let born = self.births.get(&id.topic).and_then(|births| births.get(id.index as usize));
        born.map_or(0.0, |born| self.history.end() - born)
    }
}

impl Reporter {
    /// How far its reports reach.
    fn end(&self) -> f64 {
        seconds(self.until_us) + self.clock_offset
    }
}

fn seconds(microseconds: u64) -> f64 {
    microseconds as f64 / 1e6
}

fn amounts(broker: BrokerId, load: &Load) -> Vec<(Series, u64)> {
    let of_replicas = load.replicas.iter().flat_map(|&(id, traffic)| {
        [
            (Series::Produced(id), traffic[Flow::Produce]),
            (Series::Consumed(id), traffic[Flow::Consume]),
            (Series::ConsumedFromFollowers(id), traffic[Flow::ConsumeFromFollower]),
        ]
    });
    let of_listeners = (0..=u16::MAX)
        .zip(&load.listeners)
        .map(|(place, traffic)| (Series::Listener(broker, place), traffic.total()));
    of_replicas.chain(of_listeners).filter(|&(_, bytes)| bytes > 0).collect()
}
