//! One controller's part in the quorum: it runs openraft, and answers the other nodes.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::future::pending;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kring_config::Config;
use kring_rules::metadata::Endpoint;
use kring_runtime::clock;
use kring_runtime::control::{sleep, timeout};
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, ReadPolicy, ServerState};
use tokio::sync::{Mutex, OnceCell, mpsc, oneshot, watch};
use tracing::info;

use super::figures::QuorumFigures;
use super::file::FrameFile;
use super::founding::Founding;
use super::machine::{Machine, Observer};
use super::messages::{self, Answer, Opening, Presence, Question, Status, View};
use super::peers::{Peers, Receiver};
use super::raft::{Handle, Metrics, Raft, Timing, VoterKey, VoterNode};
use super::sessions::Sessions;
use super::state::{Command, Payload};
use super::storage::Storage;
use crate::store::{ExpectedCluster, StoreError};

/// A question from the controller listener, and where its answer goes.
pub type QuorumCall = (Bytes, oneshot::Sender<Bytes>);

pub struct VoterSettings {
    pub config: Arc<Config>,
    pub directory: PathBuf,
    pub node: VoterNode,
    /// Where a standalone broker's store may be.
    pub log_directories: Vec<PathBuf>,
    pub expected: ExpectedCluster,
    pub observer: Option<Observer>,
}

pub struct Voter {
    pub(super) config: Arc<Config>,
    pub(super) timing: Timing,
    pub(super) key: VoterKey,
    pub(super) node: VoterNode,
    pub(super) storage: Rc<Storage>,
    pub(super) founding: Founding,
    /// An empty store starts it only when it has founded a quorum, or is called by one.
    pub(super) raft: OnceCell<Raft>,
    pub(super) sessions: RefCell<Sessions>,
    /// Held while the voters are being changed.
    pub(super) reconfiguration: Mutex<()>,
    /// The last term whose leader this voter has tried to depose.
    pub(super) deposed_term: Cell<Option<u64>>,
    /// When a voter that has a store last called.
    pub(super) called_at: Cell<Option<Instant>>,
    /// The way back into its quorum, for an empty voter whose settings name no other.
    pub(super) first_caller: watch::Sender<Option<Endpoint>>,
    figures: watch::Sender<QuorumFigures>,
    receiver: Receiver,
    file: Cell<Option<FrameFile>>,
}

impl Voter {
    pub fn open(settings: VoterSettings) -> Result<Self, StoreError> {
        let (storage, file) = Storage::open(&settings.directory, settings.observer.clone())?;
        if let Some(state) = storage.machine.state() {
            settings.expected.check(&storage.path.display(), state.image.cluster_id)?;
        }
        let founding = Founding::prepare(&settings, &storage)?;
        let VoterSettings { config, node, .. } = settings;
        let key = VoterKey { id: config.node_id, store: storage.contents.borrow().store };
        let timing = Timing::of(&config);
        Ok(Self {
            config,
            timing,
            key,
            node,
            storage: Rc::new(storage),
            founding,
            raft: OnceCell::new(),
            sessions: RefCell::new(Sessions::new(timing)),
            reconfiguration: Mutex::new(()),
            deposed_term: Cell::new(None),
            called_at: Cell::new(None),
            first_caller: watch::Sender::default(),
            figures: watch::Sender::default(),
            receiver: Receiver::default(),
            file: Cell::new(Some(file)),
        })
    }

    /// Only nodes that may call a voter learn it.
    pub fn salt_seed(&self) -> String {
        self.key.store.to_string()
    }

    /// They are at most a heartbeat old.
    pub fn figures(&self) -> watch::Receiver<QuorumFigures> {
        self.figures.subscribe()
    }

    /// Ends only with a failure, after which the node must stop.
    pub async fn run(&self, calls: mpsc::Receiver<QuorumCall>) -> StoreError {
        let file = self.file.take().expect("a voter runs once");
        tokio::select! {
            biased;
            error = self.storage.write_behind(file) => error,
            Err(error) = self.follow_raft() => error,
            Err(error) = self.found_if_due() => error,
            never = self.serve(calls) => match never {},
            never = self.keep_time() => match never {},
            never = self.tend_voters() => match never {},
        }
    }

