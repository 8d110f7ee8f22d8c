//! `/metrics/kafka`: the same node under the names that Strimzi's rules for the JMX exporter give
//! Kafka's metrics. `docs/dashboards.md` lists them, and a test compares the two.

use std::time::{Duration, Instant};

use kring_rules::link::Flow;
use kring_rules::metadata::PartitionState;
use kring_runtime::clock;

use super::partition_counts::PartitionCounts;
use super::scrape::Scrape;
use super::shows_names;
use crate::metrics::{Exposition, ShardReport, TopicUsage};
use crate::shard::LogReport;

/// The first by name have series of their own.
const MAX_PARTITIONS: usize = 20_000;
/// Scrapes that come sooner than this after each other share a figure.
const SHORTEST_WINDOW: Duration = Duration::from_secs(1);

type TopicFamily = (&'static str, &'static str, fn(&TopicUsage) -> u64);
type ReplicaFamily = (&'static str, &'static str, fn(&Replica) -> i64);

const TOPIC_FAMILIES: [TopicFamily; 9] = [
    ("messagesin_total", "Records appended as leader", |it| it.served.records),
    ("bytesin_total", "Bytes appended as leader", |it| it.served.traffic[Flow::Produce]),
    ("bytesout_total", "Bytes sent to consumers", |it| {
        it.served.traffic[Flow::Consume] + it.served.traffic[Flow::ConsumeFromFollower]
    }),
    ("replicationbytesin_total", "Bytes appended as follower", |it| {
        it.served.traffic[Flow::Replication] + it.served.traffic[Flow::CatchUp]
    }),
    ("replicationbytesout_total", "Bytes sent to followers", |it| {
        it.served.traffic[Flow::FollowerFetch] + it.served.traffic[Flow::CatchUpFetch]
    }),
    ("totalproducerequests_total", "Batches appended or refused", |it| {
        it.served.appends + it.failed_appends
    }),
    ("failedproducerequests_total", "Batches refused", |it| it.failed_appends),
    ("totalfetchrequests_total", "Partitions in fetch replies with records or an error", |it| {
        it.served.reads + it.failed_reads
    }),
    ("failedfetchrequests_total", "Partitions in fetch replies with an error", |it| {
        it.failed_reads
    }),
];

/// As in Kafka, a follower gives 0 for what only the leader judges.
const REPLICA_FAMILIES: [ReplicaFamily; 8] = [
    ("log_log_size", "The log's bytes", |it| it.log.size_bytes as i64),
    ("log_log_logstartoffset", "Its first offset", |it| it.log.start.0),
    ("log_log_logendoffset", "Its next offset", |it| it.log.end.0),
    ("cluster_partition_replicascount", "Replicas", |it| it.if_led(|state| state.replicas.len())),
    ("cluster_partition_insyncreplicascount", "Replicas in sync", |it| {
        it.if_led(|state| state.isr.len())
    }),
    ("cluster_partition_underreplicated", "1 with a replica outside the ISR", |it| {
        it.if_led(|state| (state.isr.len() < state.replicas.len()).into())
    }),
    ("cluster_partition_atminisr", "1 with an ISR of min.insync.replicas", Replica::is_at_min_isr),
    ("cluster_partition_underminisr", "1 with a smaller ISR", |it| {
        it.if_led(|state| (state.isr.len() < it.min_isr.min(state.replicas.len())).into())
    }),
];

pub struct KafkaScrape {
    pub scrape: Scrape,
    pub logs: Vec<LogReport>,
    pub idle_share: f64,
}

struct Replica<'a> {
    topic: &'a str,
    log: LogReport,
    /// Of a partition that is led here.
    led: Option<&'a PartitionState>,
    min_isr: usize,
}

impl Replica<'_> {
    fn if_led(&self, read: impl Fn(&PartitionState) -> usize) -> i64 {
        self.led.map_or(0, read) as i64
    }

    fn is_at_min_isr(replica: &Replica) -> i64 {
        replica.if_led(|state| (state.isr.len() == replica.min_isr).into())
    }
}

