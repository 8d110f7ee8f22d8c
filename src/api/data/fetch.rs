//! Fetch. The reply's framing is encoded around the records, which stay in their files.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, EpochEndOffset, FetchableTopicResponse, LeaderIdAndEpoch, NodeEndpoint,
    PartitionData,
};
use kafka_protocol::messages::{ApiKey, FetchRequest, FetchResponse, TopicName};
use kafka_protocol::protocol::Encodable;
use kring_log::Records;
use kring_rules::link::BrokerIdentity;
use kring_rules::metadata::{CLUSTER_NAME, QuotaKind, ResourceType};
use kring_runtime::Piece;
use kring_wire::encode_fetch_response;
use kring_wire::ids::{BrokerEpoch, BrokerId, LeaderEpoch, Offset, PartitionId, TopicId};
use uuid::Uuid;

use super::leader_hint::leader_hint;
use crate::api::{Api, Call, Context, Fault, Started};
use crate::shard::{
    Fetch, FetchAnswer, Fetched, PartitionAnswer, Position, Reader, TopicKey, Wanted,
};

pub(super) const API: Api =
    Api { key: ApiKey::Fetch as i16, versions: 4..=18, start: |call| Box::pin(start(call)) };

const FIRST_VERSION_WITH_STORAGE_ERROR: i16 = 6;
const FIRST_VERSION_WITH_RACKS: i16 = 11;
const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;
const FIRST_VERSION_WITH_REPLICA_STATE: i16 = 15;
const FIRST_VERSION_WITH_LEADER_HINTS: i16 = 16;
const READ_COMMITTED: i8 = 1;
/// No topic has a name this long, and a session may repeat a name for each of its partitions.
const MAX_NAME_BYTES: usize = 512;
const LONGEST_REFUSAL_PAUSE_MS: u64 = 500;

async fn start(call: Call) -> Result<Started, Fault> {
    let (request, context) = call.decode::<FetchRequest>()?;
    let forgotten = request.forgotten_topics_data.iter().map(|topic| &topic.topic);
    let mut names = request.topics.iter().map(|topic| &topic.topic).chain(forgotten);
    if names.any(|name| name.len() > MAX_NAME_BYTES) {
        return Err(Fault::NameTooLong(MAX_NAME_BYTES));
    }
    let mut fetch = translate(request, &context);
    let is_consumer = matches!(fetch.reader, Reader::Consumer { .. });
    let must_wait = is_consumer && !fit_quota(&mut fetch, &context);
    let lists_aborted = matches!(fetch.reader, Reader::Consumer { read_committed: true, .. });
    let mut response = FetchResponse::default();
    let mut records = Vec::new();
    let refusal = check_follower(&fetch.reader, &context).err();
    let outcome = match refusal {
        Some(error) => Ok(Box::pin(refuse_follower(fetch, error, &context)).await),
        None if must_wait => Ok(FetchAnswer { session_id: 0, partitions: Vec::new() }),
        None => context.shard.fetch(fetch).await,
    };
    match outcome {
        Ok(answer) => {
            response.session_id = answer.session_id;
            let add = |answer| add_partition(&mut response, &context, answer, lists_aborted);
            records = answer.partitions.into_iter().map(add).collect();
        }
        Err(error) => response.error_code = error.code(),
    }
    let sizes: Vec<_> = records.iter().map(|records| records.size).collect();
    let framing = || response.compute_size(context.version).unwrap_or(0);
    // Or a consumer that asks on new connections would add to a debt that holds up all the others.
    let bytes = || if must_wait { 0 } else { framing() + sizes.iter().sum::<usize>() };
    response.throttle_time_ms = context.throttle_bytes(QuotaKind::Fetch, bytes);
    let (frame, gaps) =
        encode_fetch_response(context.correlation_id, context.version, &response, &sizes)?;
    Ok(Started::Answered(interleave(&frame, gaps, records)))
}

