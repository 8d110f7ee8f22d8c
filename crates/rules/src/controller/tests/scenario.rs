//! A controller on a store in memory, with brokers that do what a test tells them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kring_config::Config;
use kring_wire::ids::{
    BrokerEpoch, BrokerId, ControllerEpoch, DirectoryId, LogEnd, PartitionId, TopicId,
};
use uuid::Uuid;

use crate::controller::{Controller, Effect, Input, Term, Ticket};
use crate::link::{
    Alteration, BrokerRegistration, Command, NewTopic, Operation, Reply, Request, SettingsOf,
};
use crate::metadata::{Image, PartitionState};
use crate::replication::{
    Found, IsrAnswer, IsrProposal, RecoveredDirectory, RecoveredLog, RecoveryReport, Shutdown,
};

/// The only partition of the topic `t`.
pub const PARTITION: PartitionId = PartitionId { topic: TopicId(Uuid::from_u128(1)), index: 0 };
/// The controller's own broker, which holds no replica.
pub const OWN: i32 = 0;

pub fn ids(brokers: &[i32]) -> Vec<BrokerId> {
    brokers.iter().copied().map(BrokerId).collect()
}

pub struct Scenario {
    pub now: Instant,
    pub controller: Controller,
    /// What the store holds.
    pub stored: Arc<Image>,
    /// What the controller has asked of the store.
    pub operations: VecDeque<Effect>,
    pub replies: BTreeMap<Ticket, Reply>,
    pub resigned: bool,
    began_at: Instant,
    config: Arc<Config>,
    term: Term,
    counter: u64,
}

impl Scenario {
    /// Brokers 0 to `last`. Each change is a write of its own, so that every prefix can be met.
    pub fn new(last: i32) -> Self {
        let (now, config) = (Instant::now(), Arc::new(Config::default()));
        let stored = Image::empty(kring_wire::ids::ClusterId::from(Uuid::nil()));
        let term = Term {
            epoch: ControllerEpoch(1),
            timeline: Uuid::from_u128(1),
            broker: BrokerId(OWN),
            broker_epoch: Some(BrokerEpoch(1)),
            standalone: false,
            batch_bytes: 0,
            began_ms: 0,
        };
        let mut scenario = Self {
            controller: Controller::new(now, config.clone(), term, stored.clone()),
            stored: Arc::new(stored),
            operations: VecDeque::new(),
            replies: BTreeMap::new(),
            resigned: false,
            counter: 0,
            began_at: now,
            now,
            config,
            term,
        };
        (OWN..=last).for_each(|broker| scenario.restart(broker, true));
        scenario
    }

    /// Brokers 1 to 5, and `t` on the first three.
    pub fn with_topic(min_insync_replicas: usize) -> Self {
        let mut scenario = Self::new(5);
        let topic = NewTopic {
            id: PARTITION.topic,
            name: "t".into(),
            partitions: -1,
            replication_factor: -1,
            assignments: vec![(0, ids(&[1, 2, 3]))],
            overrides: [("min.insync.replicas".into(), min_insync_replicas.to_string())].into(),
        };
        scenario.command(Command::CreateTopic(topic)).unwrap();
        scenario
    }

    pub fn step(&mut self, input: Input) {
        let mut effects = Vec::new();
        self.controller.step(self.now, input, &mut effects);
        for effect in effects {
            match effect {
                Effect::Reply(ticket, reply) => {
                    assert!(self.replies.insert(ticket, reply).is_none())
                }
                Effect::Resign => self.resigned = true,
                operation => self.operations.push_back(operation),
            }
        }
    }

    /// Stores the next write without telling the controller.
    pub fn store_silently(&mut self) {
        let Some(Effect::Write(batch)) = self.operations.pop_front() else { panic!("no write") };
        assert_eq!(batch.before.version.sequence, self.stored.version.sequence);
        self.stored = batch.after;
    }

    pub fn store_all(&mut self) {
        while !self.operations.is_empty() {
            self.store_silently();
            self.step(Input::Stored);
        }
    }

    pub fn replace_controller(&mut self) {
        self.elect_successor();
        self.store_all();
    }

    /// Writes that were not stored yet are lost.
    pub fn elect_successor(&mut self) {
        self.operations.clear();
        self.term.epoch = self.term.epoch.next();
        self.term.timeline = Uuid::from_u128(self.term.epoch.0 as u128);
        self.term.began_ms = (self.now - self.began_at).as_millis() as u64;
        let loaded = Image::clone(&self.stored);
        self.controller = Controller::new(self.now, self.config.clone(), self.term, loaded);
        self.step(Input::Tick);
    }

    pub fn send(&mut self, request: Request) -> Ticket {
        self.counter += 1;
        let ticket = Ticket(self.counter);
        self.step(Input::Request { ticket, seen: self.term.epoch, request });
        ticket
    }

