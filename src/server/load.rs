//! Gathers the shards' readings into the broker's load report.

use std::collections::BTreeMap;
use std::future::ready;
use std::path::PathBuf;
use std::time::Instant;

use kring_config::Config;
use kring_rules::link::{Capacity, Load};
use kring_runtime::{clock, control, fs};

use crate::metrics::Reading;
use crate::shard::{Services, ShardLoad};

pub struct Measured {
    /// When the shards were read.
    pub at: Instant,
    pub load: Load,
    pub reading: Reading,
}

pub async fn measure(services: &Services, config: &Config, takes_inventory: bool) -> Measured {
    let shards =
        services.mailboxes.call_all(move |shard| ready(shard.take_load(takes_inventory))).await;
    let at = clock::now();
    // This grows with the shards and their partitions, and must not hold up a heartbeat.
    let listeners = config.listeners.len();
    let (mut load, reading) = control::run_blocking(move || add_up(shards, listeners)).await;
    if takes_inventory {
        let used_bytes: u64 = load.sizes.iter().map(|(_, bytes)| bytes).sum();
        load.capacity = Some(capacity(services, config, used_bytes).await);
    }
    Measured { at, load, reading }
}

fn add_up(shards: Vec<ShardLoad>, listeners: usize) -> (Load, Reading) {
    let (mut load, mut reading) = (Load::default(), Reading::empty(listeners));
    for shard in shards {
        reading += shard.reading;
        load.sizes.extend(shard.sizes);
        load.replica_lag_ms = load.replica_lag_ms.max(shard.replica_lag_ms);
    }
    load.replicas = reading.replicas.iter().map(|(&id, usage)| (id, usage.traffic)).collect();
    load.listeners.clone_from(&reading.listeners);
    load.produces = reading.produce_us.len();
    load.produce_p99_us = reading.produce_us.value_at_quantile(0.99);
    (load, reading)
}

async fn capacity(services: &Services, config: &Config, used_bytes: u64) -> Capacity {
    let online = services.log_directories.iter().filter(|directory| !directory.is_offline());
    let paths = online.map(|directory| directory.path.clone()).collect();
    // Not on the disk threads, where this could queue behind checkpoints and hold up the report.
    let free_bytes = control::run_blocking(move || free_bytes(paths)).await;
    let bandwidth_of = |name: &String| {
        let mut given = config.listener_bandwidths.iter();
        given.find(|it| it.listener == *name).map(|it| it.bytes_per_sec)
    };
    Capacity {
        disk_bytes: used_bytes.saturating_add(free_bytes),
        network_bytes_per_sec: config.network_bandwidth.map(|rate| rate as u64),
        listener_bytes_per_sec: config.listeners.iter().map(|it| bandwidth_of(&it.name)).collect(),
    }
}

/// Directories on one file system share its space.
fn free_bytes(directories: Vec<PathBuf>) -> u64 {
    let spaces = directories.iter().filter_map(|path| fs::space(path).ok());
    let by_device: BTreeMap<_, _> = spaces.map(|it| (it.device, it.free_bytes)).collect();
    by_device.into_values().fold(0, u64::saturating_add)
}