/// A follower's fetch moves the watermark, so it must come from the process that it names. The
/// errors are Kafka's, for a caller without the right and for one that is no replica.
fn check_follower(reader: &Reader, context: &Context) -> Result<(), ResponseError> {
    let Reader::Follower { broker, broker_epoch: epoch } = *reader else { return Ok(()) };
    let permit = context.check(ResourceType::Cluster, CLUSTER_NAME);
    permit.or(Err(ResponseError::TopicAuthorizationFailed))?;
    match context.caller.broker.get() == Some(BrokerIdentity { broker, epoch }) {
        true => Ok(()),
        false => Err(ResponseError::NotLeaderOrFollower),
    }
}

/// It gets no session, which could push out a real follower's. The pause is for a broker that lacks
/// its right, since followers leave all waiting to their leader.
async fn refuse_follower(fetch: Fetch, error: ResponseError, context: &Context) -> FetchAnswer {
    context.shard.timers.sleep(fetch.max_wait_ms.min(LONGEST_REFUSAL_PAUSE_MS)).await;
    let refuse =
        |Wanted { topic, index, .. }| PartitionAnswer { topic, index, outcome: Err(error) };
    FetchAnswer { session_id: 0, partitions: fetch.wanted.into_iter().map(refuse).collect() }
}

/// False if the consumer has to wait before it gets any records.
fn fit_quota(fetch: &mut Fetch, context: &Context) -> bool {
    let Some(allowance) = context.fetch_allowance() else { return false };
    fetch.max_bytes = fetch.max_bytes.min(allowance);
    fetch.min_bytes = fetch.min_bytes.min(allowance.max(1));
    true
}

fn translate(request: FetchRequest, context: &Context) -> Fetch {
    let size = |bytes: i32| bytes.max(0) as usize;
    let names_topics_by_id = context.version >= FIRST_VERSION_WITH_TOPIC_IDS;
    let key = |name: &TopicName, id: Uuid| match names_topics_by_id {
        true => TopicKey::Id(TopicId(id)),
        // A session keeps the name, which must not hold on to the request's buffer.
        false => TopicKey::Name(name.to_string().into()),
    };
    let position = |partition: &FetchPartition| Position {
        offset: Offset(partition.fetch_offset),
        leader_epoch: LeaderEpoch::from_wire(partition.current_leader_epoch),
        last_epoch: LeaderEpoch::from_wire(partition.last_fetched_epoch),
        log_start: Offset(partition.log_start_offset),
        max_bytes: size(partition.partition_max_bytes),
    };
    let wanted = request.topics.iter().flat_map(|topic| {
        let key = key(&topic.topic, topic.topic_id);
        topic.partitions.iter().map(move |partition| Wanted {
            topic: key.clone(),
            index: partition.partition,
            position: position(partition),
        })
    });
    let forgotten = request.forgotten_topics_data.iter().flat_map(|topic| {
        let key = key(&topic.topic, topic.topic_id);
        topic.partitions.iter().map(move |&index| (key.clone(), index))
    });
    let max_bytes = size(request.max_bytes.min(context.shard.view().config.fetch_max_bytes));
    Fetch {
        reader: reader(&request, context.version),
        access: context.access.clone(),
        session_id: request.session_id,
        session_epoch: request.session_epoch,
        names_topics_by_id,
        wanted: wanted.collect(),
        forgotten: forgotten.collect(),
        max_wait_ms: request.max_wait_ms.max(0) as u64,
        min_bytes: size(request.min_bytes).min(max_bytes),
        max_bytes,
    }
}

fn reader(request: &FetchRequest, version: i16) -> Reader {
    let replica = match version >= FIRST_VERSION_WITH_REPLICA_STATE {
        true => request.replica_state.replica_id,
        false => request.replica_id,
    };
    match BrokerId::from_wire(replica.0) {
        Some(broker) => Reader::Follower {
            broker,
            broker_epoch: BrokerEpoch(request.replica_state.replica_epoch),
        },
        None => Reader::Consumer {
            read_committed: request.isolation_level == READ_COMMITTED,
            rack: (version >= FIRST_VERSION_WITH_RACKS)
                .then(|| Arc::from(request.rack_id.as_str())),
        },
    }
}

