//! GetTelemetrySubscriptions, which tells a client what to push and how often.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{
    GetTelemetrySubscriptionsRequest, GetTelemetrySubscriptionsResponse,
};
use kring_wire::Codec;
use uuid::Uuid;

use super::client;
use crate::api::{Context, Handler};
use crate::shard::Timers;

/// In Kafka's order of preference.
const CODECS: [Codec; 4] = [Codec::Zstd, Codec::Lz4, Codec::Gzip, Codec::Snappy];

impl Handler for GetTelemetrySubscriptionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, context: &Context) -> GetTelemetrySubscriptionsResponse {
        let id =
            Some(self.client_instance_id).filter(|id| !id.is_nil()).unwrap_or_else(Uuid::new_v4);
        let (view, response) = (context.shard.view(), GetTelemetrySubscriptionsResponse::default());
        let demand = view.subscriptions.demand(&client(context, id));
        let telemetry = &context.shard.services.telemetry;
        if !demand.is_empty()
            && let Err(error) = telemetry.clients().on_ask(Timers::now_ms(), id, &demand)
        {
            return response.with_error_code(error.code());
        }
        response
            .with_client_instance_id(id)
            .with_subscription_id(demand.id)
            .with_accepted_compression_types(CODECS.map(|codec| codec as i8).into())
            .with_push_interval_ms(demand.interval_ms)
            .with_telemetry_max_bytes(view.config.telemetry_max_bytes)
            // Prometheus takes totals, which also survive a lost push and a change of broker.
            .with_delta_temporality(false)
            .with_requested_metrics(demand.prefixes.into_iter().map(Into::into).collect())
    }
}
