//! Carries openraft's messages to the other voters, and theirs to it.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kring_config::{Config, MAX_VOTERS};
use kring_runtime::control::run_blocking;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use tokio::sync::{Semaphore, SemaphorePermit};
use tracing::info;
use uuid::Uuid;

use super::messages::{self, Answer, Line, Question, RaftMessage};
use super::raft::{Raft, Snapshot, SnapshotMeta, Timing, Types, Vote, VoterKey, VoterNode};
use super::state::State;
use super::storage::Storage;

const SNAPSHOT_PART_BYTES: usize = if cfg!(simulation) { 4 << 10 } else { 1 << 20 };
/// Several times the state of the largest cluster.
const MAX_SNAPSHOT_BYTES: usize = 1 << 30;
/// For the last part, after which the follower decodes and syncs them all.
const INSTALL_TIMEOUTS: u32 = 10;
/// Others keep sending while this voter's disk is full or stalled. One from each fits.
const MAX_WAITING_WRITES: usize = MAX_VOTERS + 1;

type Transferred = (Vote, SnapshotMeta, Arc<State>);

pub struct Peers {
    pub config: Arc<Config>,
    pub storage: Rc<Storage>,
}

pub struct Peer {
    storage: Rc<Storage>,
    key: VoterKey,
    line: Line,
    timeout: Duration,
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    async fn new_client(&mut self, key: VoterKey, node: &VoterNode) -> Peer {
        let line = Line::new(&self.config, messages::endpoint_of(&self.config, key.id, node));
        let timeout = Timing::of(&self.config).timeout;
        Peer { storage: Rc::clone(&self.storage), key, line, timeout }
    }
}

impl Peer {
    /// `read` gives nothing for an answer of another kind.
    async fn send<T>(
        &mut self,
        message: RaftMessage,
        timeouts: u32,
        read: impl FnOnce(Answer) -> Option<T>,
    ) -> Result<T, Unreachable<Types>> {
        let quorum = self.storage.machine.state().map(|state| state.quorum).unwrap_or_default();
        let question = Question::Raft { quorum, to: self.key, message };
        let answer = self.line.ask(&question, self.timeout * timeouts).await;
        let answer = answer.map_err(|error| Unreachable::new(&error))?;
        read(answer).ok_or_else(|| Unreachable::new(&io::Error::other("it is not that voter")))
    }

    async fn ask_for_vote(
        &mut self,
        request: RaftMessage,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let read =
            |answer| if let Answer::Voted(response) = answer { Some(response) } else { None };
        Ok(self.send(request, 1, read).await?)
    }

    async fn send_snapshot(&mut self, snapshot: Transferred) -> Result<Vote, Unreachable<Types>> {
        let mut rest = run_blocking(move || messages::encode(&snapshot)).await;
        let (transfer, length) = (Uuid::new_v4(), rest.len());
        loop {
            let offset = length - rest.len();
            let bytes = rest.split_to(rest.len().min(SNAPSHOT_PART_BYTES));
            let part =
                RaftMessage::SnapshotPart { transfer, offset, bytes, is_last: rest.is_empty() };
            if rest.is_empty() {
                let read = |answer| if let Answer::Vote(vote) = answer { Some(vote) } else { None };
                return self.send(part, INSTALL_TIMEOUTS, read).await;
            }
            self.send(part, 1, is_done).await?;
        }
    }
}

fn is_done(answer: Answer) -> Option<()> {
    matches!(answer, Answer::Done).then_some(())
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Arc<State>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let read = |answer| match answer {
            Answer::Appended(last) => Some(Ok(last)),
            Answer::Conflict(log_id) => Some(Err(AppendError::Conflict { log_id, hint: None })),
            Answer::Vote(vote) => Some(Err(AppendError::HigherVote(vote))),
            _ => None,
        };
        Ok(self.send(RaftMessage::Append(request), 1, read).await?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(RaftMessage::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(RaftMessage::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        Ok(Ok(self.send(RaftMessage::Transfer(request), 1, is_done).await?))
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        Snapshot { meta, snapshot }: Snapshot,
        cancelled: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            biased;
            closed = cancelled => Err(closed.into()),
            vote = self.send_snapshot((vote, meta, snapshot)) => Ok(SnapshotResponse::new(vote?)),
        }
    }
}

/// The receiving side. It keeps the parts of the latest snapshot only.
pub struct Receiver {
    writes: Semaphore,
    parts: RefCell<(Uuid, Vec<u8>)>,
}

impl Default for Receiver {
    fn default() -> Self {
        Self { writes: Semaphore::new(MAX_WAITING_WRITES), parts: RefCell::default() }
    }
}

impl Receiver {
    pub async fn receive(&self, raft: &Raft, message: RaftMessage) -> Option<Answer> {
        let _permit = self.admit()?;
        Some(match message {
            RaftMessage::Append(request) => match raft.append_entries(request).await.ok()? {
                Ok(last) => Answer::Appended(last),
                Err(AppendError::Conflict { log_id, .. }) => Answer::Conflict(log_id),
                Err(AppendError::HigherVote(vote)) => Answer::Vote(vote),
            },
            RaftMessage::Vote(request) => Answer::Voted(raft.vote(request).await.ok()?),
            RaftMessage::PreVote(request) => Answer::Voted(raft.pre_vote(request).await.ok()?),
            RaftMessage::Transfer(request) => {
                raft.handle_transfer_leader(request).await.ok()?.ok().map(|()| Answer::Done)?
            }
            RaftMessage::SnapshotPart { transfer, offset, bytes, is_last } => {
                self.add_part(transfer, offset, &bytes)?;
                if !is_last {
                    return Some(Answer::Done);
                }
                let (_, whole) = self.parts.take();
                let decode = move || postcard::from_bytes::<Transferred>(&whole).ok();
                let (vote, meta, snapshot) = run_blocking(decode).await?;
                info!(index = meta.last_log_id?.index, "this voter has been sent a snapshot");
                let response = raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await;
                Answer::Vote(response.ok()?.vote)
            }
        })
    }

    fn admit(&self) -> Option<SemaphorePermit<'_>> {
        self.writes.try_acquire().ok()
    }

    fn add_part(&self, transfer: Uuid, offset: usize, bytes: &[u8]) -> Option<()> {
        let mut parts = self.parts.borrow_mut();
        if offset == 0 {
            *parts = (transfer, Vec::new());
        }
        let fits = (transfer, offset) == (parts.0, parts.1.len());
        (fits && offset + bytes.len() <= MAX_SNAPSHOT_BYTES).then(|| parts.1.extend(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_few_messages_wait_at_once() {
        let receiver = Receiver::default();
        let mut waiting: Vec<_> = (0..100).filter_map(|_| receiver.admit()).collect();
        assert_eq!(waiting.len(), 16);
        waiting.pop();
        assert!(receiver.admit().is_some());
    }

    #[test]
    fn a_part_is_refused_out_of_turn_and_past_the_limit() {
        let (receiver, transfer) = (Receiver::default(), Uuid::new_v4());
        assert!(receiver.add_part(transfer, 0, b"ab").is_some());
        assert!(receiver.add_part(transfer, 3, b"d").is_none());
        assert!(receiver.add_part(Uuid::new_v4(), 2, b"c").is_none());
        assert!(receiver.add_part(transfer, 2, b"c").is_some());

        receiver.parts.replace((transfer, vec![0; MAX_SNAPSHOT_BYTES]));
        assert!(receiver.add_part(transfer, MAX_SNAPSHOT_BYTES, b"x").is_none());
    }
}
