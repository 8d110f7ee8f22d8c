//! Keeps a producer's later batch from getting in ahead of a refused first one.
//!
//! A log takes any sequence from a producer that it does not know, since the producer may have
//! expired. So if the first batch is refused and the next is already on its way, that one would be
//! taken, and the first could never follow. The connection therefore remembers its refusals.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::ids::{Offset, PartitionId, ProducerEpoch, ProducerId, TopicId};
use crate::protocol::BatchHeader;

/// A producer has at most five requests in flight; this covers them with many partitions in each.
const REMEMBERED: usize = 4096;

/// One per connection. Only a refusal, or a new producer that does not start at 0, takes the lock.
#[derive(Clone, Default)]
pub struct Refusals(Arc<Mutex<VecDeque<Refused>>>);

#[derive(PartialEq)]
struct Refused {
    /// `None` if the topic was not known yet, which then stands for any topic.
    topic: Option<TopicId>,
    index: i32,
    producer: (ProducerId, ProducerEpoch),
    sequence: i32,
}

impl Refusals {
    pub fn note(&self, topic: Option<TopicId>, index: i32, batch: &BatchHeader) {
        let producer = (batch.producer_id, batch.producer_epoch);
        let refused = Refused { topic, index, producer, sequence: batch.base_sequence };
        let mut refusals = self.lock();
        if batch.producer_id.0 >= 0 && !refusals.contains(&refused) {
            if refusals.len() == REMEMBERED {
                refusals.pop_front();
            }
            refusals.push_back(refused);
        }
    }

    pub(super) fn has_earlier(&self, topic: TopicId, index: i32, batch: &BatchHeader) -> bool {
        self.lock().iter().any(|refused| {
            refused.topic.is_none_or(|refused| refused == topic)
                && refused.index == index
                && refused.producer == (batch.producer_id, batch.producer_epoch)
                && refused.sequence < batch.base_sequence
        })
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<Refused>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The batches by which a log came to know a producer. If they are dropped before they are committed,
/// the log forgets that producer, so they then count as refused.
#[derive(Default)]
pub(super) struct FirstBatches(RefCell<VecDeque<(BatchHeader, Refusals)>>);

impl FirstBatches {
    pub fn add(&self, batch: BatchHeader, refusals: &Refusals) {
        self.0.borrow_mut().push_back((batch, refusals.clone()));
    }

    pub fn commit_up_to(&self, high_watermark: Offset) {
        let mut batches = self.0.borrow_mut();
        while batches.pop_front_if(|(batch, _)| batch.base_offset < high_watermark).is_some() {}
    }

    pub fn refuse_all(&self, id: PartitionId) {
        for (batch, refusals) in self.0.take() {
            refusals.note(Some(id.topic), id.index, &batch);
        }
    }
}
