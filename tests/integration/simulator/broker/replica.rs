//! A partition on one broker: its role, and a leader's work. Mirrors `shard::partition`.

use std::mem;

use kring_rules::link::{Condition, ConditionReport};
use kring_rules::metadata::{Image, PartitionState};
use kring_rules::replication::{
    FollowerFetch, IsrAnswer, IsrProposal, Leader, LeaderRules, ReplicaPosition,
    check_leader_epoch, divergence, end_of_epoch,
};
use kring_wire::ids::{BrokerEpoch, LeaderEpoch, Offset};

use super::follower::Follower;
use super::log::{Log, offset, place};
use crate::simulator::checkers::Observation;
use crate::simulator::environment::{Alarm, Environment};
use crate::simulator::message::{Fetch, FetchAnswer, Message, PartitionMessage, Token};
use crate::simulator::scenario::{MAX_LAG_MS, min_insync_replicas, partition_id};

pub const FETCH_WAIT_MS: u64 = 400;

enum Role {
    Idle,
    Leader(Leader),
    Follower(Follower),
    /// Its disk failed, and it takes no other role in this process.
    Stopped,
}

/// A follower that has everything. Its position is read again only after a change.
struct FetchSession {
    fetch: Fetch,
    is_parked: bool,
}

pub struct Replica {
    pub log: Log,
    /// For the broker to take to the controller.
    pub proposals: Vec<IsrProposal>,
    /// What it would report under its image, once it is ahead of its leader.
    report: Option<ConditionReport>,
    index: i32,
    role: Role,
    /// How many copies this leader's image promises of what it commits.
    promised_copies: usize,
    review: Alarm,
    sessions: Vec<FetchSession>,
    sessions_are_stale: bool,
}

impl Replica {
    pub fn new(index: i32, log: Log) -> Self {
        Self {
            log,
            proposals: Vec::new(),
            report: None,
            index,
            role: Role::Idle,
            promised_copies: 0,
            review: Alarm::default(),
            sessions: Vec::new(),
            sessions_are_stale: false,
        }
    }

    pub fn leader_epoch(&self) -> Option<LeaderEpoch> {
        let Role::Leader(leader) = &self.role else { return None };
        Some(leader.epoch())
    }

    pub fn position(&self) -> Option<ReplicaPosition> {
        let (partition, committed) = (partition_id(self.index), offset(self.log.committed));
        let position = ReplicaPosition { partition, end: self.log.log_end(), committed };
        (!matches!(self.role, Role::Stopped)).then_some(position)
    }

    pub fn take_report(&mut self) -> Option<ConditionReport> {
        let Role::Follower(Follower { ahead: Some(condition), .. }) = self.role else {
            return None;
        };
        self.report.take().map(|report| ConditionReport { condition, ..report })
    }

    pub fn stand_down(&mut self) {
        self.role = Role::Stopped;
        self.sessions.clear();
    }

    pub fn reconcile(&mut self, env: &mut Environment, image: &Image, own_epoch: BrokerEpoch) {
        let state = image.partition(partition_id(self.index)).expect("the replica is assigned");
        let me = env.acting.broker;
        self.report = Some(ConditionReport {
            broker: me,
            epoch: own_epoch,
            partition: partition_id(self.index),
            partition_epoch: state.partition_epoch,
            condition: Condition::AheadOfLeader { conflicts: false },
        });
        match (state.leader.filter(|_| !state.offline.contains(&me)), &self.role) {
            (_, Role::Stopped) => return,
            (Some(leader), _) if leader == me => self.lead(env, image, state),
            (Some(leader), Role::Follower(it)) if it.follows(leader, state.leader_epoch) => {}
            (Some(leader), _) => {
                let mut follower = Follower::new(self.index, own_epoch, leader, state.leader_epoch);
                follower.unclean_epoch = state.unclean_epoch;
                follower.fetch(env, &self.log);
                self.role = Role::Follower(follower);
            }
            (None, _) => self.role = Role::Idle,
        }
        self.sessions_are_stale = true;
        self.serve_sessions(env);
    }

