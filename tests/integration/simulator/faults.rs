//! The schedule of faults and of an operator's orders. Every fault comes with its own end.

use kring_rules::link::{Alteration, Command, Election, Operation, SettingsOf};
use kring_rules::metadata::PartitionState;
use kring_rules::replication::IsrProposal;
use kring_wire::ids::BrokerId;

use super::broker::Damage;
use super::checkers::Observation;
use super::environment::{Environment, Event};
use super::network::{Link, ZOOKEEPER};
use super::scenario::{MIN_INSYNC_REPLICAS, TOPIC, partitions, pick};
use super::zookeeper::ZooKeeper;

/// No fault lasts longer.
pub const LONGEST_FAULT_MS: u64 = 3500;

/// A kind of fault, which a scenario has or lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Kill,
    PowerCut,
    Blackout,
    DiskLoss,
    DiskFailure,
    Shutdown,
    Freeze,
    Split,
    BadLink,
    Starvation,
    /// A leader is lost with a tail of its own, and then all lose power.
    Cascade,
    StoreCutOff,
    StoreOutage,
    Expiry,
    Move,
    NewMinimum,
    Election,
    Impostor,
}

impl Trouble {
    pub const ALL: [Self; 18] = [
        Self::Kill,
        Self::PowerCut,
        Self::Blackout,
        Self::DiskLoss,
        Self::DiskFailure,
        Self::Shutdown,
        Self::Freeze,
        Self::Split,
        Self::BadLink,
        Self::Starvation,
        Self::Cascade,
        Self::StoreCutOff,
        Self::StoreOutage,
        Self::Expiry,
        Self::Move,
        Self::NewMinimum,
        Self::Election,
        Self::Impostor,
    ];

    pub fn destroys_copies(&self) -> bool {
        use Trouble::{Blackout, Cascade, DiskFailure, DiskLoss, PowerCut};
        matches!(self, PowerCut | Blackout | DiskLoss | DiskFailure | Cascade)
    }
}

/// The beginning or the end of a trouble.
#[derive(Clone, Debug)]
pub enum Fault {
    Start(BrokerId),
    Kill(BrokerId),
    Crash(BrokerId, Damage),
    FailDisk(BrokerId, i32),
    Terminate(BrokerId),
    Freeze(BrokerId),
    Thaw(BrokerId),
    Link(BrokerId, BrokerId, Link),
    Starve(BrokerId),
    Feed(BrokerId),
    StoreUp(bool),
    Expire(BrokerId),
    Order(Command),
    /// A second process is started elsewhere with this broker's id.
    Impostor {
        of: BrokerId,
        has_cloned_disk: bool,
    },
}

/// One trouble, aimed at one broker and one partition.
struct Strike<'a> {
    env: &'a mut Environment,
    victim: BrokerId,
    partition: i32,
    state: &'a PartitionState,
    begins_ms: u64,
    lasts_ms: u64,
}

/// Aims at a broker that matters more often than at any.
pub fn strike(env: &mut Environment, store: &ZooKeeper) {
    let partition = env.rng.i32(0..env.scenario.partitions);
    let state = &partitions(&store.image)[partition as usize];
    let victim = match env.rng.u8(..6) {
        0 | 1 => state.leader,
        2 => store.controller.elected,
        3 | 4 => Some(pick(&mut env.rng, &state.replicas)),
        _ => None,
    };
    let victim = victim.unwrap_or_else(|| any_broker(env));
    Strike::new(env, victim, partition, state).cause_any();
}

/// Strikes in the short windows that a random time would rarely hit.
pub fn ambush(env: &mut Environment, store: &ZooKeeper, observation: &Observation) {
    let (victim, partition) = match *observation {
        Observation::Led { leader, partition, .. } => (leader.broker, partition),
        Observation::Cut { follower, partition } => (follower, partition),
        Observation::Proposed(ref proposal) => return ambush_proposal(env, store, proposal),
        Observation::Written { .. } => {
            cancel_precarious_moves(env, store);
            let Some(elected) = store.controller.elected.filter(|_| env.chance(10)) else { return };
            (elected, 0)
        }
        _ => return,
    };
    if env.chance(env.scenario.ambush_percent) {
        let state = &partitions(&store.image)[partition as usize];
        Strike::new(env, victim, partition, state).cause_any();
    }
}

