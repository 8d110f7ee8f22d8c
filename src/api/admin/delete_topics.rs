//! DeleteTopics.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use kring_rules::link::{Command, Outcome, Refusal, TopicKey};
use kring_rules::metadata::{Image, Operation, ResourceType};
use kring_wire::ids::TopicId;

use super::forwarding::{denied, distinct, error_fields, forward, invalid_request};
use crate::api::{Context, Handler};

const FIRST_VERSION_WITH_DELETION_DISABLED: i16 = 3;

impl Handler for DeleteTopicsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=6;

    async fn handle(self, context: &Context) -> DeleteTopicsResponse {
        let named = |name| DeleteTopicState::default().with_name(Some(name));
        let topics = self.topic_names.into_iter().map(named).chain(self.topics).collect();
        let topics = distinct(topics, |topic| (topic.name.clone(), topic.topic_id));
        let (image, mut allowed, mut refused) = (context.shard.image(), Vec::new(), Vec::new());
        for (mut topic, repeated) in topics {
            match key(&topic, false).map_or(Ok(()), |key| admit(key, &mut topic, &image, context)) {
                Ok(()) => allowed.push((topic, repeated)),
                Err(refusal) => refused.push((topic, Err(refusal))),
            }
        }
        let (topics, items): (Vec<_>, _) = commands(allowed, &image).chain(refused).unzip();
        let outcomes = forward(context, items, false, Some(self.timeout_ms)).await;

        let results = topics.into_iter().zip(outcomes);
        let results = results.map(|(topic, outcome)| result(topic, outcome, context.version));
        DeleteTopicsResponse::default().with_responses(results.collect())
    }
}

/// Nothing is forwarded unchecked, since the controller may know a topic that this broker does not.
/// A refused id gets its name, if the caller may see that.
fn admit(
    key: TopicKey,
    asked: &mut DeleteTopicState,
    image: &Image,
    context: &Context,
) -> Result<(), Refusal> {
    if context.is_waived() {
        return Ok(());
    }
    let unknown = |error| Refusal::new(error, "The topic does not exist.");
    match key {
        TopicKey::Name(name) => {
            context.require(Operation::Describe, ResourceType::Topic, &name).map_err(denied)?;
            if image.topic_named(&name).is_none() && !context.shows(ResourceType::Topic, &name) {
                return Err(unknown(ResponseError::UnknownTopicOrPartition));
            }
            context.check(ResourceType::Topic, &name).map_err(denied)
        }
        TopicKey::Id(id) => {
            let topic =
                image.topics.get(&id).ok_or_else(|| unknown(ResponseError::UnknownTopicId))?;
            let permit = context.check(ResourceType::Topic, &topic.name);
            if permit.is_err() && context.may(Operation::Describe, ResourceType::Topic, &topic.name)
            {
                asked.name = Some(TopicName(topic.name.to_string().into()));
            }
            permit.map_err(denied)
        }
    }
}

/// A topic that is given by name and also by id gets one refusal, under both.
fn commands(
    topics: Vec<(DeleteTopicState, bool)>,
    image: &Image,
) -> impl Iterator<Item = (DeleteTopicState, Result<Command, Refusal>)> {
    let id_of = |topic: &DeleteTopicState| {
        let name = topic.name.as_ref().filter(|_| topic.topic_id.is_nil())?;
        image.topic_ids.get(name.as_str()).copied()
    };
    let by_name: BTreeSet<_> = topics.iter().filter_map(|(topic, _)| id_of(topic)).collect();
    let unnamed = topics.iter().filter(|(topic, _)| topic.name.is_none());
    let by_id: BTreeSet<_> = unnamed.map(|(topic, _)| TopicId(topic.topic_id)).collect();

    topics.into_iter().filter_map(move |(topic, repeated)| {
        if topic.name.is_none() && by_name.contains(&TopicId(topic.topic_id)) {
            return None;
        }
        if let Some(id) = id_of(&topic).filter(|id| by_id.contains(id)) {
            let message = "The provided topic name maps to an ID that was already supplied.";
            return Some((topic.with_topic_id(id.0), Err(invalid_request(message))));
        }
        // By its id, a command that is sent again cannot delete the next topic of that name.
        let pinned = |key| id_of(&topic).map_or(key, TopicKey::Id);
        let command =
            key(&topic, repeated).map(pinned).map(Command::DeleteTopic).map_err(invalid_request);
        Some((topic, command))
    })
}

fn key(topic: &DeleteTopicState, repeated: bool) -> Result<TopicKey, &'static str> {
    match (&topic.name, topic.topic_id.is_nil(), repeated) {
        (None, true, _) => Err("Neither topic name nor id were specified."),
        (Some(_), false, _) => Err("You may not specify both topic name and topic id."),
        (Some(_), true, true) => Err("Duplicate topic name."),
        (None, false, true) => Err("Duplicate topic id."),
        (Some(name), true, false) => Ok(TopicKey::Name(name.to_string())),
        (None, false, false) => Ok(TopicKey::Id(TopicId(topic.topic_id))),
    }
}

fn result(topic: DeleteTopicState, outcome: Outcome, version: i16) -> DeletableTopicResult {
    let (mut code, message) = error_fields(&outcome);
    if code == ResponseError::TopicDeletionDisabled.code()
        && version < FIRST_VERSION_WITH_DELETION_DISABLED
    {
        code = ResponseError::InvalidRequest.code();
    }
    if code == ResponseError::UnknownTopicId.code() && topic.name.is_some() {
        code = ResponseError::UnknownTopicOrPartition.code();
    }
    let (name, id) = match outcome {
        Ok(Some(deleted)) => (Some(TopicName(deleted.name.to_string().into())), deleted.id.0),
        _ => (topic.name, topic.topic_id),
    };
    DeletableTopicResult::default()
        .with_name(name)
        .with_topic_id(id)
        .with_error_code(code)
        .with_error_message(message)
}
