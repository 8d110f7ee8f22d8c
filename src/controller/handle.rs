//! The shards' way to the control plane. Nothing here needs tokio's runtime.

use std::cell::Cell;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kring_config::Config;
use kring_rules::controller::{Input, Timing};
use kring_rules::link::{
    BrokerIdentity, BrokerToken, Call, Command, ConditionReport, DeletedAcls, Incarnation,
    NewTopic, Outcome, Overview, QuorumRequest, Refusal, Reply, Request,
};
use kring_rules::metadata::{AclFilter, ClusterSecret, Operation, Overrides};
use kring_rules::replication::{IsrAnswer, IsrProposal, StreamRequest};
use kring_rules::{groups, share, transactions};
use kring_runtime::clock;
use kring_wire::ids::{BrokerEpoch, ClusterId, ControllerEpoch, PartitionId, ProducerId, TopicId};
use tokio::sync::{mpsc, oneshot, watch};
use tracing::warn;

use super::contacts::Contacts;
use crate::link;
use crate::store::quorum::QuorumCall;

/// Senders wait when this many messages are queued.
pub(super) const QUEUE_LENGTH: usize = 1024;
/// For what a client needs in passing, and asks for again.
const SHORT_TIMEOUT: Duration = Duration::from_secs(5);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// For the controller, while this broker is it.
pub(super) enum Envelope {
    Request { seen: ControllerEpoch, request: Request, reply: oneshot::Sender<Reply> },
    Event(Input),
}

/// A request to take to the controller, wherever it is. `None` answers that the time ran out.
pub(super) struct PendingRequest {
    pub request: Request,
    pub time_limit: Duration,
    pub reply: oneshot::Sender<Option<Reply>>,
}

pub(super) type Proposal = (IsrProposal, oneshot::Sender<IsrAnswer>);

/// The control thread's ends of a handle's queues.
pub(super) struct Queues {
    pub requests: mpsc::Receiver<PendingRequest>,
    pub proposals: mpsc::Receiver<Proposal>,
    /// Holds each local partition at most once, since a log fails once.
    pub failures: mpsc::UnboundedReceiver<Vec<PartitionId>>,
}

#[derive(Clone)]
pub struct ControlHandle(Arc<Shared>);

/// What a node's broker and its controller have in common.
pub struct Process {
    pub incarnation: Incarnation,
    /// A controller listens before it knows them, since it takes the quorum to find out.
    cluster: OnceLock<(ClusterId, ClusterSecret)>,
    contacts: Contacts,
    controller: watch::Sender<Option<mpsc::Sender<Envelope>>>,
}

impl Process {
    pub fn new(config: &Config) -> Arc<Self> {
        Arc::new(Self {
            incarnation: Incarnation::new_v4(),
            cluster: OnceLock::new(),
            contacts: Contacts::new(Timing::of(config).silence),
            controller: watch::Sender::new(None),
        })
    }
}

struct Shared {
    config: Arc<Config>,
    process: Arc<Process>,
    voter: Option<mpsc::Sender<QuorumCall>>,
    requests: mpsc::Sender<PendingRequest>,
    proposals: mpsc::Sender<Proposal>,
    failures: mpsc::UnboundedSender<Vec<PartitionId>>,
    producer_ids: tokio::sync::Mutex<Range<i64>>,
    warned_at: Mutex<Option<Instant>>,
}

impl ControlHandle {
    pub(super) fn new(
        config: Arc<Config>,
        process: Arc<Process>,
        voter: Option<mpsc::Sender<QuorumCall>>,
    ) -> (Self, Queues) {
        let (requests, request_queue) = mpsc::channel(QUEUE_LENGTH);
        let (proposals, proposal_queue) = mpsc::channel(QUEUE_LENGTH);
        let (failures, failure_queue) = mpsc::unbounded_channel();
        let shared = Shared {
            config,
            process,
            voter,
            requests,
            proposals,
            failures,
            producer_ids: tokio::sync::Mutex::new(0..0),
            warned_at: Mutex::new(None),
        };
        let queues =
            Queues { requests: request_queue, proposals: proposal_queue, failures: failure_queue };
        (Self(Arc::new(shared)), queues)
    }

