//! A follower in one leader epoch: fetch, store, and fetch again. Mirrors `shard::follower`.

use kring_rules::link::Condition;
use kring_rules::replication::{is_ahead_of_leader, truncation_point};
use kring_wire::ids::{BrokerEpoch, BrokerId, LeaderEpoch, Offset};

use super::log::{Log, Record, offset, place};
use super::replica::FETCH_WAIT_MS;
use crate::simulator::checkers::Observation;
use crate::simulator::environment::{Alarm, Environment};
use crate::simulator::message::{Fetch, FetchAnswer, Message, PartitionMessage, Token};

const FIRST_BACKOFF_MS: u64 = 15;

pub struct Follower {
    /// It keeps committed records that its leader lacks, and fetches no more.
    pub ahead: Option<Condition>,
    pub unclean_epoch: LeaderEpoch,
    partition: i32,
    own_epoch: BrokerEpoch,
    leader: BrokerId,
    epoch: LeaderEpoch,
    awaited: Option<Token>,
    /// The last fetch, if it was answered with nothing.
    idle_session: Option<Token>,
    /// The leader's watermark, to take over once what came with it is written.
    told: Option<Offset>,
    /// When to fetch again, whether or not an answer has come.
    again_ms: u64,
    alarm: Alarm,
    backoff_ms: u64,
}

impl Follower {
    pub fn new(
        partition: i32,
        own_epoch: BrokerEpoch,
        leader: BrokerId,
        epoch: LeaderEpoch,
    ) -> Self {
        Self {
            ahead: None,
            unclean_epoch: LeaderEpoch::NONE,
            partition,
            own_epoch,
            leader,
            epoch,
            awaited: None,
            idle_session: None,
            told: None,
            again_ms: 0,
            alarm: Alarm::default(),
            backoff_ms: FIRST_BACKOFF_MS,
        }
    }

    pub fn follows(&self, leader: BrokerId, epoch: LeaderEpoch) -> bool {
        (self.leader, self.epoch) == (leader, epoch)
    }

    /// With a write in flight, `on_settled` fetches instead.
    pub fn fetch(&mut self, env: &mut Environment, log: &Log) {
        if log.is_writing() || self.ahead.is_some() {
            return;
        }
        let fetch = Fetch {
            from: env.acting,
            token: env.token(),
            continues: self.idle_session.take(),
            broker_epoch: self.own_epoch,
            leader_epoch: self.epoch,
            last_epoch: LeaderEpoch::from_wire(log.epochs.last().0),
            offset: log.end(),
        };
        self.awaited = Some(fetch.token);
        if !env.network.starved.contains(&fetch.from.broker) {
            let message = Message::Partition(self.partition, PartitionMessage::Fetch(fetch));
            env.request(self.leader, message);
        }
        let patience_ms = FETCH_WAIT_MS + env.rng.u64(100..1200);
        self.fetch_again_at(env, env.now_ms + patience_ms);
    }

    pub fn on_alarm(&mut self, env: &mut Environment, log: &Log) {
        match self.alarm.rings(env) {
            true if env.now_ms >= self.again_ms => self.fetch(env, log),
            true => self.fetch_again_at(env, self.again_ms),
            false => {}
        }
    }

    pub fn on_answer(
        &mut self,
        env: &mut Environment,
        log: &mut Log,
        token: Token,
        answer: FetchAnswer,
    ) {
        if self.awaited.take_if(|awaited| *awaited == token).is_none() {
            return;
        }
        match answer {
            FetchAnswer::Records { records, high_watermark } if self.may_copy(log, &records) => {
                records.iter().for_each(|record| log.append(record.id, record.epoch));
                self.idle_session = records.is_empty().then_some(token);
                self.told = Some(high_watermark);
            }
            FetchAnswer::Diverging { end, high_watermark } => {
                self.cut(env, log, truncation_point(&log.epochs, log.end(), end), high_watermark);
            }
            FetchAnswer::OutOfRange { high_watermark } => {
                self.cut(env, log, Offset(0), high_watermark)
            }
            FetchAnswer::Records { .. } | FetchAnswer::Error => {
                self.backoff_ms = FETCH_WAIT_MS.min(self.backoff_ms * 2);
                return self.fetch_again_at(env, env.now_ms + self.backoff_ms);
            }
        }
        if !log.is_writing() {
            self.on_settled(env, log);
        }
    }

    /// Nothing is in flight to the log.
    pub fn on_settled(&mut self, env: &mut Environment, log: &mut Log) {
        if let Some(told) = self.told.take() {
            log.raise_high_watermark(told);
            env.observe(Observation::Tracked {
                follower: env.acting.broker,
                partition: self.partition,
                epoch: self.epoch,
                length: place(told).min(log.written),
            });
        }
        self.fetch(env, log);
    }

    fn may_copy(&self, log: &Log, records: &[Record]) -> bool {
        records.iter().all(|record| (log.epochs.last()..=self.epoch).contains(&record.epoch))
    }

    fn cut(
        &mut self,
        env: &mut Environment,
        log: &mut Log,
        end: Offset,
        leaders_watermark: Offset,
    ) {
        let (committed, last_epoch) = (offset(log.committed), log.epochs.last());
        if is_ahead_of_leader(end, committed, last_epoch, self.unclean_epoch) {
            self.ahead = Some(Condition::AheadOfLeader { conflicts: leaders_watermark > end });
            return;
        }
        log.truncate(place(end));
        env.observe(Observation::Cut { follower: env.acting.broker, partition: self.partition });
    }

    fn fetch_again_at(&mut self, env: &mut Environment, due_ms: u64) {
        self.again_ms = due_ms;
        self.alarm.set(env, due_ms, Message::Partition(self.partition, PartitionMessage::Alarm));
    }
}