    pub fn handle(&mut self, env: &mut Environment, message: PartitionMessage) {
        let was_writing = self.log.is_writing();
        match (message, &mut self.role) {
            (PartitionMessage::Produce, Role::Leader(leader)) => {
                self.log.append(env.token(), leader.epoch());
            }
            (PartitionMessage::Fetch(fetch), _) => self.on_fetch(env, fetch),
            (PartitionMessage::Fetched(token, answer), Role::Follower(follower)) => {
                follower.on_answer(env, &mut self.log, token, answer);
            }
            (PartitionMessage::Written, _) if was_writing => self.on_written(env),
            (PartitionMessage::WaitOver(token), _) => self.on_wait_over(env, token),
            (PartitionMessage::Alarm, Role::Follower(follower)) => {
                follower.on_alarm(env, &self.log);
            }
            (PartitionMessage::Alarm, Role::Leader(_)) if self.review.rings(env) => {
                self.review(env);
            }
            _ => {}
        }
        if self.log.is_writing() && !was_writing {
            let write_ms = env.work_ms();
            env.remind(write_ms, Message::Partition(self.index, PartitionMessage::Written));
        }
        self.serve_sessions(env);
    }

    pub fn on_answer(&mut self, env: &mut Environment, proposal: &IsrProposal, answer: IsrAnswer) {
        if let Role::Leader(leader) = &mut self.role {
            leader.on_answer(env.now_ms, proposal, answer);
            self.review(env);
            self.serve_sessions(env);
        }
    }

    fn lead(&mut self, env: &mut Environment, image: &Image, state: &PartitionState) {
        let min_insync_replicas = min_insync_replicas(image);
        let rules = LeaderRules { min_insync_replicas, max_lag_ms: MAX_LAG_MS };
        self.promised_copies = min_insync_replicas.min(state.replicas.len());
        match &mut self.role {
            Role::Leader(leader) if leader.epoch() == state.leader_epoch => {
                leader.on_image(env.now_ms, image, rules);
            }
            role => {
                let (me, id, ends) = (env.acting, partition_id(self.index), self.log.ends());
                *role = Role::Leader(Leader::new(env.now_ms, me.broker, id, image, rules, ends));
                self.review = Alarm::default();
                let (partition, epoch) = (self.index, state.leader_epoch);
                env.observe(Observation::Led { leader: me, partition, epoch });
            }
        }
        self.review(env);
    }

    fn on_written(&mut self, env: &mut Environment) {
        self.log.written = self.log.records.len();
        if env.chance(env.scenario.sync_percent) {
            self.log.sync();
        }
        match &mut self.role {
            Role::Leader(leader) => {
                leader.on_log_end(env.now_ms, self.log.end());
                self.sessions_are_stale = true;
                self.carry_out(env, None);
                self.schedule_review(env);
            }
            Role::Follower(follower) => follower.on_settled(env, &mut self.log),
            Role::Idle | Role::Stopped => {}
        }
    }

    fn review(&mut self, env: &mut Environment) {
        let Role::Leader(leader) = &mut self.role else { return };
        let proposal = leader.review(env.now_ms);
        self.carry_out(env, proposal);
        self.schedule_review(env);
    }

    fn schedule_review(&mut self, env: &mut Environment) {
        if let Role::Leader(leader) = &self.role
            && let Some(due_ms) = leader.next_review_ms(env.now_ms)
        {
            self.review.set(env, due_ms, Message::Partition(self.index, PartitionMessage::Alarm));
        }
    }

    fn carry_out(&mut self, env: &mut Environment, proposal: Option<IsrProposal>) {
        let Role::Leader(leader) = &self.role else { return };
        if self.log.raise_high_watermark(leader.high_watermark()) {
            env.observe(Observation::Committed {
                leader: env.acting.broker,
                partition: self.index,
                epoch: leader.epoch(),
                length: self.log.high_watermark,
                copies: self.promised_copies,
            });
            self.sessions_are_stale = true;
            self.schedule_review(env);
        }
        if let Some(proposal) = proposal {
            env.observe(Observation::Proposed(proposal.clone()));
            self.proposals.push(proposal);
        }
    }

