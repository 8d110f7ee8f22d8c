//! A transactional producer that follows the protocol, but may forget to add a partition.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use kafka_protocol::ResponseError;

use super::{Call, Caller, Label, Message, PARTITIONS, TOPIC, Write, host};
use crate::transactions::{
    Addition, Ending, Initialization, Intent, Producer, Protocol, Refusal, Reply,
};

/// What the producer may believe of a transaction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    NeverCommitted,
    Unknown,
    Committed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Task {
    Initialize,
    Choose,
    Add(usize),
    Write(usize),
    End { committed: bool },
    Fenced,
}

pub struct Client {
    call: Call,
    waiting: bool,
    transactional_id: Arc<str>,
    protocol: Protocol,
    producer: Option<Producer>,
    task: Task,
    label: Label,
    history: BTreeMap<Label, (BTreeSet<usize>, Outcome)>,
}

impl Client {
    pub fn new(index: usize, (id, protocol): (&str, Protocol)) -> Self {
        Self {
            call: Call { client: index, serial: 0 },
            waiting: false,
            transactional_id: id.into(),
            protocol,
            producer: None,
            task: Task::Initialize,
            label: (index, 0),
            history: BTreeMap::new(),
        }
    }

    pub fn is_alive(&self) -> bool {
        self.task != Task::Fenced
    }

    /// Each transaction's partitions, and its outcome.
    pub fn history(&self) -> &BTreeMap<Label, (BTreeSet<usize>, Outcome)> {
        &self.history
    }

    /// An `impatient` client gives up on the reply that it waits for.
    pub fn act(&mut self, impatient: bool, rng: &mut Rng) -> Option<Message> {
        if self.waiting && !impatient {
            return None;
        }
        self.task = match self.task {
            Task::Choose => self.choose(rng),
            Task::Add(_) | Task::Write(_) if self.waiting && rng.bool() => {
                Task::End { committed: false }
            }
            task => task,
        };
        self.waiting = true;
        self.call.serial += 1;
        self.request()
    }

    fn choose(&mut self, rng: &mut Rng) -> Task {
        let (partitions, outcome) =
            self.history.entry(self.label).or_insert((BTreeSet::new(), Outcome::NeverCommitted));
        let partition = rng.usize(..PARTITIONS);
        if partitions.insert(partition) {
            // The first is never forgotten: that write could join the transaction before.
            let forgets = partitions.len() > 1 && rng.u8(..5) == 0;
            let adds = self.protocol == Protocol::Classic && !forgets;
            return if adds { Task::Add(partition) } else { Task::Write(partition) };
        }
        let committed = rng.u8(..4) > 0;
        if committed {
            *outcome = Outcome::Unknown;
        }
        Task::End { committed }
    }

    fn request(&self) -> Option<Message> {
        let Self { call, protocol, label, .. } = *self;
        let transactional_id = self.transactional_id.clone();
        Some(match (self.task, self.producer) {
            (Task::Initialize, current) => {
                let timeout_ms = host::TIMEOUT_MS;
                let request =
                    Initialization { transactional_id, timeout_ms, current, unused_id: None };
                Message::Initialize(call, request)
            }
            (Task::Add(partition), Some(producer)) => {
                let partitions = [(TOPIC, partition as i32)].into_iter().collect();
                let intent = Intent::Add(protocol);
                let request = Addition { transactional_id, producer, partitions, intent };
                Message::Add(Caller::Client(call), request)
            }
            (Task::Write(partition), Some(producer)) => Message::Write(Write {
                call,
                transactional_id,
                protocol,
                producer,
                partition,
                label,
            }),
            (Task::End { committed }, Some(producer)) => {
                let request =
                    Ending { transactional_id, producer, committed, protocol, unused_id: None };
                Message::End(call, request)
            }
            _ => return None,
        })
    }

    pub fn on_reply(&mut self, call: Call, reply: Reply) {
        if call != self.call || !std::mem::take(&mut self.waiting) {
            return;
        }
        self.task = match (self.task, reply) {
            (task, Err(Refusal::Error(ResponseError::ConcurrentTransactions))) => task,
            (Task::Initialize, Err(_)) => Task::Fenced,
            (Task::Write(_), Err(_)) => Task::End { committed: false },
            (_, Err(_)) => Task::Initialize,
            (Task::Add(partition), Ok(_)) => Task::Write(partition),
            (Task::Write(_), Ok(_)) => Task::Choose,
            (task, Ok(producer)) => {
                assert!(producer.is_usable());
                if task == (Task::End { committed: true }) {
                    self.history.get_mut(&self.label).unwrap().1 = Outcome::Committed;
                }
                self.producer = Some(producer);
                self.label.1 += 1;
                Task::Choose
            }
        };
    }
}
