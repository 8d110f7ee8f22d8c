//! Metadata.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use bytes::Bytes;
use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use kring_rules::metadata::{
    CLUSTER_NAME, Image, Operation, PartitionState, ResourceType, Topic, check_topic_name,
};
use kring_runtime::yield_if_needed;
use kring_wire::DecodeError;
use kring_wire::ids::{BrokerId, TopicId};

use super::directory::{Directory, wire_id, wire_text};
use crate::api::access::OPERATIONS_NOT_ASKED_FOR;
use crate::api::{Api, Call, Context, Fault, Handler, is_internal, respond};

const FIRST_VERSION_WITH_LISTENER_ERRORS: i16 = 6;
const FIRST_VERSION_WITH_NULL_NAMES: i16 = 10;
const FIRST_VERSION_WITH_LOOKUP_BY_ID: i16 = 12;

/// A client asks again for the topics that are still unknown, so the rest follow.
const MAX_CREATIONS_PER_REQUEST: usize = 100;

pub(super) const API: Api =
    Api { start: Some(|call| Box::pin(start(call))), ..Api::of::<MetadataRequest>() };

/// kafka-protocol decodes a null name in every version, also in those whose reply cannot hold one.
async fn start(call: Call) -> Result<Bytes, Fault> {
    let (request, context) = call.decode::<MetadataRequest>()?;
    let has_null_name = request.topics.iter().flatten().any(|topic| topic.name.is_none());
    if has_null_name && context.version < FIRST_VERSION_WITH_NULL_NAMES {
        return Err(DecodeError::Malformed("a topic's name is null".to_owned()).into());
    }
    respond(request, &context).await
}

impl Handler for MetadataRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=13;

    async fn handle(self, context: &Context) -> MetadataResponse {
        let creates =
            self.allow_auto_topic_creation && context.shard.config().auto_create_topics_enable;
        let created = if creates { create_missing(&self, context).await } else { Vec::new() };
        let image = context.shard.image();
        let directory = Directory { image: &image, listener: &context.listener };
        let operations = |name| {
            context.operations(self.include_topic_authorized_operations, ResourceType::Topic, name)
        };

        let mut topics = Vec::new();
        let all = look_up(&self, context, creates.then_some(&created), &image);
        let items = all.iter().map(|found| found.map_or(1, |topic| topic.partitions.len())).sum();
        let _turn = context.shard.held_bytes.turn_to_build(items).await;
        for found in all {
            topics.push(match found {
                Ok(topic) => describe_topic(topic, directory, context.version)
                    .with_topic_authorized_operations(operations(&*topic.name)),
                Err((asked, error @ ResponseError::TopicAuthorizationFailed)) => {
                    refuse_topic(asked, error).with_is_internal(false)
                }
                Err((asked, error)) => refuse_topic(asked, error).with_topic_authorized_operations(
                    name_asked_for(asked).map_or(OPERATIONS_NOT_ASKED_FOR, operations),
                ),
            });
            yield_if_needed().await;
        }
        let is_asked = self.include_cluster_authorized_operations;
        let operations = context.operations(is_asked, ResourceType::Cluster, CLUSTER_NAME);
        describe_cluster(directory)
            .with_topics(topics)
            .with_cluster_authorized_operations(operations)
    }
}

/// Returns the names that it tried. As in Kafka, they are unknown in this reply whatever came of
/// it; the log says why one cannot be created.
async fn create_missing<'a>(request: &'a MetadataRequest, context: &Context) -> Vec<&'a str> {
    let image = context.shard.image();
    let names = request.topics.iter().flatten().filter_map(name_asked_for);
    let missing =
        names.filter(|name| image.topic_named(name).is_none() && check_topic_name(name).is_ok());
    let missing = missing
        .filter(|name| context.shows(ResourceType::Topic, name) && may_create(context, name));
    let missing: Vec<_> = missing.take(MAX_CREATIONS_PER_REQUEST).collect();
    let creations = missing.iter().map(|name| context.shard.control().create_automatically(name));
    context.await_controller(join_all(creations)).await;
    missing
}

fn may_create(context: &Context, name: &str) -> bool {
    context.may(Operation::Create, ResourceType::Cluster, CLUSTER_NAME)
        || context.may(Operation::Create, ResourceType::Topic, name)
}

