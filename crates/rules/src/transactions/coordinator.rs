//! The transactional ids of one partition: storing, loading and their deadlines.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kring_wire::ids::{LeaderEpoch, Offset};

use super::add::Addition;
use super::record;
use super::transaction::{Partitions, Phase, Producer, Protocol, Transaction};
use crate::coordinator::{Coordinator, Entry, Record, Step, Ticket, UnreadableRecord};

/// What an id is taken to cost in memory beside its name.
const BYTES_PER_ID: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub max_timeout_ms: i32,
    pub id_expiration_ms: i64,
    /// How long a request to add partitions waits for the markers of the transaction before.
    pub marker_wait_ms: u64,
    /// The memory that the ids of this partition may take.
    pub max_id_bytes: usize,
}

pub struct TransactionCoordinator {
    pub(super) settings: Settings,
    epoch: LeaderEpoch,
    transactions: BTreeMap<Arc<str>, Transaction>,
    id_bytes: usize,
    /// Requests to add partitions, each waiting for its id's markers to be written.
    pub(super) parked: BTreeMap<Arc<str>, Vec<(Ticket, Addition)>>,
}

/// On success, who the producer is from now on.
pub type Reply = Result<Producer, Refusal>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    Error(ResponseError),
    /// Nothing was done: ask again, and bring an unused producer id.
    NeedsProducerId,
    /// A verification found these partitions outside the transaction, and all others inside.
    NotAdded(Partitions),
}

impl Refusal {
    /// What a client is told.
    pub fn error(&self) -> ResponseError {
        match self {
            Self::Error(error) => *error,
            Self::NeedsProducerId => ResponseError::CoordinatorLoadInProgress,
            Self::NotAdded(_) => ResponseError::TransactionAbortable,
        }
    }
}

impl From<ResponseError> for Refusal {
    fn from(error: ResponseError) -> Self {
        Self::Error(error)
    }
}

/// An order to write a marker to each partition, and then to call
/// [`TransactionCoordinator::on_markers_written`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Markers {
    pub transactional_id: Arc<str>,
    pub producer: Producer,
    pub committed: bool,
    pub protocol: Protocol,
    pub coordinator_epoch: LeaderEpoch,
    pub partitions: Partitions,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Timer {
    /// Aborts an open transaction, or forgets an idle id.
    Deadline(Arc<str>),
    /// Tells parked requests to come again.
    Patience(Arc<str>),
}

impl TransactionCoordinator {
    /// `epoch` is the leader epoch of the partition; markers carry it to fence former coordinators.
    pub fn new(settings: Settings, epoch: LeaderEpoch) -> Self {
        Self {
            settings,
            epoch,
            transactions: BTreeMap::new(),
            id_bytes: 0,
            parked: BTreeMap::new(),
        }
    }

    pub fn transaction(&self, transactional_id: &str) -> Option<&Transaction> {
        self.transactions.get(transactional_id)
    }

    pub fn transactions(&self) -> impl Iterator<Item = (&Arc<str>, &Transaction)> {
        self.transactions.iter()
    }

    pub(super) fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    pub(super) fn has_room_for(&self, transactional_id: &str) -> bool {
        self.id_bytes + cost(transactional_id) <= self.settings.max_id_bytes
    }

    /// The state of an id that must exist, unless the markers of its last transaction are due.
    pub(super) fn settled(&self, transactional_id: &str) -> Result<&Transaction, ResponseError> {
        match self.transaction(transactional_id) {
            _ if transactional_id.is_empty() => Err(ResponseError::InvalidRequest),
            None => Err(ResponseError::InvalidProducerIdMapping),
            Some(Transaction { phase: Phase::Prepared { .. }, .. }) => {
                Err(ResponseError::ConcurrentTransactions)
            }
            Some(transaction) => Ok(transaction),
        }
    }

    /// Logs the new state of an id, and starts what must follow from it.
    pub(super) fn store(&mut self, id: &Arc<str>, state: &Transaction, step: &mut Step<Self>) {
        let value = Some(record::encode_value(state));
        step.log(self, Record { key: record::encode_key(id), value });
        self.pursue(id, state, step);
    }

    fn pursue(&self, id: &Arc<str>, state: &Transaction, step: &mut Step<Self>) {
        let deadline = Timer::Deadline(id.clone());
        let (since_ms, span_ms) = match state.phase {
            Phase::Prepared { committed } => {
                step.cancel(deadline);
                return step.effects.push(Markers {
                    transactional_id: id.clone(),
                    producer: state.producer,
                    committed,
                    protocol: state.protocol,
                    coordinator_epoch: self.epoch,
                    partitions: state.partitions.clone(),
                });
            }
            Phase::Ongoing => {
                (state.started_ms.unwrap_or(state.updated_ms), i64::from(state.timeout_ms))
            }
            Phase::Empty | Phase::Complete { .. } => {
                (state.updated_ms, self.settings.id_expiration_ms)
            }
        };
        // A former coordinator whose clock ran ahead must not prolong anything.
        let elapsed_ms = step.now_ms.saturating_sub(since_ms).max(0);
        step.schedule(deadline, span_ms.saturating_sub(elapsed_ms).try_into().unwrap_or(0));
    }

    fn on_deadline(&mut self, id: &Arc<str>, step: &mut Step<Self>) {
        match self.transaction(id).map(|transaction| transaction.phase) {
            Some(Phase::Ongoing) => self.abort_and_fence(id, step),
            Some(Phase::Empty | Phase::Complete { .. }) => {
                step.log(self, Record { key: record::encode_key(id), value: None });
            }
            Some(Phase::Prepared { .. }) | None => {}
        }
    }
}

impl Coordinator for TransactionCoordinator {
    type Reply = Reply;
    type Effect = Markers;
    type Timer = Timer;

    fn replay(&mut self, _: Offset, entry: Entry) -> Result<(), UnreadableRecord> {
        // A marker says nothing here, since this log takes part in no transaction.
        let Entry::Record { record, .. } = entry else { return Ok(()) };
        let id = record::decode_key(&record.key)?;
        let cost = cost(&id);
        let state = record.value.as_deref().map(record::decode_value).transpose()?;
        let former = match state {
            Some(state) => {
                self.id_bytes += cost;
                self.transactions.insert(id, state)
            }
            None => self.transactions.remove(&id),
        };
        if former.is_some() {
            self.id_bytes -= cost;
        }
        Ok(())
    }

    fn on_loaded(&mut self, step: &mut Step<Self>) {
        for (id, state) in &self.transactions {
            self.pursue(id, state, step);
        }
    }

    fn on_timer(&mut self, timer: Timer, step: &mut Step<Self>) {
        match timer {
            Timer::Deadline(id) => self.on_deadline(&id, step),
            Timer::Patience(id) => self.turn_away_parked(&id, step),
        }
    }
}

fn cost(transactional_id: &str) -> usize {
    BYTES_PER_ID + transactional_id.len()
}

/// Refuses anybody but the current owner of the transactional id.
pub(super) fn check_owner(state: &Transaction, producer: Producer) -> Result<(), ResponseError> {
    if producer.id != state.producer.id {
        Err(ResponseError::InvalidProducerIdMapping)
    } else if producer != state.producer || !producer.is_usable() {
        Err(ResponseError::ProducerFenced)
    } else {
        Ok(())
    }
}
