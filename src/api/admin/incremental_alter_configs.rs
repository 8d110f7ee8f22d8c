//! IncrementalAlterConfigs, which changes some of a resource's settings.

use std::ops::RangeInclusive;

use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};
use kring_rules::link::{Alteration, Command, Operation, Outcome, Refusal};

use super::broker_settings::forward_settings;
use super::forwarding::{denied, distinct, error_fields, invalid_request};
use super::loggers;
use super::settings::{check_distinct, null_value, owner, repeated_resource};
use crate::api::resource::BROKER_LOGGER;
use crate::api::{Context, Handler};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

impl Handler for IncrementalAlterConfigsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, context: &Context) -> IncrementalAlterConfigsResponse {
        let resources = distinct(self.resources, |it| (it.resource_type, it.resource_name.clone()));
        let (local, forwarded): (Vec<_>, Vec<_>) = resources
            .into_iter()
            .partition(|(resource, repeated)| resource.resource_type == BROKER_LOGGER && !repeated);
        let items = forwarded.iter().map(|(resource, repeated)| match repeated {
            true => Err(repeated_resource()),
            false => command(resource, context),
        });
        let mut outcomes = forward_settings(context, items.collect(), self.validate_only).await;
        outcomes.extend(local.iter().map(|(it, _)| alter_loggers(it, context, self.validate_only)));

        let resources = forwarded.into_iter().chain(local);
        let results = resources.zip(outcomes).map(|((resource, _), outcome)| {
            let (code, message) = error_fields(&outcome);
            AlterConfigsResourceResponse::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
                .with_error_code(code)
                .with_error_message(message)
        });
        IncrementalAlterConfigsResponse::default().with_responses(results.collect())
    }
}

fn command(resource: &AlterConfigsResource, context: &Context) -> Result<Command, Refusal> {
    let of = owner(context, resource.resource_type, &resource.resource_name)?;
    Ok(Command::AlterSettings { of, alterations: alterations(resource)? })
}

fn alter_loggers(
    resource: &AlterConfigsResource,
    context: &Context,
    validate_only: bool,
) -> Outcome {
    context.check_settings(BROKER_LOGGER, &resource.resource_name).map_err(denied)?;
    loggers::alter(context, &resource.resource_name, &alterations(resource)?, validate_only)?;
    Ok(None)
}

fn alterations(resource: &AlterConfigsResource) -> Result<Vec<Alteration>, Refusal> {
    check_distinct(resource.configs.iter().map(|setting| &setting.name))?;
    resource.configs.iter().map(alteration).collect()
}

fn alteration(setting: &AlterableConfig) -> Result<Alteration, Refusal> {
    let key = setting.name.to_string();
    let operation = match (setting.config_operation, setting.value.as_deref()) {
        (DELETE, _) => Operation::Delete,
        (_, None) => return Err(null_value(&key)),
        (SET, Some(value)) => Operation::Set(value.into()),
        (APPEND, Some(items)) => Operation::Append(items.into()),
        (SUBTRACT, Some(items)) => Operation::Subtract(items.into()),
        (other, _) => return Err(invalid_request(format!("Unknown operation type {other}"))),
    };
    Ok(Alteration { key, operation })
}
