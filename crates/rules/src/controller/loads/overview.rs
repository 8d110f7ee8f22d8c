//! Keeps the last minutes of each broker's reports, and sums up the cluster's load for people.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use kring_wire::ids::{BrokerId, PartitionId};

use super::Loads;
use super::history::Series;
use crate::link::{
    BrokerLoad, Flow, HotPartition, Load, LoadSample, Overview, RunningMove, Traffic,
};
use crate::metadata::{Image, PartitionState};

const TREND_SECONDS: usize = 300;
/// A process's first report covers next to no time, and gives no rate.
const SHORTEST_SPAN_SECONDS: f64 = 0.1;
/// More lines than these cannot be told apart in a chart.
const MAX_TRENDS: usize = 8;
const MAX_HOT_PARTITIONS: usize = 10;
const MAX_MOVES: usize = 20;

/// A broker's reports with their times, oldest first.
#[derive(Default)]
pub(super) struct Trend(VecDeque<(f64, LoadSample)>);

impl Trend {
    pub fn add(&mut self, time: f64, span_seconds: f64, load: &Load) {
        if span_seconds < SHORTEST_SPAN_SECONDS {
            return;
        }
        let rate = |flows: &[Flow]| {
            let bytes = |traffic: &Traffic| flows.iter().map(|&it| traffic[it] as f64).sum::<f64>();
            load.replicas.iter().fold(0.0, |sum, (_, traffic)| sum + bytes(traffic)) / span_seconds
        };
        let sample = LoadSample {
            ingress: rate(&[Flow::Produce, Flow::Replication]),
            egress: rate(&[Flow::Consume, Flow::ConsumeFromFollower, Flow::FollowerFetch]),
            copied: rate(&[Flow::CatchUp]),
            produce_p99_us: load.produce_p99_us,
        };
        if self.0.len() == TREND_SECONDS {
            self.0.pop_front();
        }
        self.0.push_back((time, sample));
    }

    fn within(&self, seconds: f64, of_time: f64) -> impl Iterator<Item = (f64, LoadSample)> {
        let aged = self.0.iter().map(move |&(time, sample)| (of_time - time, sample));
        aged.filter(move |&(age, _)| age <= seconds)
    }

    fn recent(&self, time: f64) -> LoadSample {
        let samples = || self.within(BrokerLoad::RECENT_SECONDS, time).map(|(_, sample)| sample);
        let count = samples().count() as f64;
        samples().fold(LoadSample::default(), |mean, sample| LoadSample {
            ingress: mean.ingress + sample.ingress / count,
            egress: mean.egress + sample.egress / count,
            copied: mean.copied + sample.copied / count,
            produce_p99_us: mean.produce_p99_us.max(sample.produce_p99_us),
        })
    }
}

impl Loads {
    /// The balancer's plan is the caller's to add.
    pub fn overview(&self, now: Instant, image: &Image) -> Overview {
        let moving = image.partitions().filter(|(_, state)| state.is_moving());
        Overview {
            brokers: self.broker_loads((now - self.origin).as_secs_f64()),
            hot: self.hottest(image),
            hot_seconds: self.history.shortest().covered_seconds(),
            moves: moving.take(MAX_MOVES).map(|(id, state)| self.running_move(id, state)).collect(),
            plan: None,
        }
    }

    fn broker_loads(&self, time: f64) -> BTreeMap<BrokerId, BrokerLoad> {
        let load = |(&id, trend): (&BrokerId, &Trend)| {
            let sizes = self.reporters.get(&id).into_iter().flat_map(|it| it.sizes.values());
            let stored_bytes = sizes.copied().fold(0, u64::saturating_add);
            (id, BrokerLoad { stored_bytes, recent: trend.recent(time), trend: Vec::new() })
        };
        let mut loads: Vec<_> = self.trends.iter().map(load).collect();
        let traffic = |load: &BrokerLoad| load.recent.ingress + load.recent.egress;
        loads.sort_by(|a, b| traffic(&b.1).total_cmp(&traffic(&a.1)));
        for (id, load) in loads.iter_mut().take(MAX_TRENDS) {
            load.trend = self.trends[id].within(TREND_SECONDS as f64, time).collect();
        }
        loads.into_iter().collect()
    }

    fn hottest(&self, image: &Image) -> Vec<HotPartition> {
        let window = self.history.shortest();
        let load = |id| {
            let leader = image.partition(id)?.leader;
            Some(HotPartition {
                id,
                produced_bytes_per_sec: self.rate(window, id, Series::Produced),
                consumed_bytes_per_sec: self.rate(window, id, Series::Consumed)
                    + self.rate(window, id, Series::ConsumedFromFollowers),
                size_bytes: leader.and_then(|it| self.size_bytes(id, it)).unwrap_or(0),
            })
        };
        let mut hot: Vec<_> = window.partitions().into_iter().filter_map(load).collect();
        let heat = |it: &HotPartition| it.produced_bytes_per_sec + it.consumed_bytes_per_sec;
        hot.sort_unstable_by(|a, b| heat(b).total_cmp(&heat(a)).then(a.id.cmp(&b.id)));
        hot.truncate(MAX_HOT_PARTITIONS);
        hot
    }

    fn running_move(&self, id: PartitionId, state: &PartitionState) -> RunningMove {
        let size = |&broker: &BrokerId| self.size_bytes(id, broker).unwrap_or(0);
        let size_bytes = state.leader.as_ref().map_or(0, size);
        let copied_bytes = state.adding.iter().map(size).fold(size_bytes, u64::min);
        RunningMove { id, size_bytes, copied_bytes }
    }
}
