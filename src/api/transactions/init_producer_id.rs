//! InitProducerId.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use kring_rules::metadata::{CLUSTER_NAME, Operation, ResourceType};
use kring_rules::transactions::{Initialization, Producer};

use super::code_for;
use crate::api::{Context, Handler};

const FIRST_VERSION_WITH_FENCED: i16 = 4;

impl Handler for InitProducerIdRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, context: &Context) -> InitProducerIdResponse {
        let outcome = initialize(self, context).await;
        let producer = outcome.unwrap_or(Producer::NONE);
        InitProducerIdResponse::default()
            .with_error_code(code_for(&outcome, context.version >= FIRST_VERSION_WITH_FENCED))
            .with_producer_id(producer.id.0.into())
            .with_producer_epoch(producer.epoch.0)
    }
}

/// The right to write to any topic is enough (KIP-679).
async fn check_idempotence(context: &Context) -> Result<(), ResponseError> {
    if context.shows(ResourceType::Cluster, CLUSTER_NAME) {
        return Ok(());
    }
    let (access, image) = (context.access.clone(), context.shard.image());
    // Reading every rule would stall the shard.
    let search = move || access.allows_any(&image.acls, Operation::Write, ResourceType::Topic);
    match context.shard.compute(search).await {
        true => Ok(()),
        false => context.check(ResourceType::Cluster, CLUSTER_NAME),
    }
}

async fn initialize(
    request: InitProducerIdRequest,
    context: &Context,
) -> Result<Producer, ResponseError> {
    match &request.transactional_id {
        Some(id) => context.check(ResourceType::TransactionalId, id)?,
        None => check_idempotence(context).await?,
    }
    let current = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ResponseError::InvalidRequest),
        (id, epoch) => Some(Producer::from_wire(id, epoch)),
    };
    let Some(id) = request.transactional_id else {
        let id = context.await_controller(context.shard.control().next_producer_id()).await;
        return id.map(Producer::new);
    };
    let (transactional_id, timeout_ms) = (Arc::from(id.as_str()), request.transaction_timeout_ms);
    let change =
        context.coordinators().change_transaction(&id, move |coordinator, unused_id, step| {
            coordinator.initialize(
                &Initialization { transactional_id, timeout_ms, current, unused_id },
                step,
            )
        });
    change.await
}
