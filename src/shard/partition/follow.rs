//! What a follower does with its subscription.

use std::rc::Rc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use kring_log::StorageError;
use kring_rules::link::Flow;
use kring_rules::replication::{
    Cut, Divergence, Effect, Ending, FromFollower, Input, Stored, Subscribe, SubscriptionId,
    Watermarks, is_in_order,
};
use kring_runtime as runtime;
use kring_wire::ids::{LeaderEpoch, LogEnd, Offset};
use kring_wire::{Batch, BatchError, BatchHeader};
use smallvec::SmallVec;
use tracing::warn;

use super::Partition;
use crate::shard::streams::Inbound;
use crate::shard::wall_clock_ms;

pub(super) struct Subscription {
    id: SubscriptionId,
    stream: Rc<Inbound>,
    /// Absent until the leader has accepted this log.
    watermarks: Option<Watermarks>,
    /// For each message that is not stored yet: the log's end after it, and its size.
    unstored: SmallVec<[(Offset, usize); 2]>,
    /// While it catches up: the first of the leader's ends that it has been sent.
    goal: Option<Offset>,
}

#[derive(Debug, thiserror::Error)]
enum CopyError {
    #[error("the leader sent a bad batch: {0}")]
    Batch(#[from] BatchError),
    #[error("the leader sent a bad batch: offset {0} in epoch {1} is out of order")]
    Order(Offset, LeaderEpoch),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl Partition {
    /// At the log's end, if it may copy now. A leader names the right shard if this is not it.
    pub(in crate::shard) fn subscribe(self: &Rc<Self>, leader_shard: usize) {
        self.unsubscribe();
        let Some(following) = self.replica.borrow().copying() else { return };
        let serial = self.shard.services.subscriptions.fetch_add(1, Ordering::Relaxed);
        let id = SubscriptionId { serial, epoch: following.epoch };
        let (end, stored) = (self.log.end(), self.stored());
        let window = self.shard.config().replica_fetch_max_bytes as usize;
        let stream = self.shard.stream_from(following.source, leader_shard);
        stream.subscribe(self, Subscribe { id, partition: self.id(), end, stored, window });
        let (watermarks, unstored, goal) = Default::default();
        self.subscription.replace(Some(Subscription { id, stream, watermarks, unstored, goal }));
    }

    pub(in crate::shard) fn unsubscribe(&self) {
        if let Some(Subscription { id, stream, .. }) = self.subscription.take() {
            stream.unsubscribe(id);
            self.replicas_moved.notify();
        }
    }

    pub(in crate::shard) fn on_stream_lost(&self) {
        self.subscription.borrow_mut().iter_mut().for_each(|it| it.watermarks = None);
        self.replicas_moved.notify();
    }

    /// Whether a leader sends it batches as they are appended.
    pub(super) fn is_tailing(&self) -> bool {
        let subscription = self.subscription.borrow();
        subscription.as_ref().is_some_and(|it| it.watermarks.is_some() && it.stream.is_in_sync())
    }

    fn stored(&self) -> Stored {
        Stored { end: self.log.readable_end(), log_start: self.replica.borrow().durable_start() }
    }

    fn with_subscription<T>(
        &self,
        id: SubscriptionId,
        job: impl FnOnce(&mut Subscription) -> T,
    ) -> Option<T> {
        self.subscription.borrow_mut().as_mut().filter(|it| it.id == id).map(job)
    }

    pub(in crate::shard) async fn copy(
        self: &Rc<Self>,
        id: SubscriptionId,
        mut records: Bytes,
        until: Offset,
        watermarks: Watermarks,
    ) {
        let (size, last) = (records.len(), LogEnd { epoch: id.epoch, offset: until });
        while !records.is_empty() {
            let Some(is_in_sync) = self.with_subscription(id, |it| it.stream.is_in_sync()) else {
                return;
            };
            let flow = if is_in_sync { Flow::Replication } else { Flow::CatchUp };
            match self.copy_batch(&mut records, last, flow) {
                Ok(copied) if !records.is_empty() => runtime::yield_after(copied).await,
                Ok(_) => {}
                Err(error) => return self.back_off_copying(&error),
            }
        }
        let end = self.log.assigned_end();
        let note = |subscription: &mut Subscription| {
            subscription.watermarks = Some(watermarks);
            subscription.unstored.extend((size > 0).then_some((end, size)));
        };
        if self.with_subscription(id, note).is_some() {
            if size > 0 && self.log.readable_end() == end {
                self.acknowledge_copies();
            }
            self.track(id, watermarks);
        }
        if size > 0 && self.log.has_damaged_files() && !self.is_tailing() {
            self.reuse_damaged_files();
        }
    }

    /// Takes the first of `records`, which end before `last`, and returns its size.
    fn copy_batch(
        self: &Rc<Self>,
        records: &mut Bytes,
        last: LogEnd,
        flow: Flow,
    ) -> Result<usize, CopyError> {
        let batch = Batch::split_from(records)?.ok_or(BatchError::Truncated)?;
        let BatchHeader { base_offset, leader_epoch, size, .. } = batch.header;
        let next = BatchHeader::parse(records).map_or(last, |next| LogEnd {
            epoch: next.leader_epoch.min(last.epoch),
            offset: next.base_offset.min(last.offset),
        });
        let end = self.log.end();
        if end.offset == self.log.start() && self.restart_before(&batch, next) {
            return Ok(size);
        }
        if !is_in_order(end, &batch.header, next) {
            return Err(CopyError::Order(base_offset, leader_epoch));
        }
        self.log.append(batch, wall_clock_ms())?;
        self.shard.counters.replicated_bytes.add(size);
        self.shard.meter.count_replication(self.id(), flow, size);
        self.on_append();
        Ok(size)
    }

    /// The leader's log may start in the middle of a batch. No subscription can begin before that
    /// start, so the batch is kept through the cut.
    fn restart_before(self: &Rc<Self>, batch: &Batch, next: LogEnd) -> bool {
        if !is_in_order(LogEnd::EMPTY, &batch.header, next) {
            return false;
        }
        let offsets = batch.header.base_offset..batch.header.next_offset();
        let effects = self.decide(Input::FirstBatch(offsets));
        let restarts = !effects.is_empty();
        for effect in effects {
            match effect {
                Effect::Cut(cut) => runtime::spawn(Rc::clone(self).cut(cut, Some(batch.clone()))),
                effect => self.carry_out(effect),
            }
        }
        restarts
    }

    /// The log's readable end has moved.
    pub(super) fn on_copies_stored(self: &Rc<Self>) {
        self.acknowledge_copies();
        let heard = self.subscription.borrow().as_ref().and_then(|it| {
            Some((it.id, it.watermarks.filter(|heard| heard.high > self.log.high_watermark())?))
        });
        heard.inspect(|&(id, watermarks)| self.track(id, watermarks));
    }

    pub(in crate::shard) fn on_leaders_end(self: &Rc<Self>, id: SubscriptionId) {
        self.with_subscription(id, |it| it.goal = it.goal.or(Some(self.log.assigned_end())));
        self.note_if_caught_up();
    }

    pub(super) fn note_if_caught_up(self: &Rc<Self>) {
        let reached = self.subscription.borrow_mut().as_mut().and_then(|it| {
            it.goal.take_if(|goal| *goal <= self.log.readable_end()).and(Some(it.id.epoch))
        });
        reached.inspect(|&epoch| self.step(Input::CaughtUp(epoch)));
    }

    pub(super) fn acknowledge_copies(&self) {
        let stored = self.stored();
        if let Some(Subscription { id, stream, unstored, .. }) =
            &mut *self.subscription.borrow_mut()
        {
            let count = unstored.iter().take_while(|(end, _)| *end <= stored.end).count();
            let credit = unstored.drain(..count).map(|(_, size)| size).sum();
            stream.send(&FromFollower::Stored { id: *id, stored, credit });
        }
    }

    /// Takes over the leader's high watermark and log start, as far as this log reaches.
    fn track(self: &Rc<Self>, id: SubscriptionId, Watermarks { log_start, high }: Watermarks) {
        self.step(Input::Copied { epoch: id.epoch, high_watermark: high, log_start });
    }

    pub(in crate::shard) fn on_subscription_ended(self: &Rc<Self>, ending: Ending) {
        let Some(shard) = self.subscription.borrow().as_ref().map(|it| it.stream.leader_shard())
        else {
            return;
        };
        match ending {
            Ending::OnShard(shard) => self.subscribe(shard),
            Ending::Dismissed => self.subscribe(shard),
            Ending::Unreadable => self.subscribe_later(),
            Ending::OutOfRange(Watermarks { log_start, high: high_watermark }) => {
                let last_epoch = self.log.last_epoch();
                self.step(Input::Diverged(Divergence::OutOfRange {
                    log_start,
                    last_epoch,
                    high_watermark,
                }));
            }
            Ending::Diverged { end: leaders, high_watermark } => {
                let (view, own) = (self.shard.view(), &self.log.epochs().clone());
                let topic = view.topic(self.id().topic);
                let is_compacted = topic.is_ok_and(|it| it.config.cleanup_policy.compact);
                self.step(Input::Diverged(Divergence::Epoch {
                    leaders,
                    own,
                    is_compacted,
                    high_watermark,
                }));
            }
        }
    }

    fn back_off_copying(self: &Rc<Self>, error: &CopyError) {
        if self.log.failure().is_none() {
            warn!(partition = %self.log.stored().name, "cannot copy: {error}");
        }
        self.subscribe_later();
    }

    /// The timer does not hold the partition, which may leave the shard meanwhile.
    fn subscribe_later(self: &Rc<Self>) {
        self.unsubscribe();
        let rest =
            self.shard.timers.sleep(self.shard.config().replica_fetch_backoff_ms.max(1) as u64);
        let partition = Rc::downgrade(self);
        runtime::spawn(async move {
            rest.await;
            if let Some(partition) =
                partition.upgrade().filter(|it| it.subscription.borrow().is_none())
            {
                partition.subscribe(partition.shard.index);
            }
        });
    }

    pub(super) async fn cut(self: Rc<Self>, cut: Cut, first_batch: Option<Batch>) {
        // A failure shows in the log's health.
        let outcome = match cut {
            Cut::Truncate(offset) => self.log.truncate(offset).await,
            Cut::RestartAt(offset) => self.log.restart_at(offset).await,
        };
        let is_following = self.replica.borrow().following().is_some();
        if let Some(batch) = first_batch.filter(|_| outcome.is_ok() && is_following) {
            _ = self.log.append(batch, wall_clock_ms());
            self.on_append();
        }
        self.step(Input::Truncated);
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
}