fn ambush_proposal(env: &mut Environment, store: &ZooKeeper, proposal: &IsrProposal) {
    if !env.chance(env.scenario.ambush_percent) {
        return;
    }
    let partition = proposal.partition.index;
    let state = &partitions(&store.image)[partition as usize];
    let joiner = proposal.isr.iter().map(|it| it.0).find(|member| !state.isr.contains(member));
    match joiner.filter(|_| env.chance(70)) {
        Some(joiner) => Strike::new(env, joiner, partition, state).waylay_joiner(),
        None => Strike::new(env, proposal.leader, partition, state).cause_any(),
    }
}

/// Where only new replicas are known to be complete.
fn cancel_precarious_moves(env: &mut Environment, store: &ZooKeeper) {
    for (partition, state) in (0..).zip(partitions(&store.image)) {
        let mut complete = state.isr.iter().chain(&state.eligible);
        if state.is_moving() && complete.all(|id| state.adding.contains(id)) && env.chance(30) {
            env.schedule(0, Event::Fault(move_order(partition, None)));
        }
    }
}

/// Without a target it cancels.
fn move_order(partition: i32, target: Option<Vec<BrokerId>>) -> Fault {
    Fault::Order(Command::Move { topic: TOPIC.into(), partition, target, may_resize: true })
}

/// Cuts some brokers off from the others, while all of them reach ZooKeeper.
pub fn split(env: &mut Environment, side: &[BrokerId], lasts_ms: u64) {
    for &inside in side {
        for outside in env.scenario.broker_ids().filter(|broker| !side.contains(broker)) {
            spoil_link(env, inside, outside, Link::Silent, lasts_ms);
            spoil_link(env, outside, inside, Link::Silent, lasts_ms);
        }
    }
}

fn spoil_link(env: &mut Environment, from: BrokerId, to: BrokerId, link: Link, lasts_ms: u64) {
    env.schedule(0, Event::Fault(Fault::Link(from, to, link)));
    env.schedule(lasts_ms, Event::Fault(Fault::Link(from, to, Link::Open)));
}

fn any_broker(env: &mut Environment) -> BrokerId {
    BrokerId(env.rng.i32(1..=env.scenario.brokers))
}

impl<'a> Strike<'a> {
    fn new(
        env: &'a mut Environment,
        victim: BrokerId,
        partition: i32,
        state: &'a PartitionState,
    ) -> Self {
        let longest_ms = pick(&mut env.rng, &[60, 600, 2000, LONGEST_FAULT_MS]);
        let lasts_ms = env.rng.u64(longest_ms / 10..longest_ms);
        Self { env, victim, partition, state, begins_ms: 0, lasts_ms }
    }

    fn cause_any(mut self) {
        let Self { victim, partition, lasts_ms, .. } = self;
        match pick(&mut self.env.rng, &self.env.scenario.troubles) {
            Trouble::Kill => self.during(Fault::Kill(victim), Fault::Start(victim)),
            Trouble::PowerCut => self.crash(victim, Damage::PowerCut),
            Trouble::Blackout => self.black_out(),
            Trouble::DiskLoss => {
                let all = [
                    Damage::Wipe,
                    Damage::MissingLog(partition),
                    Damage::ShortLog(partition),
                    Damage::Restore,
                ];
                let damage = pick(&mut self.env.rng, &all);
                self.crash(victim, damage);
            }
            Trouble::DiskFailure => {
                self.during(Fault::FailDisk(victim, partition), Fault::Terminate(victim));
            }
            Trouble::Shutdown => self.now(Fault::Terminate(victim)),
            Trouble::Freeze => self.during(Fault::Freeze(victim), Fault::Thaw(victim)),
            Trouble::Split => {
                let side = [victim, any_broker(self.env)];
                let size = self.env.rng.usize(1..=2);
                split(self.env, &side[..size], lasts_ms);
            }
            Trouble::BadLink => self.spoil_links(),
            Trouble::Starvation => self.starve(victim),
            Trouble::Cascade => self.cascade(),
            Trouble::StoreCutOff => spoil_link(self.env, victim, ZOOKEEPER, Link::Silent, lasts_ms),
            Trouble::StoreOutage => self.during(Fault::StoreUp(false), Fault::StoreUp(true)),
            Trouble::Expiry => self.now(Fault::Expire(victim)),
            Trouble::Move => self.reassign(),
            Trouble::NewMinimum => self.change_minimum(),
            Trouble::Election => {
                let (topic, election) = (TOPIC.into(), Election::Preferred);
                self.now(Fault::Order(Command::Elect { topic, partition, election }));
            }
            Trouble::Impostor => {
                let has_cloned_disk = self.env.rng.bool();
                self.now(Fault::Impostor { of: victim, has_cloned_disk });
            }
        }
    }

