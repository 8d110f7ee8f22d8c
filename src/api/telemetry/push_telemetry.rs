//! PushTelemetry, which brings a client's metrics.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{PushTelemetryRequest, PushTelemetryResponse};
use kring_telemetry::{Demand, Report};
use kring_wire::{BatchError, Codec, inflate};

use super::client;
use crate::api::{Context, Handler, code_of};
use crate::shard::Timers;

/// How many times `telemetry.max.bytes` a push may inflate to.
const MAX_INFLATION: usize = 4;
/// Kafka reserves the ids up to this one.
const LAST_RESERVED_ID: u128 = 1;

impl Handler for PushTelemetryRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, context: &Context) -> PushTelemetryResponse {
        PushTelemetryResponse::default().with_error_code(code_of(&take(self, context).await))
    }
}

async fn take(push: PushTelemetryRequest, context: &Context) -> Result<(), ResponseError> {
    let (id, shard) = (push.client_instance_id, &context.shard);
    if id.as_u128() <= LAST_RESERVED_ID {
        return Err(ResponseError::InvalidRequest);
    }
    let (client, max_bytes) =
        (client(context, id), shard.view().config.telemetry_max_bytes as usize);
    let demand = shard.view().subscriptions.demand(&client);
    let codec = check(&push, &demand, max_bytes);
    if demand.is_empty() {
        return codec.map(drop);
    }
    let telemetry = &shard.services.telemetry;
    telemetry.clients().on_push(
        Timers::now_ms(),
        (id, &demand),
        push.terminating,
        codec.map(drop),
    )?;
    if push.metrics.is_empty() {
        return Ok(());
    }
    let read = move || {
        let plain = match inflate(codec?, &push.metrics, MAX_INFLATION * max_bytes) {
            Ok(plain) => Bytes::copy_from_slice(plain.as_bytes()),
            Err(BatchError::InflatesBeyond(_)) => return Err(ResponseError::TelemetryTooLarge),
            Err(_) => return Err(ResponseError::InvalidRecord),
        };
        Report::read(plain, &client, &demand).or(Err(ResponseError::InvalidRecord))
    };
    let report = shard.compute(read).await?;
    telemetry.clients().keep(id, report);
    Ok(())
}

fn check(
    push: &PushTelemetryRequest,
    demand: &Demand,
    max_bytes: usize,
) -> Result<Codec, ResponseError> {
    let codec = usize::try_from(push.compression_type).ok().and_then(|id| Codec::ALL.get(id));
    match codec {
        _ if push.subscription_id != demand.id => Err(ResponseError::UnknownSubscriptionId),
        None => Err(ResponseError::UnsupportedCompressionType),
        Some(_) if push.metrics.len() > max_bytes => Err(ResponseError::TelemetryTooLarge),
        Some(&codec) => Ok(codec),
    }
}
