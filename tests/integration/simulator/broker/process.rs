//! One run of a broker: it registers, takes images, and stops. Mirrors `server::lifecycle` and
//! `controller::driver::{following, forwarding}`.

use std::cmp::Ordering;
use std::sync::Arc;

use kring_log::RunState;
use kring_rules::controller::{self as rules, Acceptance, Input};
use kring_rules::link::{BrokerRegistration, Reply, Request, Update};
use kring_rules::metadata::Image;
use kring_rules::replication::{RecoveryReport, ReplicaPosition};
use kring_wire::ids::BrokerEpoch;

use super::calls::Calls;
use super::disk::Disk;
use super::election::Member;
use super::log::Log;
use super::replica::Replica;
use crate::simulator::checkers::Observation;
use crate::simulator::environment::Environment;
use crate::simulator::message::{Address, Message, Timer};
use crate::simulator::scenario::{BROKER_SESSION_MS, partition_id, partitions};

/// Why a process ends by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Asked,
    Duplicate,
    Replaced,
    StoreTooOld,
}

/// Something to do once the replicas serve under the image with a given sequence.
#[derive(Clone, Copy)]
enum Sequel {
    Join,
    Leave,
}

pub struct Process {
    pub address: Address,
    pub exit: Option<Exit>,
    /// The controller has stored its verdict on this start, and the replicas serve under it.
    pub has_joined: bool,
    pub is_stopping: bool,
    /// After a failure of the disk, this run never vouches for it again.
    has_failed: bool,
    recovery: RecoveryReport,
    member: Member,
    calls: Calls,
    applied: Option<Arc<Image>>,
    is_applying: bool,
    sequels: Vec<(u64, Sequel)>,
}

impl Process {
    pub fn start(env: &mut Environment, disk: &mut Disk) -> Self {
        Self {
            address: env.acting,
            exit: None,
            has_joined: false,
            is_stopping: false,
            has_failed: false,
            recovery: disk.begin_run(),
            member: Member::start(env, disk.directory),
            calls: Calls::new(env),
            applied: None,
            is_applying: false,
            sequels: Vec::new(),
        }
    }

    /// Finishes the writes in flight and syncs them.
    pub fn stop(&self, env: &mut Environment, disk: &mut Disk) {
        self.member.close(env);
        for replica in disk.replicas.values_mut() {
            replica.log.written = replica.log.records.len();
            replica.log.sync();
        }
        if self.has_joined {
            self.record(disk, RunState::Stopped { epoch: self.epoch() });
        }
    }

    pub fn on_disk_failure(&mut self, env: &mut Environment, disk: &mut Disk, index: i32) {
        self.has_failed = true;
        self.record(disk, RunState::Suspect);
        let (broker, epoch) = (self.address.broker, self.epoch());
        let partitions = vec![partition_id(index)];
        self.calls.call(env, Request::ReplicasFailed { broker, epoch, partitions });
    }

    pub fn handle(&mut self, env: &mut Environment, disk: &mut Disk, message: Message) {
        let had_epoch = self.member.epoch.is_some();
        self.dispatch(env, disk, message);
        if !had_epoch && self.member.epoch.is_some() {
            self.register(env);
        }
        if self.member.active().is_some_and(|active| active.has_resigned) {
            self.member.follow(env, &mut self.calls);
        }
        if self.member.is_duplicate {
            self.exit = Some(Exit::Duplicate);
        }
    }

