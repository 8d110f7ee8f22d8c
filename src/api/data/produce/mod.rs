//! Produce, in two stages. The first validates and hands the batches to their shards, and the
//! connection waits for it, which keeps the order. The second, in `reply`, waits for the
//! acknowledgements. Neither spawns a task or allocates, unless a batch is refused.

mod checks;
mod reply;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, ProduceRequest};
use kring_rules::link::Flow;
use kring_rules::metadata::{QuotaKind, ResourceType};
use kring_runtime as runtime;
use kring_wire::ids::{PartitionId, TopicId};
use kring_wire::{BatchHeader, Codec, NamedTopic, ProduceFields, Refusal, read_produce};
pub use reply::PendingProduce;

use self::checks::{refusal, validate};
use self::reply::{Answer, Answers};
use crate::api::access::Ruled;
use crate::api::{Api, Call, Context, Fault, transactions};
use crate::metrics::Cause;
use crate::shard::{
    Acks, Append, Charge, Produced, Receipts, RefusedTopic, Reusable, TopicView, empty_list,
    wall_clock_ms,
};

pub(super) const API: Api = Api { key: ApiKey::Produce as i16, versions: 3..=13, start: None };

/// From here on a transactional producer has a new epoch for each transaction (KIP-890).
const FIRST_VERSION_WITH_EPOCH_PER_TRANSACTION: i16 = 12;
const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;

/// What a partition or a topic takes until the reply, which can be far more than in the frame.
const BYTES_PER_PARTITION: usize =
    size_of::<Append>() + size_of::<Answer>() + size_of::<Refusal>() + Receipts::BYTES_PER_APPEND;
const BYTES_PER_TOPIC: usize = 2 * size_of::<(NamedTopic, usize)>();

/// What the first stage works through.
#[derive(Default)]
struct Lists {
    /// Each with its number of partitions.
    topics: Vec<(NamedTopic, usize)>,
    partitions: Vec<(i32, Bytes)>,
    appends: Vec<Append>,
}

impl Reusable for Lists {
    fn empty(&mut self) -> usize {
        empty_list(&mut self.topics)
            + empty_list(&mut self.partitions)
            + empty_list(&mut self.appends)
    }
}

struct Produce<'a> {
    context: Context,
    answers: Box<Answers>,
    appends: &'a mut Vec<Append>,
    acks: Option<Acks>,
    now_ms: i64,
    /// The size of the batches as they will be stored. Compressing anew can make them much larger.
    stored_bytes: usize,
    charge: Charge,
    /// This broker only follows one of the partitions, and may just have been elected.
    may_be_early: bool,
}

impl Call {
    /// Returns once the request has taken its place in every log, so that the next one may start.
    pub async fn produce(self, mut charge: Charge) -> Result<PendingProduce, Fault> {
        self.admit(&API).await?;
        let Self { shard, caller, head, frame } = self;
        let mut lists = shard.spares.take::<Lists>();
        let Lists { topics, partitions, appends } = &mut *lists;
        let ProduceFields { client_id, transactional_id, acks: asked, timeout_ms } =
            read_produce(&frame, head.version, topics, partitions)?;
        charge.add(partitions.len() * BYTES_PER_PARTITION + topics.len() * BYTES_PER_TOPIC);
        let mut produce = Produce {
            answers: shard.spares.take(),
            context: Context::new(shard, caller, head, client_id, ProduceRequest::RULE),
            appends,
            acks: match asked {
                0 | 1 => Some(Acks::Leader),
                -1 => Some(Acks::All),
                _ => None,
            },
            now_ms: wall_clock_ms(),
            stored_bytes: 0,
            charge,
            may_be_early: false,
        };
        produce.check_all(transactional_id.as_deref(), topics, partitions).await;

        let Produce { context, mut answers, appends, now_ms, charge, .. } = produce;
        let Context { shard, caller, .. } = &context;
        let only_shard = shard.dispatch(appends, &mut answers.receipts, &caller.refusals, now_ms);
        caller.note_produce(only_shard.await);
        shard.spares.give_back(lists);
        let throttle_ms = context.throttle_bytes(QuotaKind::Produce, || frame.len());
        Ok(PendingProduce::new(head, answers, charge, (asked, timeout_ms), throttle_ms))
    }
}