    /// One outcome for each command, given once this broker serves under the result.
    pub async fn administer(
        &self,
        commands: Vec<Command>,
        validate_only: bool,
        time_limit: Duration,
    ) -> Vec<Outcome> {
        let count = commands.len();
        if count == 0 {
            return Vec::new();
        }
        let refusal = match self.send(Request::Admin { commands, validate_only }, time_limit).await
        {
            Some(Reply::Admin { outcomes, .. }) if outcomes.len() == count => return outcomes,
            other => refusal_for(other.as_ref()),
        };
        vec![Err(refusal); count]
    }

    /// Returns once this broker serves without the rules.
    pub async fn delete_acls(&self, filters: Vec<AclFilter>, time_limit: Duration) -> DeletedAcls {
        match self.send(Request::DeleteAcls(filters), time_limit).await {
            Some(Reply::AclsDeleted { outcome, .. }) => outcome,
            other => Err(refusal_for(other.as_ref())),
        }
    }

    /// Succeeds if the topic exists afterwards. Whether it may be created is the caller's matter.
    pub async fn create_automatically(&self, name: &str) -> Result<(), ResponseError> {
        let command = Command::CreateTopic(automatic_topic(&self.0.config, name));
        let Some(Err(refusal)) = self.administer(vec![command], false, SHORT_TIMEOUT).await.pop()
        else {
            return Ok(());
        };
        match refusal.error() {
            ResponseError::TopicAlreadyExists => Ok(()),
            error @ ResponseError::InvalidTopicException => Err(error),
            error => {
                if self.may_warn() {
                    let setting = replication_factor_setting(name);
                    warn!(topic = ?name, setting, "cannot create a topic on demand: {refusal}");
                }
                Err(error)
            }
        }
    }

    /// An id that no other producer of this cluster has had.
    pub async fn next_producer_id(&self) -> Result<ProducerId, ResponseError> {
        let mut block = self.stocked_producer_ids().await;
        block.next().map(ProducerId).ok_or(ResponseError::CoordinatorLoadInProgress)
    }

    /// Returns once this broker serves under every image that others may have, or after `time_limit`.
    pub async fn catch_up(&self, time_limit: Duration) {
        self.send(Request::LatestVersion, time_limit).await;
    }

    /// Waits for as long as it takes a controller to answer.
    pub async fn propose_isr(&self, proposal: IsrProposal) -> IsrAnswer {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.proposals.send((proposal, reply)).await;
        // With the control plane gone, the proposal has to stay pending.
        answer.await.unwrap_or(IsrAnswer::Superseded)
    }

    /// `None` if no controller answers in time.
    pub async fn overview(&self, time_limit: Duration) -> Option<Overview> {
        match self.send(Request::Overview, time_limit).await? {
            Reply::Overview(overview) => Some(*overview),
            _ => None,
        }
    }

    pub async fn ask_quorum(&self, request: QuorumRequest, time_limit: Duration) -> Option<Reply> {
        self.send(Request::Quorum(request), time_limit).await
    }

    /// Takes this broker's replicas out of service until it restarts.
    pub fn replicas_failed(&self, partitions: Vec<PartitionId>) {
        let _ = self.0.failures.send(partitions);
    }

    /// Returns once this broker serves under the answer, or has waited long enough to ask again.
    pub async fn report_condition(&self, report: ConditionReport) {
        self.send(Request::Condition(report), SHORT_TIMEOUT).await;
    }

