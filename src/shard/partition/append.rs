//! A leader's appends: producers' batches, coordinators' records, and transaction markers.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::{Either, select};
use kafka_protocol::ResponseError;
use kring_log::Admission;
use kring_wire::ids::{LeaderEpoch, Offset, PartitionId, ProducerEpoch, ProducerId};
use kring_wire::{Appended, Batch, BatchHeader, Marker};

use super::{Partition, Receipts, Refusals, Ticket};
use crate::metrics::Wait;
use crate::shard::{Shard, wall_clock_ms};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    Leader,
    All,
}

/// A client's batch that has passed validation.
pub struct Produced {
    pub batch: Batch,
    pub acks: Acks,
    /// Lets a transactional batch open its transaction here.
    pub guard: Option<Guard>,
    /// The producer has a new epoch for each transaction (KIP-890), so none has expired midway.
    pub starts_at_zero: bool,
}

/// Stands for a check with the transaction coordinator that began at this point of the log. A marker
/// for the producer, or a new leader epoch, voids it.
#[derive(Clone, Copy, Debug)]
pub struct Guard {
    leader_epoch: LeaderEpoch,
    since: Offset,
}

/// Says when a log has reached an offset.
#[must_use]
pub struct Receipt {
    until: Offset,
    receipts: Receipts,
}

impl Receipt {
    pub async fn wait(self) -> Result<(), ResponseError> {
        self.outcome().await
    }

    /// What it has waited for, if that took long.
    pub fn cause(&self) -> Option<Wait> {
        self.receipts.wait().map(|(_, wait)| wait)
    }

    pub async fn outcome(&self) -> Result<(), ResponseError> {
        poll_fn(|context| self.receipts.poll(context)).await;
        self.receipts.outcome(0).expect("it is complete").map(drop).map_err(|(error, _)| error)
    }

    /// As in Kafka, the deadline is for the followers: the leader's own write is always awaited.
    pub async fn wait_until(
        self,
        shard: &Rc<Shard>,
        id: PartitionId,
        deadline_ms: u64,
    ) -> Result<(), ResponseError> {
        if let Some(outcome) = shard.timers.before(deadline_ms, self.outcome()).await {
            return outcome;
        }
        // A partition that has left this shard, or is no longer led here, has no write to wait for.
        let led = shard.partition(id).ok().filter(|it| it.leader_epoch().is_some());
        if let Some(written) = led.map(|it| it.receipt(self.until, Acks::Leader))
            && let Either::Left((outcome, _)) =
                select(pin!(self.outcome()), pin!(written.wait())).await
        {
            return outcome;
        }
        self.outcome().now_or_never().unwrap_or(Err(ResponseError::RequestTimedOut))
    }
}

impl Partition {
    /// Appends at once, so batches are stored in the order of the calls.
    pub(in crate::shard) fn produce(
        self: &Rc<Self>,
        produced: Produced,
        refusals: &Refusals,
        now_ms: i64,
    ) -> Result<Appended, ResponseError> {
        let header = produced.batch.header;
        let admission = self.admit(&produced, refusals).map_err(|error| match error {
            ResponseError::OutOfOrderSequenceNumber => {
                self.cause_of_gap(&header, refusals).unwrap_or(error)
            }
            _ => error,
        })?;
        let (base_offset, timestamp) = match admission {
            Admission::Resent { base_offset, timestamp } => (base_offset, timestamp),
            admission => {
                let base_offset = self.append(produced.batch, now_ms)?;
                if admission == Admission::Unknown {
                    self.uncommitted.add_first(BatchHeader { base_offset, ..header }, refusals);
                }
                (base_offset, header.max_timestamp)
            }
        };
        let log_append_time_ms = if header.is_log_append_time() { timestamp } else { -1 };
        Ok(Appended { base_offset, log_append_time_ms, log_start: self.log.start() })
    }

    /// Fills in `ticket` once the batch is as safe as `acks` demands.
    pub(in crate::shard) fn acknowledge(
        &self,
        appended: Appended,
        batch: &BatchHeader,
        acks: Acks,
        ticket: Ticket,
    ) {
        ticket.note(appended);
        let until = appended.base_offset + i64::from(batch.last_offset_delta) + 1;
        self.await_offset(until, acks, ticket);
    }

    /// A leader that hands over answers only when its role ends, so that the retry finds the next.
    pub(in crate::shard) fn refuse(&self, error: ResponseError, ticket: Ticket) {
        match self.replica.borrow().is_handing_over() {
            true => self.commit_waiters.add(Offset(i64::MAX), ticket),
            false => ticket.refuse(error, self.log.start()),
        }
    }

    fn admit(&self, produced: &Produced, refusals: &Refusals) -> Result<Admission, ResponseError> {
        let header = &produced.batch.header;
        self.check_writable(produced.acks)?;
        let admission = self.log.producers().admit(header)?;
        if matches!(admission, Admission::Resent { .. }) {
            return Ok(admission);
        }
        if header.is_transactional() {
            self.check_transaction(header.producer_id, header.producer_epoch, produced.guard)?;
        }
        if admission == Admission::Unknown && !self.may_start_with(header, produced, refusals) {
            return Err(ResponseError::OutOfOrderSequenceNumber);
        }
        Ok(admission)
    }

