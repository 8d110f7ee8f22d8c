//! A broker's dealings with ZooKeeper: its session, its id, and `/controller`. Mirrors
//! `controller::driver::{claiming, election}`.

use std::mem;
use std::time::Duration;

use kring_rules::controller::{Claim, Claimant, Input, Probe, Takeover, claim};
use kring_rules::link::{Reply, Request};
use kring_rules::metadata::Image;
use kring_wire::ids::{BrokerEpoch, BrokerId, ControllerEpoch, DirectoryId};

use super::active::ActiveController;
use super::calls::{Calls, Route};
use crate::simulator::environment::{Alarm, Environment};
use crate::simulator::message::{Address, Message, Timer, Token};
use crate::simulator::zookeeper::{self, Fence, Notice, Operation, Outcome, Snapshot};

const CLAIM_PAUSE_MS: u64 = 200;

enum Stage {
    Opening,
    /// With the node being waited out, and since when.
    Claiming(Option<(BrokerEpoch, u64)>),
    Following,
    Taking {
        suspect: Option<BrokerId>,
    },
    Loading {
        suspect: Option<BrokerId>,
        fence: Fence,
    },
    Active(Box<ActiveController>),
}

pub struct Member {
    /// That of its first node. A later session makes a new node, but the process keeps this.
    pub epoch: Option<BrokerEpoch>,
    /// An old node with this id did not go away, so the process must stop.
    pub is_duplicate: bool,
    directory: DirectoryId,
    stage: Stage,
    session: Token,
    is_connected: bool,
    awaited: Option<Token>,
    alarm: Alarm,
}

impl Member {
    pub fn start(env: &mut Environment, directory: DirectoryId) -> Self {
        Self {
            epoch: None,
            is_duplicate: false,
            directory,
            stage: Stage::Opening,
            session: 0,
            is_connected: true,
            awaited: Some(zookeeper::ask(env, 0, 0, Operation::Open)),
            alarm: Alarm::default(),
        }
    }

    pub fn close(&self, env: &mut Environment) {
        zookeeper::ask(env, 0, self.session, Operation::Close);
    }

    pub fn active(&mut self) -> Option<&mut ActiveController> {
        let Stage::Active(active) = &mut self.stage else { return None };
        Some(active)
    }

    pub fn on_call(
        &mut self,
        env: &mut Environment,
        caller: (Address, Token),
        seen: ControllerEpoch,
        request: Request,
    ) {
        let reply = match &mut self.stage {
            Stage::Active(active) => return active.on_call(env, caller, seen, request),
            Stage::Loading { .. } => Reply::Unavailable,
            _ => Reply::NotController,
        };
        env.respond(caller.0, Message::Reply(caller.1, reply));
    }

    pub fn on_notice(
        &mut self,
        env: &mut Environment,
        calls: &mut Calls,
        session: Token,
        notice: Notice,
    ) {
        if session != self.session {
            return;
        }
        match notice {
            Notice::Expired => return self.renew_session(env, calls),
            Notice::Connected(is_connected) => {
                self.is_connected = is_connected;
                self.active().into_iter().for_each(|active| active.on_connected(env, is_connected));
            }
            Notice::Changed => {}
        }
        if matches!(self.stage, Stage::Following | Stage::Active(_)) {
            self.ask(env, Operation::Read);
        }
    }

    pub fn on_outcome(
        &mut self,
        env: &mut Environment,
        calls: &mut Calls,
        token: Token,
        outcome: Outcome,
    ) {
        if self.awaited.take_if(|awaited| *awaited == token).is_none() {
            if let Some(active) = self.active() {
                active.on_outcome(env, token, outcome);
            }
            return;
        }
        match (&mut self.stage, outcome) {
            (Stage::Opening, Outcome::Opened(session)) => {
                (self.session, self.is_connected) = (session, true);
                self.stage = Stage::Claiming(None);
                self.ask(env, Operation::Read);
            }
            (Stage::Opening, _) | (_, Outcome::Expired) => self.renew_session(env, calls),
            (Stage::Claiming(_), Outcome::Read(snapshot)) => self.claim(env, snapshot),
            (Stage::Following, Outcome::Read(Snapshot { controller, .. })) => {
                calls.succession.observe(env.now(), controller);
                let target = controller.elected.filter(|elected| *elected != env.acting.broker);
                calls.set_route(env, Route { epoch: controller.epoch, target });
                self.await_turn(env, calls);
            }
            (&mut Stage::Taking { suspect }, Outcome::Fenced(fence)) => {
                calls.set_route(env, Route { epoch: fence.epoch, target: Some(env.acting.broker) });
                self.stage = Stage::Loading { suspect, fence };
                self.ask(env, Operation::Load(fence));
            }
            (Stage::Taking { .. }, _) => self.follow(env, calls),
            (&mut Stage::Loading { suspect, fence }, Outcome::Loaded(image)) => {
                self.activate(env, fence, suspect, Image::clone(&image));
            }
            (Stage::Loading { .. }, Outcome::BadVersion) => self.follow(env, calls),
            (&mut Stage::Loading { fence, .. }, _) => self.ask(env, Operation::Load(fence)),
            (Stage::Active(active), Outcome::Read(Snapshot { controller, present, .. })) => {
                match controller.epoch == active.fence.epoch
                    && controller.elected == Some(env.acting.broker)
                {
                    true => active.on_listing(env, &present),
                    false => self.follow(env, calls),
                }
            }
            _ => self.ask(env, Operation::Read),
        }
    }

