//! CreateTopics.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use kring_config::{Config, Described};
use kring_rules::link::{Command, NewTopic, Outcome, Refusal};
use kring_rules::metadata::{Operation, Overrides, ResourceType};
use kring_wire::ids::TopicId;

use super::forwarding::{broker_ids, distinct, error_fields, forward, invalid_request};
use crate::api::{Context, Handler};

/// Kafka's limit.
const MAX_PARTITIONS_PER_REQUEST: usize = 10_000;
const FIRST_VERSION_WITH_SETTINGS: i16 = 5;

impl Handler for CreateTopicsRequest {
    const VERSIONS: RangeInclusive<i16> = 2..=7;

    async fn handle(self, context: &Context) -> CreateTopicsResponse {
        let config = context.shard.config();
        let topics = distinct(self.topics, |topic| topic.name.clone());
        let counts = topics.iter().map(|(topic, _)| partition_count(topic, &config));
        let excessive = counts.fold(0, usize::saturating_add) > MAX_PARTITIONS_PER_REQUEST;
        let items = topics.iter().map(|(topic, repeated)| match (excessive, repeated) {
            (true, _) => Err(Refusal::new(
                ResponseError::PolicyViolation,
                format!("A request creates at most {MAX_PARTITIONS_PER_REQUEST} partitions."),
            )),
            (false, true) => Err(invalid_request("Duplicate topic name.")),
            (false, false) => match context.check(ResourceType::Topic, &topic.name) {
                Ok(()) => command(topic),
                Err(error) => Err(Refusal::new(error, "Authorization failed.")),
            },
        });
        let outcomes =
            forward(context, items.collect(), self.validate_only, Some(self.timeout_ms)).await;

        let results =
            topics.iter().zip(outcomes).map(|((topic, _), it)| result(topic, it, context, &config));
        CreateTopicsResponse::default().with_topics(results.collect())
    }
}

fn partition_count(topic: &CreatableTopic, config: &Config) -> usize {
    let count =
        if topic.num_partitions == -1 { config.num_partitions } else { topic.num_partitions };
    match topic.assignments.len() {
        0 => usize::try_from(count).unwrap_or(0),
        assigned => assigned,
    }
}

fn command(topic: &CreatableTopic) -> Result<Command, Refusal> {
    let assignments = topic.assignments.iter();
    Ok(Command::CreateTopic(NewTopic {
        id: TopicId::random(),
        name: topic.name.to_string(),
        partitions: topic.num_partitions,
        replication_factor: topic.replication_factor,
        assignments: assignments
            .map(|it| (it.partition_index, broker_ids(&it.broker_ids)))
            .collect(),
        overrides: overrides(topic)?,
    }))
}

fn overrides(topic: &CreatableTopic) -> Result<Overrides, Refusal> {
    let entries = topic.configs.iter().map(|setting| match &setting.value {
        Some(value) => Ok((setting.name.to_string(), value.to_string())),
        None => Err(Refusal::new(
            ResponseError::InvalidConfig,
            format!("Null value not supported for topic configs: {}", setting.name),
        )),
    });
    entries.collect()
}

fn result(
    topic: &CreatableTopic,
    outcome: Outcome,
    context: &Context,
    config: &Config,
) -> CreatableTopicResult {
    let (code, message) = error_fields(&outcome);
    let result = CreatableTopicResult::default()
        .with_name(topic.name.clone())
        .with_error_code(code)
        .with_error_message(message);
    let (Ok(Some(created)), FIRST_VERSION_WITH_SETTINGS..) = (outcome, context.version) else {
        return result;
    };
    let result = result.with_topic_id(created.id.0);
    if !context.may(Operation::DescribeConfigs, ResourceType::Topic, &topic.name) {
        return result.with_topic_config_error_code(ResponseError::TopicAuthorizationFailed.code());
    }
    let settings = config.describe_topic(&overrides(topic).unwrap_or_default());
    result
        .with_num_partitions(created.partitions)
        .with_replication_factor(created.replication_factor)
        .with_configs(Some(settings.into_iter().map(listed).collect()))
}

fn listed(setting: Described) -> CreatableTopicConfigs {
    CreatableTopicConfigs::default()
        .with_name(setting.name.into_owned().into())
        .with_value(setting.value.map(Into::into))
        .with_read_only(setting.read_only)
        .with_config_source(setting.source as i8)
        .with_is_sensitive(setting.sensitive)
}