    fn now(&mut self, fault: Fault) {
        self.env.schedule(self.begins_ms, Event::Fault(fault));
    }

    fn during(&mut self, beginning: Fault, end: Fault) {
        self.now(beginning);
        self.env.schedule(self.begins_ms + self.lasts_ms, Event::Fault(end));
    }

    fn crash(&mut self, broker: BrokerId, damage: Damage) {
        self.during(Fault::Crash(broker, damage), Fault::Start(broker));
    }

    fn starve(&mut self, broker: BrokerId) {
        self.during(Fault::Starve(broker), Fault::Feed(broker));
    }

    /// The victim falls behind while the proposal that adds it is on its way.
    fn waylay_joiner(mut self) {
        let victim = self.victim;
        self.lasts_ms = self.env.rng.u64(1000..3000);
        self.starve(victim);
        self.lasts_ms = self.env.rng.u64(10..300);
        match self.env.rng.u8(..3) {
            0 => self.crash(victim, Damage::MissingLog(self.partition)),
            1 => {
                self.during(Fault::Freeze(victim), Fault::Thaw(victim));
                self.now(Fault::Expire(victim));
            }
            _ => {}
        }
    }

    fn cascade(&mut self) {
        let Some(leader) = self.state.leader else { return };
        let alone_ms = self.env.rng.u64(200..900);
        for broker in self.env.scenario.broker_ids() {
            self.lasts_ms = if broker == leader { LONGEST_FAULT_MS } else { alone_ms };
            self.starve(broker);
        }
        (self.begins_ms, self.lasts_ms) = (alone_ms, 20);
        self.crash(leader, Damage::PowerCut);
        (self.begins_ms, self.lasts_ms) = (alone_ms + self.env.rng.u64(100..1500), 300);
        self.black_out();
    }

    fn black_out(&mut self) {
        let longest_ms = self.lasts_ms;
        for broker in self.env.scenario.broker_ids() {
            self.lasts_ms = self.env.rng.u64(1..=longest_ms);
            self.crash(broker, Damage::PowerCut);
        }
    }

    fn spoil_links(&mut self) {
        let slow = Link::Slow(self.env.rng.u64(50..1000));
        let link = pick(&mut self.env.rng, &[slow, slow, Link::Silent, Link::Refusing]);
        let is_outbound = self.env.rng.bool();
        for peer in self.env.scenario.broker_ids().filter(|peer| *peer != self.victim) {
            let (from, to) = if is_outbound { (self.victim, peer) } else { (peer, self.victim) };
            if self.env.rng.bool() {
                spoil_link(self.env, from, to, link, self.lasts_ms);
            }
        }
    }

    fn reassign(&mut self) {
        let partition = self.partition;
        let order = |target| move_order(partition, target);
        if self.state.is_moving() && self.env.rng.bool() {
            return self.now(order(None));
        }
        let count = pick(&mut self.env.rng, &[1, 2, 2, 3, 3, 3]);
        let target = self.env.scenario.some_brokers(&mut self.env.rng, count);
        if self.env.rng.bool() {
            self.starve(target[0]);
        }
        let target = Some(target);
        match self.env.rng.bool() {
            true => self.during(order(target), order(None)),
            false => self.now(order(target)),
        }
    }

    fn change_minimum(&mut self) {
        let operation = Operation::Set(self.env.rng.usize(1..=3).to_string());
        let alterations = vec![Alteration { key: MIN_INSYNC_REPLICAS.into(), operation }];
        let of = SettingsOf::Topic(TOPIC.into());
        self.now(Fault::Order(Command::AlterSettings { of, alterations }));
    }
}
