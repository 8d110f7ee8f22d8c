//! Produce, in two stages. The first validates and hands the batches to their shards, and the
//! connection waits for it, which keeps the order. The second waits for the acknowledgements.

use std::rc::Rc;
use std::time::Instant;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse,
    TopicProduceResponse,
};
use kafka_protocol::messages::{ApiKey, ProduceRequest, ProduceResponse};
use kring_rules::link::Flow;
use kring_rules::metadata::{QuotaKind, ResourceType};
use kring_runtime::{self as runtime, Piece, clock};
use kring_wire::ids::{Offset, PartitionId, TopicId};
use kring_wire::{BatchHeader, Refusal, encode_response};

use super::leader_hint::{await_promotion, leader_hint};
use super::produce_checks::{refusal, validate};
use crate::api::{Api, Call, Context, Fault, Reply, Started, transactions};
use crate::shard::{
    Acks, Appended, Charge, Produced, Refusals, RefusedTopic, Shard, Timers, TopicView,
    wall_clock_ms,
};

pub(super) const API: Api =
    Api { key: ApiKey::Produce as i16, versions: 3..=13, start: |call| Box::pin(start(call)) };

const FIRST_VERSION_WITH_STORAGE_ERROR: i16 = 4;
const FIRST_VERSION_WITH_LEADER_HINTS: i16 = 10;
/// From here on a transactional producer has a new epoch for each transaction (KIP-890).
const FIRST_VERSION_WITH_EPOCH_PER_TRANSACTION: i16 = 12;
const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;

/// What a partition takes until the reply, which can be far more than it took in the frame.
const BYTES_PER_PARTITION: usize = size_of::<PartitionProduceResponse>() + size_of::<Append>();

/// The places of a partition's topic in the response, and of the partition in that topic.
type Place = (usize, usize);

struct Append {
    place: Place,
    id: PartitionId,
    produced: Produced,
}

/// A refusal carries the log's start where it is known, by which a producer can tell that its
/// records were deleted and not lost.
type Outcome = (Place, PartitionId, Result<Appended, (ResponseError, Offset)>);

struct Produce {
    context: Context,
    response: ProduceResponse,
    acks: Option<Acks>,
    arrived: Instant,
    now_ms: i64,
    /// The size of the batches as they will be stored. Compressing anew can make them much larger.
    stored_bytes: usize,
    growth: Charge,
    /// This broker does not lead one of the partitions, but could be elected.
    may_be_early: bool,
}

async fn start(call: Call) -> Result<Started, Fault> {
    let request_bytes = call.frame.len();
    let (request, context) = call.decode::<ProduceRequest>()?;
    let acks = match request.acks {
        0 | 1 => Some(Acks::Leader),
        -1 => Some(Acks::All),
        _ => None,
    };
    let growth = context.shard.budget.open_charge();
    let mut produce = Produce {
        stored_bytes: 0,
        growth,
        may_be_early: false,
        context,
        response: ProduceResponse::default(),
        acks,
        arrived: clock::now(),
        now_ms: wall_clock_ms(),
    };
    let (mut appends, permit) = (Vec::new(), permit_transaction(&request, &produce.context));
    for topic in request.topic_data {
        produce.check_topic(topic, permit, &mut appends).await;
    }
    if produce.may_be_early {
        Box::pin(await_promotion(&produce.context.shard)).await;
    }
    if appends.iter().any(|append| append.produced.batch.header.is_transactional()) {
        let id = request.transactional_id.as_ref().map(|id| id.as_str());
        appends = Box::pin(produce.verify(id, appends)).await;
    }

    let Context { shard, caller, .. } = &produce.context;
    let by_shard = shard.route(appends, |append| append.id).await;
    caller.note_produce(by_shard.only_shard());
    let deadline_ms = Timers::deadline_in(request.timeout_ms.max(0) as u64);
    let outcomes = join_all(by_shard.into_iter().map(|(owner, appends)| {
        let (refusals, now_ms) = (caller.refusals.clone(), produce.now_ms);
        shard.call(owner, move |shard| append_all(shard, appends, &refusals, now_ms, deadline_ms))
    }));
    produce.response.throttle_time_ms =
        produce.context.throttle_bytes(QuotaKind::Produce, || request_bytes);
    let wants_reply = request.acks != 0;
    Ok(Started::Pipelined(Box::pin(async move { produce.finish(outcomes.await, wants_reply) })))
}

/// One transactional batch without the right to its id has the whole request refused.
fn permit_transaction(request: &ProduceRequest, context: &Context) -> Result<(), ResponseError> {
    let mut partitions = request.topic_data.iter().flat_map(|topic| &topic.partition_data);
    let is_transactional = |data: &PartitionProduceData| {
        header_of(data).is_some_and(|header| header.is_transactional())
    };
    if context.is_waived() || !partitions.any(is_transactional) {
        return Ok(());
    }
    let id = request.transactional_id.as_ref();
    context.check(
        ResourceType::TransactionalId,
        id.ok_or(ResponseError::TransactionalIdAuthorizationFailed)?,
    )
}

