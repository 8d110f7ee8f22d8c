//! One producer's batches for one partition, from the first record to the last retry. No I/O.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use crate::clock::{NEVER, Nanos, nanos};
use crate::input::clients::{Codec, ProducerSettings};
use crate::kafka::admin::is_retriable;
use crate::kafka::batch::{self, Builder, Identity};
use crate::measure::stamp::Stamp;

/// Java's, by which a back-off is shorter or longer.
const JITTER: f64 = 0.2;

pub struct Record<'a> {
    pub producer: u32,
    pub due: Nanos,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub filler: &'a [u8],
}

/// What is remembered of a batch's records until their fate is known.
pub struct Receipts {
    pub first_sequence: u64,
    /// When each was due and when it was sent. Never empty.
    pub times: Vec<(Nanos, Nanos)>,
    /// Taken from `buffer.memory`.
    pub buffered_bytes: usize,
    pub wire_bytes: usize,
}

impl Receipts {
    pub fn sequences(&self) -> Range<u64> {
        self.first_sequence..self.first_sequence + self.times.len() as u64
    }

    fn created(&self) -> Nanos {
        self.times[0].1
    }
}

struct Sealed {
    bytes: Bytes,
    receipts: Receipts,
    attempts: usize,
    in_flight: bool,
    /// The end of its back-off, which counts only while no later leader epoch is known.
    not_before: Nanos,
    leader_epoch: Option<i32>,
}

pub enum Answer {
    Stored,
    Refused(ResponseError),
    /// The connection failed, so the batch may or may not be stored.
    Unknown,
}

pub struct Queue {
    open: Option<(Builder, Receipts)>,
    sealed: VecDeque<Sealed>,
    next_sequence: u64,
    /// Of the next batch to be sealed.
    identity: Identity,
    in_flight: usize,
    /// Whether the broker knows this epoch. Until then it may take any batch for the first.
    known: bool,
    renumber: bool,
    /// The bytes and records of the last batch, as a guess at the next.
    last_size: (usize, usize),
}

impl Queue {
    pub fn new(identity: Identity) -> Self {
        Self {
            open: None,
            sealed: VecDeque::new(),
            next_sequence: 0,
            identity,
            in_flight: 0,
            known: identity == Identity::NONE,
            renumber: false,
            last_size: (0, 0),
        }
    }

    /// For an empty queue, whose next record begins its part in a transaction. `is_checked` says
    /// that a broker takes only the first batch of an epoch first. Gives that record's sequence.
    pub fn join_transaction(&mut self, producer: Identity, is_checked: bool) -> u64 {
        if producer != (Identity { sequence: producer.sequence, ..self.identity }) {
            (self.identity, self.known) = (producer, false);
        }
        self.known |= is_checked;
        self.next_sequence
    }

    /// For an empty queue. Records that were aborted on purpose leave no gap in the sequences.
    pub fn rewind(&mut self, sequence: u64) {
        self.next_sequence = sequence;
    }

    pub fn batches(&self) -> usize {
        self.sealed.len() + usize::from(self.open.is_some())
    }

    pub fn oldest_due(&self) -> Nanos {
        self.oldest().map_or(NEVER, |receipts| receipts.times[0].0)
    }

    /// Gives the bytes taken, and whether a batch was begun.
    pub fn append(
        &mut self,
        record: &Record,
        now: Nanos,
        settings: &ProducerSettings,
    ) -> (usize, bool) {
        let stamp = Stamp {
            producer: record.producer,
            sequence: self.next_sequence,
            due: record.due,
            sent: now,
        }
        .to_bytes();
        // Like Java, leave room for a codec that makes random bytes longer.
        let limit = settings.batch_bytes
            - if settings.codec == Codec::None { 0 } else { settings.batch_bytes / 20 };
        loop {
            let begun = self.open.is_none();
            let (builder, receipts) = self.open.get_or_insert_with(|| {
                let times = Vec::with_capacity(self.last_size.1);
                let receipts = Receipts {
                    first_sequence: self.next_sequence,
                    times,
                    buffered_bytes: 0,
                    wire_bytes: 0,
                };
                (Builder::new(record.timestamp, self.last_size.0), receipts)
            });
            if builder.push(record.timestamp, record.key, [&stamp, record.filler], limit) {
                let taken = builder.size()
                    - std::mem::replace(&mut receipts.buffered_bytes, builder.size());
                receipts.times.push((record.due, now));
                self.next_sequence += 1;
                return (taken, begun);
            }
            self.seal(settings);
        }
    }

