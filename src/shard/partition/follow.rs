//! What a follower does with its leader's answers.

use std::rc::Rc;

use bytes::Bytes;
use kring_log::StorageError;
use kring_rules::link::Flow;
use kring_rules::replication::{
    CopyVerdict, Cut, Divergence, Effect, Effects, EpochEnd, Input, Lane, judge_copy,
};
use kring_wire::ids::{LeaderEpoch, LogEnd, Offset};
use kring_wire::{Batch, BatchHeader};

use super::Partition;
use crate::shard::fetch::Position;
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
        let replica = self.replica.borrow();
        let leader_epoch = replica.copying()?.epoch;
        let offset = self.log.readable_end();
        (offset == self.log.assigned_end()).then(|| Position {
            offset,
            leader_epoch: Some(leader_epoch),
            last_epoch: LeaderEpoch::from_wire(self.log.last_epoch().0),
            log_start: replica.durable_start(),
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
        if self.log.start() == self.log.assigned_end()
            && let Ok(first) = BatchHeader::parse(&records)
        {
            let effects = self.decide(Input::FirstBatch(first.base_offset..first.next_offset()));
            self.cut_if_told(effects).await?;
        }
        let asked = self.log.assigned_end();
        while let Some(lane) = self.lane_in(epoch)
            && let Some(batch) = Batch::split_from(&mut records)
                .map_err(|fault| CopyError::Batch(fault.to_string()))?
        {
            let BatchHeader { base_offset, leader_epoch, size, .. } = batch.header;
            let end = LogEnd { epoch: self.log.last_epoch(), offset: self.log.assigned_end() };
            let next = BatchHeader::parse(&records).ok();
            match judge_copy(&batch.header, next.as_ref(), epoch, asked, end) {
                CopyVerdict::Append => self.log.append(batch, now_ms)?,
                CopyVerdict::FetchAgain => break,
                CopyVerdict::OutOfOrder => {
                    let fault =
                        format!("offset {base_offset} in epoch {leader_epoch} is out of order");
                    return Err(CopyError::Batch(fault));
                }
            }
            self.count_copied(lane, size);
            self.on_append();
        }
        Ok(())
    }

    /// Its lane, if it may copy from the leader of `epoch`.
    fn lane_in(&self, epoch: LeaderEpoch) -> Option<Lane> {
        self.replica.borrow().copying().filter(|it| it.epoch == epoch).map(|it| it.source.lane)
    }

    fn count_copied(&self, lane: Lane, bytes: usize) {
        let flow = if lane == Lane::InSync { Flow::Replication } else { Flow::CatchUp };
        let shard = &self.shard;
        shard.counters.replicated_bytes.add(bytes);
        shard.meter.count_replica(self.id(), flow, bytes);
        shard.meter.count_listener(&shard.view().config.inter_broker_listener_name, flow, bytes);
    }

    /// Takes over the leader's high watermark and log start, as far as this log reaches.
    pub(in crate::shard) fn track(
        self: &Rc<Self>,
        epoch: LeaderEpoch,
        high_watermark: Offset,
        log_start: Offset,
    ) {
        self.step(Input::Copied { epoch, high_watermark, log_start });
    }

    pub(super) async fn raise_start(self: Rc<Self>) {
        let wanted = || self.replica.borrow().wanted_start(&self.log_status());
        while let Some(start) = wanted()
            && self.log.delete_before(start).await.is_ok()
        {
            self.step(Input::StartStored(start));
        }
        self.step(Input::RaisingStartEnded);
    }

    pub(in crate::shard) async fn cut_divergence(
        self: &Rc<Self>,
        leaders: EpochEnd,
        high_watermark: Offset,
    ) -> Result<(), StorageError> {
        let view = self.shard.view();
        let is_compacted =
            view.topic(self.id().topic).is_ok_and(|it| it.config.cleanup_policy.compact);
        let effects = {
            let own = &self.log.epochs();
            self.decide(Input::Diverged(Divergence::Epoch {
                leaders,
                own,
                is_compacted,
                high_watermark,
            }))
        };
        self.cut_if_told(effects).await
    }

    pub(in crate::shard) async fn restart_at(
        self: &Rc<Self>,
        log_start: Offset,
        high_watermark: Offset,
    ) -> Result<(), StorageError> {
        let last_epoch = self.log.last_epoch();
        let divergence = Divergence::OutOfRange { log_start, last_epoch, high_watermark };
        self.cut_if_told(self.decide(Input::Diverged(divergence))).await
    }

    /// Carries out `effects`. A cut gets no task, because the fetcher has to know how it ends.
    async fn cut_if_told(self: &Rc<Self>, effects: Effects) -> Result<(), StorageError> {
        let mut outcome = Ok(());
        for effect in effects {
            match effect {
                Effect::Cut(cut) => outcome = self.cut(cut).await,
                effect => self.carry_out(effect),
            }
        }
        outcome
    }

    async fn cut(self: &Rc<Self>, cut: Cut) -> Result<(), StorageError> {
        let outcome = match cut {
            Cut::Truncate(offset) => self.log.truncate(offset).await,
            Cut::RestartAt(offset) => self.log.restart_at(offset).await,
        };
        self.step(Input::Truncated);
        outcome
    }
}