impl Produce<'_> {
    async fn check_all(
        &mut self,
        transactional_id: Option<&str>,
        topics: &[(NamedTopic, usize)],
        partitions: &mut Vec<(i32, Bytes)>,
    ) {
        let permit = self.permit_transaction(transactional_id, partitions);
        let mut partitions = partitions.drain(..);
        for (topic, count) in topics {
            self.answers.add_topic(topic, *count);
            self.check_topic(topic, permit, partitions.by_ref().take(*count)).await;
        }
        if self.may_be_early {
            let shard = &self.context.shard;
            let leader = |id| shard.image().partition(id).and_then(|state| state.leader);
            let suffices =
                || !self.appends.iter().any(|it| shard.may_be_elected(it.id, leader(it.id)));
            let waits = &self.context.caller.waits;
            runtime::boxed(|| waits.during(Cause::Election, shard.catch_up(suffices))).await;
        }
        if self.appends.iter().any(|append| append.produced.batch.header.is_transactional()) {
            runtime::boxed(|| self.verify(transactional_id)).await;
        }
    }

    /// One transactional batch without the right to its id has the whole request refused.
    fn permit_transaction(
        &self,
        id: Option<&str>,
        partitions: &[(i32, Bytes)],
    ) -> Result<(), ResponseError> {
        let is_transactional = |(_, records): &(_, Bytes)| {
            BatchHeader::parse(records).is_ok_and(|header| header.is_transactional())
        };
        if self.context.is_waived() || !partitions.iter().any(is_transactional) {
            return Ok(());
        }
        let id = id.ok_or(ResponseError::TransactionalIdAuthorizationFailed)?;
        self.context.check(ResourceType::TransactionalId, id)
    }

    async fn check_topic(
        &mut self,
        named: &NamedTopic,
        permit: Result<(), ResponseError>,
        partitions: impl Iterator<Item = (i32, Bytes)>,
    ) {
        let view = self.context.shard.view();
        let (topic, name) = if self.context.version >= FIRST_VERSION_WITH_TOPIC_IDS {
            let topic = view.topic(TopicId(named.id));
            (topic, topic.map(|it| &*it.topic.name))
        } else {
            (view.topic_named(&named.name), Ok(named.name.as_str()))
        };
        let permit =
            permit.and(name).and_then(|name| self.context.check(ResourceType::Topic, name));
        let refused_topic = match topic {
            Ok(known) => RefusedTopic::Id(known.topic.id),
            Err(_) => name.map_or(RefusedTopic::Id(TopicId(named.id)), RefusedTopic::named),
        };
        for (index, records) in partitions {
            let mut answer = Answer { topic: refused_topic, index, refusal: None };
            match self.check(permit.and(topic), index, &records).await {
                Ok(append) => {
                    // What is compressed may have been much more work than its size shows.
                    let is_plain = append.produced.batch.header.codec() == Ok(Codec::None);
                    let is_plain = is_plain && append.produced.batch.header.size == records.len();
                    self.appends.push(append);
                    runtime::yield_after(if is_plain { records.len() } else { usize::MAX }).await;
                }
                Err(refusal) => {
                    answer.refuse(&self.context, BatchHeader::parse(&records).ok(), refusal);
                    runtime::yield_if_needed().await;
                }
            }
            self.answers.partitions.push(answer);
        }
    }

    async fn check(
        &mut self,
        topic: Result<&TopicView, ResponseError>,
        index: i32,
        records: &Bytes,
    ) -> Result<Append, Refusal> {
        let (shard, topic) = (&self.context.shard, topic.map_err(refusal)?);
        let state = topic.state(index).map_err(refusal)?;
        let acks = self.acks.ok_or_else(|| refusal(ResponseError::InvalidRequiredAcks))?;
        topic.location(index).map_err(refusal)?;
        let id = PartitionId { topic: topic.topic.id, index };
        self.may_be_early |= shard.may_be_elected(id, state.leader);
        if self.stored_bytes > shard.view().config.socket_request_max_bytes as usize {
            return Err(refusal(ResponseError::RecordListTooLarge));
        }
        shard.meter.count_listener(&self.context.listener, Flow::Produce, records.len());
        let batch = validate(&self.context, topic, records, self.now_ms).await?;
        self.stored_bytes += batch.header.size;
        self.charge.add(batch.header.size.saturating_sub(records.len()));
        let starts_at_zero = batch.header.is_transactional()
            && self.context.version >= FIRST_VERSION_WITH_EPOCH_PER_TRANSACTION;
        Ok(Append { id, produced: Produced { batch, acks, guard: None, starts_at_zero } })
    }

    /// Lets through the batches that are not transactional, or whose transaction has their partition.
    async fn verify(&mut self, transactional_id: Option<&str>) {
        let batches: Vec<_> =
            self.appends.iter().map(|it| (it.id, it.produced.batch.header)).collect();
        let guards = transactions::verify_produce(&self.context, transactional_id, &batches).await;
        let answers = self.answers.partitions.iter_mut().filter(|answer| answer.refusal.is_none());
        for ((mut append, guard), answer) in
            std::mem::take(self.appends).into_iter().zip(guards).zip(answers)
        {
            match guard {
                Ok(guard) => {
                    append.produced.guard = guard;
                    self.appends.push(append);
                }
                Err(error) => {
                    answer.refuse(&self.context, Some(append.produced.batch.header), refusal(error))
                }
            }
        }
    }
}