    /// When the next batch should go, or `None` if it must wait for a reply.
    pub fn ready_at(
        &self,
        leader_epoch: Option<i32>,
        linger: Nanos,
        settings: &ProducerSettings,
    ) -> Option<Nanos> {
        let waiting = self.sealed.iter().find(|batch| !batch.in_flight);
        let retry = waiting.filter(|batch| batch.attempts > 0);
        // As in Java, a new batch goes to a new leader while others are in flight to the old one.
        let must_wait = match retry {
            _ if !self.known || settings.max_in_flight == 1 => self.in_flight > 0,
            Some(_) => settings.idempotent && self.sealed[0].in_flight,
            None => false,
        };
        let end_of_backoff =
            |batch: &Sealed| if leader_epoch > batch.leader_epoch { 0 } else { batch.not_before };
        let lingered = || self.open.as_ref().map(|(_, receipts)| receipts.created() + linger);
        waiting.map(end_of_backoff).or_else(lingered).filter(|_| !must_wait)
    }

    /// Takes the next batch, lingering or not, if it fits `room`. Its first sequence names it.
    pub fn take(
        &mut self,
        leader_epoch: Option<i32>,
        now: Nanos,
        room: usize,
        settings: &ProducerSettings,
    ) -> Option<(u64, Bytes)> {
        self.ready_at(leader_epoch, 0, settings).filter(|ready| *ready <= now)?;
        if self.sealed.len() == self.in_flight {
            self.seal(settings);
        }
        if std::mem::take(&mut self.renumber) {
            self.begin_epoch();
        }
        let batch = self
            .sealed
            .iter_mut()
            .find(|batch| !batch.in_flight)
            .filter(|batch| batch.bytes.len() <= room)?;
        batch.in_flight = true;
        batch.attempts += 1;
        self.in_flight += 1;
        batch.leader_epoch = leader_epoch;
        Some((batch.receipts.first_sequence, batch.bytes.clone()))
    }

    /// Gives the receipts of a batch that is done with, whether stored or not.
    pub fn answer(
        &mut self,
        name: u64,
        answer: &Answer,
        now: Nanos,
        settings: &ProducerSettings,
    ) -> Option<Receipts> {
        let index = self.sealed.iter().position(|batch| batch.receipts.first_sequence == name)?;
        self.in_flight -= 1;
        let retry = match answer {
            Answer::Stored => {
                self.known |= !self.renumber;
                false
            }
            Answer::Refused(
                ResponseError::OutOfOrderSequenceNumber | ResponseError::UnknownProducerId,
            ) => {
                // Behind a failed batch this is expected. For the oldest it proves that the broker
                // has none of these batches, so they are safely sent again under a new epoch.
                // A transaction's epoch is the coordinator's to change, so that one fails.
                let is_transactional = self.identity.is_transactional;
                if index == 0 && settings.idempotent && !is_transactional {
                    (self.renumber, self.known) = (true, false);
                }
                index > 0 || !is_transactional
            }
            Answer::Refused(error) => is_retriable(error),
            Answer::Unknown => true,
        };
        let batch = &mut self.sealed[index];
        if !retry || batch.attempts > settings.retries {
            return self.sealed.remove(index).map(|batch| batch.receipts);
        }
        let backoff = nanos(settings.network.retry_backoff) << (batch.attempts - 1).min(10);
        let backoff = (backoff as f64 * (1.0 + JITTER * (2.0 * fastrand::f64() - 1.0))) as Nanos;
        batch.in_flight = false;
        batch.not_before = now + backoff.min(nanos(settings.network.retry_backoff_max));
        None
    }

    /// Gives up the oldest batch if it is waiting and was begun before `time`.
    pub fn expire(&mut self, time: Nanos) -> Option<Receipts> {
        let waiting = self.sealed.front().is_none_or(|batch| !batch.in_flight);
        self.oldest().filter(|receipts| waiting && receipts.created() < time)?;
        self.abandon_oldest()
    }

    pub fn abandon_oldest(&mut self) -> Option<Receipts> {
        let sealed =
            self.sealed.pop_front().inspect(|batch| self.in_flight -= usize::from(batch.in_flight));
        sealed
            .map(|batch| batch.receipts)
            .or_else(|| self.open.take().map(|(_, receipts)| receipts))
    }

    fn oldest(&self) -> Option<&Receipts> {
        self.sealed
            .front()
            .map(|batch| &batch.receipts)
            .or(self.open.as_ref().map(|(_, receipts)| receipts))
    }

    fn seal(&mut self, settings: &ProducerSettings) {
        let Some((builder, mut receipts)) = self.open.take() else { return };
        self.last_size = (builder.size(), receipts.times.len());
        let bytes = builder.finish(settings.codec, claim(&mut self.identity, &receipts));
        receipts.wire_bytes = bytes.len();
        self.sealed.push_back(Sealed {
            bytes,
            receipts,
            attempts: 0,
            in_flight: false,
            not_before: 0,
            leader_epoch: None,
        });
    }

