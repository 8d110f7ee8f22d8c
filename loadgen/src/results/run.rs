//! Everything recorded about a run. No figure in here is a percentile, so runs can be added up.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::brokers::Broker;
use super::machine::Machine;
use super::measured::Percentiles;
use crate::measure::observation::Observation;
use crate::measure::slot::Slot;
use crate::plan::Part;

/// Format 1 lacks `flat_out`, and so always has its latencies. Format 2 lacks transactions,
/// labels, sweeps and all that explains a spike. Format 3 lacks share groups.
pub const FORMAT: u32 = 4;
const BUSY_WORKER: f64 = 0.95;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub format: u32,
    pub workload: String,
    pub driver: String,
    /// `kring:3`, `kafka:3`, or the bootstrap servers.
    pub target: String,
    pub label: Option<String>,
    /// The swept keys with this run's values.
    #[serde(default)]
    pub varied: BTreeMap<String, String>,
    pub shape: Shape,
    /// Runs are comparable if these are equal.
    pub settings: BTreeMap<String, String>,
    /// Whether the producers sent all that was taken, so that no record had a due time.
    #[serde(default)]
    pub flat_out: bool,
    /// What the names of the run's topics begin with. Parts of one run share it.
    pub topic_prefix: String,
    /// The end of the warm-up, in milliseconds since 1970.
    pub measured_from_ms: u64,
    pub seconds: f64,
    pub lateness_limit_us: u64,
    pub delivery_timeout_us: u64,
    /// Without it, no spikes are looked for.
    pub spike_limit_us: Option<u64>,
    pub hosts: Vec<Host>,
    pub launched: Option<LaunchedCluster>,
    #[serde(default)]
    pub brokers: BTreeMap<i32, Broker>,
    #[serde(default)]
    pub observations: Vec<Observation<f64>>,
    pub events: Vec<EventRecord>,
    /// Before the first event and after the last.
    pub ingress: Option<[Ingress; 2]>,
    pub search: Vec<SearchStep>,
    /// What ended the run early, other than its user.
    pub failure: Option<String>,
    /// Reasons not to trust the figures, beside those that the figures show.
    pub doubts: Vec<String>,
    pub notes: Vec<String>,
    /// Errors that the clients met and survived, with how often.
    pub troubles: BTreeMap<String, u64>,
    /// Deliveries owed at the end of the warm-up.
    pub initial_backlog: u64,
    /// Records that retention deleted, by the log start offsets in the produce replies.
    #[serde(default)]
    pub deleted_records: u64,
    pub slot_seconds: f64,
    pub slots: Vec<Slot>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Shape {
    pub message_size: u64,
    pub topics: usize,
    pub partitions_per_topic: usize,
    pub producers_per_topic: usize,
    pub consumers_per_subscription: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    pub part: Part,
    pub machine: Machine,
    pub cpus: Vec<usize>,
    /// The fraction of its CPU that each worker used.
    pub worker_load: Vec<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaunchedCluster {
    /// The brokers' addresses, at which other clients can reach a session's cluster between runs.
    pub servers: Vec<String>,
    pub file_system: String,
    /// CPUs that both the generator and the cluster ran on.
    pub shared_cpus: Vec<usize>,
    pub settings: BTreeMap<String, String>,
    /// Tells one build of the broker from another.
    #[serde(default)]
    pub build: String,
    pub jvm_options: Option<String>,
    pub processes: Vec<ProcessUsage>,
    /// Of everything on the machine, the generator and the kernel included.
    pub machine_cpu_seconds: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProcessUsage {
    pub name: String,
    #[serde(default)]
    pub pid: u32,
    /// It holds `server.properties`, `log` and `data` for as long as the cluster is up.
    #[serde(default)]
    pub folder: PathBuf,
    pub cpus: Vec<usize>,
    pub cpu_seconds: f64,
    /// The part of `cpu_seconds` that a JVM's JIT compilers used.
    #[serde(default)]
    pub compiler_cpu_seconds: f64,
    pub peak_memory_bytes: u64,
    /// From its latest start until it answered.
    pub start_seconds: f64,
}

/// The bytes a second that were acknowledged for the replicas of each broker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ingress(pub BTreeMap<i32, f64>);

impl Ingress {
    pub fn imbalance(&self) -> f64 {
        crate::input::skew::imbalance(self.0.values().copied())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventRecord {
    /// Its position in the workload.
    pub number: usize,
    pub name: String,
    pub start_s: f64,
    /// When the ISRs were full again and the backlog was drained.
    pub end_s: f64,
    pub bytes_moved: u64,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SearchStep {
    pub offered_per_sec: f64,
    pub achieved_per_sec: f64,
    pub produce_us: Percentiles,
    pub end_to_end_us: Percentiles,
    /// Why the rate was not held.
    pub missed: Option<String>,
}

impl Run {
    /// The measured time within a slot. The last may be short.
    pub fn seconds_of(&self, slot: usize) -> f64 {
        (self.seconds - slot as f64 * self.slot_seconds).clamp(0.0, self.slot_seconds)
    }

    pub fn has_transactions(&self) -> bool {
        self.settings.contains_key("producer.requestsPerTransaction")
    }

    pub fn has_share_groups(&self) -> bool {
        self.settings.get("workload.consumerMode").is_some_and(|mode| mode == "share")
    }

    pub fn is_generator_busy(&self) -> bool {
        self.busiest_worker() > BUSY_WORKER
    }

    pub fn busiest_worker(&self) -> f64 {
        self.hosts.iter().flat_map(|host| &host.worker_load).copied().fold(0.0, f64::max)
    }
}
