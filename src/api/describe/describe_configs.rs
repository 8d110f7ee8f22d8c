//! DescribeConfigs.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use kafka_protocol::protocol::StrBytes;
use kring_config::{Config, Described, Kind, Source, Subscription, Synonym};
use kring_rules::metadata::{Image, NamedKind, check_topic_name};
use kring_runtime::yield_if_needed;
use kring_wire::ids::BrokerId;

use crate::api::access::message_of;
use crate::api::resource::{BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, TOPIC, check_own_id};
use crate::api::{Context, Handler};
use crate::logging;

/// Roughly.
const SETTINGS_PER_TOPIC: usize = 32;

type Refusal = (ResponseError, String);

impl Handler for DescribeConfigsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=4;

    async fn handle(self, context: &Context) -> DescribeConfigsResponse {
        let items = self.resources.len() * SETTINGS_PER_TOPIC;
        let _turn = context.shard.held_bytes.turn_to_build(items).await;
        let (image, config) = (context.shard.image(), context.shard.config());

        // Each resource is answered once, so the cluster bounds the reply, whatever is asked.
        let mut answered = HashSet::new();
        let mut results = Vec::new();
        for resource in &self.resources {
            if answered.insert((resource.resource_type, &resource.resource_name)) {
                let settings = context
                    .check_settings(resource.resource_type, &resource.resource_name)
                    .map_err(|error| (error, message_of(error).unwrap_or_default().to_string()))
                    .and_then(|()| settings(resource, &image, &config));
                results.push(result(&self, resource, settings));
            }
            yield_if_needed().await;
        }
        DescribeConfigsResponse::default().with_results(results)
    }
}

fn settings(
    resource: &DescribeConfigsResource,
    image: &Image,
    config: &Config,
) -> Result<Vec<Described>, Refusal> {
    let name = resource.resource_name.as_str();
    let invalid = |message| Err((ResponseError::InvalidRequest, message));
    let own = |kind| image.named(kind).get(name).cloned().unwrap_or_default();
    match resource.resource_type {
        TOPIC => {
            check_topic_name(name).map_err(|why| (ResponseError::InvalidTopicException, why))?;
            let unknown = (ResponseError::UnknownTopicOrPartition, String::new());
            Ok(config.describe_topic(&image.topic_named(name).ok_or(unknown)?.overrides))
        }
        BROKER if name.is_empty() => Ok(config.describe_cluster_default()),
        BROKER => match config.node_id {
            own if name == own.to_string() => Ok(describe_broker(config)),
            own => match name.parse().map(BrokerId) {
                Ok(other) => invalid(format!(
                    "Unexpected broker id, expected {own} or empty string, but received {other}"
                )),
                Err(_) => invalid("Broker id must be an integer".to_owned()),
            },
        },
        BROKER_LOGGER => {
            check_own_id(name, config.node_id)
                .map_err(|why| (ResponseError::InvalidRequest, why))?;
            Ok(logging::loggers().map(|(name, level)| plain(name, level, Source::Logger)).collect())
        }
        GROUP if name.is_empty() => invalid("Group name must not be empty".to_owned()),
        GROUP => Ok(config.describe_group(&own(NamedKind::Group))),
        CLIENT_METRICS if name.is_empty() => {
            invalid("Client metrics subscription name must not be empty".to_owned())
        }
        CLIENT_METRICS => Ok(Subscription::describe(&own(NamedKind::ClientMetrics))),
        other => invalid(format!("Unsupported resource type: {other}")),
    }
}

/// The protocol has no other way to tell a broker's version.
fn describe_broker(config: &Config) -> Vec<Described> {
    let version = plain("kring.version", env!("CARGO_PKG_VERSION"), Source::Default);
    let mut all = config.describe_broker();
    let place = all.partition_point(|it| it.name < version.name);
    all.insert(place, Described { read_only: true, ..version });
    all
}

fn plain(name: &'static str, value: &str, source: Source) -> Described {
    Described {
        name: name.into(),
        value: Some(value.to_owned()),
        source,
        read_only: false,
        sensitive: false,
        kind: Kind::String,
        documentation: "",
        synonyms: Vec::new(),
    }
}

fn result(
    request: &DescribeConfigsRequest,
    resource: &DescribeConfigsResource,
    settings: Result<Vec<Described>, Refusal>,
) -> DescribeConfigsResult {
    let result = DescribeConfigsResult::default()
        .with_resource_type(resource.resource_type)
        .with_resource_name(resource.resource_name.clone());
    match settings {
        Ok(settings) => {
            let keys = resource.configuration_keys.iter().flatten();
            let keys: HashSet<&str> = keys.map(StrBytes::as_str).collect();
            let wanted =
                settings.into_iter().filter(|it| keys.is_empty() || keys.contains(&*it.name));
            result.with_configs(wanted.map(|setting| entry(request, setting)).collect())
        }
        Err((error, message)) => {
            result.with_error_code(error.code()).with_error_message(Some(message.into()))
        }
    }
}

fn entry(request: &DescribeConfigsRequest, setting: Described) -> DescribeConfigsResourceResult {
    let synonym = |Synonym { name, value, source }| {
        DescribeConfigsSynonym::default()
            .with_name(text(name))
            .with_value(value.map(StrBytes::from_string))
            .with_source(source as i8)
    };
    let synonyms = setting.synonyms.into_iter().filter(|_| request.include_synonyms).map(synonym);
    let documentation = StrBytes::from_static_str(setting.documentation);
    DescribeConfigsResourceResult::default()
        .with_name(text(setting.name))
        .with_value(setting.value.map(StrBytes::from_string))
        .with_read_only(setting.read_only)
        .with_config_source(setting.source as i8)
        .with_is_sensitive(setting.sensitive)
        .with_synonyms(synonyms.collect())
        .with_config_type(setting.kind as i8)
        .with_documentation(request.include_documentation.then_some(documentation))
}

fn text(name: Cow<'static, str>) -> StrBytes {
    match name {
        Cow::Borrowed(name) => StrBytes::from_static_str(name),
        Cow::Owned(name) => StrBytes::from_string(name),
    }
}
