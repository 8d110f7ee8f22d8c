//! The balancer's snapshot of a cluster, as a source of rates and placement.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::text;
use super::workload::{MAX_CLIENTS, PartitionShape, TopicShape};

#[derive(Deserialize)]
struct Snapshot {
    version: u32,
    brokers: Vec<Broker>,
    partitions: Vec<Partition>,
}

#[derive(Deserialize)]
struct Broker {
    id: i32,
}

#[derive(Deserialize)]
struct Partition {
    topic: String,
    partition: u32,
    replicas: Vec<i32>,
    bytes_in_per_sec: f64,
    bytes_out_per_sec: f64,
}

/// Gives the topics, each partition weighted by the bytes a second that it receives.
pub fn read(path: &Path) -> Result<Vec<TopicShape>> {
    parse(&text::read(path)?)
        .with_context(|| format!("{} is not a usable snapshot", path.display()))
}

fn parse(text: &str) -> Result<Vec<TopicShape>> {
    let mut snapshot: Snapshot = serde_json::from_str(text)?;
    ensure!(snapshot.version == 1, "its version is {}; allowed: 1", snapshot.version);
    ensure!(snapshot.partitions.iter().any(|one| one.bytes_in_per_sec > 0.0), "it has no traffic");
    let mut brokers: Vec<i32> = snapshot.brokers.iter().map(|broker| broker.id).collect();
    brokers.sort_unstable();
    snapshot.partitions.sort_by_key(|one| one.partition);
    let mut topics: BTreeMap<&str, Vec<&Partition>> = BTreeMap::new();
    for partition in &snapshot.partitions {
        topics.entry(&partition.topic).or_default().push(partition);
    }
    topics.values().map(|partitions| topic(partitions, &brokers)).collect()
}

fn topic(partitions: &[&Partition], brokers: &[i32]) -> Result<TopicShape> {
    let shape = |one: &&Partition| {
        let name = format!("partition {} of {:?}", one.partition, one.topic);
        let ranks: Option<Vec<usize>> =
            one.replicas.iter().map(|id| brokers.binary_search(id).ok()).collect();
        let replicas =
            ranks.with_context(|| format!("{name} is on a broker that is not listed"))?;
        ensure!(!replicas.is_empty(), "{name} has no replica");
        ensure!(
            one.bytes_in_per_sec >= 0.0 && one.bytes_out_per_sec >= 0.0,
            "{name} has a negative rate"
        );
        Ok(PartitionShape { weight: one.bytes_in_per_sec, replicas })
    };
    let written: f64 = partitions.iter().map(|one| one.bytes_in_per_sec).sum();
    let read: f64 = partitions.iter().map(|one| one.bytes_out_per_sec).sum();
    let subscriptions =
        if written > 0.0 { ((read / written).round() as usize).min(MAX_CLIENTS) } else { 0 };
    Ok(TopicShape {
        partitions: partitions.iter().map(shape).collect::<Result<_>>()?,
        subscriptions,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SNAPSHOT: &str = r#"{"version": 1, "brokers": [{"id": 7}, {"id": 3}], "partitions": [
        {"topic": "t", "partition": 1, "replicas": [7, 3], "bytes_in_per_sec": 30, "bytes_out_per_sec": 60},
        {"topic": "t", "partition": 0, "replicas": [3, 7], "bytes_in_per_sec": 10, "bytes_out_per_sec": 20}]}"#;

    #[test]
    fn brokers_become_ranks_and_egress_becomes_subscriptions() {
        let topics = parse(SNAPSHOT).unwrap();
        assert_eq!(topics[0].subscriptions, 2);
        assert_eq!(topics[0].partitions[1], PartitionShape { weight: 30.0, replicas: vec![1, 0] });
    }

    #[test]
    fn a_replica_on_an_unlisted_broker_is_refused() {
        let error = parse(&SNAPSHOT.replace("[7, 3]", "[8]")).unwrap_err();
        assert_eq!(error.to_string(), "partition 1 of \"t\" is on a broker that is not listed");
    }
}
