//! Changes of the voters: by an operator, or by the leader when a voter comes back empty.
//!
//! A new voter first catches up as a learner. One change is under way at a time.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{
    DuplicateVoter, InvalidRequest, RequestTimedOut, VoterNotFound,
};
use kring_config::MAX_VOTERS;
use kring_rules::link::{QuorumReplica, QuorumRequest, QuorumStatus, Refusal, Reply};
use kring_runtime::clock;
use kring_runtime::control::{sleep, timeout};
use kring_wire::ids::{BrokerId, DirectoryId};
use openraft::{ChangeMembers, Instant as _};
use tracing::info;

use super::messages::Presence;
use super::raft::{Membership, Metrics, VoterKey, VoterNode};
use super::runtime::RuntimeInstant;
use super::voter::Voter;

/// Less than a broker waits for the controller's answer.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

enum Need {
    Change(ChangeMembers<VoterKey, VoterNode>),
    Admit(VoterKey, VoterNode),
}

impl Voter {
    fn membership(&self) -> Option<Membership> {
        self.leading_term()?;
        self.metrics(|metrics| metrics.membership_config.membership().clone())
    }

    pub(super) async fn tend_voters(&self) -> Infallible {
        loop {
            sleep(self.timing.heartbeat).await;
            let _turn = self.reconfiguration.lock().await;
            match self.membership().and_then(|membership| self.need(&membership)) {
                Some(Need::Change(change)) => self.change(change).await,
                Some(Need::Admit(key, node)) => self.admit(key, node).await,
                None => None,
            };
        }
    }

    fn need(&self, membership: &Membership) -> Option<Need> {
        // An earlier leader, or an attempt that ran out of time, has left a change unfinished.
        if let [_, wanted] = &membership.get_joint_config()[..] {
            return Some(Need::Change(ChangeMembers::ReplaceAllVoters(wanted.clone())));
        }
        if let Some(learner) = membership.non_write_voter_ids().next() {
            return Some(Need::Change(ChangeMembers::RemoveNodes([learner].into())));
        }
        let sessions = self.sessions.borrow();
        let need_of = |presence: &Presence| {
            let (key, node) = presence.controller.clone().filter(|it| sessions.is_heard(it.0))?;
            match membership.nodes().find(|(voter, _)| voter.id == key.id) {
                Some((&voter, known)) if voter == key => (*known != node)
                    .then(|| Need::Change(ChangeMembers::SetNodes([(key, node)].into()))),
                // A second process with a live voter's id must not take its vote.
                Some((&voter, _)) if !sessions.is_gone(voter) => None,
                Some((_, known)) if known.directory == node.directory => {
                    Some(Need::Admit(key, node))
                }
                None if membership.nodes().count() >= MAX_VOTERS => None,
                _ => presence.asks_for_a_vote.then_some(Need::Admit(key, node)),
            }
        };
        sessions.latest().find_map(|(presence, _)| need_of(presence))
    }

    async fn change(&self, change: ChangeMembers<VoterKey, VoterNode>) -> Option<()> {
        self.raft.get()?.change_membership(change, false).await.ok().map(drop)
    }

    /// Gives it a vote, in place of any voter with its id.
    async fn admit(&self, key: VoterKey, node: VoterNode) -> Option<()> {
        let raft = self.raft.get()?;
        let added = raft.add_learner(key, node, false).await.ok()?.log_id;
        let has_caught_up = |metrics: &Metrics| {
            metrics
                .replication
                .as_ref()
                .is_none_or(|it| it.get(&key).copied().flatten() >= Some(added))
        };
        let deadline = clock::now() + CATCH_UP_TIMEOUT;
        while !self.metrics(has_caught_up)? {
            (clock::now() < deadline && self.sessions.borrow().is_heard(key)).then_some(())?;
            sleep(POLL_INTERVAL).await;
        }
        let mut voters: BTreeSet<_> = self.membership()?.voter_ids().collect();
        let replaces = voters.extract_if(.., |voter| voter.id == key.id).count() > 0;
        voters.insert(key);
        self.change(ChangeMembers::ReplaceAllVoters(voters)).await?;
        match replaces {
            true => {
                info!(voter = %key.id, "a voter with a new store has caught up, and votes again")
            }
            false => info!(voter = %key.id, "a controller has become a voter"),
        }
        Some(())
    }

    pub(super) async fn administer(&self, request: QuorumRequest) -> Reply {
        let outcome = match request {
            QuorumRequest::Describe => {
                let status = self.leading_term().and_then(|_| self.metrics(|it| self.describe(it)));
                return status.map_or(Reply::NotController, |it| Reply::QuorumStatus(Box::new(it)));
            }
            QuorumRequest::AddVoter { id, directory } => self.add(id, directory).await,
            QuorumRequest::RemoveVoter { id, directory } => self.remove(id, directory).await,
        };
        outcome.map_or(Reply::NotController, Reply::VotersChanged)
    }

