//! What each broker tells the controller about its load, once a second.

use kring_wire::ids::{BrokerEpoch, BrokerId, PartitionId};
use serde::{Deserialize, Serialize};

use crate::link::Traffic;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoadReport {
    pub broker: BrokerId,
    pub epoch: BrokerEpoch,
    /// On the broker's own clock. A process's first report is from 0, and each later one starts
    /// where the one before ended.
    pub from_us: u64,
    pub until_us: u64,
    pub load: Load,
}

/// It has at most two entries for each replica, so it fits a frame in the largest cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// Idle replicas are left out.
    pub replicas: Vec<(PartitionId, Traffic)>,
    /// In the order of the broker's `listeners` setting.
    pub listeners: Vec<Traffic>,
    /// Of every replica if there is a `capacity`, and otherwise of those in use.
    pub sizes: Vec<(PartitionId, u64)>,
    pub capacity: Option<Capacity>,
    pub produces: u64,
    /// From the arrival of a request to its reply.
    pub produce_p99_us: u64,
    /// The longest that a follower in the ISR of a partition led here has been behind.
    pub replica_lag_ms: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    /// What the logs take, plus the free space of their file systems.
    pub disk_bytes: u64,
    pub network_bytes_per_sec: Option<u64>,
    /// In the order of the broker's `listeners` setting.
    pub listener_bytes_per_sec: Vec<Option<u64>>,
}

/// Why the controller cannot give a snapshot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum NotMeasured {
    #[error("broker {0} has not reported its load to the controller")]
    Missing(BrokerId),
    #[error(
        "the controller has measured {covered_seconds} s of traffic, and the shortest of \
         kring.balancer.windows.seconds is {needed_seconds} s"
    )]
    TooYoung { covered_seconds: u64, needed_seconds: u64 },
}
