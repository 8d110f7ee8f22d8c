//! Giving a transactional id to a producer, which fences whoever had it.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kring_wire::ids::ProducerId;

use super::coordinator::{Refusal, Reply, TransactionCoordinator};
use super::transaction::{Phase, Producer, Transaction};
use crate::coordinator::Step;
use crate::coordinator::fields::MAX_STRING_BYTES;

#[derive(Clone, Debug)]
pub struct Initialization {
    pub transactional_id: Arc<str>,
    pub timeout_ms: i32,
    /// Set by a running producer that wants a new epoch, rather than to replace another (KIP-360).
    pub current: Option<Producer>,
    /// See [`Refusal::NeedsProducerId`].
    pub unused_id: Option<ProducerId>,
}

impl TransactionCoordinator {
    pub fn initialize(&mut self, request: &Initialization, step: &mut Step<Self>) -> Reply {
        let id = &request.transactional_id;
        if id.is_empty() || id.len() > MAX_STRING_BYTES {
            return Err(ResponseError::InvalidRequest.into());
        }
        if !(1..=self.settings.max_timeout_ms).contains(&request.timeout_ms) {
            return Err(ResponseError::InvalidTransactionTimeout.into());
        }
        let (producer, predecessor) = match self.transaction(id) {
            Some(_) => (self.take_over(request, step)?, request.current),
            None if self.has_room_for(id) => (fresh(request.unused_id)?, None),
            None => return Err(ResponseError::PolicyViolation.into()),
        };
        let state = Transaction::empty(producer, request.timeout_ms, step.now_ms);
        self.store(id, &Transaction { predecessor, ..state }, step);
        Ok(producer)
    }

    fn take_over(&mut self, request: &Initialization, step: &mut Step<Self>) -> Reply {
        let state = self.settled(&request.transactional_id)?;
        let next = match request.current {
            // Its epoch has risen already: it lost the answer, or its transaction was aborted.
            Some(_) if request.current == state.predecessor => state.producer,
            Some(current) if current != state.producer => {
                return Err(ResponseError::ProducerFenced.into());
            }
            _ if state.phase == Phase::Ongoing => {
                self.abort_and_fence(&request.transactional_id, step);
                return Err(ResponseError::ConcurrentTransactions.into());
            }
            _ => state.producer.raised(),
        };
        if next.is_usable() { Ok(next) } else { fresh(request.unused_id) }
    }
}

pub(super) fn fresh(unused_id: Option<ProducerId>) -> Reply {
    unused_id.map(Producer::new).ok_or(Refusal::NeedsProducerId)
}
