//! Every metric of `/metrics`. `docs/metrics.md` describes them, and a test compares the two.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Display;

use kring_rules::link::Flow;
use kring_rules::metadata::QuotaKind;
use kring_rules::replication::FollowerLag;
use kring_rules::share::Tally;
use kring_runtime::{Latencies, ProcessUsage};

use super::partition_counts::PartitionCounts;
use super::shows_names;
use crate::metrics::{
    Cause, Count, Exposition, ListenerReport, ShardCounters, ShardReport, Stage, TopicUsage,
};
use crate::server::counters::ControlCounters;
use crate::shard::{Lag, Lags, View};
use crate::store::quorum::QuorumFigures;

/// The busiest are shown.
const MAX_TOPICS: usize = 1_000;

pub struct Scrape {
    pub shards: Vec<ShardReport>,
    /// By shard.
    pub connections: Vec<usize>,
    pub view: View,
    pub counters: ControlCounters,
    pub process: Option<ProcessUsage>,
    pub quorum: Option<QuorumFigures>,
    pub offline_directories: usize,
}

impl Scrape {
    pub fn render(&self, lags: &Lags) -> String {
        let mut page = Exposition::new("kring_");
        self.requests(&mut page);
        self.latencies(&mut page);
        self.disks(&mut page);
        self.bytes(&mut page);
        self.topics(&mut page);
        self.replication(&mut page);
        self.followers(&mut page);
        self.throttles(&mut page);
        self.quotas(&mut page);
        self.consumers(&mut page, lags);
        self.coordinators(&mut page);
        self.shard_load(&mut page);
        self.cluster(&mut page);
        self.quorum(&mut page);
        page.finish() + &self.process()
    }

    pub fn sum(&self, read: impl Fn(&ShardReport) -> u64) -> u64 {
        self.shards.iter().map(read).sum()
    }

    /// By API and error.
    pub fn errors(&self) -> BTreeMap<(&str, &str), u64> {
        let mut errors = BTreeMap::new();
        for api in self.shards.iter().flat_map(|report| &report.apis) {
            for (error, count) in &api.errors {
                *errors.entry((&*api.name, &**error)).or_default() += count;
            }
        }
        errors
    }

    /// The topics that may be shown, and the number of the others.
    pub fn shown_topics(&self) -> (Vec<(&str, TopicUsage)>, usize) {
        let mut topics = BTreeMap::<&str, TopicUsage>::new();
        for (id, usage) in self.shards.iter().flat_map(|report| &report.topics) {
            if let Some(topic) = self.view.image.topics.get(id) {
                *topics.entry(&topic.name).or_default() += *usage;
            }
        }
        let mut topics = Vec::from_iter(topics);
        topics.sort_by_key(|(_, usage)| Reverse(usage.served.traffic.total()));
        let limit = if shows_names(&self.view.config) { MAX_TOPICS } else { 0 };
        let omitted = topics.len().saturating_sub(limit);
        topics.truncate(limit);
        (topics, omitted)
    }

    /// Under the names that Prometheus's client libraries use.
    pub fn process(&self) -> String {
        let (mut page, Some(usage)) = (Exposition::new("process_"), self.process) else {
            return String::new();
        };
        page.counter("cpu_seconds_total", "The CPU time of all its threads");
        page.sample(&[], usage.cpu_time.as_secs_f64());
        page.gauge("resident_memory_bytes", "Its memory").sample(&[], usage.resident_bytes);
        page.gauge("open_fds", "Its open descriptors").sample(&[], usage.descriptors);
        page.gauge("max_fds", "The most that it may open").sample(&[], usage.max_descriptors);
        page.gauge("start_time_seconds", "When it started, from 1970");
        page.sample(&[], usage.started.as_secs_f64());
        page.finish()
    }

    fn by_shard<T: Display>(&self, family: &mut Exposition, read: fn(&ShardReport) -> T) {
        for (shard, report) in self.shards.iter().enumerate() {
            family.sample(&[("shard", &shard)], read(report));
        }
    }