    fn on_fetch(&mut self, env: &mut Environment, fetch: Fetch) {
        let continued = |it: &mut FetchSession| fetch.continues == Some(it.fetch.token);
        let is_known = self.sessions.extract_if(.., continued).count() > 0;
        if is_known || !self.try_to_answer(env, fetch) {
            self.sessions.push(FetchSession { fetch, is_parked: true });
            let over = PartitionMessage::WaitOver(fetch.token);
            env.remind(FETCH_WAIT_MS, Message::Partition(self.index, over));
        }
    }

    fn on_wait_over(&mut self, env: &mut Environment, token: Token) {
        let mut sessions = self.sessions.iter_mut();
        if let Some(session) = sessions.find(|it| it.fetch.token == token && it.is_parked) {
            session.is_parked = false;
            let (fetch, high_watermark) = (session.fetch, offset(self.log.high_watermark));
            self.answer(env, fetch, FetchAnswer::Records { records: Vec::new(), high_watermark });
        }
    }

    fn serve_sessions(&mut self, env: &mut Environment) {
        while mem::take(&mut self.sessions_are_stale) {
            let mut sessions = mem::take(&mut self.sessions);
            sessions.retain(|it| it.is_parked && !self.try_to_answer(env, it.fetch));
            self.sessions = sessions;
        }
    }

    fn try_to_answer(&mut self, env: &mut Environment, fetch: Fetch) -> bool {
        self.read(env, fetch).map(|answer| self.answer(env, fetch, answer)).is_some()
    }

    fn answer(&self, env: &mut Environment, fetch: Fetch, answer: FetchAnswer) {
        let fetched = PartitionMessage::Fetched(fetch.token, answer);
        env.respond(fetch.from, Message::Partition(self.index, fetched));
    }

    /// `None` if the follower has everything.
    fn read(&mut self, env: &mut Environment, fetch: Fetch) -> Option<FetchAnswer> {
        let Role::Leader(leader) = &mut self.role else { return Some(FetchAnswer::Error) };
        if check_leader_epoch(Some(fetch.leader_epoch), leader.epoch()).is_err() {
            return Some(FetchAnswer::Error);
        }
        if let Some(answer) = check_position(&self.log, leader.epoch(), fetch) {
            return Some(answer);
        }
        let Fetch { from, broker_epoch, offset: start, .. } = fetch;
        if !leader.has_follower(from.broker) {
            return Some(FetchAnswer::Error);
        }
        let seen = FollowerFetch {
            broker: from.broker,
            broker_epoch,
            offset: start,
            log_start: Offset(0),
        };
        let proposal = leader.on_follower_fetch(env.now_ms, seen);
        self.carry_out(env, proposal);

        let unread = self.log.records[..self.log.written].get(place(start)..)?;
        let records = unread[..unread.len().min(1 << env.rng.usize(..6))].to_vec();
        let high_watermark = offset(self.log.high_watermark);
        (!records.is_empty()).then_some(FetchAnswer::Records { records, high_watermark })
    }
}

/// Returns an answer if the follower cannot go on from where it is.
fn check_position(log: &Log, epoch: LeaderEpoch, fetch: Fetch) -> Option<FetchAnswer> {
    if let Some(last_epoch) = fetch.last_epoch {
        let Some(end) = end_of_epoch(&log.epochs, log.end(), epoch, last_epoch) else {
            return Some(FetchAnswer::OutOfRange { high_watermark: offset(log.high_watermark) });
        };
        if let Some(end) = divergence(end, last_epoch, fetch.offset) {
            return Some(FetchAnswer::Diverging {
                end,
                high_watermark: offset(log.high_watermark),
            });
        }
    }
    (fetch.offset > log.end())
        .then_some(FetchAnswer::OutOfRange { high_watermark: offset(log.high_watermark) })
}
