//! One run: a cluster forms, meets faults, heals, and must then make progress.

use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Duration;

use kring_rules::controller::{Claimant, Probe, claim};
use kring_rules::metadata::Image;
use kring_wire::ids::{BrokerId, DirectoryId};
use uuid::Uuid;

use super::broker::{Damage, Host};
use super::checkers::{Checkers, Cluster, Observation, Violation, progress};
use super::environment::{Environment, Event};
use super::faults::{self, Fault, LONGEST_FAULT_MS, Trouble};
use super::message::{Address, Message, PartitionMessage, Token};
use super::network::Weather;
use super::scenario::partitions;
use super::zookeeper::{ZooKeeper, incarnation};

const PULSE_MS: u64 = 200;
const FAULTS_MS: u64 = 10_000;
const STANDOFF_MS: u64 = 20_000;
const RESTORED_MS: u64 = 1000;
/// For a cluster to form, or to recover once the last fault has ended.
const PATIENCE_MS: u64 = 20_000;
/// Far above what any run takes, so that rules that spin fail and do not hang.
const MAX_EVENTS: u64 = 500_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Forming,
    Faults,
    /// No new fault begins, and those under way end.
    Easing,
    Standoff,
    /// Records after this one were produced in a healthy cluster.
    Healed(Token),
    Restored,
    Done,
}

/// How much happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub events: u64,
    pub commits: u64,
    pub leaders: u64,
    pub controllers: u64,
    pub truncations: u64,
    pub damaged_logs: u64,
    pub accepted_losses: u64,
}

impl AddAssign for Summary {
    fn add_assign(&mut self, other: Self) {
        self.events += other.events;
        self.commits += other.commits;
        self.leaders += other.leaders;
        self.controllers += other.controllers;
        self.truncations += other.truncations;
        self.damaged_logs += other.damaged_logs;
        self.accepted_losses += other.accepted_losses;
    }
}

pub struct World {
    env: Environment,
    hosts: Vec<Host>,
    store: ZooKeeper,
    backup: Option<Arc<Image>>,
    checkers: Checkers,
    phase: Phase,
    phase_ends_ms: u64,
    summary: Summary,
}

