//! The APIs by which clients push their metrics (KIP-714).
//!
//! Every recent client asks once in five minutes. One that no subscription wants anything from is
//! answered from the view alone, and nothing is kept of it.

mod get_telemetry_subscriptions;
mod push_telemetry;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kafka_protocol::messages::{GetTelemetrySubscriptionsRequest, PushTelemetryRequest};
use kring_telemetry::Client;
use uuid::Uuid;

use super::{Api, Context};

pub(super) const APIS: &[Api] =
    &[Api::of::<GetTelemetrySubscriptionsRequest>(), Api::of::<PushTelemetryRequest>()];

/// What Kafka calls the software of a client that has not named it.
const UNKNOWN_SOFTWARE: &str = "unknown";

fn client(context: &Context, instance: Uuid) -> Client {
    let software = context.caller.software.get().cloned();
    let [software_name, software_version] =
        software.unwrap_or_else(|| [UNKNOWN_SOFTWARE; 2].map(Into::into));
    Client {
        instance,
        instance_text: URL_SAFE_NO_PAD.encode(instance),
        id: context.caller.client_id(),
        software_name,
        software_version,
        user: context.caller.principal.name().to_owned(),
        peer: context.peer,
    }
}
