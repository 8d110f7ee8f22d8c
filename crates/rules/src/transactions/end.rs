//! Committing and aborting.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kring_wire::ids::ProducerId;

use super::coordinator::{Markers, Reply, TransactionCoordinator, check_owner};
use super::initialize::fresh;
use super::transaction::{Partitions, Phase, Producer, Protocol, Transaction};
use crate::coordinator::Step;

#[derive(Clone, Debug)]
pub struct Ending {
    pub transactional_id: Arc<str>,
    pub producer: Producer,
    pub committed: bool,
    pub protocol: Protocol,
    /// See [`Refusal::NeedsProducerId`](super::Refusal::NeedsProducerId).
    pub unused_id: Option<ProducerId>,
}

impl TransactionCoordinator {
    pub fn end(&mut self, request: &Ending, step: &mut Step<Self>) -> Reply {
        match request.protocol {
            Protocol::Classic => self.end_keeping_epoch(request, step),
            Protocol::EpochPerTransaction => self.end_raising_epoch(request, step),
        }
    }

    fn end_keeping_epoch(&mut self, request: &Ending, step: &mut Step<Self>) -> Reply {
        let state = self.settled(&request.transactional_id)?;
        check_owner(state, request.producer)?;
        match state.phase {
            Phase::Ongoing => {
                let decided = Transaction {
                    protocol: Protocol::Classic,
                    phase: Phase::Prepared { committed: request.committed },
                    updated_ms: step.now_ms,
                    ..state.clone()
                };
                self.store(&request.transactional_id, &decided, step);
            }
            Phase::Complete { committed } if committed == request.committed => {}
            _ => return Err(ResponseError::InvalidTxnState.into()),
        }
        Ok(request.producer)
    }

    fn end_raising_epoch(&mut self, request: &Ending, step: &mut Step<Self>) -> Reply {
        let state = self.settled(&request.transactional_id)?;
        if let Phase::Complete { committed } = state.phase
            && state.predecessor == Some(request.producer)
        {
            return self.end_again(request, committed, step);
        }
        check_owner(state, request.producer)?;
        // A producer whose first write failed cannot know if a transaction began, so it may abort.
        if request.committed && state.phase != Phase::Ongoing {
            return Err(ResponseError::InvalidTxnState.into());
        }
        let mut decided = decided_with_new_epoch(state, request.committed, step.now_ms);
        if !decided.producer.is_usable() {
            decided.next_id = Some(fresh(request.unused_id)?.id);
        }
        self.store(&request.transactional_id, &decided, step);
        Ok(decided.successor())
    }

    /// Answers a producer whose transaction has ended without its knowing.
    fn end_again(&mut self, request: &Ending, committed: bool, step: &mut Step<Self>) -> Reply {
        if committed != request.committed {
            return Err(ResponseError::InvalidTxnState.into());
        }
        let state = self.settled(&request.transactional_id)?;
        if state.producer.is_usable() {
            return Ok(state.producer);
        }
        // The abort was the coordinator's own, and took the last epoch.
        let producer = fresh(request.unused_id)?;
        let renewed = Transaction { producer, updated_ms: step.now_ms, ..state.clone() };
        self.store(&request.transactional_id, &renewed, step);
        Ok(producer)
    }

    /// Aborts an open transaction over the head of its producer, whose writes are refused from
    /// then on since the markers have a higher epoch.
    pub(super) fn abort_and_fence(&mut self, id: &Arc<str>, step: &mut Step<Self>) {
        if let Some(state) = self.transaction(id) {
            let decided = decided_with_new_epoch(state, false, step.now_ms);
            self.store(id, &decided, step);
        }
    }

    /// Every partition has committed its marker, or no longer exists.
    pub fn on_markers_written(&mut self, markers: &Markers, step: &mut Step<Self>) -> Reply {
        if markers.coordinator_epoch != self.epoch() {
            return Err(ResponseError::NotCoordinator.into());
        }
        let (id, committed) = (&markers.transactional_id, markers.committed);
        let state = self
            .transaction(id)
            .filter(|state| state.phase == Phase::Prepared { committed })
            .filter(|state| state.producer == markers.producer)
            .ok_or(ResponseError::InvalidTxnState)?;
        let complete = Transaction {
            producer: state.successor(),
            next_id: None,
            phase: Phase::Complete { committed },
            partitions: Partitions::default(),
            updated_ms: step.now_ms,
            ..*state
        };
        self.store(id, &complete, step);
        self.resume_parked(id, step);
        Ok(complete.producer)
    }
}

fn decided_with_new_epoch(state: &Transaction, committed: bool, now_ms: i64) -> Transaction {
    Transaction {
        producer: state.producer.raised(),
        predecessor: Some(state.producer),
        protocol: Protocol::EpochPerTransaction,
        phase: Phase::Prepared { committed },
        updated_ms: now_ms,
        started_ms: if state.phase == Phase::Ongoing { state.started_ms } else { Some(now_ms) },
        ..state.clone()
    }
}
