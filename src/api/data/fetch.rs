//! Fetch. The reply's framing is encoded around the records, which stay in their files.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, EpochEndOffset, LeaderIdAndEpoch, NodeEndpoint, PartitionData,
};
use kafka_protocol::messages::{ApiKey, FetchRequest};
use kafka_protocol::protocol::StrBytes;
use kring_rules::metadata::{CLUSTER_NAME, QuotaKind, ResourceType};
use kring_wire::ids::{BrokerId, LeaderEpoch, Offset, PartitionId, TopicId};
use kring_wire::{FetchFields, FetchResponseWriter, NamedTopic, RequestHead, read_fetch};
use uuid::Uuid;

use super::leader_hint::leader_hint;
use crate::api::access::Ruled;
use crate::api::{Api, Call, Context, Fault, Reply, code_of};
use crate::shard::{Fetch, Fetched, PartitionAnswer, Position, Reader, TopicKey, Wanted};

pub(super) const API: Api = Api { key: ApiKey::Fetch as i16, versions: 4..=18, start: None };

const FIRST_VERSION_WITH_STORAGE_ERROR: i16 = 6;
const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;
const FIRST_VERSION_WITH_LEADER_HINTS: i16 = 16;
const READ_COMMITTED: i8 = 1;
/// No topic has a name this long, and a session may repeat a name for each of its partitions.
const MAX_NAME_BYTES: usize = 512;

impl Call {
    pub async fn fetch(self) -> Result<Box<Reply>, Fault> {
        self.admit(&API).await?;
        let Self { shard, caller, head, frame } = self;
        let mut fetch = shard.spares.take::<Fetch>();
        let (client_id, claims_replica) = decode(&frame, head.version, &mut fetch)?;
        let context = Context::new(shard, caller, head, client_id, FetchRequest::RULE);
        (fetch.access, fetch.peer) = (context.access.clone(), Some(context.peer));
        limit(&mut fetch, context.shard.view().config.fetch_max_bytes as usize);

        let must_wait = !claims_replica && !fit_quota(&mut fetch, &context);
        let session_id = match (claims_replica, must_wait) {
            (true, _) => Ok(refuse_replica(&mut fetch, &context)),
            (_, true) => Ok(0),
            _ => context.shard.fetch(&mut fetch).await,
        };
        context.caller.waits.note_parked(fetch.parked);
        context.caller.waits.note(fetch.wait);
        context.shard.requests.count_error(API.key, code_of(&session_id));
        // Or a consumer that asks on new connections would add to a debt that holds up all the others.
        let throttle_ms =
            |bytes| context.throttle_bytes(QuotaKind::Fetch, || if must_wait { 0 } else { bytes });
        let mut reply = context.shard.spares.take::<Reply>();
        encode(&mut reply, &context, head, &fetch, session_id, throttle_ms)?;
        reply.interleave(fetch.answers.drain(..).map(|it| it.outcome.ok().map(|it| it.records)));
        context.shard.spares.give_back(fetch);
        Ok(reply)
    }
}

/// Followers have streams, so this is a client. The errors are Kafka's, for a caller without the
/// right and for one that is no replica. Returns the session's id.
fn refuse_replica(fetch: &mut Fetch, context: &Context) -> i32 {
    let error = match context.check(ResourceType::Cluster, CLUSTER_NAME) {
        Ok(()) => ResponseError::NotLeaderOrFollower,
        Err(_) => ResponseError::TopicAuthorizationFailed,
    };
    let refuse =
        |Wanted { topic, index, .. }| PartitionAnswer { topic, index, outcome: Err(error) };
    fetch.answers.extend(fetch.wanted.drain(..).map(refuse));
    0
}

/// False if the consumer has to wait before it gets any records.
fn fit_quota(fetch: &mut Fetch, context: &Context) -> bool {
    let Some(allowance) = context.fetch_allowance() else { return false };
    limit(fetch, allowance.max(1));
    true
}

fn limit(fetch: &mut Fetch, max_bytes: usize) {
    fetch.max_bytes = fetch.max_bytes.min(max_bytes);
    fetch.min_bytes = fetch.min_bytes.min(fetch.max_bytes);
}