    fn requests(&self, page: &mut Exposition) {
        let apis = || {
            let shards = self.shards.iter().enumerate();
            shards.flat_map(|(shard, report)| report.apis.iter().map(move |api| (shard, api)))
        };
        page.counter("requests_total", "Requests received");
        for (shard, api) in apis() {
            page.sample(&[("api", &api.name), ("shard", &shard)], api.received);
        }
        page.gauge("waiting_requests", "Requests received and not answered yet");
        for (shard, api) in apis() {
            page.sample(&[("api", &api.name), ("shard", &shard)], api.waiting);
        }
        page.counter("errors_total", "Error codes in replies");
        for ((api, error), count) in self.errors() {
            page.sample(&[("api", &api), ("error", &error)], count);
        }
        page.counter("slow_requests_total", "Requests that took kring.slow.request.ms or longer");
        for (kind, cause) in Cause::NAMES.iter().enumerate() {
            page.sample(&[("cause", cause)], self.sum(|it| it.counters.slow_requests[kind].get()));
        }
        page.counter("denials_total", "Operations that the ACLs did not allow");
        self.by_shard(page, |it| it.counters.denials.get());
        page.gauge("request_bytes", "Bytes of produces being read or served");
        self.by_shard(page, |it| it.request_bytes);
        page.gauge("held_bytes", "Bytes of other requests that wait, and of unread replies");
        self.by_shard(page, |it| it.held_bytes);
    }

    fn latencies(&self, page: &mut Exposition) {
        let mut wholes = BTreeMap::<_, Latencies>::new();
        let mut stages = BTreeMap::<_, Latencies>::new();
        for api in self.shards.iter().flat_map(|report| &report.apis) {
            *wholes.entry(&api.name).or_default() += api.whole;
            for (stage, latencies) in Stage::ALL.into_iter().zip(api.stages) {
                *stages.entry((&api.name, stage)).or_default() += latencies;
            }
        }
        page.histogram("request_duration_seconds", "From a request's arrival to its reply's end");
        wholes.iter().for_each(|(api, latencies)| page.distribution(&[("api", api)], latencies));
        page.histogram("request_stage_seconds", "The time of requests in each stage");
        for ((api, stage), latencies) in stages.iter().filter(|(_, it)| it.count() > 0) {
            page.distribution(&[("api", api), ("stage", &stage.name())], latencies);
        }
    }

    fn disks(&self, page: &mut Exposition) {
        let (mut writes, mut syncs) = (Latencies::default(), Latencies::default());
        for report in &self.shards {
            writes += report.writes;
            syncs += report.syncs;
        }
        page.histogram("write_duration_seconds", "The time of a write").distribution(&[], &writes);
        page.histogram("sync_duration_seconds", "The time of a sync").distribution(&[], &syncs);
        page.counter(
            "disk_bytes_total",
            "Bytes that the process has read from and written to disks",
        );
        if let Some(usage) = self.process {
            page.sample(&[("direction", &"read")], usage.read_bytes);
            page.sample(&[("direction", &"written")], usage.written_bytes);
        }
    }

    fn bytes(&self, page: &mut Exposition) {
        page.counter("produced_records_total", "Records appended as leader");
        self.by_shard(page, |it| it.all_topics.served.records);
        page.counter("produced_bytes_total", "Bytes appended as leader");
        self.by_shard(page, |it| it.counters.produced_bytes.get());
        page.counter("replicated_bytes_total", "Bytes appended as follower");
        self.by_shard(page, |it| it.counters.replicated_bytes.get());
        page.gauge("log_bytes", "The size of the logs");
        self.by_shard(page, |it| it.log_bytes);
        page.counter("fetched_bytes_total", "Bytes of records sent, by the path that carried them");
        for (shard, report) in self.shards.iter().enumerate() {
            for (path, bytes) in &report.fetched_bytes {
                page.sample(&[("path", path), ("shard", &shard)], bytes);
            }
        }
        page.counter("listener_bytes_total", "Bytes of records received and sent, by listener");
        for (shard, report) in self.shards.iter().enumerate() {
            for ListenerReport { name, traffic, .. } in &report.listeners {
                for flow in Flow::ALL {
                    page.sample(
                        &[("listener", name), ("kind", &flow.name()), ("shard", &shard)],
                        traffic[flow],
                    );
                }
            }
        }
    }

    fn topics(&self, page: &mut Exposition) {
        let (topics, omitted) = self.shown_topics();
        page.counter("topic_records_total", "Records appended as leader, by topic");
        for (name, usage) in &topics {
            page.sample(&[("topic", name)], usage.served.records);
        }
        page.counter("topic_bytes_total", "Bytes of records appended and sent, by topic");
        for (name, usage) in &topics {
            let traffic = usage.served.traffic;
            for flow in Flow::ALL.into_iter().filter(|&flow| traffic[flow] > 0) {
                page.sample(&[("topic", name), ("kind", &flow.name())], traffic[flow]);
            }
        }
        page.gauge("topics_omitted", "Topics whose bytes and records are not shown");
        page.sample(&[], omitted);
    }

