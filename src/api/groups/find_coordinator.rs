//! FindCoordinator, for groups, transactions and share partitions.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use kring_rules::coordinator::partitioner::partition_for;
use kring_rules::metadata::{CLUSTER_NAME, Image, ResourceType};
use kring_rules::{groups, share, transactions};
use kring_wire::ids::TopicId;

use crate::api::access::message_of;
use crate::api::{Context, Handler};

const BATCH_VERSION: i16 = 4;
const SHARE_VERSION: i16 = 6;

impl Handler for FindCoordinatorRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=6;

    async fn handle(self, context: &Context) -> FindCoordinatorResponse {
        let is_batch = context.version >= BATCH_VERSION;
        let keys = if is_batch { self.coordinator_keys } else { vec![self.key] };
        let admit = |key: &StrBytes| match self.key_type {
            0 => context.check(ResourceType::Group, key).and(Ok(groups::TOPIC)),
            1 => context.check(ResourceType::TransactionalId, key).and(Ok(transactions::TOPIC)),
            2 if context.version >= SHARE_VERSION => {
                context.check(ResourceType::Cluster, CLUSTER_NAME)?;
                is_share_key(key).then_some(share::TOPIC).ok_or(ResponseError::InvalidRequest)
            }
            _ => Err(ResponseError::InvalidRequest),
        };
        let topics: Vec<_> = keys.iter().map(admit).collect();
        if let Some(topic) = topics.iter().flatten().next() {
            create_at_first_use(topic, context).await;
        }
        let image = context.shard.image();
        let find = |(key, topic): (StrBytes, Result<&str, ResponseError>)| {
            let found = topic.and_then(|topic| {
                locate(&image, topic, &key, &context.listener)
                    .ok_or(ResponseError::CoordinatorNotAvailable)
            });
            found.unwrap_or_else(refusal).with_key(key)
        };
        let mut found = keys.into_iter().zip(topics).map(find);
        let response = FindCoordinatorResponse::default();
        if is_batch {
            return response.with_coordinators(found.collect());
        }
        let found = found.next().unwrap_or_default();
        (response.with_node_id(found.node_id).with_host(found.host).with_port(found.port))
            .with_error_code(found.error_code)
            .with_error_message(found.error_message)
    }
}

/// A group, a topic's id and a partition, with colons between them.
fn is_share_key(key: &str) -> bool {
    let mut fields = key.rsplitn(3, ':');
    fields.next().is_some_and(|index| index.parse::<i32>().is_ok())
        && fields.next().is_some_and(|topic| topic.parse::<TopicId>().is_ok())
        && fields.next().is_some_and(|group| !group.trim().is_empty())
}

/// If this fails, no coordinator is found and the client asks again.
async fn create_at_first_use(topic: &str, context: &Context) {
    if context.shard.image().topic_named(topic).is_none() {
        _ = context.await_controller(context.shard.control().create_automatically(topic)).await;
    }
}

fn locate(image: &Image, topic: &str, key: &str, listener: &str) -> Option<Coordinator> {
    let topic = image.topic_named(topic)?;
    let leader = topic.partition(partition_for(key, topic.partitions.len())?)?.leader?;
    let endpoint =
        image.brokers.get(&leader).filter(|broker| !broker.fenced)?.endpoint(listener)?;
    let coordinator = Coordinator::default()
        .with_node_id(leader.0.into())
        .with_host(endpoint.host.clone().into())
        .with_port(endpoint.port.into());
    Some(coordinator)
}

fn refusal(error: ResponseError) -> Coordinator {
    Coordinator::default()
        .with_error_code(error.code())
        .with_error_message(message_of(error))
        .with_node_id((-1).into())
        .with_port(-1)
}
