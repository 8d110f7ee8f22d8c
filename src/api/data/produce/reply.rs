//! The second stage of a produce: waiting for its acknowledgements, and answering.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Poll};
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse,
};
use kring_runtime::clock;
use kring_wire::ids::{Offset, PartitionId};
use kring_wire::{BatchHeader, NamedTopic, ProduceResponseWriter, Refusal, RequestHead};
use uuid::Uuid;

use crate::api::data::leader_hint::leader_hint;
use crate::api::{Context, Fault, Reply};
use crate::metrics;
use crate::shard::{Charge, Outcome, Receipts, RefusedTopic, Reusable, Shard, Sleep, Timers};

const FIRST_VERSION_WITH_STORAGE_ERROR: i16 = 4;
const FIRST_VERSION_WITH_LEADER_HINTS: i16 = 10;
/// A produce that waits for followers looks this often whether others need its share of the budget.
const STALLED_MS: u64 = 50;

/// All that the reply needs, and nothing of the request's buffer.
#[derive(Default)]
pub(super) struct Answers {
    /// The topics' names, one after another.
    names: String,
    topics: Vec<Topic>,
    pub partitions: Vec<Answer>,
    /// For those of the partitions that were not refused, in their order.
    pub receipts: Receipts,
}

struct Topic {
    name_bytes: usize,
    id: Uuid,
    partitions: usize,
}

pub(super) struct Answer {
    pub topic: RefusedTopic,
    pub index: i32,
    pub refusal: Option<Box<Refusal>>,
}

pub struct PendingProduce {
    head: RequestHead,
    answers: Box<Answers>,
    wait: Wait,
    wants_reply: bool,
    throttle_ms: i32,
    dispatched: Instant,
    charge: Charge,
    /// Its records are written, and so take no memory any more.
    is_stalled: bool,
    /// What it still waited for then.
    unfinished_wait: Option<metrics::Wait>,
}

/// As in Kafka, a request's timeout is for the followers: the leader's own write is always awaited.
enum Wait {
    Unlimited,
    Until { deadline_ms: u64 },
    Timer { timer: Sleep, deadline_ms: u64 },
    OwnWrites { writes: LocalBoxFuture<'static, Option<metrics::Wait>>, deadline_ms: u64 },
    Over,
}

impl Reusable for Answers {
    fn empty(&mut self) -> usize {
        self.names.clear();
        self.topics.clear();
        self.partitions.clear();
        self.receipts.abandon();
        self.bytes()
    }
}

impl Answers {
    fn bytes(&self) -> usize {
        let per_partition = size_of::<Answer>() + Receipts::BYTES_PER_APPEND;
        self.names.capacity()
            + self.topics.capacity() * size_of::<Topic>()
            + self.partitions.capacity() * per_partition
    }

    pub fn add_topic(&mut self, NamedTopic { name, id }: &NamedTopic, partitions: usize) {
        self.names.push_str(name);
        self.topics.push(Topic { name_bytes: name.len(), id: *id, partitions });
    }

    /// Each partition, with its outcome unless that is still open.
    fn outcomes(&self) -> impl Iterator<Item = (&Answer, Option<Outcome>)> {
        let mut receipts = (0..).map(|place| self.receipts.outcome(place));
        self.partitions.iter().map(move |answer| match &answer.refusal {
            Some(refusal) => (answer, Some(Err((refusal.error, Offset::NONE)))),
            None => (answer, receipts.next().flatten()),
        })
    }
}

impl Answer {
    pub fn refuse(&mut self, context: &Context, batch: Option<BatchHeader>, refusal: Refusal) {
        let refusals = &context.caller.refusals;
        batch.inspect(|batch| refusals.note(self.topic, self.index, batch, refusal.error));
        self.refusal = Some(Box::new(refusal));
    }

    fn id(&self) -> Option<PartitionId> {
        let RefusedTopic::Id(topic) = self.topic else { return None };
        Some(PartitionId { topic, index: self.index })
    }

