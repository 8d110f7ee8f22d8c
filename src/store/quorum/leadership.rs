//! The leader as the controller: how it comes into office, writes, and leaves.

use std::cmp::Reverse;
use std::time::Duration;

use futures_util::future::join_all;
use kring_rules::metadata::{Batch, ControllerNode, Endpoint, Image};
use kring_runtime::control::{sleep, timeout};
use kring_wire::ids::{BrokerId, ControllerEpoch};
use openraft::raft::TransferLeaderRequest;
use tracing::info;

use super::messages::{self, Answer, Line, Question, Status};
use super::raft::{Metrics, Vote, VoterKey};
use super::state::Command;
use super::voter::Voter;
use crate::store::StoreError;

/// Time enough for an election, or for a voter that lives to answer.
const TURN: Duration = Duration::from_millis(200);
const RETRY_DELAY: Duration = Duration::from_millis(50);
const HANDOVER_TIMEOUT: Duration = Duration::from_millis(500);

impl Voter {
    /// Gives the new epoch if this voter leads, or can take over from the controller that was `seen`.
    pub(super) async fn campaign(
        &self,
        seen: ControllerNode,
        link: Endpoint,
    ) -> Option<ControllerEpoch> {
        if let Some(controller) = seen.elected {
            self.depose(controller).await;
        }
        let mut changes = self.changes();
        let is_decided = |(): &()| {
            self.leading_term().is_some()
                || self.view().is_some_and(|it| it.election.epoch > seen.epoch)
        };
        _ = timeout(TURN, changes.wait_for(is_decided)).await;
        let epoch = seen.epoch.next();
        let command = Command::Elect { epoch, controller: (self.key.id, link) };
        let is_elected = self.leading_term().is_some()
            && timeout(self.timing.timeout, self.propose(&command)).await == Ok(Some(true));
        if !is_elected {
            sleep(RETRY_DELAY).await;
        }
        is_elected.then_some(epoch)
    }

    /// Calls an election before Raft's timers would, as if the leader had handed over. That only
    /// ends its lease early, on which nothing here relies: every read asks a majority.
    async fn depose(&self, controller: BrokerId) -> Option<()> {
        let (vote, voters) = self.metrics(|it| (it.vote, it.membership_config.clone()))?;
        let (leader, term) = (vote.leader_id.voted_for, vote.leader_id.term);
        let is_due = vote.committed && leader.id == controller && leader != self.key;
        (is_due && voters.voter_ids().any(|it| it == self.key)).then_some(())?;
        // A failed attempt has raised the term, and more would keep a live leader from its work.
        (self.deposed_term.get() != Some(term)).then_some(())?;

        let ask = async |key: VoterKey| {
            let endpoint = messages::endpoint_of(&self.config, key.id, voters.get_node(&key)?);
            match Line::new(&self.config, endpoint).ask(&Question::Status, TURN).await {
                Ok(Answer::Status(status)) if status.key == key => Some(status),
                _ => None,
            }
        };
        let others = voters.voter_ids().filter(|key| ![leader, self.key].contains(key));
        let others: Vec<_> = join_all(others.map(ask)).await.into_iter().flatten().collect();
        let has_majority = 2 * (others.len() + 1) > voters.voter_ids().count();
        (has_majority && others.iter().all(|other| other.vote == Some(vote))).then_some(())?;

        // The longest log goes first, since a shorter one would not win.
        let rank = |status: &Status| (status.last_log_id, Reverse(status.key.id));
        let ahead = others.iter().filter(|other| rank(other) > rank(&self.status())).count();
        let mut changes = self.changes();
        let has_changed = changes.wait_for(|()| self.vote() != Some(vote));
        timeout(TURN * ahead as u32, has_changed).await.err()?;
        self.deposed_term.set(Some(term));
        info!(%controller, "the quorum's leader seems to be gone, so this voter stands for election");
        let request = TransferLeaderRequest::new(vote, self.key, None);
        self.raft.get()?.handle_transfer_leader(request).await.ok()?.ok()
    }

    fn vote(&self) -> Option<Vote> {
        self.metrics(|metrics| metrics.vote)
    }

    /// The image, while the controller of `epoch` is in office.
    pub(super) fn under<T>(
        &self,
        epoch: ControllerEpoch,
        read: impl FnOnce(&Image) -> T,
    ) -> Result<T, StoreError> {
        let state = self.machine().state().filter(|state| {
            state.election.epoch == epoch && Some(state.election.term) == self.leading_term()
        });
        state.map(|state| read(&state.image)).ok_or(StoreError::Deposed)
    }

    /// Within one term, a leader fails only a proposal that it has not appended.
    pub(super) async fn write(
        &self,
        epoch: ControllerEpoch,
        batch: &Batch,
    ) -> Result<(), StoreError> {
        let (sequence, changes) = (batch.after.version.sequence, batch.changes.clone());
        let command = Command::Write { epoch, sequence, changes };
        loop {
            self.under(epoch, |_| ())?;
            match self.propose(&command).await {
                Some(took_effect) => return took_effect.then_some(()).ok_or(StoreError::Deposed),
                None => sleep(RETRY_DELAY).await,
            }
        }
    }

    /// Lets the live follower with the longest log lead, if this voter does.
    pub async fn hand_over(&self) -> Option<()> {
        let term = self.leading_term()?;
        let successor = |metrics: &Metrics| {
            let others = metrics.membership_config.voter_ids().filter(|key| *key != self.key);
            let live = others.filter(|key| self.sessions.borrow().is_heard(*key));
            let acknowledged = |key| *metrics.heartbeat.as_ref()?.get(&key)?;
            live.max_by_key(|key| {
                (metrics.replication.as_ref().map(|it| it.get(key).copied()), acknowledged(*key))
            })
        };
        self.raft.get()?.trigger().transfer_leader(self.metrics(successor)??).await.ok()?;
        let mut changes = self.changes();
        let has_ended = changes.wait_for(|()| self.leading_term() != Some(term));
        timeout(HANDOVER_TIMEOUT, has_ended).await.ok().map(drop)
    }
}
