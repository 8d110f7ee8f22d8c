//! Turns the reports and an image into the planner's input.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use kring_wire::ids::{BrokerId, PartitionId};

use super::Loads;
use super::history::{Series, Window};
use crate::balancer::{Broker, Partition, Rates, Snapshot};
use crate::link::{Capacity, NotMeasured};
use crate::metadata::{Image, PartitionState};

const MAX_REPORT_AGE: Duration = Duration::from_secs(10);

impl Loads {
    /// A broker that is down, or no longer registered, is listed only if it has replicas.
    pub fn snapshot(
        &self,
        now: Instant,
        image: &Image,
        drained: &[BrokerId],
    ) -> Result<Snapshot, NotMeasured> {
        let mut holders = BTreeSet::<&BrokerId>::new();
        holders.extend(image.partitions().flat_map(|(_, state)| &state.replicas));
        let active = image.brokers.keys().filter(|id| image.is_active(**id));
        let mut listed = BTreeSet::new();
        listed.extend(holders.iter().copied().chain(active).copied());
        let mut brokers = Vec::new();
        for id in listed {
            let rack = image.brokers.get(&id).and_then(|stored| stored.rack.clone());
            let cordoned = image.is_cordoned(id);
            // An empty one will hold nothing, so its rack must not count for the spread either.
            let drained = drained.contains(&id) || cordoned && !holders.contains(&id);
            let broker = Broker { id, rack, drained, cordoned, ..Broker::default() };
            brokers.push(match image.is_active(id) {
                true => self.with_capacity(now, broker)?,
                false => Broker { down: true, ..broker },
            });
        }
        let shortest = self.history.shortest();
        let (covered_seconds, needed_seconds) =
            (shortest.covered_seconds(), shortest.length_seconds);
        if covered_seconds < needed_seconds {
            return Err(NotMeasured::TooYoung { covered_seconds, needed_seconds });
        }
        let mut partitions = Vec::new();
        for topic in image.topic_ids.values().map(|id| &image.topics[id]) {
            for (index, state) in (0..).zip(&topic.partitions) {
                let id = PartitionId { topic: topic.id, index };
                partitions.push(self.partition(&topic.name, id, state));
            }
        }
        Ok(Snapshot { brokers, partitions, ..Snapshot::default() })
    }

    fn with_capacity(&self, now: Instant, broker: Broker) -> Result<Broker, NotMeasured> {
        let reporter = self.reporters.get(&broker.id);
        let fresh = reporter.filter(|it| now <= it.health.at + MAX_REPORT_AGE);
        let capacity = fresh.and_then(|it| it.capacity.as_ref());
        let capacity = capacity.ok_or(NotMeasured::Missing(broker.id))?;
        let network = capacity.network_bytes_per_sec.map(|rate| rate as f64);
        Ok(Broker {
            network_in_bytes_per_sec: network,
            network_out_bytes_per_sec: network,
            listener_bytes_per_sec: self.fullest_listener(broker.id, capacity),
            disk_bytes: Some(capacity.disk_bytes.max(1)),
            ..broker
        })
    }

    /// The bandwidth of the listener that uses the largest share of its own.
    pub(super) fn fullest_listener(&self, broker: BrokerId, capacity: &Capacity) -> Option<f64> {
        let limited = (0..=u16::MAX).zip(&capacity.listener_bytes_per_sec);
        let shares = limited.filter_map(|(place, bandwidth)| {
            let bandwidth = (*bandwidth)? as f64;
            let bytes = self.history.longest().bytes(Series::Listener(broker, place));
            Some((bytes / bandwidth, bandwidth))
        });
        shares.max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, bandwidth)| bandwidth)
    }

    /// A partition that is moving is shown where it is going.
    fn partition(&self, topic: &str, id: PartitionId, state: &PartitionState) -> Partition {
        let from_followers = |window| self.rate(window, id, Series::ConsumedFromFollowers);
        let rates = |window: &Window| Rates {
            bytes_in_per_sec: self.rate(window, id, Series::Produced),
            bytes_out_per_sec: self.rate(window, id, Series::Consumed)
                + self.rate(window, id, Series::ConsumedFromFollowers),
        };
        let (longest, windows) = (self.history.longest(), self.history.windows());
        let Rates { bytes_in_per_sec, bytes_out_per_sec } = rates(longest);
        let sizes = state.replicas.iter().filter_map(|&broker| self.size_bytes(id, broker));
        let staying = state.replicas.iter().filter(|broker| !state.removing.contains(broker));
        Partition {
            topic: topic.to_owned(),
            partition: id.index,
            replicas: staying.copied().collect(),
            size_bytes: sizes.max().unwrap_or(0),
            bytes_in_per_sec,
            bytes_out_per_sec,
            follower_bytes_out_per_sec: from_followers(longest),
            other_windows: windows[..windows.len() - 1].iter().map(rates).collect(),
        }
    }
}