    pub fn on_alarm(&mut self, env: &mut Environment, calls: &mut Calls) {
        if self.alarm.rings(env) {
            self.await_turn(env, calls);
        }
    }

    pub fn await_turn(&mut self, env: &mut Environment, calls: &mut Calls) {
        if !matches!(self.stage, Stage::Following) || self.awaited.is_some() {
            return;
        }
        let image = calls.image.as_deref();
        if let Some(Takeover { controller, suspect }) = calls.succession.step(env.now(), image) {
            self.stage = Stage::Taking { suspect };
            return self.ask(env, Operation::BecomeController(controller));
        }
        let due_ms = env.millisecond_of(calls.succession.deadline(image));
        self.alarm.set(env, due_ms, Message::Timer(Timer::Succession));
    }

    /// Ends the term, if there is one, and reads `/controller` again.
    pub fn follow(&mut self, env: &mut Environment, calls: &mut Calls) {
        self.enter(env, calls, Stage::Following);
        self.ask(env, Operation::Read);
    }

    fn renew_session(&mut self, env: &mut Environment, calls: &mut Calls) {
        self.enter(env, calls, Stage::Opening);
        self.session = 0;
        self.ask(env, Operation::Open);
    }

    fn enter(&mut self, env: &mut Environment, calls: &mut Calls, stage: Stage) {
        match mem::replace(&mut self.stage, stage) {
            Stage::Active(active) => active.end(env),
            Stage::Loading { .. } => {}
            _ => return,
        }
        calls.succession.term_ended();
    }

    fn claim(&mut self, env: &mut Environment, snapshot: Snapshot) {
        let write =
            Operation::WriteClaim { version: snapshot.claim_version, directory: self.directory };
        let (Some(owner), Stage::Claiming(obstacle)) = (snapshot.owner, &mut self.stage) else {
            return self.ask(env, write);
        };
        obstacle.take_if(|(epoch, _)| *epoch != owner.epoch);
        let (_, since_ms) = *obstacle.get_or_insert((owner.epoch, env.now_ms));
        let incarnation = zookeeper::incarnation(env.acting);
        let claimant = Claimant { incarnation, directories: &[self.directory] };
        // A broker keeps its address and listens before it registers, so its probe finds itself.
        let waited = Duration::from_millis(env.now_ms - since_ms);
        match claim(&claimant, &owner, Probe::Answered(incarnation), waited) {
            Claim::Held => {
                self.epoch.get_or_insert(owner.epoch);
                self.stage = Stage::Following;
                self.ask(env, Operation::Read);
            }
            Claim::Replace => self.ask(env, write),
            Claim::Wait => {
                let token = zookeeper::ask(env, CLAIM_PAUSE_MS, self.session, Operation::Read);
                self.awaited = Some(token);
            }
            Claim::Duplicate => self.is_duplicate = true,
        }
    }

    fn activate(
        &mut self,
        env: &mut Environment,
        fence: Fence,
        suspect: Option<BrokerId>,
        loaded: Image,
    ) {
        let suspect = suspect.and_then(|broker| Some((broker, loaded.brokers.get(&broker)?.epoch)));
        let own_epoch = self.epoch.expect("the id is claimed before the election");
        let mut active = ActiveController::begin(env, self.session, fence, own_epoch, loaded);
        if let Some((broker, epoch)) = suspect {
            active.step(env, Input::Unreachable { broker, epoch });
        }
        if !self.is_connected {
            active.on_connected(env, false);
        }
        self.stage = Stage::Active(Box::new(active));
        self.ask(env, Operation::Read);
    }

    fn ask(&mut self, env: &mut Environment, operation: Operation) {
        self.awaited = Some(zookeeper::ask(env, 0, self.session, operation));
    }
}
