//! What a result says about each broker.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Broker {
    pub version: Option<String>,
    /// As it describes them itself, without the secrets.
    pub settings: BTreeMap<String, String>,
    pub usage: Vec<Usage>,
    /// At the start, and after each change.
    pub roles: Vec<Roles>,
}

/// The means over the time from the sample before.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Usage {
    pub at_s: f64,
    /// 1 is one whole CPU.
    pub cpu: Option<f64>,
    /// Both directions together.
    pub disk_bytes_per_sec: Option<f64>,
    pub network_bytes_per_sec: Option<f64>,
}

/// Of the run's own partitions.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Roles {
    pub at_s: f64,
    pub leaders: usize,
    /// Those whose ISR it is in, the ones that it leads included.
    pub in_sync: usize,
}

impl Broker {
    pub fn roles_at(&self, time_s: f64) -> Option<Roles> {
        self.roles.iter().rfind(|roles| roles.at_s <= time_s).or(self.roles.first()).copied()
    }
}
