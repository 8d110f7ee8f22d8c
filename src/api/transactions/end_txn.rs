//! EndTxn. The reply leaves once the decision is committed; the markers follow.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};
use kring_rules::transactions::{Ending, Producer, Protocol};

use super::code_for;
use crate::api::{Context, Handler};

const FIRST_VERSION_WITH_FENCED: i16 = 2;
const FIRST_VERSION_WITH_EPOCH_PER_TRANSACTION: i16 = 5;

impl Handler for EndTxnRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, context: &Context) -> EndTxnResponse {
        let protocol = match context.version {
            FIRST_VERSION_WITH_EPOCH_PER_TRANSACTION.. => Protocol::EpochPerTransaction,
            _ => Protocol::Classic,
        };
        let ending = Ending {
            transactional_id: Arc::from(self.transactional_id.as_str()),
            producer: Producer::from_wire(self.producer_id.0, self.producer_epoch),
            committed: self.committed,
            protocol,
            unused_id: None,
        };
        let change = context.coordinators().change_transaction(
            &self.transactional_id,
            move |coordinator, unused_id, step| {
                coordinator.end(&Ending { unused_id, ..ending }, step)
            },
        );
        let outcome = change.await;
        let next = outcome.unwrap_or(Producer::NONE);
        EndTxnResponse::default()
            .with_error_code(code_for(&outcome, context.version >= FIRST_VERSION_WITH_FENCED))
            .with_producer_id(next.id.0.into())
            .with_producer_epoch(next.epoch.0)
    }
}
