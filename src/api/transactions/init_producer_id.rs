//! InitProducerId.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use crate::api::{Context, Handler, code_of};

impl Handler for InitProducerIdRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, context: &Context) -> InitProducerIdResponse {
        let id = match self.transactional_id {
            _ if (self.producer_id.0 == -1) != (self.producer_epoch == -1) => {
                Err(ResponseError::InvalidRequest)
            }
            Some(id) if id.is_empty() => Err(ResponseError::InvalidRequest),
            Some(_) => Err(ResponseError::NotCoordinator),
            None => context.shard.control().next_producer_id().await,
        };
        let (producer, epoch) = id.map_or((-1, -1), |id| (id.0, 0));
        InitProducerIdResponse::default()
            .with_error_code(code_of(&id))
            .with_producer_id(producer.into())
            .with_producer_epoch(epoch)
    }
}
