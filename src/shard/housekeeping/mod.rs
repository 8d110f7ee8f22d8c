//! Periodic work on a shard's logs, in the low-share queue.

mod compaction;
mod deletions;
mod scrubbing;

use std::rc::Rc;

use kring_log::{Retention, StorageError};
use kring_runtime as runtime;
use tracing::warn;

use super::{Partition, Shard, wall_clock_ms};

/// With the writes themselves, a batch is in its segment well within 5 s.
const WRITE_BEHIND_MS: u64 = 2000;

pub(super) fn start(shard: &Rc<Shard>) {
    let config = shard.config();
    every(shard, config.log_retention_check_interval_ms, "retention", enforce_retention);
    every(shard, config.log_flush_offset_checkpoint_interval_ms.into(), "a checkpoint", checkpoint);
    let expiry_interval_ms = config.producer_id_expiration_check_interval_ms.into();
    every(shard, expiry_interval_ms, "producer expiry", expire_producers);
    runtime::spawn_background(write_behind(Rc::clone(shard)));
    runtime::spawn_background(Rc::clone(shard).close_idle_connections());
    runtime::spawn_background(scrubbing::scrub_logs(Rc::clone(shard)));
    if config.log_cleaner_enable {
        runtime::spawn_background(compaction::compact_logs(Rc::clone(shard)));
    }
}

async fn write_behind(shard: Rc<Shard>) {
    loop {
        shard.storage.until_journalled().await;
        shard.timers.sleep(WRITE_BEHIND_MS).await;
        shard.storage.write_behind();
    }
}

/// Does `chore` for one partition after another, with `interval_ms` between the rounds.
fn every(
    shard: &Rc<Shard>,
    interval_ms: i64,
    name: &'static str,
    chore: impl AsyncFn(&Shard, &Partition) -> Result<(), StorageError> + 'static,
) {
    let shard = Rc::clone(shard);
    runtime::spawn_background(async move {
        shard.ready().await;
        loop {
            shard.timers.sleep(interval_ms.max(1) as u64).await;
            // Only one is held at a time, since a partition that is held cannot change shards.
            let ids: Vec<_> = shard.partitions.borrow().keys().copied().collect();
            for partition in ids.into_iter().filter_map(|id| shard.partition(id).ok()) {
                match chore(&shard, &partition).await {
                    // A failure of the log itself is reported where it happens.
                    Err(error) if partition.log().failure().is_none() => {
                        warn!(partition = %partition.log().stored().name, "{name} failed: {error}");
                    }
                    _ => runtime::yield_after(0).await,
                }
            }
        }
    });
}

async fn enforce_retention(shard: &Shard, partition: &Partition) -> Result<(), StorageError> {
    let retention = match shard.view().topic(partition.id().topic) {
        Ok(topic) if topic.config.cleanup_policy.delete => Retention {
            ms: Some(topic.config.retention_ms).filter(|&ms| ms >= 0),
            bytes: u64::try_from(topic.config.retention_bytes).ok(),
        },
        _ => return Ok(()),
    };
    partition.log().enforce(retention, wall_clock_ms()).await
}

async fn checkpoint(_: &Shard, partition: &Partition) -> Result<(), StorageError> {
    let log = partition.log();
    if log.is_worth_a_checkpoint() { log.checkpoint().await } else { Ok(()) }
}

async fn expire_producers(shard: &Shard, partition: &Partition) -> Result<(), StorageError> {
    let expiration_ms = i64::from(shard.view().config.producer_id_expiration_ms);
    partition.log().expire_producers(wall_clock_ms() - expiration_ms);
    Ok(())
}
