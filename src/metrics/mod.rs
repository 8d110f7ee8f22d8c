//! Counters. Each shard keeps its own in plain cells, and hands over a copy when asked.

mod traffic;

use std::cell::Cell;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

pub use traffic::{Flow, Meter, Reading, Traffic, Usage};

#[derive(Clone, Debug, Default)]
pub struct Count(Cell<u64>);

impl Count {
    pub fn add(&self, amount: usize) {
        self.0.update(|count| count + amount as u64);
    }

    pub fn get(&self) -> u64 {
        self.0.get()
    }
}

#[derive(Clone, Debug, Default)]
pub struct ShardCounters {
    pub requests: Count,
    pub produced_bytes: Count,
    pub replicated_bytes: Count,
    pub connections_moved: Count,
    pub partitions_moved: Count,
}

#[derive(Debug)]
pub struct ShardReport {
    pub counters: ShardCounters,
    /// By the name of the path that carried them.
    pub fetched_bytes: Vec<(&'static str, u64)>,
    pub listeners: Vec<(String, Traffic)>,
    pub partitions: usize,
    pub leaders: usize,
    pub under_replicated: usize,
    pub fetch_sessions: usize,
    pub timers: usize,
    pub request_bytes: usize,
}

type Metric = (&'static str, &'static str, fn(&ShardReport) -> u64);

const COUNTERS: [Metric; 5] = [
    ("requests", "Requests received", |it| it.counters.requests.get()),
    ("produced_bytes", "Bytes appended as leader", |it| it.counters.produced_bytes.get()),
    ("replicated_bytes", "Bytes appended as follower", |it| it.counters.replicated_bytes.get()),
    ("connections_moved", "Connections handed to another shard", |it| {
        it.counters.connections_moved.get()
    }),
    ("partitions_moved", "Partitions taken over from another shard", |it| {
        it.counters.partitions_moved.get()
    }),
];

const GAUGES: [Metric; 6] = [
    ("partitions", "Replicas held", |it| it.partitions as u64),
    ("leaders", "Partitions led", |it| it.leaders as u64),
    ("under_replicated_partitions", "Led with a replica outside the ISR", |it| {
        it.under_replicated as u64
    }),
    ("idle_fetch_sessions", "Fetch sessions between two fetches", |it| it.fetch_sessions as u64),
    ("timers", "Deadlines in the timing wheel", |it| it.timers as u64),
    ("request_bytes", "Bytes of requests being read or served", |it| it.request_bytes as u64),
];

#[derive(Debug)]
struct Family {
    name: &'static str,
    help: &'static str,
    is_counter: bool,
    samples: Vec<(Vec<(&'static str, String)>, u64)>,
}

impl Collector for Family {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        let kind = if self.is_counter { MetricType::Counter } else { MetricType::Gauge };
        let mut family = encoder.encode_descriptor(self.name, self.help, None, kind)?;
        self.samples.iter().try_for_each(|(labels, value)| {
            let sample = family.encode_family(labels)?;
            match self.is_counter {
                true => ConstCounter::new(*value).encode(sample),
                false => ConstGauge::new(*value as i64).encode(sample),
            }
        })
    }
}

/// The OpenMetrics page for the reports of all shards, in their order.
pub fn render(reports: &[ShardReport]) -> String {
    let mut registry = Registry::with_prefix("kring");
    let shards =
        || reports.iter().enumerate().map(|(shard, it)| (("shard", shard.to_string()), it));
    for (readings, is_counter) in [(&COUNTERS[..], true), (&GAUGES[..], false)] {
        for &(name, help, read) in readings {
            let samples = shards().map(|(shard, report)| (vec![shard], read(report))).collect();
            registry.register_collector(Box::new(Family { name, help, is_counter, samples }));
        }
    }
    let by_path = shards().flat_map(|(shard, report)| {
        let paths = report.fetched_bytes.iter();
        paths.map(move |&(path, bytes)| (vec![("path", path.to_owned()), shard.clone()], bytes))
    });
    registry.register_collector(Box::new(Family {
        name: "fetched_bytes",
        help: "Bytes of records sent, by the path that carried them",
        is_counter: true,
        samples: by_path.collect(),
    }));
    let by_kind = shards().flat_map(|(shard, report)| {
        let series = report.listeners.iter().flat_map(|it| Flow::ALL.map(|flow| (it, flow)));
        series.map(move |((listener, traffic), flow)| {
            let kind = ("kind", flow.name().to_owned());
            (vec![("listener", listener.clone()), kind, shard.clone()], traffic[flow])
        })
    });
    registry.register_collector(Box::new(Family {
        name: "listener_bytes",
        help: "Bytes of records received and sent, by listener and kind",
        is_counter: true,
        samples: by_kind.collect(),
    }));
    let mut page = String::new();
    text::encode(&mut page, &registry).expect("writing to a string cannot fail");
    page
}