    async fn add(&self, id: BrokerId, directory: DirectoryId) -> Option<Result<(), Refusal>> {
        let _turn = timeout(CATCH_UP_TIMEOUT, self.reconfiguration.lock()).await.ok()?;
        let (membership, wanted) = (self.membership()?, spell(id, directory));
        let offered = self.sessions.borrow().latest().find_map(|(presence, _)| {
            presence
                .controller
                .clone()
                .filter(|(key, node)| (key.id, node.directory) == (id, directory))
        });
        let (error, message) = if membership.voter_ids().any(|voter| voter.id == id) {
            let voters = spell_all(&membership);
            (
                DuplicateVoter,
                format!("The voter id for {wanted} is already part of the set of voters {voters}."),
            )
        } else if membership.voter_ids().count() >= MAX_VOTERS {
            (InvalidRequest, format!("A quorum has at most {MAX_VOTERS} voters."))
        } else if let Some((key, node)) = offered {
            if self.admit(key, node).await.is_some() {
                return Some(Ok(()));
            }
            self.leading_term()?;
            (
                RequestTimedOut,
                format!("Aborted add voter operation for {wanted} since it is lagging behind"),
            )
        } else {
            (RequestTimedOut, format!("New voter {wanted} is not ready to receive requests"))
        };
        Some(Err(Refusal::new(error, message)))
    }

    async fn remove(&self, id: BrokerId, directory: DirectoryId) -> Option<Result<(), Refusal>> {
        let _turn = timeout(CATCH_UP_TIMEOUT, self.reconfiguration.lock()).await.ok()?;
        let membership = self.membership()?;
        let is_named = |key: &VoterKey| {
            key.id == id && membership.get_node(key).is_some_and(|node| node.directory == directory)
        };
        let (named, others): (BTreeSet<_>, BTreeSet<_>) =
            membership.voter_ids().partition(is_named);
        if named.is_empty() || others.is_empty() {
            let (wanted, voters) = (spell(id, directory), spell_all(&membership));
            let message = format!("Cannot remove voter {wanted} from the set of voters {voters}");
            return Some(Err(Refusal::new(VoterNotFound, message)));
        }
        // Once it is appended, such a change would leave nobody able to commit it, or to undo it.
        if !self.hears_a_majority_of(&others).await? {
            let message = format!("Without voter {id}, too few of the voters would be running.");
            return Some(Err(Refusal::new(InvalidRequest, message)));
        }
        if named.contains(&self.key) {
            // Its successor is asked again, and is still the controller when it answers.
            return self.hand_over().await.and(None);
        }
        self.change(ChangeMembers::ReplaceAllVoters(others)).await?;
        info!(voter = %id, "a voter has been removed");
        Some(Ok(()))
    }

    /// Only answers from now on count: a voter that has just died was heard a moment ago.
    async fn hears_a_majority_of(&self, voters: &BTreeSet<VoterKey>) -> Option<bool> {
        let asked = RuntimeInstant::now();
        let has_majority = |metrics: &Metrics| {
            let answered = |key| *metrics.heartbeat.as_ref()?.get(&key)?;
            let is_live = |key| key == self.key || answered(key).is_some_and(|at| *at >= asked);
            2 * voters.iter().filter(|&&key| is_live(key)).count() > voters.len()
        };
        self.raft.get()?.trigger().heartbeat().await.ok()?;
        while !self.metrics(has_majority)? {
            if asked.elapsed() > self.timing.timeout {
                return self.leading_term().map(|_| false);
            }
            sleep(POLL_INTERVAL).await;
        }
        Some(true)
    }

    fn describe(&self, metrics: &Metrics) -> QuorumStatus {
        let (sessions, membership) = (self.sessions.borrow(), &metrics.membership_config);
        let wall_ms = |age: Duration| clock::wall_clock().saturating_sub(age).as_millis() as i64;
        let end = |index: Option<u64>| index.map_or(-1, |index| index as i64 + 1);
        let high_watermark = end(metrics.cluster_committed.map(|it| it.index));
        let voter = |key: VoterKey| {
            let VoterNode { directory, endpoints } = membership.get_node(&key)?.clone();
            let matched = metrics.replication.as_ref()?.get(&key).copied().flatten();
            let matched = matched.filter(|_| !sessions.has_lost_its_store(key));
            let heard = metrics.heartbeat.as_ref()?.get(&key).copied().flatten();
            let (last, heard) = match key == self.key {
                true => (metrics.last_log_index, Some(Duration::ZERO)),
                false => (matched.map(|it| it.index), heard.map(|at| at.elapsed())),
            };
            let caught_up = match last == metrics.last_log_index {
                true => heard,
                false => sessions.caught_up_at(key).map(clock::since).max(heard),
            };
            let [fetched_ms, caught_up_ms] = [heard, caught_up].map(|age| age.map_or(-1, wall_ms));
            Some(QuorumReplica {
                id: key.id,
                directory,
                endpoints,
                log_end: end(last),
                fetched_ms,
                caught_up_ms,
            })
        };
        let observer = |(presence, heard_at): &(Presence, Instant)| {
            let (key, node) = presence.controller.clone().unzip();
            let (log_end, fetched_ms) =
                (end(Some(presence.index)), wall_ms(clock::since(*heard_at)));
            (!membership.voter_ids().any(|voter| Some(voter) == key)).then(|| QuorumReplica {
                id: presence.id,
                directory: presence.directory,
                endpoints: node.map(|node| node.endpoints).unwrap_or_default(),
                log_end,
                fetched_ms,
                caught_up_ms: fetched_ms,
            })
        };
        QuorumStatus {
            leader: self.key.id,
            term: metrics.current_term,
            high_watermark,
            voters: membership.voter_ids().filter_map(voter).collect(),
            observers: sessions.latest().filter_map(observer).collect(),
        }
    }
}

/// As Kafka's messages do.
fn spell(id: BrokerId, directory: DirectoryId) -> String {
    format!("ReplicaKey(id={id}, directoryId={directory})")
}

fn spell_all(membership: &Membership) -> String {
    let all: Vec<_> = membership.nodes().map(|(key, node)| spell(key.id, node.directory)).collect();
    format!("[{}]", all.join(", "))
}
