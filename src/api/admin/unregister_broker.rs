//! UnregisterBroker.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};
use kring_rules::link::Command;
use kring_wire::ids::BrokerId;

use super::forwarding::{error_fields, forward};
use crate::api::{Context, Handler};

impl Handler for UnregisterBrokerRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, context: &Context) -> UnregisterBrokerResponse {
        let command = Command::Unregister(BrokerId(self.broker_id.0));
        let outcomes = forward(context, vec![Ok(command)], false, None).await;
        let (code, message) = error_fields(&outcomes[0]);
        UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
    }
}