    fn count_failure(&self, shard: &Shard, error: ResponseError) {
        let topic = self.id().map(|id| id.topic).filter(|&id| shard.view().topic(id).is_ok());
        shard.meter.of_topic(topic).failed_appends += 1;
        shard.requests.count_error(super::API.key, error.code());
    }

    fn refused(&self, error: ResponseError, log_start: Offset) -> PartitionProduceResponse {
        let mut answer = PartitionProduceResponse::default()
            .with_index(self.index)
            .with_error_code(error.code())
            .with_base_offset(-1)
            .with_log_start_offset(log_start.0);
        if let Some(Refusal { message, record_errors, .. }) = self.refusal.as_deref() {
            let record_error = |(index, message): &(i32, String)| {
                BatchIndexAndErrorMessage::default()
                    .with_batch_index(*index)
                    .with_batch_index_error_message(Some(message.clone().into()))
            };
            answer.error_message = (!message.is_empty()).then(|| message.clone().into());
            answer.record_errors = record_errors.iter().map(record_error).collect();
        }
        answer
    }
}

impl PendingProduce {
    pub(super) fn new(
        head: RequestHead,
        answers: Box<Answers>,
        charge: Charge,
        (acks, timeout_ms): (i16, i32),
        throttle_ms: i32,
    ) -> Self {
        let wait = match (acks, timeout_ms.max(0) as u64) {
            (-1, timeout_ms) => Wait::Until {
                deadline_ms: Timers::now_ms() + timeout_ms + u64::from(timeout_ms > 0),
            },
            _ => Wait::Unlimited,
        };
        let (wants_reply, dispatched) = (acks != 0, clock::recent());
        Self {
            head,
            answers,
            wait,
            wants_reply,
            throttle_ms,
            dispatched,
            charge,
            is_stalled: false,
            unfinished_wait: None,
        }
    }

    pub fn charged_bytes(&self) -> usize {
        self.charge.bytes()
    }

    pub fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    /// Ready when it can be answered.
    pub fn poll(&mut self, shard: &Rc<Shard>, context: &mut task::Context<'_>) -> Poll<()> {
        while self.answers.receipts.poll(context).is_pending() {
            self.wait = match &mut self.wait {
                Wait::Unlimited => return Poll::Pending,
                &mut Wait::Until { deadline_ms } => {
                    let look_ms =
                        if self.is_stalled { u64::MAX } else { Timers::now_ms() + STALLED_MS };
                    let timer = shard.timers.sleep_until(look_ms.min(deadline_ms));
                    Wait::Timer { timer, deadline_ms }
                }
                &mut Wait::Timer { ref mut timer, deadline_ms } => {
                    task::ready!(Pin::new(timer).poll(context));
                    match Timers::now_ms() >= deadline_ms || shard.budget.is_tight() {
                        true => Wait::OwnWrites {
                            writes: self.own_writes(Rc::clone(shard)),
                            deadline_ms,
                        },
                        false => Wait::Until { deadline_ms },
                    }
                }
                &mut Wait::OwnWrites { ref mut writes, deadline_ms } => {
                    self.unfinished_wait = task::ready!(writes.poll_unpin(context));
                    self.charge.shrink_to(self.answers.bytes());
                    self.is_stalled = true;
                    if Timers::now_ms() >= deadline_ms {
                        Wait::Over
                    } else {
                        Wait::Until { deadline_ms }
                    }
                }
                Wait::Over => break,
            };
        }
        Poll::Ready(())
    }

    fn own_writes(&self, shard: Rc<Shard>) -> LocalBoxFuture<'static, Option<metrics::Wait>> {
        let open = self.answers.outcomes().filter(|(_, outcome)| outcome.is_none());
        let partitions =
            open.filter_map(|(answer, _)| Some(Ok((answer.id()?, self.dispatched)))).collect();
        Box::pin(async move {
            shard.post_appends();
            let waits = shard.with_partitions(partitions, |partition, dispatched| async move {
                let wait = partition.wait_so_far(dispatched);
                partition.written().await.map(|()| wait)
            });
            waits.await.into_iter().find_map(|wait| wait.ok()?)
        })
    }

