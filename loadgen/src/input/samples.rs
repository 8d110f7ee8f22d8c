//! The workloads that are built in, so that they run outside a clone.

use std::path::Path;

use anyhow::{Result, anyhow};

use super::text;

const SAMPLES: [(&str, &str); 7] = [
    ("balance", include_str!("../../workloads/balance.yaml")),
    ("failover", include_str!("../../workloads/failover.yaml")),
    ("group-churn", include_str!("../../workloads/group-churn.yaml")),
    ("million", include_str!("../../workloads/million.yaml")),
    ("reassignment", include_str!("../../workloads/reassignment.yaml")),
    ("rolling-restart", include_str!("../../workloads/rolling-restart.yaml")),
    ("steady-replication", include_str!("../../workloads/steady-replication.yaml")),
];

/// The text of the workload file at `path`, or else of the sample with that name.
pub fn read(path: &Path) -> Result<String> {
    if path.exists() && !path.is_dir() {
        return text::read(path);
    }
    match SAMPLES.iter().find(|(name, _)| path.as_os_str().eq_ignore_ascii_case(name)) {
        Some((_, sample)) => Ok((*sample).to_owned()),
        None => text::read(path).map_err(|error| {
            anyhow!("{error:#}; built in are {}", SAMPLES.map(|(name, _)| name).join(", "))
        }),
    }
}