    pub(super) fn machine(&self) -> &Machine {
        &self.storage.machine
    }

    /// Signals what may change the [view](Self::view) or the claims.
    pub(super) fn changes(&self) -> watch::Receiver<()> {
        self.machine().changes.subscribe()
    }

    pub(super) async fn launch(&self) -> Result<Raft, StoreError> {
        let peers = Peers { config: Arc::clone(&self.config), storage: Rc::clone(&self.storage) };
        let (config, handle) = (self.timing.raft_config(), Handle(Rc::clone(&self.storage)));
        let raft = Raft::new(self.key, Arc::new(config), peers, handle.clone(), handle).await;
        self.machine().changes.send_replace(());
        raft.map_err(|error| self.failure(&error))
    }

    fn failure(&self, error: &dyn std::error::Error) -> StoreError {
        StoreError::Damaged {
            place: self.storage.path.display().to_string(),
            reason: error.to_string(),
        }
    }

    /// Passes on the changes of leader.
    async fn follow_raft(&self) -> Result<Infallible, StoreError> {
        _ = self.changes().wait_for(|()| self.machine().state().is_some()).await;
        let raft = self.raft.get_or_try_init(|| self.launch()).await?;
        let (mut metrics, mut logged) = (raft.server_metrics(), None);
        loop {
            let leader =
                self.metrics(|it| Some((it.current_leader?.id, it.current_term))).flatten();
            if let Some((leader, term)) = leader.filter(|_| leader != logged) {
                info!(%leader, term, "the quorum has a leader");
                logged = Some((leader, term));
            }
            self.machine().changes.send_replace(());
            if metrics.changed().await.is_err() {
                let state = raft.metrics().borrow_watched().running_state.clone();
                return Err(self.failure(&state.err().unwrap_or(openraft::errors::Fatal::Stopped)));
            }
        }
    }

    async fn keep_time(&self) -> Infallible {
        loop {
            sleep(self.timing.heartbeat).await;
            self.metrics(|metrics| self.sessions.borrow_mut().tick(metrics));
            self.metrics(|metrics| self.figures.send_replace(QuorumFigures::of(metrics)));
            if self.storage.bytes_since_snapshot.get() >= self.config.metadata_snapshot_bytes
                && let Some(raft) = self.raft.get()
            {
                _ = raft.trigger().snapshot().await;
            }
        }
    }

    pub(super) fn metrics<T>(&self, read: impl FnOnce(&Metrics) -> T) -> Option<T> {
        Some(read(&self.raft.get()?.metrics().borrow_watched()))
    }

    /// The term in which this voter leads, as far as it knows.
    pub(super) fn leading_term(&self) -> Option<u64> {
        self.metrics(|it| (it.state == ServerState::Leader).then_some(it.current_term))?
    }

