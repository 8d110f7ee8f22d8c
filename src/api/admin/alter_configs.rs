//! AlterConfigs, which replaces all the settings of a resource.

use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};
use kring_rules::link::{Command, Refusal};

use super::broker_settings::forward_settings;
use super::forwarding::{distinct, error_fields};
use super::settings::{check_distinct, null_value, owner, repeated_resource};
use crate::api::{Context, Handler};

impl Handler for AlterConfigsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, context: &Context) -> AlterConfigsResponse {
        let resources = distinct(self.resources, |it| (it.resource_type, it.resource_name.clone()));
        let items = resources.iter().map(|(resource, repeated)| match repeated {
            true => Err(repeated_resource()),
            false => command(resource, context),
        });
        let outcomes = forward_settings(context, items.collect(), self.validate_only).await;

        let results = resources.into_iter().zip(outcomes).map(|((resource, _), outcome)| {
            let (code, message) = error_fields(&outcome);
            AlterConfigsResourceResponse::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
                .with_error_code(code)
                .with_error_message(message)
        });
        AlterConfigsResponse::default().with_responses(results.collect())
    }
}

fn command(resource: &AlterConfigsResource, context: &Context) -> Result<Command, Refusal> {
    let of = owner(context, resource.resource_type, &resource.resource_name)?;
    check_distinct(resource.configs.iter().map(|setting| &setting.name))?;
    let overrides = resource.configs.iter().map(entry).collect::<Result<_, _>>()?;
    Ok(Command::ReplaceSettings { of, overrides })
}

fn entry(setting: &AlterableConfig) -> Result<(String, String), Refusal> {
    let value = setting.value.as_deref().ok_or_else(|| null_value(&setting.name))?;
    Ok((setting.name.to_string(), value.to_owned()))
}