    fn dispatch(&mut self, env: &mut Environment, disk: &mut Disk, message: Message) {
        let Self { member, calls, .. } = self;
        match message {
            Message::Call { from, token, seen, request } => {
                member.on_call(env, (from, token), seen, request);
            }
            Message::Reply(token, reply) => {
                let request = calls.on_reply(env, token, &reply);
                self.on_reply(env, disk, request, reply);
            }
            Message::Refused(token) => {
                calls.on_refused(env, token);
                member.await_turn(env, calls);
            }
            Message::Broken(peer) => calls.on_broken(env, peer),
            Message::Patrol => member.active().into_iter().for_each(|active| active.patrol(env)),
            Message::Store(token, outcome) => member.on_outcome(env, calls, token, outcome),
            Message::Session(session, notice) => member.on_notice(env, calls, session, notice),
            Message::Partition(index, message) => {
                if let Some(replica) = disk.replicas.get_mut(&index) {
                    replica.handle(env, message);
                    propose(env, calls, replica);
                }
            }
            Message::Timer(timer) => self.on_timer(env, disk, timer),
            Message::Administer(command) => {
                calls.call(env, Request::Admin { commands: vec![command], validate_only: false });
            }
            Message::AcceptLoss => calls.call(env, Request::AcceptLoss { topic: None }),
            Message::Terminate => self.leave(env),
        }
    }

    fn on_timer(&mut self, env: &mut Environment, disk: &mut Disk, timer: Timer) {
        match (timer, self.member.active()) {
            (Timer::CallTimeout(token), _) => self.calls.on_timeout(env, token),
            (Timer::CallAgain(token), _) => self.calls.on_pause_over(env, token),
            (Timer::Apply, _) => self.apply(env, disk),
            (Timer::Succession, _) => self.member.on_alarm(env, &mut self.calls),
            (Timer::HandoverTimeout, _) => self.exit = Some(Exit::Asked),
            (Timer::Controller, Some(active)) => active.on_alarm(env),
            (Timer::Unreachable(broker, epoch), Some(active)) => {
                active.step(env, Input::Unreachable { broker, epoch });
            }
            (Timer::Controller | Timer::Unreachable(..), None) => {}
        }
    }

    fn register(&mut self, env: &mut Environment) {
        self.poll(env);
        let registration = BrokerRegistration {
            id: self.address.broker,
            epoch: self.epoch(),
            endpoints: Vec::new(),
            rack: None,
            min_insync_replicas: 1,
            cordon: Default::default(),
            recovery: self.recovery.clone(),
            first_user: None,
        };
        self.calls.call(env, Request::Register(registration));
    }

    fn leave(&mut self, env: &mut Environment) {
        if !self.has_joined {
            self.exit = Some(Exit::Asked);
        } else if !std::mem::replace(&mut self.is_stopping, true) {
            let (broker, epoch) = (self.address.broker, self.epoch());
            self.calls.call(env, Request::Stop { broker, epoch });
            env.set_timer(BROKER_SESSION_MS * 4 / 3, Timer::HandoverTimeout);
        }
    }

    fn poll(&mut self, env: &mut Environment) {
        let (broker, epoch) = (self.address.broker, self.epoch());
        self.calls.call(env, Request::Poll { broker, epoch, have: None });
    }

    /// `request` is absent if the reply settles no call.
    fn on_reply(
        &mut self,
        env: &mut Environment,
        disk: &mut Disk,
        request: Option<Request>,
        reply: Reply,
    ) {
        match (request, reply) {
            // A real connection drops the answer to an abandoned poll. The rules must not need that.
            (request, Reply::Update(update)) => {
                self.receive(env, update);
                request.into_iter().for_each(|_| self.poll(env));
            }
            (Some(Request::Register(_)), Reply::Done(version)) => {
                self.sequels.push((version.sequence, Sequel::Join));
            }
            (Some(Request::Register(_)), Reply::StoreTooOld { .. }) => {
                self.exit = Some(Exit::StoreTooOld);
            }
            (Some(Request::Register(_)), _) => self.exit = Some(Exit::Replaced),
            (Some(Request::Stop { .. }), Reply::Done(version)) => {
                self.sequels.push((version.sequence, Sequel::Leave));
            }
            (Some(Request::ProposeIsr(proposals)), Reply::Isr(answers)) => {
                for (proposal, answer) in proposals.iter().zip(answers) {
                    if let Some(replica) = disk.replicas.get_mut(&proposal.partition.index) {
                        replica.on_answer(env, proposal, answer);
                        propose(env, &mut self.calls, replica);
                    }
                }
            }
            _ => {}
        }
        self.run_sequels(disk);
    }

