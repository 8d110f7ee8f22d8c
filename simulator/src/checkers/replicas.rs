//! Compares the replicas on the disks with each other, and with what was acknowledged.

use std::path::Path;
use std::rc::Rc;

use kring_wire::BatchHeader;

use super::store::{State, States};
use crate::cluster::Cluster;
use crate::logs::{StoredLog, end_of};
use crate::node::Node;
use crate::{fail, sleep_ms};

pub async fn watch(cluster: Rc<Cluster>, states: States) {
    loop {
        sleep_ms(100..600).await;
        states.borrow().iter().for_each(|(name, state)| completeness(&cluster, name, state));
    }
}

fn acknowledged_end(cluster: &Cluster, name: &str) -> Option<i64> {
    let mut ends = cluster.workload().acknowledged_offsets().into_iter();
    ends.find(|((topic, index), _)| name == format!("{topic}-{index}")).map(|(_, end)| end)
}

fn batches(broker: &Node, name: &str) -> Vec<BatchHeader> {
    let logs = StoredLog::find(broker, name);
    logs.iter().map(StoredLog::batches).max_by_key(|batches| end_of(batches)).unwrap_or_default()
}

/// Every member of the ISR and of the eligible set has the same acknowledged records, unless it
/// has yet to report a loss.
pub fn completeness(cluster: &Cluster, name: &str, state: &State) {
    if cluster.are_losses_excused.get() || !name.starts_with("plain-") {
        return;
    }
    let Some(end) = acknowledged_end(cluster, name) else { return };
    let members = state.isr.iter().chain(&state.eligible).map(|&id| cluster.broker(id));
    let mut first: Option<(i32, Vec<BatchHeader>)> = None;
    for broker in members.filter(|broker| !broker.is_suspect.get()) {
        let (id, mut batches) = (broker.id, batches(broker, name));
        batches.retain(|batch| batch.base_offset.0 < end);
        if end_of(&batches) < end {
            let reason = format!("broker {id} ends at {}, before {end}", end_of(&batches));
            fail("completeness", format_args!("{name} has {state:?}, and {reason}"));
        }
        let (other, expected) = first.get_or_insert_with(|| (id, batches.clone()));
        if batches != *expected {
            fail(
                "agreement",
                format_args!("brokers {other} and {id} differ in {name} below {end}"),
            );
        }
    }
}

/// For a scenario that excuses other losses: the topic that keeps everything is whole on `broker`.
pub fn holds_acknowledged_records(cluster: &Cluster, broker: &Node) {
    for ((topic, index), end) in cluster.workload().acknowledged_offsets() {
        let (id, name) = (broker.id, format!("{topic}-{index}"));
        let found = end_of(&batches(broker, &name));
        if found < end {
            fail("survival", format_args!("{name} ends at {found} on broker {id}, before {end}"));
        }
    }
}

/// All replicas have the same batches, but for those that retention or compaction may have taken
/// from one sooner than from another. No other broker has a log of the partition.
pub fn are_all_equal(cluster: &Cluster) -> Result<(), String> {
    for topic in cluster.image().topics.values() {
        let is_compacted = topic.name.starts_with("__") || &*topic.name == "compacted";
        for (index, state) in topic.partitions.iter().enumerate() {
            let name = format!("{}-{index}", topic.name);
            let is_assigned =
                |broker: &&Rc<Node>| state.replicas.iter().any(|it| it.0 == broker.id);
            let (replicas, others): (Vec<_>, Vec<_>) =
                cluster.brokers.iter().partition(is_assigned);
            if let Some(other) = others.iter().find(|it| has_log(it, &name)) {
                return Err(format!("broker {} still has {name}", other.id));
            }
            let logs: Vec<_> = replicas.iter().map(|broker| batches(broker, &name)).collect();
            if !is_compacted && !logs.iter().all(|one| logs.iter().all(|it| is_suffix(one, it))) {
                let ends: Vec<_> = logs.iter().map(|batches| end_of(batches)).collect();
                return Err(format!("the replicas of {name} differ; they end at {ends:?}"));
            }
        }
    }
    Ok(())
}

fn has_log(broker: &Node, name: &str) -> bool {
    broker.volumes.iter().any(|volume| !volume.list(Path::new(name)).is_empty())
}

fn is_suffix(one: &[BatchHeader], other: &[BatchHeader]) -> bool {
    one.ends_with(other) || other.ends_with(one)
}