fn header_of(data: &PartitionProduceData) -> Option<BatchHeader> {
    BatchHeader::parse(data.records.as_deref()?).ok()
}

/// Runs on the owning shard. Every batch is appended before this returns; the future only waits.
fn append_all(
    shard: &Rc<Shard>,
    appends: Vec<Append>,
    refusals: &Refusals,
    now_ms: i64,
    deadline_ms: u64,
) -> impl Future<Output = Vec<Outcome>> + use<> {
    let append = |Append { place, id, produced }| {
        let (header, acks, partition) = (produced.batch.header, produced.acks, shard.partition(id));
        let log_start =
            partition.as_ref().map_or(Offset::NONE, |partition| partition.log().start());
        let appended =
            partition.and_then(|partition| partition.produce(produced, refusals, now_ms));
        if appended.is_err() {
            refusals.note(RefusedTopic::Id(id.topic), id.index, &header);
        }
        (place, id, acks, appended.map_err(|error| (error, log_start)))
    };
    let pending: Vec<_> = appends.into_iter().map(append).collect();
    let shard = Rc::clone(shard);
    async move {
        let mut outcomes = Vec::with_capacity(pending.len());
        for (place, id, acks, appended) in pending {
            let outcome = match appended {
                Ok((appended, receipt)) => {
                    let acknowledged = match acks {
                        Acks::Leader => receipt.wait().await,
                        Acks::All => receipt.wait_until(&shard, id, deadline_ms).await,
                    };
                    acknowledged.map(|()| appended).map_err(|error| (error, Offset::NONE))
                }
                Err(refused) => Err(refused),
            };
            outcomes.push((place, id, outcome));
        }
        outcomes
    }
}

impl Produce {
    async fn check_topic(
        &mut self,
        data: TopicProduceData,
        permit: Result<(), ResponseError>,
        appends: &mut Vec<Append>,
    ) {
        let view = self.context.shard.view();
        let (topic, name) = if self.context.version >= FIRST_VERSION_WITH_TOPIC_IDS {
            let topic = view.topic(TopicId(data.topic_id));
            (topic, topic.map(|it| &*it.topic.name))
        } else {
            (view.topic_named(&data.name), Ok(data.name.as_str()))
        };
        let permit =
            permit.and(name).and_then(|name| self.context.check(ResourceType::Topic, name));
        self.growth.add(
            data.partition_data.len() * BYTES_PER_PARTITION + size_of::<TopicProduceResponse>(),
        );
        let refused_topic = match topic {
            Ok(known) => RefusedTopic::Id(known.topic.id),
            Err(_) => name.map_or(RefusedTopic::Id(TopicId(data.topic_id)), RefusedTopic::named),
        };
        let topic_place = self.response.responses.len();
        let answer = |data: &PartitionProduceData| {
            PartitionProduceResponse::default().with_index(data.index).with_base_offset(-1)
        };
        self.response.responses.push(
            TopicProduceResponse::default()
                .with_name(data.name)
                .with_topic_id(data.topic_id)
                .with_partition_responses(data.partition_data.iter().map(answer).collect()),
        );
        for (partition_place, data) in data.partition_data.into_iter().enumerate() {
            let (place, index) = ((topic_place, partition_place), data.index);
            let header = header_of(&data);
            match self.check(permit.and(topic), place, data).await {
                Ok(append) => appends.push(append),
                Err(refusal) => self.refuse(place, refused_topic, index, header, refusal),
            }
            runtime::yield_if_needed().await;
        }
    }

    async fn check(
        &mut self,
        topic: Result<&TopicView, ResponseError>,
        place: Place,
        data: PartitionProduceData,
    ) -> Result<Append, Refusal> {
        let topic = topic.map_err(refusal)?;
        let state = topic.state(data.index).map_err(refusal)?;
        let acks = self.acks.ok_or_else(|| refusal(ResponseError::InvalidRequiredAcks))?;
        topic.location(data.index).map_err(refusal)?;
        let me = self.context.shard.broker();
        self.may_be_early |= state.leader != Some(me) && state.isr.contains(&me);
        if self.stored_bytes > self.context.shard.view().config.socket_request_max_bytes as usize {
            return Err(refusal(ResponseError::RecordListTooLarge));
        }
        let records = data.records.unwrap_or_default();
        let sent_bytes = records.len();
        self.context.shard.meter.count_listener(&self.context.listener, Flow::Produce, sent_bytes);
        let batch = validate(&self.context, topic, records, self.now_ms).await?;
        self.stored_bytes += batch.header.size;
        self.growth.add(batch.header.size.saturating_sub(sent_bytes));
        let starts_at_zero = batch.header.is_transactional()
            && self.context.version >= FIRST_VERSION_WITH_EPOCH_PER_TRANSACTION;
        let id = PartitionId { topic: topic.topic.id, index: data.index };
        Ok(Append { place, id, produced: Produced { batch, acks, guard: None, starts_at_zero } })
    }