    fn receive(&mut self, env: &mut Environment, update: Update) {
        match rules::accept(self.calls.image.as_ref(), update) {
            Acceptance::Newer(image) => {
                env.trace(&image.version);
                let received = Observation::Received { by: self.address, image: image.clone() };
                env.observations.push(received);
                self.calls.image = Some(image);
                if !std::mem::replace(&mut self.is_applying, true) {
                    let delay_ms = env.work_ms();
                    env.set_timer(delay_ms, Timer::Apply);
                }
            }
            Acceptance::Ignored => {}
            Acceptance::StoreTooOld => self.exit = Some(Exit::StoreTooOld),
        }
    }

    fn apply(&mut self, env: &mut Environment, disk: &mut Disk) {
        self.is_applying = false;
        let image = self.calls.image.clone().expect("an image was received");
        let (broker, epoch) = (self.address.broker, self.epoch());
        match image.brokers.get(&broker).map(|stored| stored.epoch).cmp(&Some(epoch)) {
            Ordering::Less => return,
            Ordering::Equal => {}
            Ordering::Greater => return self.exit = Some(Exit::Replaced),
        }
        disk.resume_manifest();
        self.reconcile(env, disk, &image);
        self.calls.abandon(|request| matches!(request, Request::Positions { .. }));
        if rules::awaits_positions(&image, broker) {
            let positions = rules::awaited_positions(&image, broker, &positions(disk));
            self.calls.call(env, Request::Positions { broker, epoch, positions });
        }
        self.applied = Some(image);
        self.run_sequels(disk);
    }

    fn reconcile(&mut self, env: &mut Environment, disk: &mut Disk, image: &Image) {
        let is_same = |it: &Arc<Image>| it.brokers == image.brokers && it.topics == image.topics;
        if self.applied.as_ref().is_some_and(is_same) {
            return;
        }
        for (index, state) in (0..).zip(partitions(image)) {
            if !state.replicas.contains(&self.address.broker) {
                disk.replicas.remove(&index);
                continue;
            }
            if state.is_missing_on(self.address.broker) && !disk.replicas.contains_key(&index) {
                continue;
            }
            let new = || Replica::new(index, Log::default());
            let replica = disk.replicas.entry(index).or_insert_with(new);
            replica.reconcile(env, image, self.epoch());
            propose(env, &mut self.calls, replica);
        }
    }

    fn run_sequels(&mut self, disk: &mut Disk) {
        let applied = self.applied.as_ref().map(|image| image.version.sequence);
        while let Some(place) = self.sequels.iter().position(|it| Some(it.0) <= applied) {
            match self.sequels.remove(place).1 {
                Sequel::Join => {
                    self.has_joined = true;
                    self.record(
                        disk,
                        RunState::Running { epoch: self.epoch(), boot_id: disk.boot_id() },
                    );
                }
                Sequel::Leave => self.exit = Some(Exit::Asked),
            }
        }
    }

    fn record(&self, disk: &mut Disk, state: RunState) {
        disk.run_state = if self.has_failed { RunState::Suspect } else { state };
    }

    fn epoch(&self) -> BrokerEpoch {
        self.member.epoch.expect("the id has been claimed")
    }
}

fn propose(env: &mut Environment, calls: &mut Calls, replica: &mut Replica) {
    if let Some(report) = replica.take_report() {
        calls.call(env, Request::Condition(report));
    }
    if !replica.proposals.is_empty() {
        calls.call(env, Request::ProposeIsr(std::mem::take(&mut replica.proposals)));
    }
}

fn positions(disk: &Disk) -> Vec<ReplicaPosition> {
    disk.replicas.values().filter_map(Replica::position).collect()
}