    /// Answers a link frame without its length prefix. `None` asks to close the connection.
    /// `caller` is the broker that the connection has shown itself to be, and `stream` is set if the
    /// connection is to become one.
    pub async fn serve_link(
        &self,
        listener: &str,
        caller: &Cell<Option<BrokerIdentity>>,
        stream: &Cell<Option<StreamRequest>>,
        frame: Bytes,
        may: impl Fn(Operation) -> bool,
    ) -> Option<Bytes> {
        let config = &self.0.config;
        let is_peer = config.is_clustered() && listener == config.inter_broker_listener_name;
        let (cluster, secret) = self.0.process.cluster.get().map(|it| (it.0, &it.1)).unzip();
        match link::bulk_of(&frame)? {
            link::Bulk::ForController if caller.get().is_none() => return None,
            link::Bulk::Plan { correlation } if !may(Operation::Alter) => {
                return link::encode_reply(correlation, &Reply::Denied(Operation::Alter));
            }
            link::Bulk::ForQuorum { correlation } if !may(Operation::ClusterAction) => {
                return link::encode_reply(correlation, &Reply::Denied(Operation::ClusterAction));
            }
            _ => {}
        }
        let (correlation, call) = link::decode_request(&frame)?;
        let (needed, is_allowed) = (call.needs(), may(call.needs()));
        let reply = match call {
            Call::Operator(_) | Call::Quorum(_) if !is_allowed => Reply::Denied(needed),
            Call::Operator(request) if request.is_for_operators() => {
                self.send(request, SHORT_TIMEOUT).await.unwrap_or(Reply::Unavailable)
            }
            Call::Operator(_) => return None,
            _ if !is_peer || !is_allowed => return None,
            Call::Quorum(question) => {
                let (reply, answer) = oneshot::channel();
                self.0.voter.as_ref()?.send((question, reply)).await.ok()?;
                Reply::Quorum(answer.await.ok()?)
            }
            Call::Identify => Reply::Identity(self.incarnation()),
            Call::Authenticate(token) if Some(token.cluster) != cluster => return None,
            Call::Authenticate(token) => {
                caller.set(token.verify(secret?));
                caller.get().map_or(Reply::Denied(needed), |_| Reply::Authenticated)
            }
            Call::Controller { .. } | Call::Replicate(_) if caller.get().is_none() => return None,
            Call::Replicate(request) => {
                stream.set(Some(request));
                Reply::Replicating
            }
            Call::Controller { cluster: named, .. } if Some(named) != cluster => return None,
            Call::Controller { seen, request, .. } => self.ask_own_controller(seen, request).await,
        };
        link::encode_reply(correlation, &reply)
    }

    /// What this process shows to other brokers.
    pub fn token(&self, epoch: BrokerEpoch) -> BrokerToken {
        let identity = BrokerIdentity { broker: self.0.config.node_id, epoch };
        BrokerToken::new(self.secret(), self.cluster(), identity)
    }

    pub fn contacts(&self) -> &Contacts {
        &self.0.process.contacts
    }

    /// Call it once the store has been opened, and before anything that needs these.
    pub(super) fn enter(&self, cluster: ClusterId, secret: ClusterSecret) {
        self.0.process.cluster.get_or_init(|| (cluster, secret));
    }

    fn entered(&self) -> &(ClusterId, ClusterSecret) {
        self.0.process.cluster.get().expect("the store has been opened")
    }

    pub(super) fn secret(&self) -> &ClusterSecret {
        &self.entered().1
    }

    pub(super) fn cluster(&self) -> ClusterId {
        self.entered().0
    }

    pub(super) fn incarnation(&self) -> Incarnation {
        self.0.process.incarnation
    }

    /// Directs requests to a new term, until the receiver is dropped.
    pub(super) fn open_inbox(&self) -> (mpsc::Sender<Envelope>, mpsc::Receiver<Envelope>) {
        let (sender, receiver) = mpsc::channel(QUEUE_LENGTH);
        self.0.process.controller.send_replace(Some(sender.clone()));
        (sender, receiver)
    }

    pub(super) async fn ask_own_controller(
        &self,
        seen: ControllerEpoch,
        request: Request,
    ) -> Reply {
        let Some(inbox) = self.0.process.controller.borrow().clone() else {
            return Reply::NotController;
        };
        let (reply, answer) = oneshot::channel();
        let _ = inbox.send(Envelope::Request { seen, request, reply }).await;
        answer.await.unwrap_or(Reply::NotController)
    }

