//! The cluster's recent load, as the controller gives it for a broker's status page.

use std::collections::BTreeMap;

use kring_wire::ids::{BrokerId, PartitionId};
use serde::{Deserialize, Serialize};

use crate::balancer::status::Progress;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overview {
    /// Those that have reported to this controller.
    pub brokers: BTreeMap<BrokerId, BrokerLoad>,
    /// Hottest first, over the last `hot_seconds`.
    pub hot: Vec<HotPartition>,
    pub hot_seconds: u64,
    /// The first few.
    pub moves: Vec<RunningMove>,
    pub plan: Option<Progress>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BrokerLoad {
    pub stored_bytes: u64,
    /// The mean of the last [`Self::RECENT_SECONDS`].
    pub recent: LoadSample,
    /// Each report with its age in seconds, oldest first. Only the busiest brokers have any.
    pub trend: Vec<(f64, LoadSample)>,
}

impl BrokerLoad {
    pub const RECENT_SECONDS: f64 = 10.0;
}

/// The rates are in bytes a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LoadSample {
    /// As the balancer counts them, so without `copied`.
    pub ingress: f64,
    pub egress: f64,
    /// Fetched by replicas that are catching up.
    pub copied: f64,
    /// Over several reports, the highest.
    pub produce_p99_us: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HotPartition {
    pub id: PartitionId,
    pub produced_bytes_per_sec: f64,
    pub consumed_bytes_per_sec: f64,
    pub size_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunningMove {
    pub id: PartitionId,
    /// On the leader.
    pub size_bytes: u64,
    /// On the added replica that has least.
    pub copied_bytes: u64,
}