    fn replication(&self, page: &mut Exposition) {
        page.gauge("partitions", "Replicas held");
        self.by_shard(page, |it| it.partitions);
        page.gauge("leaders", "Partitions led");
        self.by_shard(page, |it| it.leaders);
        page.gauge("under_replicated_partitions", "Led with a replica outside the ISR");
        self.by_shard(page, |it| it.under_replicated);
        page.gauge("under_min_isr_partitions", "Led with an ISR below min.insync.replicas");
        self.by_shard(page, |it| it.under_min_isr);
        page.counter("isr_expands_total", "Replicas that joined the ISR of a partition led here");
        page.sample(&[], self.counters.isr_expands);
        page.counter("isr_shrinks_total", "Replicas that left the ISR of a partition led here");
        page.sample(&[], self.counters.isr_shrinks);
        page.gauge("damaged_replicas", "Replicas with damage that no sound copy has replaced yet");
        self.by_shard(page, |it| it.damaged);
        page.gauge("offline_log_directories", "Log directories that have failed");
        page.sample(&[], self.offline_directories);
    }

    fn followers(&self, page: &mut Exposition) {
        let mut lags = BTreeMap::<_, FollowerLag>::new();
        for (follower, lag) in self.shards.iter().flat_map(|report| &report.followers) {
            *lags.entry(follower).or_default() += *lag;
        }
        page.gauge("follower_lag_records", "What a follower lacks of the partitions led here");
        lags.iter().for_each(|(id, lag)| page.sample(&[("follower", id)], lag.records));
        page.gauge("follower_lag_seconds", "The longest time since it had all of one of them");
        lags.iter().for_each(|(id, lag)| page.sample(&[("follower", id)], lag.millis as f64 / 1e3));
        page.counter("leader_elections_total", "Times that this broker has taken over a partition");
        page.sample(&[("kind", &"clean")], self.counters.clean_elections);
        page.sample(&[("kind", &"unclean")], self.counters.unclean_elections);
    }

    fn throttles(&self, page: &mut Exposition) {
        let sum = |read: fn(&ShardReport) -> u64| self.sum(read);
        page.counter("throttled_bytes_total", "Bytes sent and fetched under a throttle");
        page.sample(&[("side", &"leader")], sum(|it| it.counters.leader_throttled_bytes.get()));
        page.sample(&[("side", &"follower")], sum(|it| it.counters.follower_throttled_bytes.get()));

        let View { config, image, .. } = &self.view;
        let if_set = |rate: i64| (rate < i64::MAX).then_some(rate as u64);
        page.gauge("throttle_bytes_per_second", "The rate of each throttle that is set");
        for (throttle, rate) in [
            ("leader", if_set(config.leader_replication_throttled_rate)),
            ("follower", if_set(config.follower_replication_throttled_rate)),
            ("plan", image.balancing.running().map(|run| run.bytes_per_sec)),
        ] {
            rate.into_iter().for_each(|rate| page.sample(&[("throttle", &throttle)], rate));
        }
    }

    fn quotas(&self, page: &mut Exposition) {
        let by_quota = |family: &mut Exposition, read: fn(&ShardCounters) -> &[Count; 3], scale| {
            for kind in QuotaKind::VALUES {
                let counts = self.shards.iter().map(|it| read(&it.counters)[kind as usize].get());
                family.sample(&[("quota", &kind.key())], counts.sum::<u64>() as f64 / scale);
            }
        };
        page.counter("quota_delays_total", "Requests after which a quota muted the connection");
        by_quota(page, |it| &it.quota_delays, 1.0);
        page.counter("quota_delay_seconds_total", "The sum of those delays");
        by_quota(page, |it| &it.quota_delay_ms, 1000.0);
    }

    fn consumers(&self, page: &mut Exposition, lags: &Lags) {
        page.gauge("consumer_lag_records", "From a group's committed offsets to a topic's end");
        let shown = if shows_names(&self.view.config) { &lags.known[..] } else { &[] };
        for Lag { group, topic, records } in shown {
            page.sample(&[("group", group), ("topic", topic)], records);
        }
        page.gauge("consumer_lags_omitted", "Pairs of a group and a topic whose lag is not shown");
        page.sample(&[], lags.omitted + lags.known.len() - shown.len());
    }

