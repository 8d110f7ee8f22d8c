//! The task that carries a session's calls, events and pings. It runs in the client's process, so
//! the session of a process that is killed or frozen expires by itself.
//!
//! The time limits are the client library's, as shares of the session timeout.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, Instant};

use kring_runtime::clock;
use kring_runtime::control::{sleep, sleep_until};
use kring_runtime::simulation::{self, Host};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use zookeeper_client::{Error, SessionState, WatchedEvent};

use super::Ensemble;
use super::server::{Request, is_within};

const PING_AFTER: f64 = 0.15;
const DISCONNECT_AFTER: f64 = 0.4;
const GIVE_UP_AFTER: f64 = 1.4;

const RETRANSMIT_DELAY: Duration = Duration::from_millis(200);
const LONGEST_DELAY_MS: u64 = 1000;

pub(super) struct Call {
    pub request: Request,
    pub done: oneshot::Sender<Result<(), Error>>,
    /// It gets the events that follow the reply.
    pub subscriber: Option<Subscriber>,
}

pub(super) struct Subscriber {
    root: String,
    events: mpsc::UnboundedSender<WatchedEvent>,
}

pub struct PersistentWatcher {
    chroot: String,
    events: mpsc::UnboundedReceiver<WatchedEvent>,
}

pub struct StateWatcher(pub(super) watch::Receiver<SessionState>);

pub(super) struct Connection {
    ensemble: Ensemble,
    host: Host,
    /// Zero until the server has opened one.
    pub session: i64,
    timeout: Duration,
    calls: mpsc::UnboundedReceiver<Call>,
    state: watch::Sender<SessionState>,
    subscribers: Vec<Subscriber>,
    readable: Rc<Notify>,
    sent_at: Instant,
    heard_at: Instant,
}

impl Connection {
    pub async fn open(
        timeout: Duration,
        calls: mpsc::UnboundedReceiver<Call>,
        state: watch::Sender<SessionState>,
    ) -> Result<Self, Error> {
        let mut connection = Self {
            ensemble: Ensemble::current(),
            host: Host::current(),
            session: 0,
            timeout,
            calls,
            state,
            subscribers: Vec::new(),
            readable: Rc::default(),
            sent_at: clock::now(),
            heard_at: clock::now(),
        };
        connection.connect(timeout).await?;
        Ok(connection)
    }

    /// Returns when the session has ended. Calls made between two connections wait for the second.
    pub async fn run(mut self) {
        loop {
            let Err(error) = self.serve().await;
            if error == Error::ClientClosed {
                return self.enter(SessionState::Closed);
            }
            self.enter(SessionState::Disconnected);
            while let Ok(call) = self.calls.try_recv() {
                _ = call.done.send(Err(Error::ConnectionLoss));
            }
            if self.connect(self.timeout.mul_f64(GIVE_UP_AFTER)).await.is_err() {
                return self.enter(SessionState::Expired);
            }
        }
    }

    async fn connect(&mut self, time_limit: Duration) -> Result<(), Error> {
        loop {
            sleep(latency()).await;
            let is_up = self.ensemble.with(|server| !server.is_stopped());
            if is_up && self.ensemble.is_reachable_from(self.host) {
                return self.shake_hands();
            }
            if clock::since(self.heard_at) >= time_limit {
                return Err(Error::Timeout);
            }
            sleep(Duration::from_millis(fastrand::u64(100..500))).await;
        }
    }

    fn shake_hands(&mut self) -> Result<(), Error> {
        if self.session == 0 {
            self.session = self.ensemble.with(|it| it.open_session(self.host, self.timeout));
        }
        self.readable = Rc::default();
        self.ensemble.with(|server| server.connect(self.session, self.readable.clone()))?;
        (self.sent_at, self.heard_at) = (clock::now(), clock::now());
        self.enter(SessionState::SyncConnected);
        Ok(())
    }

    async fn serve(&mut self) -> Result<Infallible, Error> {
        loop {
            tokio::select! {
                biased;
                call = self.calls.recv() => match call {
                    Some(call) => self.carry(call).await?,
                    None => return self.close().await,
                },
                () = sleep_until(self.sent_at + self.timeout.mul_f64(PING_AFTER)) => {
                    self.send().await?;
                    self.receive().await?;
                }
                () = self.readable.notified() => self.receive().await?,
            }
        }
    }

