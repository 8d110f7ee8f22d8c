//! FindCoordinator, for groups and for transactions.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use crate::api::{Context, Handler};
use crate::journal::placement::partition_for;
use crate::metadata::Image;
use crate::{groups, transactions};

const BATCH_VERSION: i16 = 4;

impl Handler for FindCoordinatorRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=6;

    async fn handle(self, context: &Context) -> FindCoordinatorResponse {
        let topic = topic_for(self.key_type, context).await;
        let image = context.shard.image();
        let find = |key: StrBytes| {
            let found = topic.and_then(|topic| {
                locate(&image, topic, &key, &context.listener)
                    .ok_or(ResponseError::CoordinatorNotAvailable)
            });
            found.unwrap_or_else(refusal).with_key(key)
        };
        let response = FindCoordinatorResponse::default();
        if context.version >= BATCH_VERSION {
            return response
                .with_coordinators(self.coordinator_keys.into_iter().map(find).collect());
        }
        let found = find(self.key);
        (response.with_node_id(found.node_id).with_host(found.host).with_port(found.port))
            .with_error_code(found.error_code)
            .with_error_message(found.error_message)
    }
}

/// Creates the topic if this is its first use.
async fn topic_for(key_type: i8, context: &Context) -> Result<&'static str, ResponseError> {
    let topic = match key_type {
        0 => groups::TOPIC,
        1 => transactions::TOPIC,
        _ => return Err(ResponseError::InvalidRequest),
    };
    if context.shard.image().topic_named(topic).is_none() {
        let created = context.shard.control().create_automatically(topic).await;
        created.or(Err(ResponseError::CoordinatorNotAvailable))?;
    }
    Ok(topic)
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
        .with_error_message(None)
        .with_node_id((-1).into())
        .with_port(-1)
}
