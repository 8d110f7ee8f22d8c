//! Counters. Each shard keeps its own in plain cells, and hands over a copy when asked.

mod exposition;
mod requests;
mod stopwatch;
mod telemetry;
mod traffic;
mod waits;
mod work_time;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

pub use exposition::Exposition;
use kring_rules::replication::FollowerLag;
use kring_rules::share::Tally;
use kring_runtime::hash::HashMap;
use kring_runtime::{Latencies, Stalls};
use kring_wire::ids::{BrokerId, TopicId};
pub use requests::{ApiReport, RequestMeter, api_name};
pub use stopwatch::{Stage, Stopwatch, Timeline};
pub use telemetry::Telemetry;
pub use traffic::{ListenerReport, Meter, Reading, TopicUsage, Usage};
pub use waits::{Cause, Delays, Wait, Waits, timed};
pub use work_time::WorkTime;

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
    pub produced_bytes: Count,
    pub replicated_bytes: Count,
    pub leader_throttled_bytes: Count,
    pub follower_throttled_bytes: Count,
    /// By the kind of quota.
    pub quota_delays: [Count; 3],
    pub quota_delay_ms: [Count; 3],
    pub connections_moved: Count,
    pub partitions_moved: Count,
    pub denials: Count,
    /// By the kind of cause.
    pub slow_requests: [Count; Cause::NAMES.len()],
    /// Of classic, consumer and share groups.
    pub rebalances: [Count; 3],
    /// In the order of [`Tally::NAMES`].
    pub share_records: [Count; Tally::NAMES.len()],
    /// Aborted, and committed.
    pub transactions: [Count; 2],
}

#[derive(Debug)]
pub struct ShardReport {
    pub counters: ShardCounters,
    pub apis: Vec<ApiReport>,
    /// By the name of the path that carried them.
    pub fetched_bytes: Vec<(&'static str, u64)>,
    pub listeners: Vec<ListenerReport>,
    pub topics: HashMap<TopicId, TopicUsage>,
    /// Those that are gone included.
    pub all_topics: TopicUsage,
    /// Over the partitions that the shard leads: the sum of the records, and the longest time.
    pub followers: BTreeMap<BrokerId, FollowerLag>,
    pub writes: Latencies,
    pub syncs: Latencies,
    pub cpu_time: Duration,
    pub stalls: Stalls,
    pub submissions: u64,
    pub partitions: usize,
    pub leaders: usize,
    pub under_replicated: usize,
    pub under_min_isr: usize,
    pub damaged: usize,
    pub log_bytes: u64,
    pub fetch_sessions: usize,
    pub share_sessions: usize,
    pub timers: usize,
    pub request_bytes: usize,
    pub held_bytes: usize,
}