    fn begin_epoch(&mut self) {
        self.identity =
            Identity { epoch: self.identity.epoch.saturating_add(1), sequence: 0, ..self.identity };
        for batch in &mut self.sealed {
            batch.bytes =
                batch::sign(batch.bytes.to_vec(), claim(&mut self.identity, &batch.receipts));
        }
    }
}

fn claim(next: &mut Identity, receipts: &Receipts) -> Identity {
    let claimed = *next;
    if claimed != Identity::NONE {
        next.sequence = next.sequence.wrapping_add(receipts.times.len() as i32) & i32::MAX;
    }
    claimed
}

#[cfg(test)]
mod tests {
    use bytes::Buf;

    use super::*;
    use crate::clock::SECOND;
    use crate::input::clients::Clients;

    /// A partition that checks epochs and sequences as a broker does. Each batch has one record.
    #[derive(Default)]
    struct Broker {
        epoch: i16,
        next: i32,
        log: Vec<u64>,
    }

    impl Broker {
        fn store(&mut self, name: u64, batch: &[u8]) -> Answer {
            let (epoch, sequence) = ((&batch[51..]).get_i16(), (&batch[53..]).get_i32());
            if epoch == self.epoch && sequence < self.next {
                return Answer::Stored;
            }
            if sequence != if epoch == self.epoch { self.next } else { 0 } {
                return Answer::Refused(ResponseError::OutOfOrderSequenceNumber);
            }
            (self.epoch, self.next) = (epoch, sequence + 1);
            self.log.push(name);
            Answer::Stored
        }
    }

    fn filled(records: u64) -> (Queue, ProducerSettings) {
        let settings = ProducerSettings {
            batch_bytes: 0,
            ..Clients::read(&[], &[], &[], Default::default(), &mut Vec::new()).unwrap().producer
        };
        let mut queue =
            Queue::new(Identity { producer_id: 1, epoch: 0, sequence: 0, ..Identity::NONE });
        for due in 0..records {
            queue.append(
                &Record { producer: 0, due, timestamp: 0, key: None, filler: &[] },
                due,
                &settings,
            );
        }
        (queue, settings)
    }

    #[test]
    fn through_any_faults_the_log_holds_each_acknowledged_batch_once_and_in_order() {
        for seed in 0..50 {
            let ((mut queue, settings), mut random) = (filled(60), fastrand::Rng::with_seed(seed));
            let (mut broker, mut acked, mut now) = (Broker::default(), Vec::new(), 0);
            while queue.batches() > 0 {
                now += SECOND;
                let flight: Vec<_> =
                    (0..5).map_while(|_| queue.take(Some(1), now, usize::MAX, &settings)).collect();
                for (name, bytes) in flight {
                    let answer = match random.u8(..12) {
                        0 => Answer::Refused(ResponseError::NotEnoughReplicas),
                        1 => Answer::Refused(ResponseError::MessageTooLarge),
                        2 => [broker.store(name, &bytes), Answer::Unknown]
                            .into_iter()
                            .last()
                            .unwrap(),
                        _ => broker.store(name, &bytes),
                    };
                    if queue.answer(name, &answer, now, &settings).is_some()
                        && matches!(answer, Answer::Stored)
                    {
                        acked.push(name);
                    }
                }
            }
            assert!(broker.log.is_sorted_by(|earlier, later| earlier < later), "seed {seed}");
            assert!(
                acked.len() > 30 && acked.iter().all(|name| broker.log.contains(name)),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn batches_overlap_only_after_the_first_is_stored() {
        let (mut queue, settings) = filled(4);
        let mut take = || queue.take(Some(1), SECOND, usize::MAX, &settings).map(|(name, _)| name);
        assert_eq!([take(), take()], [Some(0), None]);
        queue.answer(0, &Answer::Stored, SECOND, &settings);
        let mut take = || queue.take(Some(1), SECOND, usize::MAX, &settings).map(|(name, _)| name);
        assert_eq!([take(), take()], [Some(1), Some(2)]);
    }

    #[test]
    fn only_a_later_leader_epoch_ends_a_backoff() {
        let (mut queue, settings) = filled(1);
        queue.take(Some(1), SECOND, usize::MAX, &settings);
        queue.answer(0, &Answer::Refused(ResponseError::NotLeaderOrFollower), SECOND, &settings);
        let backoff = queue.ready_at(Some(1), 0, &settings).unwrap() - SECOND;
        assert!((SECOND * 8 / 100..=SECOND * 12 / 100).contains(&backoff));
        assert_eq!(queue.ready_at(Some(2), 0, &settings), Some(0));
    }
}
