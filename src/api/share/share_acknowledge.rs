//! ShareAcknowledge.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::share_acknowledge_response::{
    LeaderIdAndEpoch, NodeEndpoint, PartitionData, ShareAcknowledgeTopicResponse,
};
use kafka_protocol::messages::{ShareAcknowledgeRequest, ShareAcknowledgeResponse};
use kring_rules::groups::Explained;
use kring_rules::share::Acknowledgement;
use kring_wire::ids::{PartitionId, TopicId};

use super::parts::{self, Acknowledgements};
use crate::api::{Context, Handler};
use crate::shard::{SessionRequest, SharePart, Wish};

impl Handler for ShareAcknowledgeRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=2;

    async fn handle(self, context: &Context) -> ShareAcknowledgeResponse {
        acknowledge(self, context).await.unwrap_or_else(|refusal| {
            ShareAcknowledgeResponse::default()
                .with_error_code(refusal.0.code())
                .with_error_message(refusal.message())
        })
    }
}

async fn acknowledge(
    request: ShareAcknowledgeRequest,
    context: &Context,
) -> Result<ShareAcknowledgeResponse, Explained> {
    let names = (request.group_id.as_ref(), request.member_id.as_ref());
    let session = parts::session_request(context, names, request.share_session_epoch)?;
    if session.epoch == SessionRequest::OPEN {
        return Err(ResponseError::InvalidShareSessionEpoch.into());
    }
    let acknowledgements = read(&request);
    let named = Vec::from_iter(acknowledgements.keys().copied());
    let (member, mut parts) =
        context.shard.share_session(session, &context.caller.share_sessions).await?;
    parts.retain(|part| part.wish == Wish::Release);
    parts::prepare(context, &mut parts, acknowledgements);

    let mut parts = context.shard.share_acknowledge(&member, parts).await;
    parts.retain(|part| named.binary_search(&part.id).is_ok());
    parts.sort_unstable_by_key(|part| part.id);
    Ok(respond(context, &parts)
        .with_acquisition_lock_timeout_ms(parts::lock_timeout_ms(context, &member.group)))
}

fn read(request: &ShareAcknowledgeRequest) -> Acknowledgements {
    let partitions =
        request.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)));
    let read = partitions.map(|(topic, partition)| {
        let id = PartitionId { topic: TopicId(topic.topic_id), index: partition.partition_index };
        let batches = partition.acknowledgement_batches.iter();
        let batches =
            batches.map(|it| (it.first_offset, it.last_offset, &it.acknowledge_types[..]));
        (id, Acknowledgement::read(batches, request.is_renew_ack))
    });
    parts::without_repeats(read)
}

fn respond(context: &Context, parts: &[SharePart]) -> ShareAcknowledgeResponse {
    let mut endpoints = BTreeMap::new();
    let mut answer = |part: &SharePart| {
        let mut data = PartitionData::default().with_partition_index(part.id.index);
        (data.error_code, data.error_message) = parts::code_and_message(part.acknowledged);
        if let Some(hint) = parts::hint_for(context, part) {
            data.current_leader = LeaderIdAndEpoch::default()
                .with_leader_id(hint.leader.0)
                .with_leader_epoch(hint.epoch);
            let endpoint = NodeEndpoint::default().with_node_id(hint.leader).with_rack(hint.rack);
            endpoints.insert(hint.leader, endpoint.with_host(hint.host).with_port(hint.port));
        }
        data
    };
    let topics = parts.chunk_by(|one, next| one.id.topic == next.id.topic).map(|parts| {
        let partitions = parts.iter().map(&mut answer).collect();
        ShareAcknowledgeTopicResponse::default()
            .with_topic_id(parts[0].id.topic.0)
            .with_partitions(partitions)
    });
    let response = ShareAcknowledgeResponse::default().with_responses(topics.collect());
    response.with_node_endpoints(endpoints.into_values().collect())
}
