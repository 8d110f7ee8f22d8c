//! Compacts a shard's logs, one pass at a time, in the low-share queue.

use std::rc::Rc;

use kring_log::{CompactionPolicy, compact};
use kring_runtime as runtime;
use kring_runtime::hash::HashMap;
use kring_wire::ids::PartitionId;
use tracing::{debug, error};

use super::deletions::have_others_compacted;
use crate::shard::{Partition, Shard, Timers, wall_clock_ms};

/// A log whose pass has failed is left alone for this many of the usual rests.
const RESTS_AFTER_FAILURE: u64 = 20;

pub(super) async fn compact_logs(shard: Rc<Shard>) {
    let mut resting_until_ms = HashMap::<PartitionId, u64>::default();
    shard.ready().await;
    loop {
        resting_until_ms.retain(|_, until_ms| *until_ms > Timers::now_ms());
        let mut due = due_for_compaction(&shard).await;
        due.retain(|id| !resting_until_ms.contains_key(id));
        if due.is_empty() {
            rest(&shard).await;
        }
        // One that waits for its turn stays free to move to another shard.
        for partition in due.into_iter().filter_map(|id| shard.partition(id).ok()) {
            if let rests @ 1.. = pass(&shard, &partition).await {
                let until_ms = Timers::deadline_in(rest_ms(&shard).saturating_mul(rests));
                resting_until_ms.insert(partition.id(), until_ms);
            }
        }
    }
}

/// A new view may make the rest that has begun shorter or longer.
async fn rest(shard: &Shard) {
    let began_ms = Timers::deadline_in(0);
    let end_ms = || began_ms.saturating_add(rest_ms(shard));
    while shard.timers.before(end_ms(), shard.next_view()).await.is_some() {}
}

fn rest_ms(shard: &Shard) -> u64 {
    shard.view().config.log_cleaner_backoff_ms.max(1) as u64
}

/// The dirtiest first. Each has its turn before any has a second.
async fn due_for_compaction(shard: &Shard) -> Vec<PartitionId> {
    let (view, mut due) = (shard.view(), Vec::new());
    let compacted = view.topics.values().filter(|topic| topic.config.cleanup_policy.compact);
    let ids = compacted.flat_map(|it| {
        (0..it.locations.len() as i32).map(|index| PartitionId { topic: it.topic.id, index })
    });
    for id in ids {
        let Some(partition) = shard.partitions.borrow().get(&id).cloned() else { continue };
        let urgency = |policy| partition.log().compaction_urgency(&policy, wall_clock_ms());
        if let Some(urgency) = compaction_policy(shard, partition.id()).and_then(urgency) {
            due.push((urgency, partition.id()));
        }
        runtime::yield_after(0).await;
    }
    due.sort_by(|(one, _), (other, _)| other.total_cmp(one));
    due.into_iter().map(|(_, id)| id).collect()
}

/// Returns for how many of the usual rests the log is to be left alone.
async fn pass(shard: &Shard, partition: &Partition) -> u64 {
    let Some(mut policy) = compaction_policy(shard, partition.id()) else { return 0 };
    policy.keeps_deletions =
        policy.keeps_deletions || !have_others_compacted(shard, partition).await;
    let (log, before_bytes) = (partition.log(), partition.log().size_bytes());
    if log.compaction_urgency(&policy, wall_clock_ms()).is_none() {
        return 1;
    }
    let name = &log.stored().name;
    let outcome = compact(log, policy, wall_clock_ms()).await;
    match &outcome {
        Ok(()) => {
            debug!(partition = %name, before_bytes, after_bytes = log.size_bytes(), "compacted")
        }
        Err(fault) if log.failure().is_none() => {
            error!(partition = %name, "cannot compact: {fault}")
        }
        // A failure of the log itself is reported where it happens.
        Err(_) => {}
    }
    if outcome.is_ok() { 0 } else { RESTS_AFTER_FAILURE }
}

fn compaction_policy(shard: &Shard, id: PartitionId) -> Option<CompactionPolicy> {
    let view = shard.view();
    let topic = view.topic(id.topic).ok().filter(|topic| topic.config.cleanup_policy.compact)?;
    let (config, state) = (&topic.config, topic.state(id.index).ok()?);
    let expires = config.cleanup_policy.delete && config.retention_ms >= 0;
    let shards = shard.services.mailboxes.shards();
    Some(CompactionPolicy {
        delete_retention_ms: config.delete_retention_ms,
        min_lag_ms: config.min_compaction_lag_ms,
        max_lag_ms: config.max_compaction_lag_ms,
        min_dirty_ratio: config.min_cleanable_dirty_ratio,
        retention_ms: expires.then_some(config.retention_ms),
        keeps_deletions: state.replicas.iter().any(|replica| !state.isr.contains(replica)),
        key_table_bytes: view.config.log_cleaner_dedupe_buffer_size as usize / shards,
        inflate_limit: view.config.max_decompressed_batch_bytes,
    })
}
