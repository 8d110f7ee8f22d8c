//! Counters. Each shard keeps its own in plain cells, and hands over a copy when asked.

mod exposition;
mod latency;
mod requests;
mod traffic;
mod work_time;

use std::cell::Cell;
use std::time::Duration;

pub use exposition::Exposition;
use kring_rules::link::Traffic;
use kring_runtime::Stalls;
pub use latency::Latencies;
pub use requests::{ApiReport, RequestMeter, Stage, Stopwatch};
pub use traffic::{Meter, Reading, Usage};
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
}

#[derive(Debug)]
pub struct ShardReport {
    pub counters: ShardCounters,
    pub apis: Vec<ApiReport>,
    /// By the name of the path that carried them.
    pub fetched_bytes: Vec<(&'static str, u64)>,
    pub listeners: Vec<(String, Traffic)>,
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
    pub timers: usize,
    pub request_bytes: usize,
    pub held_bytes: usize,
}
