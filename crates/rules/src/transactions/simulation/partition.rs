//! A model of what a partition's leader does for transactions.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kring_wire::ids::{LeaderEpoch, ProducerEpoch, ProducerId};

use super::{Caller, Label, Message, TOPIC, Write};
use crate::transactions::{Addition, Intent, Markers, Protocol, Reply};

#[derive(Default)]
struct ProducerState {
    epoch: ProducerEpoch,
    coordinator_epoch: LeaderEpoch,
    open: BTreeSet<Label>,
    /// Counts markers, each of which voids the verifications that began before it.
    guard: u64,
}

#[derive(Default)]
pub struct Partition {
    producers: BTreeMap<ProducerId, ProducerState>,
    decided: Vec<(Label, bool)>,
}

impl Partition {
    pub fn write(&mut self, write: Write) -> Message {
        let state = self.producers.entry(write.producer.id).or_default();
        let guard = state.guard;
        if write.producer.epoch == state.epoch && !state.open.is_empty() {
            let verified = Ok(write.producer);
            return self.on_verified(write, guard, verified);
        }
        let request = Addition {
            transactional_id: write.transactional_id.clone(),
            producer: write.producer,
            partitions: [(TOPIC, write.partition as i32)].into_iter().collect(),
            intent: match write.protocol {
                Protocol::Classic => Intent::Verify,
                protocol => Intent::Add(protocol),
            },
        };
        Message::Add(Caller::Partition(write, guard), request)
    }

    pub fn on_verified(&mut self, write: Write, guard: u64, reply: Reply) -> Message {
        let state = self.producers.entry(write.producer.id).or_default();
        let reply = reply.and_then(|producer| {
            if guard != state.guard || producer.epoch < state.epoch {
                return Err(ResponseError::InvalidTxnState.into());
            }
            state.epoch = producer.epoch;
            state.open.insert(write.label);
            Ok(producer)
        });
        Message::Reply(Caller::Client(write.call), reply)
    }

    /// Returns whether the marker was accepted.
    pub fn mark(&mut self, markers: &Markers) -> bool {
        let state = self.producers.entry(markers.producer.id).or_default();
        let epoch = markers.producer.epoch;
        if epoch < state.epoch || markers.coordinator_epoch < state.coordinator_epoch {
            return false;
        }
        if markers.protocol == Protocol::Classic || epoch > state.epoch {
            self.decided.extend(state.open.iter().map(|&label| (label, markers.committed)));
            let (coordinator_epoch, guard) = (markers.coordinator_epoch, state.guard + 1);
            *state = ProducerState { epoch, coordinator_epoch, open: BTreeSet::new(), guard };
        }
        true
    }

    pub fn has_open_transaction(&self) -> bool {
        self.producers.values().any(|state| !state.open.is_empty())
    }

    /// Each transaction that wrote here, and whether a reader sees it.
    pub fn decided(&self) -> &[(Label, bool)] {
        &self.decided
    }
}
