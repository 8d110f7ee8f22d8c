//! The checks that AlterConfigs and IncrementalAlterConfigs share.

use std::collections::BTreeSet;

use kafka_protocol::protocol::StrBytes;
use kring_rules::link::{Refusal, SettingsOf};
use kring_rules::metadata::NamedKind;
use kring_wire::ids::BrokerId;

use super::forwarding::{denied, invalid_request};
use crate::api::Context;
use crate::api::resource::{BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, TOPIC};

pub fn owner(context: &Context, resource_type: i8, name: &str) -> Result<SettingsOf, Refusal> {
    context.check_settings(resource_type, name).map_err(denied)?;
    match (resource_type, name) {
        (TOPIC, name) => Ok(SettingsOf::Topic(name.into())),
        (BROKER, "") => Ok(SettingsOf::DefaultBroker),
        (BROKER, name) => name
            .parse()
            .map(|id| SettingsOf::Broker(BrokerId(id)))
            .map_err(|_| invalid_request(format!("Node id must be an integer, but it is: {name}"))),
        (BROKER_LOGGER, _) => Err(invalid_request("Only IncrementalAlterConfigs changes loggers.")),
        (GROUP, name) => Ok(SettingsOf::Named(NamedKind::Group, name.into())),
        (CLIENT_METRICS, name) => Ok(SettingsOf::Named(NamedKind::ClientMetrics, name.into())),
        (other, _) => Err(invalid_request(format!("Unknown resource type {other}"))),
    }
}

pub fn check_distinct<'a>(mut keys: impl Iterator<Item = &'a StrBytes>) -> Result<(), Refusal> {
    let mut seen = BTreeSet::new();
    match keys.all(|key| seen.insert(key)) {
        true => Ok(()),
        false => Err(invalid_request("Error due to duplicate config keys")),
    }
}

pub fn repeated_resource() -> Refusal {
    invalid_request("Each resource must appear at most once.")
}

pub fn null_value(key: &str) -> Refusal {
    invalid_request(format!("Null value not supported for : {key}"))
}
