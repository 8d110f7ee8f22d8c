//! What a follower does with its leader's answers.

use std::rc::Rc;

use bytes::Bytes;
use kring_log::StorageError;
use kring_rules::link::Flow;
use kring_rules::replication::{EpochEnd, truncation_point};
use kring_runtime as runtime;
use kring_wire::ids::{LeaderEpoch, Offset};
use kring_wire::{Batch, BatchHeader};
use tracing::info;

use super::Partition;
use crate::shard::fetch::Position;
use crate::shard::follower::Lane;
use crate::shard::wall_clock_ms;

#[derive(Debug, thiserror::Error)]
pub(in crate::shard) enum CopyError {
    #[error("the leader sent a bad batch: {0}")]
    Batch(String),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl Partition {
    /// Where to fetch from, unless the log has something in flight.
    pub(in crate::shard) fn fetch_position(&self, max_bytes: usize) -> Option<Position> {
        let (_, leader_epoch) = self.following()?;
        let offset = self.log.readable_end();
        (offset == self.log.assigned_end() && !self.is_rebuilding.get()).then(|| Position {
            offset,
            leader_epoch: Some(leader_epoch),
            last_epoch: LeaderEpoch::from_wire(self.log.last_epoch().0),
            log_start: self.durable_start.get(),
            max_bytes,
        })
    }

    /// Appends the batches that the leader of `epoch` sent for the log's end.
    pub(in crate::shard) async fn copy(
        self: &Rc<Self>,
        epoch: LeaderEpoch,
        mut records: Bytes,
    ) -> Result<(), CopyError> {
        let now_ms = wall_clock_ms();
        // The leader's log may start in the middle of a batch, which is copied whole.
        if let Ok(first) = BatchHeader::parse(&records)
            && self.log.start() == self.log.assigned_end()
            && (first.base_offset..first.next_offset()).contains(&self.log.start())
            && first.base_offset < self.log.start()
        {
            self.rebuild(self.log.restart_at(first.base_offset)).await?;
        }
        let asked = self.log.assigned_end();
        while self.may_copy_in(epoch)
            && let Some(batch) = Batch::split_from(&mut records)
                .map_err(|fault| CopyError::Batch(fault.to_string()))?
        {
            let BatchHeader { base_offset, leader_epoch, size, .. } = batch.header;
            // No checksum covers the offset or the epoch, so the next batch vouches for them. One
            // that follows a gap is fetched again for that, unless it came first.
            let (end, next) = (self.log.assigned_end(), BatchHeader::parse(&records).ok());
            if base_offset > end && end > asked && next.is_none() {
                break;
            }
            let is_contradicted = next.is_some_and(|next| {
                next.base_offset < batch.header.next_offset() || next.leader_epoch < leader_epoch
            });
            if base_offset < end
                || is_contradicted
                || !(self.log.last_epoch()..=epoch).contains(&leader_epoch)
            {
                let fault = format!("offset {base_offset} in epoch {leader_epoch} is out of order");
                return Err(CopyError::Batch(fault));
            }
            self.log.append_unread(batch, now_ms)?;
            self.count_copied(size);
            self.schedule_flush();
        }
        Ok(())
    }

    fn count_copied(&self, bytes: usize) {
        let is_in_sync = self.following().is_some_and(|(source, _)| source.lane == Lane::InSync);
        let flow = if is_in_sync { Flow::Replication } else { Flow::CatchUp };
        let shard = &self.shard;
        shard.counters.replicated_bytes.add(bytes);
        shard.meter.count_replica(self.id(), flow, bytes);
        shard.meter.count_listener(&shard.view().config.inter_broker_listener_name, flow, bytes);
    }

    fn may_copy_in(&self, epoch: LeaderEpoch) -> bool {
        !self.is_rebuilding.get() && self.following().is_some_and(|(_, current)| current == epoch)
    }

    /// Takes over the leader's high watermark and log start, as far as this log reaches.
    pub(in crate::shard) fn track(
        self: &Rc<Self>,
        epoch: LeaderEpoch,
        high_watermark: Offset,
        log_start: Offset,
    ) {
        if !self.may_copy_in(epoch) {
            return;
        }
        self.log.raise_high_watermark(high_watermark);
        self.announce();
        if self.log.readable_end() >= high_watermark
            && self.following().is_some_and(|(source, _)| source.lane != Lane::InSync)
        {
            self.caught_up_in.set(Some(epoch));
            self.reconcile();
        }
        self.leader_start.set(log_start);
        let wanted = |it: &Self| it.leader_start.get().min(it.log.high_watermark());
        if wanted(self) <= self.durable_start.get() || self.is_raising_start.replace(true) {
            return;
        }
        let partition = Rc::clone(self);
        runtime::spawn_background(async move {
            while let start = wanted(&partition)
                && start > partition.durable_start.get()
                && partition.log.delete_before(start).await.is_ok()
            {
                partition.durable_start.set(start.min(partition.log.start()));
            }
            partition.is_raising_start.set(false);
            partition.resume_following();
        });
    }

    pub(in crate::shard) async fn cut_divergence(
        self: &Rc<Self>,
        diverging: EpochEnd,
        leaders_watermark: Offset,
    ) -> Result<(), StorageError> {
        let (name, end) = (&self.log.stored().name, self.log.assigned_end());
        let offset = truncation_point(&self.log.epochs(), end, diverging);
        // Compaction may have left the leader nothing of an epoch, and then the cut goes deeper.
        let view = self.shard.view();
        let is_compacted =
            view.topic(self.id().topic).is_ok_and(|it| it.config.cleanup_policy.compact);
        if self
            .refuses_to_cut_at(if is_compacted { diverging.1 } else { offset }, leaders_watermark)
        {
            return Ok(());
        }
        info!(partition = %name, from = end.0, to = offset.0, "cutting where the leader's log differs");
        // A batch that straddles the start would outlive a cut there, and be found to differ again.
        if offset <= self.log.start() {
            return self.rebuild(self.log.restart_at(offset)).await;
        }
        self.rebuild(self.log.truncate(offset)).await
    }

    pub(in crate::shard) async fn restart_at(
        self: &Rc<Self>,
        start: Offset,
        leaders_watermark: Offset,
    ) -> Result<(), StorageError> {
        if self.refuses_to_cut_at(start, leaders_watermark) {
            return Ok(());
        }
        info!(partition = %self.log.stored().name, start = start.0, "starting again at the leader's start");
        self.rebuild(self.log.restart_at(start)).await
    }

    /// The caller has seen that the log is not being rebuilt already.
    async fn rebuild(
        self: &Rc<Self>,
        work: impl Future<Output = Result<(), StorageError>>,
    ) -> Result<(), StorageError> {
        self.is_rebuilding.set(true);
        let result = work.await;
        self.is_rebuilding.set(false);
        self.durable_start.update(|start| start.min(self.log.start()));
        self.leader_start.set(Offset(0));
        self.reconcile();
        result
    }
}