    /// Whether it leads, and a majority has answered lately.
    pub(super) fn has_majority(&self) -> bool {
        let is_heard = |metrics: &Metrics| {
            metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < self.timing.lease)
                || metrics.membership_config.voter_ids().eq([self.key])
        };
        self.leading_term().is_some() && self.metrics(is_heard) == Some(true)
    }

    /// Says whether the command took effect. Nothing means that it may or may not.
    pub(super) async fn propose(&self, command: &Command) -> Option<bool> {
        Some(self.raft.get()?.client_write(Payload::of(command)).await.ok()?.data)
    }

    pub(super) fn view(&self) -> Option<View> {
        let (state, applied, leads) =
            (self.machine().state()?, self.machine().applied(), self.leading_term());
        let mut election = state.election.clone();
        let is_succeeded =
            |it: &Metrics| it.current_leader.is_some() && it.current_term > election.term;
        election.controller.take_if(|(controller, _)| match *controller == self.key.id {
            true => leads != Some(election.term),
            false => self.metrics(is_succeeded) == Some(true),
        });
        let membership = &applied.last_membership;
        let node_of = |key| Some((key, membership.get_node(&key)?.clone()));
        let voters = membership.voter_ids().filter_map(node_of).collect();
        let voters = (membership.log_id().map_or(0, |id| id.index), voters);
        Some(View {
            cluster: state.image.cluster_id,
            quorum: state.quorum,
            election,
            voters,
            leads,
        })
    }

    pub(super) fn status(&self) -> Status {
        let (founding, vote) = (&self.founding, self.storage.contents.borrow().vote);
        Status {
            key: self.key,
            node: self.node.clone(),
            vote,
            last_log_id: self.storage.last_log_id().or(self
                .storage
                .contents
                .borrow()
                .snapshot_end()),
            founders: founding.founders(),
            cluster: founding.cluster(),
            has_seed: founding.has_seed(),
            has_used_directories: founding.has_used_directories(),
        }
    }

    /// Each connection has one call at a time, and only a few calls can wait without a time limit.
    async fn serve(&self, mut calls: mpsc::Receiver<QuorumCall>) -> Infallible {
        let answer = async |(question, reply): QuorumCall| {
            if let Ok(question) = postcard::from_bytes(&question) {
                _ = reply.send(messages::encode(&self.answer(question).await));
            }
        };
        let mut answering = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(call) = calls.recv() => answering.push(answer(call)),
                Some(()) = answering.next() => {}
                else => pending().await,
            }
        }
    }

    pub(super) async fn answer(&self, question: Question) -> Answer {
        let answer = match question {
            Question::Raft { quorum, to, message } => {
                self.called_at.set(Some(clock::now()));
                let is_own = self.machine().state().is_none_or(|state| state.quorum == quorum);
                match to == self.key && is_own {
                    true => self.receive(message).await,
                    false => None,
                }
            }
            Question::Status => Some(Answer::Status(self.status())),
            Question::Watch { presence, have } => self.watch(*presence, have).await,
            question => {
                timeout(self.timing.timeout, self.answer_as_leader(question)).await.ok().flatten()
            }
        };
        answer.unwrap_or(Answer::Unable)
    }

    async fn receive(&self, message: messages::RaftMessage) -> Option<Answer> {
        let raft = self.raft.get_or_try_init(|| self.launch()).await.ok()?;
        self.receiver.receive(raft, message).await
    }

    async fn watch(&self, presence: Presence, have: Option<View>) -> Option<Answer> {
        if let Some((key, node)) =
            presence.controller.as_ref().filter(|_| presence.quorum.is_some())
        {
            self.called_at.set(Some(clock::now()));
            if self.machine().state().is_none()
                && self.first_caller.borrow().is_none()
                && key.id != self.key.id
            {
                self.first_caller.send_replace(node.endpoints.first().cloned());
            }
        }
        if self.view().is_some_and(|view| presence.belongs_to(&view)) {
            self.sessions.borrow_mut().hear(presence);
        }
        _ = timeout(self.timing.watch, self.changes().wait_for(|()| self.view() != have)).await;
        let index = self.machine().applied().last_log_id?.index;
        Some(Answer::View(self.view()?, index))
    }

    async fn answer_as_leader(&self, question: Question) -> Option<Answer> {
        self.raft.get()?.ensure_linearizable(ReadPolicy::ReadIndex).await.ok()?;
        let command = {
            let state = self.machine().state()?;
            match question {
                Question::Open => {
                    return Some(Answer::Opening(Box::new(Opening {
                        view: self.view()?,
                        secret: state.secret.clone(),
                        history: (state.image.version.sequence, state.image.history.clone()),
                        brokers: state.image.brokers.clone(),
                    })));
                }
                Question::ReadClaim(id) => {
                    let owner =
                        state.claims.get(&id).and_then(|it| self.sessions.borrow().owner(id, it));
                    return Some(Answer::Claim { owner, version: state.claim_version(id) });
                }
                Question::Claim { id, .. } if !state.has_room_for(id) => return Some(Answer::Full),
                Question::Claim { id, version, claimant } => {
                    Command::Claim { id, version, claimant }
                }
                Question::Release { id, incarnation } => Command::Release { id, incarnation },
                Question::Raft { .. } | Question::Status | Question::Watch { .. } => return None,
            }
        };
        self.propose(&command).await.map(|_| Answer::Done)
    }
}

impl Presence {
    /// A node that knows nothing yet belongs to any.
    pub fn belongs_to(&self, view: &View) -> bool {
        self.cluster.is_none_or(|it| it == view.cluster)
            && self.quorum.is_none_or(|it| it == view.quorum)
    }
}
