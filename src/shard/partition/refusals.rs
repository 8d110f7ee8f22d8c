//! What a connection's refused batches mean for the later ones that are already on their way.
//!
//! A log takes any sequence from a producer that it does not know, since the producer may have
//! expired. So if the first batch is refused, the next would be taken, and the first could never follow.
//! A refused batch may be stored through another connection or broker. A refusal therefore counts
//! only while the log cannot have forgotten that batch, and only for batches that can be on their way.
//!
//! A batch that follows a retriable refusal gets the same error. OUT_OF_ORDER_SEQUENCE_NUMBER would
//! make librdkafka start a new epoch, under which it repeats its unanswered batches in all partitions.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use foldhash::quality::FixedState;
use kafka_protocol::ResponseError;
use kring_log::Producer;
use kring_runtime::clock;
use kring_wire::BatchHeader;
use kring_wire::ids::{Offset, PartitionId, ProducerEpoch, ProducerId, TopicId};

use super::Partition;

/// A producer has at most five requests in flight; this covers them with many partitions in each.
const REMEMBERED: usize = 4096;
/// Twice the time after which clients give up a request and its connection, by default.
const LIFETIME: Duration = Duration::from_secs(60);

/// One per connection. Only a refusal, or a new producer that does not start at 0, takes the lock.
#[derive(Clone, Default)]
pub struct Refusals(Arc<Mutex<VecDeque<Refused>>>);

#[derive(Clone, Copy, PartialEq)]
pub enum RefusedTopic {
    Id(TopicId),
    /// It was not known yet. A client's name for it can be long, so this is a hash.
    Named(u64),
}

impl RefusedTopic {
    pub fn named(name: &str) -> Self {
        Self::Named(FixedState::default().hash_one(name))
    }
}

#[derive(Clone, Copy)]
struct Refused {
    topic: RefusedTopic,
    index: i32,
    producer: (ProducerId, ProducerEpoch),
    sequence: i32,
    error: ResponseError,
    at: Instant,
}

impl Refusals {
    pub fn note(&self, topic: RefusedTopic, index: i32, batch: &BatchHeader, error: ResponseError) {
        if batch.producer_id.0 < 0 {
            return;
        }
        let (producer, sequence) = ((batch.producer_id, batch.producer_epoch), batch.base_sequence);
        let mut refusals = self.lock();
        refusals.retain(|it| {
            (it.index, it.sequence, it.producer, it.topic) != (index, sequence, producer, topic)
        });
        if refusals.len() == REMEMBERED {
            refusals.pop_front();
        }
        refusals.push_back(Refused { topic, index, producer, sequence, error, at: clock::now() });
    }

