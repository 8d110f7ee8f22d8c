//! AddOffsetsToTxn: adds the group's partition of `__consumer_offsets`.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use kring_rules::groups;
use kring_rules::transactions::{Addition, Intent, Producer, Protocol};

use super::code_for;
use crate::api::{Context, Handler};

const FIRST_VERSION_WITH_FENCED: i16 = 2;

impl Handler for AddOffsetsToTxnRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=4;

    async fn handle(self, context: &Context) -> AddOffsetsToTxnResponse {
        let outcome = add(self, context).await;
        AddOffsetsToTxnResponse::default()
            .with_error_code(code_for(&outcome, context.version >= FIRST_VERSION_WITH_FENCED))
    }
}

async fn add(
    request: AddOffsetsToTxnRequest,
    context: &Context,
) -> Result<Producer, ResponseError> {
    let shard = &context.shard;
    // A producer adds the group before it looks for the group's coordinator.
    if shard.view().topic_named(groups::TOPIC).is_err() {
        _ = shard.control().create_automatically(groups::TOPIC).await;
    }
    let place = shard.coordinators().place_of(groups::TOPIC, &request.group_id);
    let (index, _) = place.ok_or(ResponseError::CoordinatorLoadInProgress)?;
    let addition = Addition {
        transactional_id: request.transactional_id.as_str().into(),
        producer: Producer::from_wire(request.producer_id.0, request.producer_epoch),
        partitions: [(groups::TOPIC, index)].into_iter().collect(),
        intent: Intent::Add(Protocol::Classic),
    };
    shard.coordinators().add_to_transaction(addition).await.map_err(|refusal| refusal.error())
}
