//! Keeps a producer's later batch from getting in ahead of a refused first one.
//!
//! A log takes any sequence from a producer that it does not know, since the producer may have
//! expired. So if the first batch is refused and the next is already on its way, that one would be
//! taken, and the first could never follow. The connection therefore remembers its refusals.
//!
//! A refused batch may be stored through another connection or broker. A refusal therefore counts
//! only while the log cannot have forgotten that batch, and only for batches that can be on their way.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use foldhash::quality::FixedState;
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
pub struct Refusals(Arc<Mutex<VecDeque<(Instant, Refused)>>>);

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

#[derive(PartialEq)]
struct Refused {
    topic: RefusedTopic,
    index: i32,
    producer: (ProducerId, ProducerEpoch),
    sequence: i32,
}

impl Refusals {
    pub fn note(&self, topic: RefusedTopic, index: i32, batch: &BatchHeader) {
        if batch.producer_id.0 < 0 {
            return;
        }
        let producer = (batch.producer_id, batch.producer_epoch);
        let refused = Refused { topic, index, producer, sequence: batch.base_sequence };
        let mut refusals = self.lock();
        refusals.retain(|(_, earlier)| *earlier != refused);
        if refusals.len() == REMEMBERED {
            refusals.pop_front();
        }
        refusals.push_back((clock::now(), refused));
    }

    /// When a batch that comes before this one was last refused, unless that is too long ago.
    fn latest_before(
        &self,
        topic: [RefusedTopic; 2],
        index: i32,
        batch: &BatchHeader,
    ) -> Option<Instant> {
        let comes_before = |refused: &Refused| {
            topic.contains(&refused.topic)
                && refused.index == index
                && refused.producer == (batch.producer_id, batch.producer_epoch)
                && refused.sequence < batch.base_sequence
        };
        let latest = self.lock().iter().rfind(|(_, refused)| comes_before(refused)).map(|it| it.0);
        latest.filter(|&time| clock::since(time) < LIFETIME)
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<(Instant, Refused)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Partition {
    /// Whether the batch of a producer that the log does not know would overtake a refused one.
    pub(super) fn would_overtake(&self, batch: &BatchHeader, refusals: &Refusals) -> bool {
        let id = self.id();
        let topic =
            [RefusedTopic::Id(id.topic), RefusedTopic::named(&self.log.stored().name.topic)];
        let expiry = Duration::from_millis(self.shard.config().producer_id_expiration_ms as u64);
        refusals.latest_before(topic, id.index, batch).is_some_and(|refused_at| {
            // Outside the ISR, a replica never sees the batches that the leader deletes meanwhile.
            let has_seen_all = self.log.start() == Offset(0)
                || self.first_batches.in_sync_since.get().is_some_and(|since| since <= refused_at);
            has_seen_all && clock::since(refused_at) < expiry
        })
    }
}

/// The batches by which a log came to know a producer. If they are dropped before they are committed,
/// the log forgets that producer, so they then count as refused.
#[derive(Default)]
pub(super) struct FirstBatches {
    uncommitted: RefCell<VecDeque<(BatchHeader, Refusals)>>,
    /// From then on the replica has been sent every producer's first batch.
    in_sync_since: Cell<Option<Instant>>,
}

impl FirstBatches {
    pub fn set_in_sync(&self, is_in_sync: bool) {
        self.in_sync_since.update(|since| is_in_sync.then(|| since.unwrap_or_else(clock::now)));
    }

    pub fn add(&self, batch: BatchHeader, refusals: &Refusals) {
        self.uncommitted.borrow_mut().push_back((batch, refusals.clone()));
    }

    pub fn commit_up_to(&self, high_watermark: Offset) {
        let mut batches = self.uncommitted.borrow_mut();
        while batches.pop_front_if(|(batch, _)| batch.base_offset < high_watermark).is_some() {}
    }

    pub fn refuse_all(&self, id: PartitionId) {
        for (batch, refusals) in self.uncommitted.take() {
            refusals.note(RefusedTopic::Id(id.topic), id.index, &batch);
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
        (0..=4096).for_each(|index| refusals.note(topic, index, &first));
        let second = BatchHeader { base_sequence: 1, ..first };
        let is_known = |index| refusals.latest_before([topic; 2], index, &second).is_some();
        assert_eq!([0, 1, 2].map(is_known), [false, true, true]);

        refusals.lock()[0].0 -= LIFETIME;
        assert_eq!([1, 2].map(is_known), [false, true]);
    }
}
