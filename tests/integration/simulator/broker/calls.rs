//! A broker's way to the controller: it asks until one answers. Mirrors `controller::driver::node`.

use std::sync::Arc;

use kring_rules::controller::{Succession, Timing};
use kring_rules::link::{Reply, Request};
use kring_rules::metadata::Image;
use kring_wire::ids::{BrokerId, ControllerEpoch};

use crate::simulator::environment::Environment;
use crate::simulator::message::{Message, Timer, Token};
use crate::simulator::scenario::{BROKER_SESSION_MS, CONFIG};

/// Where the controller of an epoch is.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Route {
    pub epoch: ControllerEpoch,
    pub target: Option<BrokerId>,
}

struct Call {
    request: Request,
    /// Of the latest attempt.
    token: Token,
    is_pausing: bool,
}

pub struct Calls {
    /// The newest image received.
    pub image: Option<Arc<Image>>,
    pub succession: Succession,
    route: Route,
    open: Vec<Call>,
}

impl Calls {
    pub fn new(env: &Environment) -> Self {
        let session = Timing::of(&CONFIG).session;
        let succession = Succession::new(env.now(), env.acting.broker, session);
        Self { image: None, succession, route: Route::default(), open: Vec::new() }
    }

    pub fn call(&mut self, env: &mut Environment, request: Request) {
        let is_poll = matches!(request, Request::Poll { .. });
        let token = env.token();
        self.open.push(Call { request, token, is_pausing: true });
        if !is_poll && env.chance(env.network.weather.queued_percent) {
            let delay_ms = env.rng.u64(..1300);
            return env.set_timer(delay_ms, Timer::CallAgain(token));
        }
        self.attempt(env, self.open.len() - 1);
    }

    pub fn abandon(&mut self, is_unwanted: impl Fn(&Request) -> bool) {
        self.open.retain(|call| !is_unwanted(&call.request));
    }

    pub fn set_route(&mut self, env: &mut Environment, route: Route) {
        if std::mem::replace(&mut self.route, route) != route {
            (0..self.open.len()).for_each(|place| self.attempt(env, place));
        }
    }

    /// Returns the request, if `reply` settles it.
    pub fn on_reply(
        &mut self,
        env: &mut Environment,
        token: Token,
        reply: &Reply,
    ) -> Option<Request> {
        let place = self.awaiting(token)?;
        match reply {
            Reply::NotController => self.succession.declined(env.now(), self.route.epoch),
            _ => self.succession.heard(env.now(), self.route.epoch),
        }
        if matches!(reply, Reply::NotController | Reply::Unavailable) {
            self.pause(env, place);
            return None;
        }
        Some(self.open.remove(place).request)
    }

    pub fn on_refused(&mut self, env: &mut Environment, token: Token) {
        if let Some(place) = self.awaiting(token) {
            self.succession.refused(env.now(), self.route.epoch);
            self.pause(env, place);
        }
    }

    pub fn on_timeout(&mut self, env: &mut Environment, token: Token) {
        if let Some(place) = self.awaiting(token) {
            self.pause(env, place);
        }
    }

    pub fn on_broken(&mut self, env: &mut Environment, peer: BrokerId) {
        if self.route.target == Some(peer) {
            (0..self.open.len()).for_each(|place| self.pause(env, place));
        }
    }

    pub fn on_pause_over(&mut self, env: &mut Environment, token: Token) {
        if let Some(place) = self.open.iter().position(|call| call.token == token) {
            self.attempt(env, place);
        }
    }

    fn awaiting(&self, token: Token) -> Option<usize> {
        self.open.iter().position(|call| call.token == token && !call.is_pausing)
    }

    fn pause(&mut self, env: &mut Environment, place: usize) {
        self.open[place].is_pausing = true;
        let pause_ms = env.rng.u64(25..200);
        env.set_timer(pause_ms, Timer::CallAgain(self.open[place].token));
    }

    fn attempt(&mut self, env: &mut Environment, place: usize) {
        let (from, token, call) = (env.acting, env.token(), &mut self.open[place]);
        (call.token, call.is_pausing) = (token, false);
        let Some(target) = self.route.target else { return };
        if env.network.refuses(from.broker, target) {
            return env.remind(1, Message::Refused(token));
        }
        let version = self.image.as_ref().map(|image| image.version);
        let mut patience_ms = 2 * BROKER_SESSION_MS;
        if let Request::Poll { have, .. } = &mut call.request {
            (*have, patience_ms) = (version, BROKER_SESSION_MS);
        }
        let seen = version.unwrap_or_default().controller_epoch.max(self.route.epoch);
        let message = Message::Call { from, token, seen, request: call.request.clone() };
        if target == from.broker {
            return env.remind(0, message);
        }
        env.request(target, message);
        env.set_timer(patience_ms, Timer::CallTimeout(token));
    }
}