    pub fn ask(&mut self, request: Request) -> Reply {
        let ticket = self.send(request);
        self.store_all();
        self.replies.remove(&ticket).expect("a reply")
    }

    pub fn command(&mut self, command: Command) -> Result<(), ResponseError> {
        match self.ask(Request::Admin { commands: vec![command], validate_only: false }) {
            Reply::Admin { mut outcomes, .. } => {
                outcomes.remove(0).map(drop).map_err(|it| it.error())
            }
            other => panic!("{other:?}"),
        }
    }

    pub fn set(&mut self, key: &str, value: &str) {
        let alterations =
            vec![Alteration { key: key.into(), operation: Operation::Set(value.into()) }];
        self.command(Command::AlterSettings { of: SettingsOf::Topic("t".into()), alterations })
            .unwrap();
    }

    pub fn epoch(&self, broker: i32) -> BrokerEpoch {
        self.stored.brokers.get(&BrokerId(broker)).map(|stored| stored.epoch).unwrap_or_default()
    }

    pub fn registration(&self, broker: i32, lost_nothing: bool) -> BrokerRegistration {
        let found = Found::Open { end: LogEnd::EMPTY, lost_data: false };
        let log = |(partition, _)| RecoveredLog { partition, written: None, found };
        let directory = RecoveredDirectory {
            id: DirectoryId(Uuid::nil()),
            last_run: Some(self.epoch(broker)),
            lists_every_log: true,
            logs: self.stored.partitions().map(log).collect(),
        };
        let shutdown = if lost_nothing { Shutdown::Clean } else { Shutdown::Lossy };
        BrokerRegistration {
            id: BrokerId(broker),
            epoch: self.epoch(broker).next(),
            endpoints: Vec::new(),
            rack: None,
            min_insync_replicas: 1,
            cordon: Default::default(),
            recovery: RecoveryReport {
                shutdown,
                has_forgotten_store: false,
                directories: vec![directory],
            },
            first_user: None,
        }
    }

    pub fn restart(&mut self, broker: i32, lost_nothing: bool) {
        let reply = self.ask(Request::Register(self.registration(broker, lost_nothing)));
        assert_eq!(reply, Reply::Done(self.controller.image().version));
    }

    pub fn kill(&mut self, brokers: &[i32]) {
        for broker in brokers {
            self.step(Input::Unreachable { broker: BrokerId(*broker), epoch: self.epoch(*broker) });
            self.store_all();
        }
    }

    /// From a broker that has the latest image.
    pub fn heartbeat(&mut self, broker: i32) -> Ticket {
        let have = Some(self.controller.image().version);
        let ticket = self.send(Request::Poll {
            broker: BrokerId(broker),
            epoch: self.epoch(broker),
            have,
            silent: Vec::new(),
        });
        self.store_all();
        ticket
    }

    /// Lets time pass, with heartbeats from these brokers only.
    pub fn run(&mut self, seconds: u64, alive: &[i32]) {
        for _ in 0..seconds {
            alive.iter().for_each(|broker| _ = self.heartbeat(*broker));
            self.now += Duration::from_secs(1);
            self.step(Input::Tick);
            self.store_all();
        }
    }

    pub fn proposal(&self, isr: &[i32]) -> IsrProposal {
        let state = self.state();
        IsrProposal {
            partition: PARTITION,
            leader: state.leader.unwrap(),
            leader_epoch: state.leader_epoch,
            partition_epoch: state.partition_epoch,
            isr: isr.iter().map(|broker| (BrokerId(*broker), self.epoch(*broker))).collect(),
        }
    }

    pub fn answer_to(&mut self, proposal: &IsrProposal) -> IsrAnswer {
        match self.ask(Request::ProposeIsr(vec![proposal.clone()])) {
            Reply::Isr(answers) => answers[0],
            other => panic!("{other:?}"),
        }
    }

    pub fn propose(&mut self, isr: &[i32]) {
        assert_eq!(self.answer_to(&self.proposal(isr)), IsrAnswer::Superseded);
    }

    pub fn state(&self) -> PartitionState {
        self.stored.partition(PARTITION).unwrap().clone()
    }

    pub fn is_fenced(&self, broker: i32) -> bool {
        self.stored.brokers[&BrokerId(broker)].fenced
    }

    /// The leader, the ISR and the eligible set.
    #[track_caller]
    pub fn expect(&self, leader: Option<i32>, isr: &[i32], eligible: &[i32]) {
        let state = self.state();
        let expected = (leader.map(BrokerId), ids(isr), ids(eligible));
        assert_eq!((state.leader, state.isr, state.eligible), expected);
    }
}