type Found<'a> = Result<&'a Topic, (&'a MetadataRequestTopic, ResponseError)>;

/// Each topic comes once, so the cluster bounds the reply, whatever is asked. `created` is `None`
/// if the request may create nothing.
fn look_up<'a>(
    request: &'a MetadataRequest,
    context: &Context,
    created: Option<&[&str]>,
    image: &'a Image,
) -> Vec<Found<'a>> {
    // Version 0 has no null, and asks for every topic with an empty list.
    let Some(asked) =
        request.topics.as_ref().filter(|asked| context.version > 0 || !asked.is_empty())
    else {
        let shown = image.topics.values().filter(|it| context.shows(ResourceType::Topic, &it.name));
        return shown.map(|topic| Ok(&**topic)).collect();
    };
    let mut seen = HashSet::new();
    let distinct = asked.iter().filter(|it| seen.insert((it.topic_id, name_asked_for(it))));
    distinct.map(|it| find(it, context, created, image).map_err(|error| (it, error))).collect()
}

/// An id outranks a name, which Java's client then sends empty.
fn name_asked_for(asked: &MetadataRequestTopic) -> Option<&str> {
    asked.name.as_ref().filter(|_| asked.topic_id.is_nil()).map(|name| name.as_str())
}

/// Who may not describe a name does not learn whether a topic has it.
fn find<'a>(
    asked: &MetadataRequestTopic,
    context: &Context,
    created: Option<&[&str]>,
    image: &'a Image,
) -> Result<&'a Topic, ResponseError> {
    let Some(name) = name_asked_for(asked) else {
        if context.version < FIRST_VERSION_WITH_LOOKUP_BY_ID {
            return Err(ResponseError::InvalidRequest);
        }
        let topic =
            image.topics.get(&TopicId(asked.topic_id)).ok_or(ResponseError::UnknownTopicId)?;
        return context.check(ResourceType::Topic, &topic.name).map(|()| &**topic);
    };
    context.check(ResourceType::Topic, name)?;
    if created.is_some_and(|created| created.contains(&name)) {
        return Err(ResponseError::UnknownTopicOrPartition);
    }
    if let Some(topic) = image.topic_named(name) {
        return Ok(topic);
    }
    if created.is_some() && !may_create(context, name) {
        context.require(Operation::Create, ResourceType::Topic, name)?;
    }
    check_topic_name(name).or(Err(ResponseError::InvalidTopicException))?;
    Err(ResponseError::UnknownTopicOrPartition)
}

fn describe_cluster(directory: Directory) -> MetadataResponse {
    let listed = directory.registered().filter(|(_, broker, _)| !broker.fenced);
    let brokers = listed.map(|(id, broker, endpoint)| {
        MetadataResponseBroker::default()
            .with_node_id(wire_id(id))
            .with_host(wire_text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.as_deref().map(wire_text))
    });
    MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(directory.image.cluster_id.to_string().into()))
        .with_controller_id(wire_id(directory.controller()))
}

fn refuse_topic(asked: &MetadataRequestTopic, error: ResponseError) -> MetadataResponseTopic {
    // The name may be null only in the versions that look topics up by id.
    let has_name = name_asked_for(asked).is_some() || error == ResponseError::InvalidRequest;
    let name = has_name.then(|| asked.name.clone().unwrap_or_default());
    MetadataResponseTopic::default()
        .with_error_code(error.code())
        .with_name(name)
        .with_topic_id(asked.topic_id)
        .with_is_internal(name_asked_for(asked).is_some_and(is_internal))
}

fn describe_topic(topic: &Topic, directory: Directory, version: i16) -> MetadataResponseTopic {
    let partitions = (0..).zip(&topic.partitions).map(|(index, state)| {
        describe_partition(state, directory, version).with_partition_index(index)
    });
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(wire_text(&topic.name))))
        .with_topic_id(topic.id.0)
        .with_is_internal(is_internal(&topic.name))
        .with_partitions(partitions.collect())
}