    /// Lets through the batches that are not transactional, or whose transaction has their partition.
    async fn verify(
        &mut self,
        transactional_id: Option<&str>,
        appends: Vec<Append>,
    ) -> Vec<Append> {
        let batches: Vec<_> = appends.iter().map(|it| (it.id, it.produced.batch.header)).collect();
        let guards = transactions::verify_produce(&self.context, transactional_id, &batches).await;
        let mut verified = Vec::new();
        for (mut append, guard) in appends.into_iter().zip(guards) {
            let (id, header) = (append.id, append.produced.batch.header);
            match guard {
                Ok(guard) => {
                    append.produced.guard = guard;
                    verified.push(append);
                }
                Err(error) => self.refuse(
                    append.place,
                    RefusedTopic::Id(id.topic),
                    id.index,
                    Some(header),
                    refusal(error),
                ),
            }
        }
        verified
    }

    fn refuse(
        &mut self,
        place: Place,
        topic: RefusedTopic,
        index: i32,
        header: Option<BatchHeader>,
        refusal: Refusal,
    ) {
        if let Some(header) = header {
            self.context.caller.refusals.note(topic, index, &header);
        }
        let id = match topic {
            RefusedTopic::Id(topic) => Some(PartitionId { topic, index }),
            RefusedTopic::Named(_) => None,
        };
        self.set_error(place, id, refusal.error);
        let record_error = |(index, message): (i32, String)| {
            BatchIndexAndErrorMessage::default()
                .with_batch_index(index)
                .with_batch_index_error_message(Some(message.into()))
        };
        let answer = self.answer_at(place);
        answer.error_message = (!refusal.message.is_empty()).then(|| refusal.message.into());
        answer.record_errors = refusal.record_errors.into_iter().map(record_error).collect();
    }

    fn answer_at(&mut self, (topic, partition): Place) -> &mut PartitionProduceResponse {
        &mut self.response.responses[topic].partition_responses[partition]
    }

    fn set_error(&mut self, place: Place, id: Option<PartitionId>, mut error: ResponseError) {
        let version = self.context.version;
        if error == ResponseError::KafkaStorageError && version < FIRST_VERSION_WITH_STORAGE_ERROR {
            error = ResponseError::NotLeaderOrFollower;
        }
        self.answer_at(place).error_code = error.code();
        let id = id.filter(|_| version >= FIRST_VERSION_WITH_LEADER_HINTS);
        let Some(hint) = id.and_then(|id| leader_hint(&self.context, id, error)) else { return };
        self.answer_at(place).current_leader =
            LeaderIdAndEpoch::default().with_leader_id(hint.leader).with_leader_epoch(hint.epoch);
        let endpoints = &mut self.response.node_endpoints;
        if endpoints.iter().all(|endpoint| endpoint.node_id != hint.leader) {
            let endpoint = NodeEndpoint::default().with_node_id(hint.leader).with_rack(hint.rack);
            endpoints.push(endpoint.with_host(hint.host).with_port(hint.port));
        }
    }

    fn finish(mut self, outcomes: Vec<Vec<Outcome>>, wants_reply: bool) -> Reply {
        self.context.shard.meter.time_produce(clock::since(self.arrived));
        for (place, id, outcome) in outcomes.into_iter().flatten() {
            let answer = self.answer_at(place);
            match outcome {
                Ok(Appended { base_offset, log_append_time_ms, log_start }) => {
                    (answer.base_offset, answer.log_start_offset) = (base_offset.0, log_start.0);
                    answer.log_append_time_ms = log_append_time_ms;
                }
                Err((error, log_start)) => {
                    answer.log_start_offset = log_start.0;
                    self.set_error(place, Some(id), error);
                }
            }
        }
        if wants_reply {
            let Context { correlation_id, version, .. } = self.context;
            return Ok(vec![Piece::Framing(encode_response(
                correlation_id,
                version,
                &self.response,
            )?)]);
        }
        // Closing the connection is the only way to make such a producer refresh its metadata.
        let mut answers =
            self.response.responses.iter().flat_map(|topic| &topic.partition_responses);
        let error = answers.find_map(|answer| ResponseError::try_from_code(answer.error_code));
        error.map_or(Ok(Vec::new()), |error| Err(Fault::Unacknowledged(error)))
    }
}