/// The share of the time in which the shards were idle, from one scrape to the next.
pub struct Idleness {
    since: Instant,
    cpu_time: Duration,
    share: Option<f64>,
}

impl Default for Idleness {
    /// The shards start just before HTTP does.
    fn default() -> Self {
        Self { since: clock::now(), cpu_time: Duration::ZERO, share: None }
    }
}

impl Idleness {
    pub fn measure(&mut self, shards: &[ShardReport]) -> f64 {
        let window = clock::since(self.since);
        if let Some(share) = self.share.filter(|_| window < SHORTEST_WINDOW) {
            return share;
        }
        let cpu_time: Duration = shards.iter().map(|shard| shard.cpu_time).sum();
        let busy = cpu_time.saturating_sub(self.cpu_time).div_duration_f64(window);
        let share = (1.0 - busy / shards.len() as f64).max(0.0);
        *self = Self { since: clock::now(), cpu_time, share: Some(share) };
        share
    }
}

impl KafkaScrape {
    /// Dashboards count the brokers by their series, so a controller alone has none of those.
    pub fn render(&self) -> String {
        let mut page = Exposition::new("kafka_");
        self.controller(&mut page);
        self.network(&mut page);
        let mut topics = String::new();
        if self.scrape.view.config.has_broker() {
            let replicas = self.replicas();
            self.replica_manager(&mut page, &replicas);
            let limit = if shows_names(&self.scrape.view.config) { MAX_PARTITIONS } else { 0 };
            partitions(&mut page, &replicas, limit);
            topics = self.topics();
        }
        page.finish() + &topics + &self.scrape.process()
    }

    /// Dashboards add these up, so only the controller gives more than 0.
    fn controller(&self, page: &mut Exposition) {
        let (image, me) = (&self.scrape.view.image, self.scrape.view.config.node_id);
        let counts = PartitionCounts::of(image);
        for (name, help, value) in [
            ("controller_kafkacontroller_activecontrollercount", "1 on the controller", 1),
            ("controller_kafkacontroller_activebrokercount", "Brokers up", counts.active_brokers),
            ("controller_kafkacontroller_globaltopiccount", "Topics", image.topics.len()),
            ("controller_kafkacontroller_globalpartitioncount", "Partitions", counts.partitions),
            (
                "controller_kafkacontroller_offlinepartitionscount",
                "Without a leader",
                counts.offline,
            ),
        ] {
            page.gauge(name, help).sample(&[], if image.controller == me { value } else { 0 });
        }
        page.counter(
            "controller_controllerstats_uncleanleaderelections_total",
            "Won by this broker",
        );
        page.sample(&[], self.scrape.counters.unclean_elections);
    }

    fn network(&self, page: &mut Exposition) {
        page.gauge(
            "network_socketserver_networkprocessoravgidle_percent",
            "The shards' idle share",
        );
        page.sample(&[], self.idle_share);
        page.gauge("server_kafkarequesthandlerpool_requesthandleravgidle_percent", "The same");
        page.sample(&[], self.idle_share);
        page.gauge("server_socket_server_metrics_connection_count", "Open connections");
        for (shard, report) in self.scrape.shards.iter().enumerate() {
            for listener in &report.listeners {
                let labels = [("listener", &listener.name as _), ("networkProcessor", &shard as _)];
                page.sample(&labels, listener.connections);
            }
        }
        page.counter("network_requestmetrics_errors_total", "Error codes in replies");
        for ((api, error), count) in self.scrape.errors() {
            page.sample(&[("request", &api), ("error", &error)], count);
        }
        if let Some(usage) = self.scrape.process {
            page.gauge("server_kafkaserver_linux_disk_read_bytes", "Bytes read from disks");
            page.sample(&[], usage.read_bytes);
            page.gauge("server_kafkaserver_linux_disk_write_bytes", "Bytes written to disks");
            page.sample(&[], usage.written_bytes);
        }
    }

