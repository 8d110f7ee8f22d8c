//! One term of the controller's rules. Mirrors `controller::driver::{active, failure_detector}`.

use std::collections::{BTreeMap, BTreeSet};

use kring_rules::controller::{Controller, Effect, Input, Term, Ticket};
use kring_rules::link::{Reply, Request};
use kring_rules::metadata::Image;
use kring_wire::ids::{BrokerEpoch, BrokerId, ControllerEpoch};
use uuid::Uuid;

use crate::simulator::checkers::Observation;
use crate::simulator::environment::{Alarm, Environment};
use crate::simulator::message::{Address, Message, Timer, Token};
use crate::simulator::scenario::CONFIG;
use crate::simulator::zookeeper::{self, Fence, Operation, Outcome};

type Registrations = BTreeSet<(BrokerId, BrokerEpoch)>;

pub struct ActiveController {
    pub fence: Fence,
    pub has_resigned: bool,
    controller: Controller,
    session: Token,
    callers: BTreeMap<Ticket, (Address, Token)>,
    operation: Option<(Token, Operation)>,
    alarm: Alarm,
    disconnected_ms: Option<u64>,
    /// Those that have been reported for a lost node, and for a refused connection.
    absent: Registrations,
    refusing: Registrations,
}

impl ActiveController {
    pub fn begin(
        env: &mut Environment,
        session: Token,
        fence: Fence,
        broker_epoch: BrokerEpoch,
        loaded: Image,
    ) -> Self {
        let (broker, batch_bytes) = (env.acting.broker, env.scenario.batch_bytes);
        let term = Term {
            epoch: fence.epoch,
            broker,
            timeline: Uuid::from_u128(env.token().into()),
            broker_epoch,
            standalone: false,
            batch_bytes,
            began_ms: 0,
        };
        let mut active = Self {
            fence,
            has_resigned: false,
            controller: Controller::new(env.now(), CONFIG.clone(), term, loaded),
            session,
            callers: BTreeMap::new(),
            operation: None,
            alarm: Alarm::default(),
            disconnected_ms: None,
            absent: Registrations::new(),
            refusing: Registrations::new(),
        };
        active.step(env, Input::Tick);
        if active.operation.is_none() {
            env.observe(Observation::Resumed(active.controller.image().clone()));
        }
        active
    }

    pub fn end(self, env: &mut Environment) {
        for (caller, token) in self.callers.into_values() {
            env.respond(caller, Message::Reply(token, Reply::NotController));
        }
    }

    pub fn on_call(
        &mut self,
        env: &mut Environment,
        caller: (Address, Token),
        seen: ControllerEpoch,
        request: Request,
    ) {
        let ticket = Ticket(env.token());
        self.callers.insert(ticket, caller);
        self.step(env, Input::Request { ticket, seen, request });
    }

    pub fn on_outcome(&mut self, env: &mut Environment, token: Token, outcome: Outcome) {
        let Some((_, operation)) = self.operation.take_if(|it| it.0 == token) else { return };
        let input = match (outcome, operation) {
            (Outcome::NoReply, Operation::Write { .. }) => Input::WriteUnknown,
            (Outcome::NoReply, operation) => return self.ask(env, operation),
            (Outcome::Done, _) => Input::Stored,
            (Outcome::Fenced(fence), _) => {
                self.fence = fence;
                Input::FenceRaised
            }
            (Outcome::Sequence(sequence), _) => Input::ReadBack(sequence),
            _ => Input::Deposed,
        };
        self.step(env, input);
    }

    pub fn on_connected(&mut self, env: &mut Environment, is_connected: bool) {
        self.disconnected_ms = (!is_connected).then_some(env.now_ms);
        self.step(env, Input::StoreConnected(is_connected));
    }

    pub fn on_alarm(&mut self, env: &mut Environment) {
        match self.alarm.rings(env) {
            true if self.controller.deadline().is_some_and(|due| due <= env.now()) => {
                self.step(env, Input::Tick);
            }
            true => self.set_alarm(env),
            false => {}
        }
    }

    pub fn on_listing(&mut self, env: &mut Environment, present: &[BrokerId]) {
        let absent = self.registrations(|broker| !present.contains(&broker));
        report_new(env, &mut self.absent, absent);
    }

    pub fn patrol(&mut self, env: &mut Environment) {
        let refusing = self.registrations(|broker| env.network.refuses(env.acting.broker, broker));
        report_new(env, &mut self.refusing, refusing);
    }

    pub fn step(&mut self, env: &mut Environment, input: Input) {
        let (mut effects, mut decides) = (Vec::new(), false);
        let may_continue_a_commit = matches!(input, Input::Stored | Input::ReadBack(_));
        self.controller.step(env.now(), input, &mut effects);
        for effect in effects {
            match effect {
                Effect::Reply(ticket, reply) => {
                    let (caller, token) = self.callers.remove(&ticket).expect("one reply each");
                    env.respond(caller, Message::Reply(token, reply));
                }
                Effect::Write(batch) => {
                    decides = !may_continue_a_commit;
                    self.ask(env, Operation::Write { fence: self.fence, batch });
                }
                Effect::RaiseFence => self.ask(env, Operation::RaiseFence(self.fence.epoch)),
                Effect::ReadBack => self.ask(env, Operation::ReadSequence(self.fence)),
                Effect::Resign => self.has_resigned = true,
            }
        }
        if let Some(since_ms) = self.disconnected_ms.filter(|_| !self.has_resigned) {
            env.observe(Observation::Isolated { for_ms: env.now_ms - since_ms, decides });
        }
        self.set_alarm(env);
    }

    fn set_alarm(&mut self, env: &mut Environment) {
        if let Some(due) = self.controller.deadline() {
            self.alarm.set(env, env.millisecond_of(due), Message::Timer(Timer::Controller));
        }
    }

    fn ask(&mut self, env: &mut Environment, operation: Operation) {
        let token = zookeeper::ask(env, 0, self.session, operation.clone());
        let earlier = self.operation.replace((token, operation));
        assert!(earlier.is_none(), "a controller has one operation under way at a time");
    }

    fn registrations(&self, is_wanted: impl Fn(BrokerId) -> bool) -> Registrations {
        let brokers = self.controller.image().brokers.iter();
        brokers.filter(|(id, _)| is_wanted(**id)).map(|(id, broker)| (*id, broker.epoch)).collect()
    }
}

fn report_new(env: &mut Environment, reported: &mut Registrations, current: Registrations) {
    for &(broker, epoch) in current.difference(reported) {
        let delay_ms = env.work_ms();
        env.set_timer(delay_ms, Timer::Unreachable(broker, epoch));
    }
    *reported = current;
}