    /// The block is empty only if no controller answered.
    pub(super) async fn stocked_producer_ids(&self) -> tokio::sync::MutexGuard<'_, Range<i64>> {
        // Time spent behind other callers counts, or the last of a long queue would wait for all.
        let deadline = clock::now() + SHORT_TIMEOUT;
        let mut block = self.0.producer_ids.lock().await;
        if block.is_empty() {
            let request = Request::ProducerIds { broker: self.0.config.node_id };
            let time_limit = deadline.saturating_duration_since(clock::now());
            if let Some(Reply::ProducerIds { first, count, .. }) =
                self.send(request, time_limit).await
            {
                *block = first.0..first.0.saturating_add(count);
            }
        }
        block
    }

    async fn send(&self, request: Request, time_limit: Duration) -> Option<Reply> {
        let (reply, answer) = oneshot::channel();
        self.0.requests.send(PendingRequest { request, time_limit, reply }).await.ok()?;
        answer.await.ok()?
    }

    /// Clients ask again many times a second.
    fn may_warn(&self) -> bool {
        let mut warned_at = self.0.warned_at.lock().unwrap_or_else(PoisonError::into_inner);
        let due = warned_at.is_none_or(|then| clock::since(then) >= WARNING_INTERVAL);
        if due {
            *warned_at = Some(clock::now());
        }
        due
    }
}

fn refusal_for(unexpected: Option<&Reply>) -> Refusal {
    match unexpected {
        Some(_) => Refusal::new(ResponseError::InvalidRequest, "The request is too large."),
        None => Refusal::new(
            ResponseError::RequestTimedOut,
            "No controller confirmed the change in time; it may still take effect.",
        ),
    }
}

fn automatic_topic(config: &Config, name: &str) -> NewTopic {
    let (partitions, replication_factor, settings) = match name {
        groups::TOPIC => (
            config.offsets_topic_num_partitions,
            config.offsets_topic_replication_factor,
            vec![
                ("cleanup.policy", "compact".into()),
                ("compression.type", "producer".into()),
                ("segment.bytes", config.offsets_topic_segment_bytes.to_string()),
            ],
        ),
        transactions::TOPIC => (
            config.transaction_state_log_num_partitions,
            config.transaction_state_log_replication_factor,
            vec![
                ("cleanup.policy", "compact".into()),
                ("compression.type", "uncompressed".into()),
                ("min.insync.replicas", config.transaction_state_log_min_isr.to_string()),
                ("segment.bytes", config.transaction_state_log_segment_bytes.to_string()),
                ("unclean.leader.election.enable", "false".into()),
            ],
        ),
        share::TOPIC => (
            config.share_coordinator_state_topic_num_partitions,
            config.share_coordinator_state_topic_replication_factor,
            vec![
                ("cleanup.policy", "delete".into()),
                ("compression.type", "producer".into()),
                ("min.insync.replicas", config.share_coordinator_state_topic_min_isr.to_string()),
                ("retention.bytes", "-1".into()),
                ("retention.ms", "-1".into()),
                ("segment.bytes", config.share_coordinator_state_topic_segment_bytes.to_string()),
            ],
        ),
        _ => (config.num_partitions, config.default_replication_factor as i16, Vec::new()),
    };
    let overrides: Overrides = settings.into_iter().map(|(key, it)| (key.into(), it)).collect();
    let (id, name) = (TopicId::random(), name.into());
    NewTopic { id, name, partitions, replication_factor, assignments: Vec::new(), overrides }
}

fn replication_factor_setting(topic: &str) -> &'static str {
    match topic {
        groups::TOPIC => "offsets.topic.replication.factor",
        transactions::TOPIC => "transaction.state.log.replication.factor",
        share::TOPIC => "share.coordinator.state.topic.replication.factor",
        _ => "default.replication.factor",
    }
}