    /// For a slow request: the partition that was last, or else the first, and what it waited for.
    #[cold]
    pub fn cause(&self) -> (Option<PartitionId>, Option<metrics::Wait>) {
        if let Some((open, _)) = self.answers.outcomes().find(|(_, outcome)| outcome.is_none()) {
            return (open.id(), self.unfinished_wait);
        }
        let (place, wait) = self.answers.receipts.wait().unzip();
        let mut appended = self.answers.partitions.iter().filter(|it| it.refusal.is_none());
        (appended.nth(place.unwrap_or(0)).and_then(Answer::id), wait)
    }

    /// What has no outcome yet has timed out.
    pub fn finish(self, shard: &Shard, listener: &str, reply: &mut Reply) -> Result<(), Fault> {
        shard.meter.time_produce(clock::recent() - self.dispatched);
        let outcome = match self.wants_reply {
            true => self.write(shard, listener, reply),
            false => self.check_unanswered(shard),
        };
        shard.spares.give_back(self.answers);
        outcome
    }

    /// Closing the connection is the only way to make such a producer refresh its metadata.
    fn check_unanswered(&self, shard: &Shard) -> Result<(), Fault> {
        let mut fault = Ok(());
        for (answer, outcome) in self.answers.outcomes() {
            if let Some(Err((error, _))) = outcome {
                answer.count_failure(shard, error);
                fault = fault.and(Err(Fault::Unacknowledged(error)));
            }
        }
        fault
    }

    fn write(&self, shard: &Shard, listener: &str, reply: &mut Reply) -> Result<(), Fault> {
        let Answers { names, topics, .. } = &*self.answers;
        let (mut names, mut outcomes, mut endpoints) =
            (&names[..], self.answers.outcomes(), Vec::new());
        let mut writer = ProduceResponseWriter::begin(&mut reply.framing, self.head, topics.len())?;
        for &Topic { name_bytes, id, partitions } in topics {
            let name;
            (name, names) = names.split_at(name_bytes);
            writer.begin_topic(name, id, partitions)?;
            for (answer, outcome) in outcomes.by_ref().take(partitions) {
                match outcome.unwrap_or(Err((ResponseError::RequestTimedOut, Offset::NONE))) {
                    Ok(appended) => writer.appended(answer.index, appended)?,
                    Err(refusal) => writer.refused(&self.refuse(
                        shard,
                        listener,
                        answer,
                        refusal,
                        &mut endpoints,
                    ))?,
                }
            }
            writer.end_topic();
        }
        Ok(writer.finish(self.throttle_ms, &endpoints)?)
    }

    #[cold]
    fn refuse(
        &self,
        shard: &Shard,
        listener: &str,
        answer: &Answer,
        (mut error, log_start): (ResponseError, Offset),
        endpoints: &mut Vec<NodeEndpoint>,
    ) -> PartitionProduceResponse {
        let version = self.head.version;
        if error == ResponseError::KafkaStorageError && version < FIRST_VERSION_WITH_STORAGE_ERROR {
            error = ResponseError::NotLeaderOrFollower;
        }
        answer.count_failure(shard, error);
        let refused = answer.refused(error, log_start);
        let id = answer.id().filter(|_| version >= FIRST_VERSION_WITH_LEADER_HINTS);
        let Some(hint) = id.and_then(|id| leader_hint(shard, listener, id, error)) else {
            return refused;
        };
        if endpoints.iter().all(|endpoint| endpoint.node_id != hint.leader) {
            let endpoint = NodeEndpoint::default().with_node_id(hint.leader).with_rack(hint.rack);
            endpoints.push(endpoint.with_host(hint.host).with_port(hint.port));
        }
        let leader = LeaderIdAndEpoch::default().with_leader_id(hint.leader);
        refused.with_current_leader(leader.with_leader_epoch(hint.epoch))
    }
}