fn describe_partition(
    state: &PartitionState,
    directory: Directory,
    version: i16,
) -> MetadataResponsePartition {
    // Clients of version 0 fail on a broker that is not listed.
    let is_shown = |id: &BrokerId| version > 0 || directory.is_listed(*id);
    let shown = |ids: &[BrokerId]| ids.iter().copied().filter(is_shown).map(wire_id).collect();

    let leader = listed_leader(state, directory, version);
    let hidden =
        (!state.replicas.iter().all(is_shown)).then_some(ResponseError::ReplicaNotAvailable);
    MetadataResponsePartition::default()
        .with_error_code(leader.err().or(hidden).map_or(0, |error| error.code()))
        .with_leader_id(wire_id(leader.unwrap_or(BrokerId::NONE)))
        .with_leader_epoch(state.leader_epoch.0)
        .with_replica_nodes(shown(&state.replicas))
        .with_isr_nodes(shown(&state.isr))
        .with_offline_replicas(directory.offline_replicas(state))
}

fn listed_leader(
    state: &PartitionState,
    directory: Directory,
    version: i16,
) -> Result<BrokerId, ResponseError> {
    let is_live = |id: &BrokerId| directory.image.brokers.get(id).is_some_and(|it| !it.fenced);
    match state.leader.filter(is_live) {
        Some(leader) if directory.is_listed(leader) => Ok(leader),
        Some(_) if version >= FIRST_VERSION_WITH_LISTENER_ERRORS => {
            Err(ResponseError::ListenerNotFound)
        }
        _ => Err(ResponseError::LeaderNotAvailable),
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::error::ParseResponseErrorCode;
    use kring_rules::metadata::{Broker, Endpoint};
    use kring_wire::ids::ClusterId;

    use super::*;

    /// Broker 1 is fenced and the controller, 2 lacks the outer listener, and 3 and 4 are well.
    fn cluster() -> Image {
        let mut image = Image::empty(ClusterId::random());
        image.controller = BrokerId(1);
        for id in 1..=4 {
            let listeners =
                [("INNER", 1), ("OUTER", 2)].into_iter().take(if id == 2 { 1 } else { 2 });
            let endpoint = |(name, port): (&str, u16)| Endpoint {
                listener: name.into(),
                host: "host".into(),
                port,
            };
            let endpoints = listeners.map(endpoint).collect();
            image
                .brokers
                .insert(BrokerId(id), Broker { endpoints, fenced: id == 1, ..Broker::default() });
        }
        image
    }

    fn partition(leader: Option<i32>, version: i16) -> MetadataResponsePartition {
        let replicas: Vec<_> = (1..=5).map(BrokerId).collect();
        let state = PartitionState {
            leader: leader.map(BrokerId),
            isr: replicas.clone(),
            replicas,
            offline: vec![BrokerId(4)],
            ..PartitionState::default()
        };
        describe_partition(&state, Directory { image: &cluster(), listener: "OUTER" }, version)
    }

    #[test]
    fn only_reachable_brokers_are_listed_and_one_of_them_is_the_controller() {
        let reply = describe_cluster(Directory { image: &cluster(), listener: "OUTER" });
        let listed: Vec<_> = reply.brokers.iter().map(|it| (it.node_id.0, it.port)).collect();
        assert_eq!((listed, reply.controller_id.0), (vec![(3, 2), (4, 2)], 3));
    }

    #[test]
    fn a_replica_that_is_fenced_unreachable_failed_or_gone_is_offline() {
        let described = partition(Some(3), 13);
        assert_eq!((described.error_code, described.leader_id.0), (0, 3));
        assert_eq!(described.replica_nodes, [1, 2, 3, 4, 5]);
        assert_eq!(described.offline_replicas, [1, 2, 4, 5]);
    }

    #[test]
    fn version_zero_leaves_out_replicas_that_are_not_listed() {
        let described = partition(Some(3), 0);
        assert_eq!(described.error_code.err(), Some(ResponseError::ReplicaNotAvailable));
        assert_eq!([described.replica_nodes, described.isr_nodes], [[3, 4]; 2]);
    }

    #[test]
    fn a_leader_that_is_not_listed_is_no_leader() {
        let cases = [
            (None, 13, ResponseError::LeaderNotAvailable),
            (Some(1), 13, ResponseError::LeaderNotAvailable),
            (Some(2), 6, ResponseError::ListenerNotFound),
            (Some(2), 5, ResponseError::LeaderNotAvailable),
        ];
        for (leader, version, error) in cases {
            let described = partition(leader, version);
            assert_eq!((described.error_code.err(), described.leader_id.0), (Some(error), -1));
        }
    }
}
