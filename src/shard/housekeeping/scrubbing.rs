//! Reads a shard's logs back, slowly, to find damage while other replicas can still mend it.
//!
//! Each log keeps its own schedule and progress, so a restart delays no round and repeats none.

use std::rc::Rc;

use kring_log::Scrubbed;
use kring_wire::ids::{Offset, PartitionId};

use crate::shard::{Partition, Shard, wall_clock_ms};

/// Together these hold a broker to 10 MiB/s.
const SLICE_BYTES: usize = 1 << 20;
const REST_MS_PER_SHARD: u64 = 100;
/// Logs come due one by one, and each look for them visits all. So it looks this often an interval.
const LOOKS_PER_INTERVAL: u64 = 100;
const SHORTEST_PAUSE_MS: u64 = 10;

pub(super) async fn scrub_logs(shard: Rc<Shard>) {
    let interval_ms = shard.config().log_scrub_interval_ms as u64;
    shard.ready().await;
    loop {
        let now_ms = wall_clock_ms();
        // A clock that was set back must not put a round off.
        let is_due = |last: Scrubbed| now_ms.abs_diff(last.at_ms) >= interval_ms;
        let due = |it: Rc<Partition>| {
            let last = it.log().scrubbed();
            is_due(last).then(|| (last.at_ms, it.id(), it.log().readable_end()))
        };
        let mut due: Vec<_> = shard.partitions().into_iter().filter_map(due).collect();
        due.sort_unstable();
        for (_, id, end) in due {
            while scrub_slice(&shard, id, end).await.is_some() {
                let shards = shard.services.mailboxes.shards() as u64;
                shard.timers.sleep(REST_MS_PER_SHARD * shards).await;
            }
        }
        shard.timers.sleep((interval_ms / LOOKS_PER_INTERVAL).max(SHORTEST_PAUSE_MS)).await;
    }
}

/// The partition is held for one slice only, so that it can change shards.
async fn scrub_slice(shard: &Rc<Shard>, id: PartitionId, end: Offset) -> Option<()> {
    let partition = shard.partition(id).ok().filter(|it| !it.is_offline() && !it.is_damaged())?;
    let (log, last) = (partition.log(), partition.log().scrubbed());
    let from = last.until.max(log.start());
    if from >= end.min(log.readable_end()) {
        log.set_scrubbed(Scrubbed { at_ms: wall_clock_ms(), until: Offset(0) });
        return None;
    }
    let until = partition.verify(from, SLICE_BYTES).await.ok()?;
    log.set_scrubbed(Scrubbed { until, ..last });
    Some(())
}
