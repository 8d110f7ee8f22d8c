//! Changes settings at run time.

use kafka_protocol::messages::IncrementalAlterConfigsRequest;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::protocol::StrBytes;

use crate::workload::client::{Client, Outcome, outcome};

pub const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const GROUP_RESOURCE: i8 = 32;
const SET: i8 = 0;
const DELETE: i8 = 1;

pub enum Resource {
    Topic(StrBytes),
    Group(&'static str),
    AllBrokers,
}

/// Gives each of the keys the value, or its default.
pub async fn alter(
    client: &mut Client,
    resource: Resource,
    keys: &[&'static str],
    value: Option<String>,
) -> Outcome<()> {
    let configs = keys.iter().map(|&key| {
        AlterableConfig::default()
            .with_name(key.into())
            .with_config_operation(if value.is_some() { SET } else { DELETE })
            .with_value(value.clone().map(StrBytes::from))
    });
    let (resource_type, name) = match resource {
        Resource::Topic(name) => (TOPIC_RESOURCE, name),
        Resource::Group(name) => (GROUP_RESOURCE, name.into()),
        Resource::AllBrokers => (BROKER_RESOURCE, StrBytes::default()),
    };
    let resource = AlterConfigsResource::default()
        .with_resource_type(resource_type)
        .with_resource_name(name)
        .with_configs(configs.collect());
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    outcome(client.call_any(1, &request).await?.responses[0].error_code)
}
