//! ShareFetch. As with Fetch, the reply's framing is encoded around records that are not copied.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::share_fetch_response::{
    LeaderIdAndEpoch, NodeEndpoint, PartitionData, ShareFetchableTopicResponse,
};
use kafka_protocol::messages::{ApiKey, ShareFetchRequest, ShareFetchResponse};
use kring_rules::groups::Explained;
use kring_rules::link::Flow;
use kring_rules::metadata::QuotaKind;
use kring_rules::share::{Acknowledgement, Demand};
use kring_wire::ids::{PartitionId, TopicId};
use kring_wire::write_share_fetch;

use super::parts::{self, Acknowledgements};
use crate::api::error_codes::ErrorCodes;
use crate::api::{Api, Call, Context, Fault, Reply};
use crate::shard::{SessionRequest, ShareFetch, SharePart, Wish};

pub(super) const API: Api = Api { key: ApiKey::ShareFetch as i16, versions: 1..=2, start: None };

const BATCH_MODE: i8 = 0;
const RECORD_LIMIT_MODE: i8 = 1;

impl Call {
    pub async fn share_fetch(self) -> Result<Box<Reply>, Fault> {
        self.admit(&API).await?;
        let head = self.head;
        let (request, context) = self.decode::<ShareFetchRequest>()?;
        let (mut response, parts) = fetch(request, &context).await.unwrap_or_else(|refusal| {
            let response = ShareFetchResponse::default().with_error_code(refusal.0.code());
            (response.with_error_message(refusal.message()), Vec::new())
        });
        response.visit_codes(|code| context.shard.requests.count_error(API.key, code));
        let sizes = || parts.iter().map(|part| part.records.size);
        response.throttle_time_ms = context.throttle_bytes(QuotaKind::Fetch, || sizes().sum());

        let mut reply = context.shard.spares.take::<Reply>();
        write_share_fetch(&mut reply.framing, head, &response, sizes(), &mut reply.gaps)?;
        reply.interleave(parts.into_iter().map(|part| Some(part.records)));
        Ok(reply)
    }
}

/// Gives the response without its records, and a part for each partition in it.
async fn fetch(
    request: ShareFetchRequest,
    context: &Context,
) -> Result<(ShareFetchResponse, Vec<SharePart>), Explained> {
    let names = (request.group_id.as_ref(), request.member_id.as_ref());
    let mut session = parts::session_request(context, names, request.share_session_epoch)?;
    let (fetch, mut acknowledgements) = (limits(&request, context)?, read(&request));
    session.added.extend(acknowledgements.keys());
    session.forgotten.extend(request.forgotten_topics_data.iter().flat_map(|each| {
        each.partitions.iter().map(|&index| PartitionId { topic: TopicId(each.topic_id), index })
    }));
    let mut named = request.topics.iter().flat_map(|topic| &topic.partitions);
    if named.all(|partition| partition.acknowledgement_batches.is_empty()) {
        acknowledgements.clear();
    } else if session.epoch == SessionRequest::OPEN {
        return parts::invalid("A request that opens a session can acknowledge nothing.");
    }
    drop(request);

    let shard = &context.shard;
    let found = shard.share_session(session, &context.caller.share_sessions).await;
    if found.as_ref().is_err_and(|&error| error == ResponseError::ShareSessionLimitReached) {
        // Clients ask again at once.
        shard.timers.sleep(fetch.max_wait_ms).await;
    }
    let (member, mut parts) = found?;
    let wants_records = fetch.demand.max_records > 0 && fetch.max_bytes > 0;
    if !wants_records {
        parts
            .iter_mut()
            .filter(|it| it.wish != Wish::Release)
            .for_each(|it| it.wish = Wish::Nothing);
    }
    let acknowledged = Vec::from_iter(acknowledgements.keys().copied());
    parts::prepare(context, &mut parts, acknowledgements);
    if wants_records && !parts.is_empty() {
        // So that none starves.
        let first = member.next_turn() % parts.len();
        parts.rotate_left(first);
    }

    let (mut parts, parked) = shard.share_fetch(&member, parts, fetch).await;
    context.caller.waits.note_parked(parked);
    parts.retain(|part| {
        let has_news = part.fetched.is_err() || !part.acquired.is_empty();
        has_news || part.wish == Wish::FirstRecords || acknowledged.binary_search(&part.id).is_ok()
    });
    parts.sort_unstable_by_key(|part| part.id);
    let response = respond(context, &mut parts);
    Ok((
        response.with_acquisition_lock_timeout_ms(parts::lock_timeout_ms(context, &member.group)),
        parts,
    ))
}

fn limits(request: &ShareFetchRequest, context: &Context) -> Result<ShareFetch, Explained> {
    let &ShareFetchRequest { max_wait_ms, min_bytes, max_bytes, max_records, .. } = request;
    if request.is_renew_ack && [max_wait_ms, min_bytes, max_bytes, max_records] != [0; 4] {
        return parts::invalid(
            "A fetch that renews locks has 0 for its wait, its bytes and its records.",
        );
    }
    if !matches!(request.share_acquire_mode, BATCH_MODE | RECORD_LIMIT_MODE) {
        return parts::invalid("The acquire mode is unknown.");
    }
    // A client that is beyond its quota gets no records, which it could only hold up.
    let allowance = context.fetch_allowance().map_or(0, |bytes| bytes.max(1));
    let max_bytes =
        (max_bytes.clamp(0, context.shard.view().config.fetch_max_bytes) as usize).min(allowance);
    Ok(ShareFetch {
        max_wait_ms: max_wait_ms.max(0) as u64,
        min_bytes: (min_bytes.max(0) as usize).min(max_bytes),
        max_bytes,
        demand: Demand {
            max_records: max_records.into(),
            batch_size: request.batch_size.into(),
            is_exact: request.share_acquire_mode == RECORD_LIMIT_MODE,
        },
    })
}

fn read(request: &ShareFetchRequest) -> Acknowledgements {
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

fn respond(context: &Context, parts: &mut [SharePart]) -> ShareFetchResponse {
    let mut endpoints = BTreeMap::new();
    let mut answer = |part: &mut SharePart| {
        let mut data = PartitionData::default().with_partition_index(part.id.index);
        (data.error_code, data.error_message) =
            parts::code_and_message(part.fetched.map_err(Into::into));
        (data.acknowledge_error_code, data.acknowledge_error_message) =
            parts::code_and_message(part.acknowledged);
        if let Some(hint) = parts::hint_for(context, part) {
            data.current_leader = LeaderIdAndEpoch::default()
                .with_leader_id(hint.leader.0)
                .with_leader_epoch(hint.epoch);
            let endpoint = NodeEndpoint::default().with_node_id(hint.leader).with_rack(hint.rack);
            endpoints.insert(hint.leader, endpoint.with_host(hint.host).with_port(hint.port));
        }
        if let bytes @ 1.. = part.records.size {
            context.shard.meter.count_read(part.id, Flow::Consume, bytes);
            context.shard.meter.count_listener(&context.listener, Flow::Consume, bytes);
        }
        data.with_acquired_records(std::mem::take(&mut part.acquired))
    };
    let topics = parts.chunk_by_mut(|one, next| one.id.topic == next.id.topic).map(|parts| {
        let topic = ShareFetchableTopicResponse::default().with_topic_id(parts[0].id.topic.0);
        topic.with_partitions(parts.iter_mut().map(&mut answer).collect())
    });
    let response = ShareFetchResponse::default().with_responses(topics.collect());
    response.with_node_endpoints(endpoints.into_values().collect())
}