    fn replica_manager(&self, page: &mut Exposition, replicas: &[Replica]) {
        let scrape = &self.scrape;
        let at_min_isr = replicas.iter().map(Replica::is_at_min_isr).sum::<i64>();
        page.gauge("server_replicamanager_partitioncount", "Replicas held");
        page.sample(&[], scrape.sum(|it| it.partitions as u64));
        page.gauge("server_replicamanager_leadercount", "Partitions led");
        page.sample(&[], scrape.sum(|it| it.leaders as u64));
        page.gauge("server_replicamanager_underreplicatedpartitions", "Led without a full ISR");
        page.sample(&[], scrape.sum(|it| it.under_replicated as u64));
        page.gauge("server_replicamanager_underminisrpartitioncount", "Led with too small an ISR");
        page.sample(&[], scrape.sum(|it| it.under_min_isr as u64));
        page.gauge("server_replicamanager_atminisrpartitioncount", "Led with the smallest ISR");
        page.sample(&[], at_min_isr);
        page.counter("server_replicamanager_isrexpands_total", "Replicas that joined an ISR");
        page.sample(&[], scrape.counters.isr_expands);
        page.counter("server_replicamanager_isrshrinks_total", "Replicas that left an ISR");
        page.sample(&[], scrape.counters.isr_shrinks);
        page.gauge("log_logmanager_offlinelogdirectorycount", "Log directories that have failed");
        page.sample(&[], scrape.offline_directories);
    }

    /// As in Kafka, the series without a topic is the whole broker's.
    fn topics(&self) -> String {
        let mut page = Exposition::new("kafka_server_brokertopicmetrics_");
        let (topics, _) = self.scrape.shown_topics();
        for (name, help, read) in TOPIC_FAMILIES {
            page.counter(name, help).sample(&[], self.scrape.sum(|it| read(&it.all_topics)));
            topics.iter().for_each(|(topic, usage)| page.sample(&[("topic", topic)], read(usage)));
        }
        page.finish()
    }

    fn replicas(&self) -> Vec<Replica<'_>> {
        let view = &self.scrape.view;
        let replica = |&log: &LogReport| {
            let topic = view.topic(log.id.topic).ok()?;
            let led = topic.state(log.id.index).ok();
            let led = led.filter(|state| state.leader == Some(view.config.node_id));
            let min_isr = topic.config.min_insync_replicas as usize;
            Some(Replica { topic: &topic.topic.name, log, led, min_isr })
        };
        let mut replicas: Vec<_> = self.logs.iter().filter_map(replica).collect();
        replicas.sort_unstable_by_key(|it| (it.topic, it.log.id.index));
        // One that is changing shards may be in two reports.
        replicas.dedup_by_key(|it| it.log.id);
        replicas
    }
}

/// Those past the limit are added up in a series without labels, so that sums stay right.
fn partitions(page: &mut Exposition, replicas: &[Replica], limit: usize) {
    let (shown, others) = replicas.split_at(limit.min(replicas.len()));
    for (name, help, read) in REPLICA_FAMILIES {
        page.gauge(name, help);
        for it in shown {
            page.sample(&[("topic", &it.topic), ("partition", &it.log.id.index)], read(it));
        }
        if !others.is_empty() {
            page.sample(&[], others.iter().map(read).fold(0, i64::saturating_add));
        }
    }
}

#[cfg(test)]
mod tests {
    use kring_wire::ids::{Offset, PartitionId, TopicId};

    use super::*;

    #[test]
    fn partitions_past_the_limit_still_count_in_the_sum() {
        let replica = |index| {
            let id = PartitionId { topic: TopicId(uuid::Uuid::nil()), index };
            let log = LogReport { id, size_bytes: 100, start: Offset(0), end: Offset(1) };
            Replica { topic: "t", log, led: None, min_isr: 1 }
        };
        let mut page = Exposition::new("kafka_");
        partitions(&mut page, &[0, 1, 2].map(replica), 1);
        let page = page.finish();
        let sizes = page.lines().filter_map(|line| line.strip_prefix("kafka_log_log_size"));
        assert_eq!(Vec::from_iter(sizes), [r#"{topic="t",partition="0"} 100"#, " 200"]);
    }
}
