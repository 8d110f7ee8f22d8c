//! Reads a shard's logs back, slowly, to find damage while other replicas can still mend it.

use std::ops::Range;
use std::rc::Rc;

use super::Shard;
use crate::ids::{Offset, PartitionId};

/// Together these hold a broker to 10 MiB/s.
const SLICE_BYTES: usize = 1 << 20;
const REST_MS_PER_SHARD: u64 = 100;

impl Shard {
    pub(super) async fn scrub_logs(self: Rc<Self>) {
        let interval_ms = self.config().log_scrub_interval_ms as u64;
        self.ready().await;
        loop {
            self.timers.sleep(interval_ms).await;
            let ends: Vec<_> =
                self.partitions().iter().map(|it| (it.id(), it.log().stable_end())).collect();
            for (id, end) in ends {
                self.scrub(id, end).await;
            }
        }
    }

    async fn scrub(&self, id: PartitionId, end: Offset) {
        let rest_ms = REST_MS_PER_SHARD * self.services.mailboxes.shards() as u64;
        let mut next = Offset(0);
        while let Some(sound_until) = self.scrub_slice(id, next..end).await {
            next = sound_until;
            self.timers.sleep(rest_ms).await;
        }
    }

    /// The partition is held for one slice only, so that it can change shards.
    async fn scrub_slice(&self, id: PartitionId, left: Range<Offset>) -> Option<Offset> {
        let partition =
            self.partition(id).ok().filter(|it| !it.is_offline() && !it.is_damaged())?;
        let from = left.start.max(partition.log().start());
        if from >= left.end.min(partition.log().stable_end()) {
            return None;
        }
        partition.verify(from, SLICE_BYTES).await.ok()
    }
}
