//! What a log remembers of idempotent producers and their transactions.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use kafka_protocol::ResponseError;
use kring_wire::ids::{Offset, ProducerEpoch, ProducerId};
use kring_wire::{BatchHeader, Marker};
use serde::{Deserialize, Serialize};

/// A producer has at most this many batches in flight, so only these can be sent again.
const REMEMBERED_BATCHES: usize = 5;
/// Past this a partition refuses new producers until others expire.
const MAX_PRODUCERS: usize = 1_000_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Producers {
    by_id: BTreeMap<ProducerId, Producer>,
    /// The first offset of each open transaction.
    open: BTreeSet<Offset>,
    /// The first and the marker's offset of ended transactions whose markers are not committed.
    ending: VecDeque<(Offset, Offset)>,
    /// In the order of their markers.
    aborted: VecDeque<AbortedTransaction>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Producer {
    pub epoch: ProducerEpoch,
    pub last_timestamp: i64,
    pub coordinator_epoch: i32,
    pub open_transaction: Option<Offset>,
    pub last_marker: Option<Offset>,
    /// By the broker's clock, so that a producer's own timestamps cannot expire or pin it.
    seen_ms: i64,
    recent: VecDeque<Remembered>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Remembered {
    sequences: (i32, i32),
    base_offset: Offset,
    timestamp: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AbortedTransaction {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
    /// No transaction that ends later starts below this.
    stable_after: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admission {
    Next,
    /// The log does not know the producer, so it cannot tell whether the sequence is right.
    Unknown,
    Resent {
        base_offset: Offset,
        timestamp: i64,
    },
}

impl Producer {
    pub fn last_sequence(&self) -> i32 {
        self.recent.back().map_or(-1, |batch| batch.sequences.1)
    }

    /// The last offset of the last batch of records that is remembered.
    pub fn last_offset(&self) -> Option<Offset> {
        let Remembered { sequences: (first, last), base_offset, .. } = *self.recent.back()?;
        Some(base_offset + i64::from(last.wrapping_sub(first) & i32::MAX))
    }
}

impl Producers {
    pub fn get(&self, id: ProducerId) -> Option<&Producer> {
        self.by_id.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ProducerId, &Producer)> {
        self.by_id.iter().map(|(&id, producer)| (id, producer))
    }

    /// Decides whether a leader may append a batch that a client sent.
    pub fn admit(&self, batch: &BatchHeader) -> Result<Admission, ResponseError> {
        if batch.producer_id.0 < 0 {
            return Ok(Admission::Next);
        }
        let Some(producer) = self.get(batch.producer_id) else {
            let has_room = self.by_id.len() < MAX_PRODUCERS;
            return has_room.then_some(Admission::Unknown).ok_or(ResponseError::PolicyViolation);
        };
        if batch.producer_epoch < producer.epoch {
            return Err(ResponseError::InvalidProducerEpoch);
        }
        let mut expected = 0;
        if batch.producer_epoch == producer.epoch {
            let sequences = (batch.base_sequence, batch.last_sequence());
            if let Some(&Remembered { base_offset, timestamp, .. }) =
                producer.recent.iter().find(|earlier| earlier.sequences == sequences)
            {
                return Ok(Admission::Resent { base_offset, timestamp });
            }
            expected = producer.last_sequence().checked_add(1).unwrap_or(0);
        }
        if batch.base_sequence != expected {
            return Err(ResponseError::OutOfOrderSequenceNumber);
        }
        if producer.open_transaction.is_some() && !batch.is_transactional() {
            return Err(ResponseError::InvalidTxnState);
        }
        Ok(Admission::Next)
    }

    pub fn admit_marker(&self, batch: &BatchHeader, marker: Marker) -> Result<(), ResponseError> {
        match self.get(batch.producer_id) {
            Some(producer) if batch.producer_epoch < producer.epoch => {
                Err(ResponseError::InvalidProducerEpoch)
            }
            Some(producer) if marker.coordinator_epoch < producer.coordinator_epoch => {
                Err(ResponseError::TransactionCoordinatorFenced)
            }
            _ => Ok(()),
        }
    }

    /// Accounts for a batch that has its offsets.
    pub(super) fn observe(&mut self, batch: &BatchHeader, marker: Option<Marker>, now_ms: i64) {
        if batch.producer_id.0 < 0 {
            return;
        }
        let producer = self.by_id.entry(batch.producer_id).or_insert_with(|| Producer {
            epoch: batch.producer_epoch,
            last_timestamp: -1,
            coordinator_epoch: -1,
            open_transaction: None,
            last_marker: None,
            seen_ms: now_ms,
            recent: VecDeque::new(),
        });
        if producer.epoch != batch.producer_epoch {
            producer.epoch = batch.producer_epoch;
            producer.recent.clear();
        }
        producer.last_timestamp = batch.max_timestamp;
        producer.seen_ms = now_ms;

        if let Some(marker) = marker {
            producer.coordinator_epoch = marker.coordinator_epoch;
            producer.last_marker = Some(batch.base_offset);
            if let Some(first) = producer.open_transaction.take() {
                self.end_transaction(batch, first, marker.committed);
            }
        } else if !batch.is_control() {
            producer.remember(batch);
            if batch.is_transactional() && producer.open_transaction.is_none() {
                producer.open_transaction = Some(batch.base_offset);
                self.open.insert(batch.base_offset);
            }
        }
    }

    fn end_transaction(&mut self, batch: &BatchHeader, first: Offset, committed: bool) {
        let marker = batch.base_offset;
        self.open.remove(&first);
        self.ending.push_back((first, marker));
        if !committed {
            let stable_after = self.open.first().copied().unwrap_or(marker.next());
            let producer = batch.producer_id;
            self.aborted.push_back(AbortedTransaction { producer, first, marker, stable_after });
        }
    }

    pub(super) fn settle(&mut self, high_watermark: Offset) {
        while self.ending.pop_front_if(|(_, marker)| *marker < high_watermark).is_some() {}
    }

    /// The offset below which every transaction has a committed marker.
    pub(super) fn last_stable_offset(&self, high_watermark: Offset) -> Offset {
        let unstable = self.ending.iter().map(|(first, _)| first).chain(self.open.first());
        unstable.copied().fold(high_watermark, Offset::min)
    }

    /// The aborted transactions that may have records in `from..until`.
    pub fn aborted_within(&self, from: Offset, until: Offset) -> Vec<AbortedTransaction> {
        let mut found = Vec::new();
        for aborted in self.aborted.range(self.aborted.partition_point(|it| it.marker < from)..) {
            if aborted.first < until {
                found.push(*aborted);
            }
            if aborted.stable_after >= until {
                break;
            }
        }
        found
    }

    /// Forgets aborted transactions of which nothing is left in the log.
    pub(super) fn forget_aborted(&mut self, mut gone: impl FnMut(&AbortedTransaction) -> bool) {
        self.aborted.retain(|aborted| !gone(aborted));
    }

    pub(super) fn expire(&mut self, last_seen_before_ms: i64) {
        self.by_id.retain(|_, producer| {
            producer.open_transaction.is_some() || producer.seen_ms >= last_seen_before_ms
        });
    }
}

impl Producer {
    fn remember(&mut self, batch: &BatchHeader) {
        // A coordinator's own batches have no sequence.
        if batch.base_sequence < 0 {
            return;
        }
        if self.recent.len() == REMEMBERED_BATCHES {
            self.recent.pop_front();
        }
        self.recent.push_back(Remembered {
            sequences: (batch.base_sequence, batch.last_sequence()),
            base_offset: batch.base_offset,
            timestamp: batch.max_timestamp,
        });
    }
}

#[cfg(test)]
mod tests {
    use kring_wire::BatchBuilder;

    use super::*;

    #[test]
    fn a_full_table_refuses_new_producers_only() {
        let mut builder = BatchBuilder::new().producer(ProducerId(0), ProducerEpoch(0), 0);
        builder.push(0, None, None);
        let (first, mut producers) = (builder.finish().header, Producers::default());
        let of = |id| BatchHeader { producer_id: ProducerId(id as i64), ..first };
        (1..MAX_PRODUCERS).for_each(|id| producers.observe(&of(id), None, 0));
        assert_eq!(producers.admit(&first), Ok(Admission::Unknown));

        producers.observe(&first, None, 0);
        assert_eq!(producers.admit(&of(MAX_PRODUCERS)), Err(ResponseError::PolicyViolation));
        assert_eq!(
            producers.admit(&BatchHeader { base_sequence: 1, ..first }),
            Ok(Admission::Next)
        );
    }
}
