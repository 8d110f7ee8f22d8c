//! A value from the issuer, which a thread keeps fresh so that no executor ever waits on a socket.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use tokio::sync::watch;
use tracing::{info, warn};

/// However the settings are, callers cause no more than a request a second.
const LEAST_DEMAND_GAP: Duration = Duration::from_secs(1);
const LEAST_BACKOFF: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot get {what}: {reason}")]
pub struct Unavailable {
    what: String,
    reason: String,
}

/// The pause after a failure doubles from the first to the longest.
pub struct Backoff {
    pub first: Duration,
    /// Also the pause after a fetch that a caller asked for.
    pub longest: Duration,
}

/// The thread starts at the first use, and ends after this is dropped.
pub struct Refreshed<T> {
    state: watch::Sender<State<T>>,
    demands: SyncSender<()>,
    unstarted: Mutex<Option<Worker<T>>>,
}

struct State<T> {
    /// It outlasts failures.
    value: Option<Arc<T>>,
    /// Of the last attempt.
    failure: Option<Unavailable>,
    attempts: u64,
    is_fetching: bool,
}

/// Gives a value, and the time after which the next is due.
type Fetch<T> = dyn Fn() -> Result<(T, Duration), String> + Send;

struct Worker<T> {
    what: String,
    fetch: Box<Fetch<T>>,
    backoff: Backoff,
    state: watch::Sender<State<T>>,
    demands: Receiver<()>,
}

impl<T: Send + Sync + 'static> Refreshed<T> {
    pub fn new(what: String, backoff: Backoff, fetch: Box<Fetch<T>>) -> Self {
        let state = State { value: None, failure: None, attempts: 0, is_fetching: true };
        let (state, (sender, demands)) = (watch::Sender::new(state), mpsc::sync_channel(1));
        let worker = Worker { what, fetch, backoff, state: state.clone(), demands };
        Self { state, demands: sender, unstarted: Mutex::new(Some(worker)) }
    }

    pub fn start(&self) -> Result<(), Unavailable> {
        let mut unstarted = self.unstarted.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(what) = unstarted.as_ref().map(|it| it.what.clone()) else { return Ok(()) };
        // The worker is handed over afterwards, so that it is not lost with a thread that fails.
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new()
            .name("oauth".into())
            .spawn(move || receiver.recv().map(Worker::run))
            .map_err(|error| Unavailable { what, reason: error.to_string() })?;
        _ = unstarted.take().map(|worker| sender.send(worker));
        Ok(())
    }

    /// The value in hand if it fits, and otherwise that of a fetch that begins after this call.
    /// All who wait share that fetch.
    pub async fn get(&self, fits: impl Fn(&T) -> bool) -> Result<Arc<T>, Unavailable> {
        const KEPT: &str = "this holds a sender";
        self.start()?;
        let fitting = |state: &State<T>| state.value.clone().filter(|value| fits(value));
        let mut states = self.state.subscribe();
        let attempts = {
            let state = states.wait_for(|it| !it.is_fetching || fitting(it).is_some()).await;
            let state = state.expect(KEPT);
            if let Some(value) = fitting(&state) {
                return Ok(value);
            }
            _ = self.demands.try_send(());
            state.attempts
        };
        let state = states.wait_for(|it| it.attempts > attempts).await.expect(KEPT);
        match &state.failure {
            Some(failure) => Err(failure.clone()),
            None => Ok(state.value.clone().expect("an attempt fails or leaves a value")),
        }
    }
}

impl<T> Worker<T> {
    fn run(self) {
        let longest = self.backoff.longest.max(LEAST_BACKOFF);
        let first = self.backoff.first.clamp(LEAST_BACKOFF, longest);
        let (mut backoff, mut is_demanded) = (first, false);
        loop {
            self.state.send_modify(|state| state.is_fetching = true);
            is_demanded |= self.demands.try_recv().is_ok();
            let (pause, due) = match self.attempt() {
                Some(due) => {
                    backoff = first;
                    let gap = longest.max(LEAST_DEMAND_GAP).min(due);
                    (if is_demanded { gap } else { Duration::ZERO }, due)
                }
                None => {
                    let pause = backoff;
                    backoff = backoff.saturating_mul(2).min(longest);
                    (pause, pause)
                }
            };
            thread::sleep(pause);
            is_demanded = match self.demands.recv_timeout(due - pause) {
                Ok(()) => true,
                Err(RecvTimeoutError::Timeout) => false,
                Err(RecvTimeoutError::Disconnected) => return,
            };
        }
    }

    /// Says when the next is due, unless it fails.
    fn attempt(&self) -> Option<Duration> {
        let (what, outcome) = (self.what.clone(), (self.fetch)());
        let earlier = self.state.borrow().failure.as_ref().map(|it| it.reason.clone());
        match (&outcome, earlier) {
            (Ok(_), Some(_)) => info!("got {what} again"),
            (Err(reason), earlier) if earlier.as_ref() != Some(reason) => {
                warn!("cannot get {what}, and will keep trying: {reason}");
            }
            _ => {}
        }
        let due = outcome.as_ref().ok().map(|(_, due)| *due);
        self.state.send_modify(|state| {
            (state.attempts, state.is_fetching) = (state.attempts + 1, false);
            match outcome {
                Ok((value, _)) => (state.value, state.failure) = (Some(Arc::new(value)), None),
                Err(reason) => state.failure = Some(Unavailable { what, reason }),
            }
        });
        due
    }
}