    /// The last that is `wanted`, unless it is too long ago.
    fn latest(&self, wanted: impl Fn(&Refused) -> bool) -> Option<Refused> {
        let latest = self.lock().iter().copied().rfind(wanted);
        latest.filter(|refused| clock::since(refused.at) < LIFETIME)
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<Refused>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Partition {
    /// Whether the batch of a producer that the log does not know would overtake a refused one.
    pub(super) fn would_overtake(&self, batch: &BatchHeader, refusals: &Refusals) -> bool {
        let is_own = self.same_producer(batch);
        let earlier = refusals.latest(|it| is_own(it) && it.sequence < batch.base_sequence);
        let expiry = Duration::from_millis(self.shard.config().producer_id_expiration_ms as u64);
        earlier.is_some_and(|Refused { at, .. }| {
            // Outside the ISR, a replica never sees the batches that the leader deletes meanwhile.
            let has_seen_all = self.log.start() == Offset(0)
                || self.uncommitted.in_sync_since.get().is_some_and(|since| since <= at);
            has_seen_all && clock::since(at) < expiry
        })
    }

    /// The retriable error of the missing batch that a batch out of order has followed. If the batch
    /// comes again by itself, its own refusal is the latest, and the producer has given the other up.
    pub(super) fn cause_of_gap(
        &self,
        batch: &BatchHeader,
        refusals: &Refusals,
    ) -> Option<ResponseError> {
        let producers = self.log.producers();
        let known = producers.get(batch.producer_id).filter(|it| it.epoch == batch.producer_epoch);
        let last = known.map_or(-1, Producer::last_sequence);
        let (gap, is_own) = (ahead_by(batch.base_sequence, last)?, self.same_producer(batch));
        // Nobody notes whose batches fail after their append, since every append would pay for that.
        let failure = self.uncommitted.failure.get().filter(|it| clock::since(it.0) < LIFETIME);
        let refused = refusals.latest(|it| is_own(it) && ahead_by(it.sequence, last).is_some());
        let error = match refused.filter(|it| failure.is_none_or(|(at, _)| at <= it.at)) {
            Some(refused) => (ahead_by(refused.sequence, last)? < gap).then_some(refused.error)?,
            None => failure?.1,
        };
        let is_retriable = error.is_retriable() || error == ResponseError::ConcurrentTransactions;
        // CORRUPT_MESSAGE is about the earlier batch's own bytes.
        (is_retriable && error != ResponseError::CorruptMessage).then_some(error)
    }

    /// Picks the refusals of this batch's producer in this partition.
    fn same_producer(&self, batch: &BatchHeader) -> impl Fn(&Refused) -> bool {
        let (id, producer) = (self.id(), (batch.producer_id, batch.producer_epoch));
        let topic =
            [RefusedTopic::Id(id.topic), RefusedTopic::named(&self.log.stored().name.topic)];
        move |it| it.index == id.index && it.producer == producer && topic.contains(&it.topic)
    }
}

/// Nothing if `sequence` is not after `last`. Sequences go on from 0 after `i32::MAX`.
fn ahead_by(sequence: i32, last: i32) -> Option<i32> {
    Some(sequence.wrapping_sub(last) & i32::MAX).filter(|count| (1..=i32::MAX / 2).contains(count))
}

/// What a leader keeps in case its batches are dropped before they are committed.
#[derive(Default)]
pub(super) struct Uncommitted {
    /// Those by which the log came to know a producer. It would forget that, so they count as refused.
    first_batches: RefCell<VecDeque<(BatchHeader, Refusals)>>,
    /// From then on the replica has been sent every producer's first batch.
    in_sync_since: Cell<Option<Instant>>,
    /// When a request last failed after its append, and how.
    failure: Cell<Option<(Instant, ResponseError)>>,
}

impl Uncommitted {
    pub fn set_in_sync(&self, is_in_sync: bool) {
        self.in_sync_since.update(|since| is_in_sync.then(|| since.unwrap_or_else(clock::now)));
    }

    pub fn add_first(&self, batch: BatchHeader, refusals: &Refusals) {
        self.first_batches.borrow_mut().push_back((batch, refusals.clone()));
    }

    pub fn commit_up_to(&self, high_watermark: Offset) {
        let mut batches = self.first_batches.borrow_mut();
        while batches.pop_front_if(|(batch, _)| batch.base_offset < high_watermark).is_some() {}
    }

    pub fn refuse_all(&self, id: PartitionId, error: ResponseError, has_requests: bool) {
        if has_requests {
            self.failure.set(Some((clock::now(), error)));
        }
        for (batch, refusals) in self.first_batches.take() {
            refusals.note(RefusedTopic::Id(id.topic), id.index, &batch, error);
        }
    }
}

#[cfg(test)]
mod tests {
    use kring_wire::BatchBuilder;

    use super::*;

    #[test]
    fn the_oldest_refusals_are_forgotten_past_their_number_and_their_time() {
        let mut builder = BatchBuilder::new().producer(ProducerId(1), ProducerEpoch(0), 0);
        builder.push(0, None, None);
        let (first, refusals, topic) =
            (builder.finish().header, Refusals::default(), RefusedTopic::named("t"));
        let error = ResponseError::NotLeaderOrFollower;
        (0..=4096).for_each(|index| refusals.note(topic, index, &first, error));
        let is_known = |index| refusals.latest(|it| it.index == index).is_some();
        assert_eq!([0, 1, 2].map(is_known), [false, true, true]);

        refusals.lock()[0].at -= LIFETIME;
        assert_eq!([1, 2].map(is_known), [false, true]);
    }

    #[test]
    fn a_sequence_is_ahead_across_the_wrap_and_an_old_one_is_not() {
        let pairs = [(0, -1), (5, 2), (1, i32::MAX - 1), (2, 2), (1, 2), (i32::MAX, 0)];
        let counts = pairs.map(|(sequence, last)| ahead_by(sequence, last));
        assert_eq!(counts, [Some(1), Some(3), Some(3), None, None, None]);
    }
}