    async fn carry(&mut self, Call { request, done, subscriber }: Call) -> Result<(), Error> {
        let outcome = self.exchange(request).await;
        self.subscribers.extend(subscriber.filter(|_| outcome.is_ok()));
        _ = done.send(outcome.clone());
        outcome
    }

    async fn exchange(&mut self, request: Request) -> Result<(), Error> {
        self.send().await?;
        self.ensemble.with(|server| server.serve_delayed(self.session));
        if self.ensemble.loses_call() {
            self.lose(request);
            sleep(latency()).await;
            return Err(Error::ConnectionLoss);
        }
        self.ensemble.with(|server| request(server, self.session));
        self.receive().await
    }

    fn lose(&self, request: Request) {
        let id = self.session;
        let fate = match fastrand::u8(..3) {
            0 => "never",
            1 => {
                self.ensemble.with(|server| request(server, id));
                "at once"
            }
            _ => {
                let due = clock::now() + Duration::from_millis(fastrand::u64(..LONGEST_DELAY_MS));
                self.ensemble.with(|server| server.delay(id, due, request));
                "later"
            }
        };
        simulation::trace(format_args!("zookeeper: session {id} loses a call, served {fate}"));
    }

    async fn close(&mut self) -> Result<Infallible, Error> {
        self.send().await?;
        self.ensemble.with(|server| server.end_session(self.session));
        self.travel().await?;
        Err(Error::ClientClosed)
    }

    async fn send(&mut self) -> Result<(), Error> {
        self.sent_at = clock::now();
        self.travel().await?;
        self.ensemble.with(|server| server.touch(self.session))
    }

    /// Events come before the reply, so nobody reads a change before hearing of it.
    async fn receive(&mut self) -> Result<(), Error> {
        let events = self.ensemble.with(|server| server.take_events(self.session));
        self.travel().await?;
        for event in events? {
            self.dispatch(&event, |root| is_within(&event.path, root));
        }
        self.heard_at = clock::now();
        Ok(())
    }

    /// As with TCP, a short partition only delays a message.
    async fn travel(&self) -> Result<(), Error> {
        sleep(latency()).await;
        while !self.ensemble.is_reachable_from(self.host) {
            if clock::since(self.heard_at) >= self.timeout.mul_f64(DISCONNECT_AFTER) {
                return Err(Error::ConnectionLoss);
            }
            sleep(RETRANSMIT_DELAY).await;
        }
        Ok(())
    }

    fn enter(&mut self, state: SessionState) {
        simulation::trace(format_args!("zookeeper: session {} is {state}", self.session));
        self.dispatch(&WatchedEvent::new_session(state), |_| true);
        self.state.send_replace(state);
    }

    fn dispatch(&mut self, event: &WatchedEvent, concerns: impl Fn(&str) -> bool) {
        self.subscribers.retain(|it| !concerns(&it.root) || it.events.send(event.clone()).is_ok());
    }
}

impl PersistentWatcher {
    pub(super) fn new(chroot: String, root: String) -> (Self, Subscriber) {
        let (sender, events) = mpsc::unbounded_channel();
        (Self { chroot, events }, Subscriber { root, events: sender })
    }

    /// Panics after the session's last event, as the library does.
    pub async fn changed(&mut self) -> WatchedEvent {
        let mut event = self.events.recv().await.expect("a watch is not used after its session");
        if let Some(path) = event.path.strip_prefix(&self.chroot) {
            event.path = path.into();
        }
        event
    }
}

impl StateWatcher {
    pub fn state(&mut self) -> SessionState {
        *self.0.borrow_and_update()
    }

    /// Never returns once the session's end has been seen.
    pub async fn changed(&mut self) -> SessionState {
        match self.0.changed().await {
            Ok(()) => self.state(),
            Err(_) => std::future::pending().await,
        }
    }
}

/// Of one way. Now and then it is long enough for another session to do several things.
fn latency() -> Duration {
    let longest_us = if fastrand::u8(..50) == 0 { 20_000 } else { 1000 };
    Duration::from_micros(fastrand::u64(50..longest_us))
}