impl World {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let mut env = Environment::new(seed, is_traced);
        env.trace(&env.scenario);
        let mut hosts: Vec<_> =
            env.scenario.broker_ids().map(|id| Host::new(&mut env, id)).collect();
        hosts.iter_mut().for_each(|host| host.start(&mut env));
        env.schedule(PULSE_MS, Event::Pulse);
        Self {
            checkers: Checkers::new(&env.scenario),
            env,
            hosts,
            store: ZooKeeper::new(),
            backup: None,
            phase: Phase::Forming,
            phase_ends_ms: PATIENCE_MS,
            summary: Summary::default(),
        }
    }

    pub fn run(mut self) -> Result<Summary, Violation> {
        while self.phase != Phase::Done {
            self.summary.events += 1;
            if self.summary.events > MAX_EVENTS {
                return Err(self.stalled("the cluster never comes to rest".into()));
            }
            self.step()?;
            if !self.env.observations.is_empty() {
                self.check()?;
            }
        }
        Ok(self.summary)
    }

    fn step(&mut self) -> Result<(), Violation> {
        let env = &mut self.env;
        match env.next_event() {
            Event::Request(broker, message) => self.hosts[place(broker)].deliver(env, message),
            Event::Deliver(address, message) => {
                let host = &mut self.hosts[place(address.broker)];
                if host.address() == Some(address) {
                    host.deliver(env, message);
                }
            }
            Event::Store(request) => self.store.serve(env, request),
            Event::Fault(fault) => self.inflict(fault),
            Event::NextFault if self.phase == Phase::Faults => {
                faults::strike(env, &self.store);
                let gap_ms = env.rng.u64(..env.scenario.fault_gap_ms);
                env.schedule(gap_ms, Event::NextFault);
            }
            Event::NextRecord if self.phase == Phase::Faults => {
                let longest_gap_ms = if env.rng.bool() { 30 } else { 400 };
                let gap_ms = env.rng.u64(..longest_gap_ms);
                env.schedule(gap_ms, Event::NextRecord);
                self.produce();
            }
            Event::NextFault | Event::NextRecord => {}
            Event::Pulse => return self.pulse(),
        }
        Ok(())
    }

    fn check(&mut self) -> Result<(), Violation> {
        for observation in std::mem::take(&mut self.env.observations) {
            let cluster = Cluster { hosts: &self.hosts, store: &self.store };
            self.checkers.observe(self.env.now_ms, &cluster, &observation)?;
            match observation {
                Observation::Committed { .. } => self.summary.commits += 1,
                Observation::Led { .. } => self.summary.leaders += 1,
                Observation::Elected { .. } => self.summary.controllers += 1,
                Observation::Cut { .. } => self.summary.truncations += 1,
                Observation::Lost { .. } => self.summary.damaged_logs += 1,
                _ => {}
            }
            if self.phase == Phase::Faults {
                faults::ambush(&mut self.env, &self.store, &observation);
            }
        }
        Ok(())
    }

    fn pulse(&mut self) -> Result<(), Violation> {
        self.env.schedule(PULSE_MS, Event::Pulse);
        let runs = |address: Address| {
            let host = &self.hosts[place(address.broker)];
            host.is_running() && host.address() == Some(address)
        };
        self.store.pulse(&mut self.env, runs);
        if let Some(elected) = self.store.controller.elected {
            self.env.schedule(0, Event::Request(elected, Message::Patrol));
        }
        self.accept_losses()?;
        let is_over = self.env.now_ms >= self.phase_ends_ms;
        match self.phase {
            Phase::Forming if is_over => return Err(self.stalled("no cluster forms".into())),
            Phase::Forming => self.form(),
            Phase::Faults if is_over => {
                self.env.network.weather = Weather::default();
                self.enter(Phase::Easing, LONGEST_FAULT_MS);
            }
            Phase::Easing if is_over && self.env.scenario.ends_in_standoff => {
                let size = self.env.rng.usize(1..=2);
                let side = self.env.scenario.some_brokers(&mut self.env.rng, size);
                faults::split(&mut self.env, &side, STANDOFF_MS);
                self.enter(Phase::Standoff, STANDOFF_MS);
            }
            Phase::Easing | Phase::Standoff if is_over => {
                let healed = Phase::Healed(self.env.token());
                self.enter(healed, PATIENCE_MS);
            }
            Phase::Healed(last_token) => return self.demand_progress(last_token, is_over),
            Phase::Restored if is_over => self.phase = Phase::Done,
            _ => {}
        }
        Ok(())
    }

    fn form(&mut self) {
        let env = &mut self.env;
        if partitions(&self.store.image).is_empty() {
            let command = env.scenario.create_topic(&mut env.rng);
            return self.order(Message::Administer(command));
        }
        self.backup = env.scenario.ends_in_restore.then(|| self.store.image.clone());
        env.network.weather = env.scenario.weather;
        env.schedule(0, Event::NextRecord);
        env.schedule(PULSE_MS, Event::NextFault);
        self.enter(Phase::Faults, FAULTS_MS);
    }

    /// The cluster has to recover while it is idle, and then to commit something new.
    fn demand_progress(&mut self, last_token: Token, is_over: bool) -> Result<(), Violation> {
        let cluster = Cluster { hosts: &self.hosts, store: &self.store };
        let settled = progress::is_settled(&cluster);
        match settled.clone().and_then(|()| progress::has_committed_after(&cluster, last_token)) {
            Ok(()) => self.finish(),
            Err(reason) if is_over => return Err(self.stalled(reason)),
            Err(_) if settled.is_ok() => self.produce(),
            Err(_) => {}
        }
        Ok(())
    }

    fn finish(&mut self) {
        let Some(backup) = self.backup.take() else { return self.phase = Phase::Done };
        self.store.restore(backup);
        self.env.observe(Observation::Restored);
        for host in &mut self.hosts {
            host.kill(&mut self.env);
            host.start(&mut self.env);
        }
        self.enter(Phase::Restored, RESTORED_MS);
    }

    fn enter(&mut self, phase: Phase, lasts_ms: u64) {
        self.env.trace(&phase);
        (self.phase, self.phase_ends_ms) = (phase, self.env.now_ms + lasts_ms);
    }

    fn stalled(&self, reason: String) -> Violation {
        Violation { checker: "progress", at_ms: self.env.now_ms, reason }
    }

    /// Producers with old metadata reach every broker that takes itself for a leader.
    fn produce(&mut self) {
        for host in &self.hosts {
            for (&index, replica) in &host.disk.replicas {
                if replica.leader_epoch().is_some() && host.is_running() {
                    let produce = Message::Partition(index, PartitionMessage::Produce);
                    self.env.schedule(0, Event::Request(host.id, produce));
                }
            }
        }
    }

    /// Only faults that destroy copies may lead to it.
    fn accept_losses(&mut self) -> Result<(), Violation> {
        if !partitions(&self.store.image).iter().any(|state| state.awaits_acceptance) {
            return Ok(());
        }
        let may_lose = self.env.scenario.troubles.iter().any(Trouble::destroys_copies);
        if !may_lose && self.summary.damaged_logs == 0 {
            return Err(self.stalled("a partition waits for a loss that cannot be".into()));
        }
        self.summary.accepted_losses += 1;
        self.order(Message::AcceptLoss);
        Ok(())
    }

    fn order(&mut self, order: Message) {
        let has_joined = |host: &&Host| host.process.as_ref().is_some_and(|it| it.has_joined);
        let willing: Vec<_> = self.hosts.iter().filter(has_joined).map(|host| host.id).collect();
        if let Some(broker) = self.env.rng.choice(willing) {
            self.env.schedule(0, Event::Request(broker, order));
        }
    }

    fn inflict(&mut self, fault: Fault) {
        let (env, hosts) = (&mut self.env, &mut self.hosts);
        env.observations.push(Observation::Disturbed);
        match fault {
            Fault::Start(broker) => hosts[place(broker)].start(env),
            Fault::Kill(broker) => hosts[place(broker)].kill(env),
            Fault::Crash(broker, damage) => {
                let host = &mut hosts[place(broker)];
                match damage {
                    Damage::PowerCut => host.halt(env),
                    _ => host.kill(env),
                }
                host.disk.suffer(env, damage);
            }
            Fault::FailDisk(broker, partition) => hosts[place(broker)].fail_disk(env, partition),
            Fault::Terminate(broker) => hosts[place(broker)].deliver(env, Message::Terminate),
            Fault::Freeze(broker) => hosts[place(broker)].freeze(),
            Fault::Thaw(broker) => hosts[place(broker)].thaw(env),
            Fault::Link(from, to, link) => env.network.set_link(from, to, link),
            Fault::Starve(broker) => env.network.starved.push(broker),
            Fault::Feed(broker) => env.network.starved.retain(|starved| *starved != broker),
            Fault::StoreUp(is_up) => self.store.is_up = is_up,
            Fault::Expire(broker) => self.store.expire_session_of(env, broker),
            Fault::Order(command) => self.order(Message::Administer(command)),
            Fault::Impostor { of, has_cloned_disk } => self.impersonate(of, has_cloned_disk),
        }
    }

    /// An impostor gets as far as its decision about the node that it finds.
    fn impersonate(&mut self, broker: BrokerId, has_cloned_disk: bool) {
        let host = &self.hosts[place(broker)];
        let Some(owner) = self.store.owner(broker, None) else { return };
        let probe = match host.address() {
            None => Probe::Refused,
            // A cloned disk behind a refusing firewall cannot be told from a restart.
            Some(_) if !has_cloned_disk && self.env.rng.bool() => Probe::Refused,
            Some(address) if host.is_running() => Probe::Answered(incarnation(address)),
            Some(_) => Probe::Silent,
        };
        let directory =
            if has_cloned_disk { host.disk.directory } else { DirectoryId(Uuid::max()) };
        let claimant = Claimant { incarnation: Uuid::max(), directories: &[directory] };
        let claim = claim(&claimant, &owner, probe, Duration::ZERO);
        self.env.observe(Observation::Impersonated { broker, claim });
    }
}

pub fn place(broker: BrokerId) -> usize {
    broker.0 as usize - 1
}