/// Returns the records that belong in the partition's gap.
fn add_partition(
    response: &mut FetchResponse,
    context: &Context,
    PartitionAnswer { topic, index, outcome }: PartitionAnswer,
    lists_aborted: bool,
) -> Records {
    let (name, topic_id) = match topic {
        TopicKey::Name(name) => (TopicName(name), Uuid::nil()),
        TopicKey::Id(id) => (TopicName::default(), id.0),
    };
    let (data, records) = match outcome {
        Ok(fetched) => {
            count(context, &fetched);
            success(fetched, lists_aborted)
        }
        Err(error) => {
            let id = PartitionId { topic: TopicId(topic_id), index };
            (failure(response, context, id, error), Records::default())
        }
    };
    let data = data.with_partition_index(index);
    match response
        .responses
        .last_mut()
        .filter(|last| last.topic == name && last.topic_id == topic_id)
    {
        Some(last) => last.partitions.push(data),
        None => response.responses.push(
            FetchableTopicResponse::default()
                .with_topic(name)
                .with_topic_id(topic_id)
                .with_partitions(vec![data]),
        ),
    }
    records
}

fn count(context: &Context, fetched: &Fetched) {
    if let (Some((id, flow)), bytes @ 1..) = (fetched.counts_as, fetched.records.size) {
        context.shard.meter.count_replica(id, flow, bytes);
        context.shard.meter.count_listener(&context.listener, flow, bytes);
    }
}

fn success(fetched: Fetched, lists_aborted: bool) -> (PartitionData, Records) {
    let aborted = fetched.aborted.iter().map(|aborted| {
        AbortedTransaction::default()
            .with_producer_id(aborted.producer.0.into())
            .with_first_offset(aborted.first.0)
    });
    let mut data = PartitionData::default()
        .with_high_watermark(fetched.high_watermark.0)
        .with_last_stable_offset(fetched.last_stable_offset.0)
        .with_log_start_offset(fetched.log_start.0)
        .with_aborted_transactions(lists_aborted.then(|| aborted.collect()))
        .with_preferred_read_replica(fetched.preferred_replica.unwrap_or(BrokerId::NONE).0.into());
    if let Some((epoch, end)) = fetched.diverging {
        data.diverging_epoch = EpochEndOffset::default().with_epoch(epoch.0).with_end_offset(end.0);
    }
    if fetched.is_out_of_range {
        data.error_code = ResponseError::OffsetOutOfRange.code();
    }
    (data, fetched.records)
}

fn failure(
    response: &mut FetchResponse,
    context: &Context,
    id: PartitionId,
    mut error: ResponseError,
) -> PartitionData {
    if error == ResponseError::KafkaStorageError
        && context.version < FIRST_VERSION_WITH_STORAGE_ERROR
    {
        error = ResponseError::NotLeaderOrFollower;
    }
    let mut data = PartitionData::default()
        .with_error_code(error.code())
        .with_high_watermark(-1)
        .with_aborted_transactions(None);
    if context.version >= FIRST_VERSION_WITH_LEADER_HINTS
        && let Some(hint) = leader_hint(context, id, error)
    {
        data.current_leader =
            LeaderIdAndEpoch::default().with_leader_id(hint.leader).with_leader_epoch(hint.epoch);
        if response.node_endpoints.iter().all(|endpoint| endpoint.node_id != hint.leader) {
            let endpoint = NodeEndpoint::default().with_node_id(hint.leader).with_rack(hint.rack);
            response.node_endpoints.push(endpoint.with_host(hint.host).with_port(hint.port));
        }
    }
    data
}

fn interleave(frame: &Bytes, gaps: Vec<usize>, records: Vec<Records>) -> Vec<Piece> {
    let (mut pieces, mut sent) = (Vec::new(), 0);
    for (gap, records) in gaps.into_iter().zip(records).filter(|(_, records)| records.size > 0) {
        pieces.push(Piece::Framing(frame.slice(sent..gap)));
        pieces.extend(records.pieces);
        sent = gap;
    }
    if sent < frame.len() {
        pieces.push(Piece::Framing(frame.slice(sent..)));
    }
    pieces
}
