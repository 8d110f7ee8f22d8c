//! The only clock, randomness and way out that a simulated process has.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use fastrand::Rng;
use kring_wire::ids::BrokerId;

use super::checkers::Observation;
use super::faults::Fault;
use super::message::{Address, Message, Timer, Token};
use super::network::Network;
use super::scenario::Scenario;
use super::zookeeper::StoreRequest;

/// Of a line of the trace, which may hold a whole image.
const TRACE_WIDTH: usize = 360;

#[derive(Debug)]
pub enum Event {
    /// For whichever process listens at a broker's address.
    Request(BrokerId, Message),
    /// For one process, and lost with it.
    Deliver(Address, Message),
    Store(StoreRequest),
    Fault(Fault),
    NextFault,
    NextRecord,
    Pulse,
}

pub struct Environment {
    pub now_ms: u64,
    pub rng: Rng,
    pub scenario: Scenario,
    pub network: Network,
    /// The process that is taking a step.
    pub acting: Address,
    /// What the checkers have not seen yet.
    pub observations: Vec<Observation>,
    origin: Instant,
    /// By time, and then in the order of scheduling.
    agenda: BTreeMap<u128, Box<Event>>,
    last_token: Token,
    is_traced: bool,
}

impl Environment {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let scenario = Scenario::draw(&mut rng);
        Self {
            now_ms: 0,
            rng,
            network: Network::new(scenario.brokers),
            scenario,
            acting: Address::default(),
            observations: Vec::new(),
            origin: Instant::now(),
            agenda: BTreeMap::new(),
            last_token: 0,
            is_traced,
        }
    }

    pub fn now(&self) -> Instant {
        self.origin + Duration::from_millis(self.now_ms)
    }

    pub fn millisecond_of(&self, instant: Instant) -> u64 {
        (instant - self.origin).as_micros().div_ceil(1000) as u64
    }

    pub fn token(&mut self) -> Token {
        self.last_token += 1;
        self.last_token
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        percent > 0 && self.rng.u8(..100) < percent
    }

    /// How long some local work takes, which during the faults is sometimes very long.
    pub fn work_ms(&mut self) -> u64 {
        match self.chance(self.network.weather.late_percent) {
            true => self.rng.u64(20..800),
            false => self.rng.u64(..4),
        }
    }

    pub fn schedule(&mut self, delay_ms: u64, event: Event) {
        let key = u128::from(self.now_ms + delay_ms) << 64 | u128::from(self.token());
        self.agenda.insert(key, Box::new(event));
    }

    /// Moves the clock to the next event.
    pub fn next_event(&mut self) -> Event {
        let (key, event) = self.agenda.pop_first().expect("the pulse never ends");
        self.now_ms = (key >> 64) as u64;
        self.trace(&event);
        *event
    }

    pub fn remind(&mut self, delay_ms: u64, message: Message) {
        self.schedule(delay_ms, Event::Deliver(self.acting, message));
    }

    pub fn set_timer(&mut self, delay_ms: u64, timer: Timer) {
        self.remind(delay_ms, Message::Timer(timer));
    }

    pub fn request(&mut self, to: BrokerId, message: Message) {
        let from = self.acting.broker;
        if from != to
            && self.chance(self.network.weather.repeat_percent)
            && let Some(delay_ms) = self.network.transit(&mut self.rng, from, to)
        {
            let delay_ms = delay_ms + self.rng.u64(..2500);
            self.schedule(delay_ms, Event::Request(to, message.clone()));
        }
        if let Some(delay_ms) = self.network.transit(&mut self.rng, from, to) {
            self.schedule(delay_ms, Event::Request(to, message));
        }
    }

    pub fn respond(&mut self, to: Address, message: Message) {
        if let Some(delay_ms) = self.network.transit(&mut self.rng, self.acting.broker, to.broker) {
            self.schedule(delay_ms, Event::Deliver(to, message));
        }
    }

    pub fn observe(&mut self, observation: Observation) {
        self.trace(&observation);
        self.observations.push(observation);
    }

    pub fn trace(&self, what: &impl Debug) {
        if self.is_traced {
            println!("{:>6} {:.TRACE_WIDTH$}", self.now_ms, format!("{what:?}"));
        }
    }
}

/// A deadline that moves often. One that is set for an earlier time stands.
#[derive(Default)]
pub struct Alarm(Option<u64>);

impl Alarm {
    pub fn set(&mut self, env: &mut Environment, due_ms: u64, message: Message) {
        if self.0.is_none_or(|set_ms| due_ms < set_ms) {
            self.0 = Some(due_ms);
            env.remind(due_ms.saturating_sub(env.now_ms), message);
        }
    }

    /// Whether the message that has just come is for the time now set.
    pub fn rings(&mut self, env: &Environment) -> bool {
        self.0.take_if(|due_ms| *due_ms <= env.now_ms).is_some()
    }
}