    fn coordinators(&self, page: &mut Exposition) {
        page.counter("group_rebalances_total", "New assignments of the groups coordinated here");
        for (place, protocol) in ["classic", "consumer", "share"].iter().enumerate() {
            let count = self.sum(|it| it.counters.rebalances[place].get());
            page.sample(&[("protocol", protocol)], count);
        }
        page.counter("share_records_total", "What has become of the offsets of share groups");
        for (place, event) in Tally::NAMES.iter().enumerate() {
            page.sample(&[("event", event)], self.sum(|it| it.counters.share_records[place].get()));
        }
        page.counter(
            "transactions_total",
            "Transactions that were coordinated here and have ended",
        );
        for (place, outcome) in ["aborted", "committed"].iter().enumerate() {
            page.sample(
                &[("outcome", outcome)],
                self.sum(|it| it.counters.transactions[place].get()),
            );
        }
    }

    fn shard_load(&self, page: &mut Exposition) {
        page.counter("shard_cpu_seconds_total", "The CPU time of a shard's thread");
        self.by_shard(page, |it| it.cpu_time.as_secs_f64());
        page.counter("shard_stalls_total", "Times that a shard left its sockets for 10 ms or more");
        self.by_shard(page, |it| it.stalls.count);
        page.counter("shard_stall_seconds_total", "The time in those stalls");
        self.by_shard(page, |it| it.stalls.time.as_secs_f64());
        page.counter("shard_submissions_total", "File operations that a shard gave to io_uring");
        self.by_shard(page, |it| it.submissions);
        page.gauge("connections", "Open connections from clients and brokers");
        for (shard, count) in self.connections.iter().enumerate() {
            page.sample(&[("shard", &shard)], count);
        }
        page.counter("connections_moved_total", "Connections handed to another shard");
        self.by_shard(page, |it| it.counters.connections_moved.get());
        page.counter("partitions_moved_total", "Partitions taken over from another shard");
        self.by_shard(page, |it| it.counters.partitions_moved.get());
        page.gauge("idle_fetch_sessions", "Fetch sessions between two fetches");
        self.by_shard(page, |it| it.fetch_sessions);
        page.gauge("share_sessions", "Sessions of share consumers");
        self.by_shard(page, |it| it.share_sessions);
        page.gauge("timers", "Deadlines in the timing wheel");
        self.by_shard(page, |it| it.timers);
    }

    fn cluster(&self, page: &mut Exposition) {
        let (image, me) = (&self.view.image, self.view.config.node_id);
        let (counts, version) = (PartitionCounts::of(image), env!("CARGO_PKG_VERSION"));
        page.gauge("info", "Always 1, with the broker's identity in its labels");
        page.sample(&[("version", &version), ("cluster", &image.cluster_id), ("broker", &me)], 1);
        page.counter("dropped_log_lines_total", "Lines for which standard error had no room");
        page.sample(&[], crate::logging::dropped_lines());
        for (name, help, value) in [
            ("controller", "1 on the controller, else 0", usize::from(image.controller == me)),
            ("active_brokers", "Brokers neither fenced nor stopping", counts.active_brokers),
            ("offline_partitions", "The cluster's partitions without a leader", counts.offline),
            ("moving_partitions", "The cluster's partitions being reassigned", counts.moving),
        ] {
            page.gauge(name, help).sample(&[], value);
        }
        page.gauge("controller_epoch", "Rises with each election of a controller");
        page.sample(&[], image.version.controller_epoch.0.max(0));
    }

    fn quorum(&self, page: &mut Exposition) {
        let figures = self.quorum.as_ref();
        for (name, help, value) in [
            ("quorum_voters", "The quorum's voters", figures.map(|it| it.voters as u64)),
            ("quorum_term", "The latest term that this voter knows", figures.map(|it| it.term)),
            ("quorum_leader", "1 on the quorum's leader", figures.map(|it| it.is_leader.into())),
        ] {
            page.gauge(name, help);
            value.inspect(|value| page.sample(&[], value));
        }
        page.gauge("quorum_lag_entries", "What a voter lacks of the leader's log");
        for (voter, entries) in figures.iter().flat_map(|it| &it.lags) {
            page.sample(&[("voter", voter)], entries);
        }
    }
}