    fn may_start_with(
        &self,
        batch: &BatchHeader,
        produced: &Produced,
        refusals: &Refusals,
    ) -> bool {
        batch.base_sequence == 0
            || !(produced.starts_at_zero || self.would_overtake(batch, refusals))
    }

    fn check_writable(&self, acks: Acks) -> Result<(), ResponseError> {
        let is_under_min_isr = self.as_leader(|leader| leader.is_under_min_isr())?;
        if self.replica.borrow().is_handing_over() {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        if self.replica.borrow().is_rolling_back() {
            return Err(ResponseError::KafkaStorageError);
        }
        if is_under_min_isr && acks == Acks::All {
            return Err(ResponseError::NotEnoughReplicas);
        }
        Ok(())
    }

    /// Gives the batch its offsets and appends it, with no check of its producer.
    pub(in crate::shard) fn append(
        self: &Rc<Self>,
        mut batch: Batch,
        now_ms: i64,
    ) -> Result<Offset, ResponseError> {
        let base_offset = self.log.assigned_end();
        batch.header.leader_epoch = self.as_leader(|leader| leader.epoch())?;
        batch.header.base_offset = base_offset;
        self.shard.counters.produced_bytes.add(batch.header.size);
        let records = batch.header.last_offset_delta as u64 + 1;
        self.shard.meter.count_append(self.id(), batch.header.size, records);
        let sent = (!self.subscribers.borrow().is_empty()).then(|| batch.clone());
        self.log.append(batch, now_ms).or(Err(ResponseError::KafkaStorageError))?;
        sent.inspect(|batch| self.subscribers.borrow().iter().for_each(|it| it.offer(self, batch)));
        self.on_append();
        Ok(base_offset)
    }

    pub(in crate::shard) fn receipt(&self, until: Offset, acks: Acks) -> Receipt {
        let mut receipts = Receipts::default();
        receipts
            .issue(1, self.shard.slow_request_ms())
            .for_each(|ticket| self.await_offset(until, acks, ticket));
        Receipt { until, receipts }
    }

    /// Waits for what has been appended so far to be written here.
    pub async fn written(self: Rc<Self>) -> Result<(), ResponseError> {
        self.as_leader(|_| ())?;
        let receipt = self.receipt(self.log.assigned_end(), Acks::Leader);
        drop(self);
        receipt.wait().await
    }

    fn await_offset(&self, until: Offset, acks: Acks, ticket: Ticket) {
        let (reached, waiters) = match acks {
            Acks::Leader => (self.log.readable_end(), &self.write_waiters),
            Acks::All => (self.log.high_watermark(), &self.commit_waiters),
        };
        if reached < until { waiters.add(until, ticket) } else { ticket.succeed() }
    }

    /// Returns `None` if the producer's transaction is open here already, and needs no check.
    pub fn begin_verification(
        &self,
        producer: ProducerId,
        epoch: ProducerEpoch,
    ) -> Result<Option<Guard>, ResponseError> {
        let leader_epoch = self.as_leader(|leader| leader.epoch())?;
        let guard = Guard { leader_epoch, since: self.log.assigned_end() };
        Ok((!self.is_in_transaction(producer, epoch)?).then_some(guard))
    }

    /// Refuses a write outside an open transaction, which would hang the last stable offset.
    pub fn check_transaction(
        &self,
        producer: ProducerId,
        epoch: ProducerEpoch,
        guard: Option<Guard>,
    ) -> Result<(), ResponseError> {
        if self.is_in_transaction(producer, epoch)? {
            return Ok(());
        }
        let guard = guard.ok_or(ResponseError::InvalidTxnState)?;
        if self.leader_epoch() != Some(guard.leader_epoch) {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        match self.log.producers().get(producer).and_then(|producer| producer.last_marker) {
            Some(marker) if marker >= guard.since => Err(ResponseError::InvalidTxnState),
            _ => Ok(()),
        }
    }

    fn is_in_transaction(
        &self,
        id: ProducerId,
        epoch: ProducerEpoch,
    ) -> Result<bool, ResponseError> {
        match self.log.producers().get(id) {
            Some(known) if epoch < known.epoch => Err(ResponseError::InvalidProducerEpoch),
            Some(known) => Ok(epoch == known.epoch && known.open_transaction.is_some()),
            None => Ok(false),
        }
    }

    /// Ends a producer's transaction; the receipt is for the marker's commit. With `raises_epoch`,
    /// the marker has the next transaction's epoch (KIP-890), so a repeat must append nothing.
    pub fn append_marker(
        self: &Rc<Self>,
        producer: ProducerId,
        epoch: ProducerEpoch,
        marker: Marker,
        raises_epoch: bool,
    ) -> Result<Receipt, ResponseError> {
        self.check_writable(Acks::All)?;
        let now_ms = wall_clock_ms();
        let batch = Batch::marker_for(producer, epoch, marker, now_ms);
        self.log.producers().admit_marker(&batch.header, marker)?;
        let known_epoch = self.log.producers().get(producer).map(|known| known.epoch);
        if !(raises_epoch && known_epoch == Some(epoch)) {
            let offset = self.append(batch, now_ms)?;
            if let Some(coordinator) = self.coordinator() {
                coordinator.on_marker(offset, producer, marker.committed);
            }
        }
        Ok(self.receipt(self.log.assigned_end(), Acks::All))
    }
}
