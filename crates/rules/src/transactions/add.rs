//! Adding partitions to a transaction, and verifying that they were added.

use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::coordinator::{Refusal, Reply, Timer, TransactionCoordinator, check_owner};
use super::record;
use super::transaction::{Partitions, Phase, Producer, Protocol, Transaction};
use crate::coordinator::{Step, Ticket};

/// A producer has five requests in flight to each broker, so this serves hundreds of brokers.
const MAX_PARKED_PER_ID: usize = 1024;

/// Keeps a transaction's record within the default size of a batch.
const MAX_PARTITION_LIST_BYTES: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    Add(Protocol),
    Verify,
}

#[derive(Clone, Debug)]
pub struct Addition {
    pub transactional_id: Arc<str>,
    pub producer: Producer,
    pub partitions: Partitions,
    pub intent: Intent,
}

impl TransactionCoordinator {
    /// A producer begins its next transaction while the markers of the last are still on their
    /// way. Its request waits for them here, which spares it a back-off in every transaction.
    pub fn add(&mut self, ticket: Ticket, request: Addition, step: &mut Step<Self>) {
        let reply = self.add_now(&request, step);
        if reply == Err(ResponseError::ConcurrentTransactions.into()) {
            let parked = self.parked.entry(request.transactional_id.clone()).or_default();
            if parked.is_empty() {
                let timer = Timer::Patience(request.transactional_id.clone());
                step.schedule(timer, self.settings.marker_wait_ms);
            }
            if parked.len() < MAX_PARKED_PER_ID {
                return parked.push((ticket, request));
            }
        }
        step.reply(ticket, reply);
    }

    fn add_now(&mut self, request: &Addition, step: &mut Step<Self>) -> Reply {
        let state = self.settled(&request.transactional_id)?;
        check_owner(state, request.producer)?;
        let missing = request.partitions.without(&state.partitions);
        let protocol = match request.intent {
            Intent::Verify if missing.is_empty() => return Ok(request.producer),
            Intent::Verify => return Err(Refusal::NotAdded(missing)),
            Intent::Add(protocol) => protocol,
        };
        let begins = state.phase != Phase::Ongoing;
        if begins || !missing.is_empty() {
            let mut next = Transaction {
                predecessor: None,
                protocol,
                phase: Phase::Ongoing,
                updated_ms: step.now_ms,
                started_ms: if begins { Some(step.now_ms) } else { state.started_ms },
                ..state.clone()
            };
            next.partitions.extend(missing.iter());
            if record::partition_list_bytes(&next.partitions) > MAX_PARTITION_LIST_BYTES {
                return Err(ResponseError::PolicyViolation.into());
            }
            self.store(&request.transactional_id, &next, step);
        }
        Ok(request.producer)
    }

    pub(super) fn resume_parked(&mut self, id: &Arc<str>, step: &mut Step<Self>) {
        let Some(parked) = self.parked.remove(id) else { return };
        step.cancel(Timer::Patience(id.clone()));
        for (ticket, request) in parked {
            let reply = self.add_now(&request, step);
            step.reply(ticket, reply);
        }
    }

    pub(super) fn turn_away_parked(&mut self, id: &Arc<str>, step: &mut Step<Self>) {
        for (ticket, _) in self.parked.remove(id).unwrap_or_default() {
            step.reply(ticket, Err(ResponseError::ConcurrentTransactions.into()));
        }
    }
}