/// Returns the client's id, and whether it gives a replica's id too.
fn decode(frame: &Bytes, version: i16, fetch: &mut Fetch) -> Result<(StrBytes, bool), Fault> {
    let size = |bytes: i32| bytes.max(0) as usize;
    fetch.names_topics_by_id = version >= FIRST_VERSION_WITH_TOPIC_IDS;
    let key = |topic: &NamedTopic| match fetch.names_topics_by_id {
        true => TopicKey::Id(TopicId(topic.id)),
        false => TopicKey::Name(topic.name.clone()),
    };
    let want = |topic: &NamedTopic, partition: FetchPartition| {
        let position = Position {
            offset: Offset(partition.fetch_offset),
            leader_epoch: LeaderEpoch::from_wire(partition.current_leader_epoch),
            last_epoch: LeaderEpoch::from_wire(partition.last_fetched_epoch),
            max_bytes: size(partition.partition_max_bytes),
        };
        fetch.wanted.push(Wanted { topic: key(topic), index: partition.partition, position });
    };
    let forget = |topic: &NamedTopic, index| fetch.forgotten.push((key(topic), index));
    let fields = read_fetch(frame, version, want, forget)?;

    let mut keys =
        (fetch.wanted.iter().map(|it| &it.topic)).chain(fetch.forgotten.iter().map(|it| &it.0));
    if keys.any(|key| matches!(key, TopicKey::Name(name) if name.len() > MAX_NAME_BYTES)) {
        return Err(Fault::NameTooLong(MAX_NAME_BYTES));
    }
    let FetchFields { client_id, replica_id, isolation_level, rack, .. } = fields;
    fetch.reader = Reader { read_committed: isolation_level == READ_COMMITTED, rack };
    (fetch.session_id, fetch.session_epoch) = (fields.session_id, fields.session_epoch);
    (fetch.min_bytes, fetch.max_bytes) = (size(fields.min_bytes), size(fields.max_bytes));
    fetch.max_wait_ms = fields.max_wait_ms.max(0) as u64;
    Ok((client_id, replica_id >= 0))
}

fn encode(
    reply: &mut Reply,
    context: &Context,
    head: RequestHead,
    fetch: &Fetch,
    session_id: Result<i32, ResponseError>,
    throttle_ms: impl FnOnce(usize) -> i32,
) -> Result<(), Fault> {
    let lists_aborted = fetch.reader.read_committed;
    let topics = || fetch.answers.chunk_by(|one, next| one.topic == next.topic);
    let (outcome, mut endpoints) = ((code_of(&session_id), session_id.unwrap_or(0)), Vec::new());
    let mut writer =
        FetchResponseWriter::begin(&mut reply.framing, head, outcome, topics().count())?;
    for answers in topics() {
        let (name, topic) = match &answers[0].topic {
            TopicKey::Name(name) => (name.as_str(), TopicId(Uuid::nil())),
            TopicKey::Id(id) => ("", *id),
        };
        writer.begin_topic(name, topic.0, answers.len())?;
        for &PartitionAnswer { index, ref outcome, .. } in answers {
            let (mut data, record_bytes) = match outcome {
                Ok(fetched) => {
                    count(context, fetched);
                    (success(fetched, lists_aborted), fetched.records.size)
                }
                Err(error) => {
                    count_failure(context, &answers[0].topic, *error);
                    (failure(&mut endpoints, context, PartitionId { topic, index }, *error), 0)
                }
            };
            data.partition_index = index;
            reply.gaps.push(writer.partition(&data, record_bytes)?);
        }
        writer.end_topic();
    }
    Ok(writer.finish(&endpoints, throttle_ms)?)
}

fn count(context: &Context, fetched: &Fetched) {
    if let (Some((id, flow)), bytes @ 1..) = (fetched.counts_as, fetched.records.size) {
        context.shard.meter.count_read(id, flow, bytes);
        context.shard.meter.count_listener(&context.listener, flow, bytes);
    }
}

#[cold]
fn count_failure(context: &Context, topic: &TopicKey, error: ResponseError) {
    let view = context.shard.view();
    let known = match topic {
        TopicKey::Id(id) => view.topic(*id),
        TopicKey::Name(name) => view.topic_named(name),
    };
    context.shard.meter.of_topic(known.ok().map(|it| it.topic.id)).failed_reads += 1;
    context.shard.requests.count_error(API.key, error.code());
}

fn success(fetched: &Fetched, lists_aborted: bool) -> PartitionData {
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
    data
}

fn failure(
    endpoints: &mut Vec<NodeEndpoint>,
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
        && let Some(hint) = leader_hint(&context.shard, &context.listener, id, error)
    {
        data.current_leader =
            LeaderIdAndEpoch::default().with_leader_id(hint.leader).with_leader_epoch(hint.epoch);
        if endpoints.iter().all(|endpoint| endpoint.node_id != hint.leader) {
            let endpoint = NodeEndpoint::default().with_node_id(hint.leader).with_rack(hint.rack);
            endpoints.push(endpoint.with_host(hint.host).with_port(hint.port));
        }
    }
    data
}
