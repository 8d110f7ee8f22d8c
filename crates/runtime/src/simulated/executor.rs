//! A shard's executor and the pools of worker threads.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::clock::{self, Action, Timer};
use super::control::{run_blocking, sleep};
use super::scheduler::{self, QueueId};
use super::{one_in, volume};
use crate::{ExecutorSettings, Stalls};

thread_local! {
    static ALARMS: RefCell<BTreeMap<QueueId, Timer>> = const { RefCell::new(BTreeMap::new()) };
}

pub struct Thread<T>(pub(super) oneshot::Receiver<T>);

pub fn start_executor<F: Future<Output: Send> + 'static>(
    _name: String,
    _settings: ExecutorSettings,
    main: impl FnOnce() -> F + Send + 'static,
) -> io::Result<Thread<F::Output>> {
    let thread = scheduler::Thread::start(scheduler::Thread::current().process, true);
    let (sender, output) = oneshot::channel();
    scheduler::spawn(thread.foreground, async move {
        let output = main().await;
        thread.end();
        drop(sender.send(output));
    });
    Ok(Thread(output))
}

pub fn spawn(task: impl Future<Output = ()> + 'static) {
    scheduler::spawn(scheduler::Thread::current().foreground, task);
}

pub fn spawn_background(task: impl Future<Output = ()> + 'static) {
    scheduler::spawn(scheduler::Thread::current().background, task);
}

/// Yields far more often than a real slice ends, since anything may happen at such a point.
pub async fn yield_if_needed() {
    let mut must_yield = one_in(4);
    poll_fn(|context| {
        if !std::mem::take(&mut must_yield) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

pub async fn next_pass() {
    yield_if_needed().await;
}

pub async fn yield_after(_bytes: usize) {
    yield_if_needed().await;
}

pub fn set_alarm(deadline: Instant, waker: &Waker) {
    let alarm = clock::set(clock::until(deadline), Action::Wake(waker.clone()));
    let queue = scheduler::Thread::current().foreground;
    ALARMS
        .with_borrow_mut(|alarms| alarms.insert(queue, alarm))
        .into_iter()
        .for_each(clock::cancel);
}

pub fn thread_cpu_time() -> Duration {
    scheduler::Thread::current().cpu_time()
}

/// No simulated task holds its thread for longer than one step.
pub fn stalls() -> Stalls {
    Stalls::default()
}

pub fn stalled_since(_start: std::time::Instant) -> std::time::Duration {
    std::time::Duration::ZERO
}

/// Simulated files need no ring.
pub fn submissions() -> u64 {
    0
}

/// It has as many threads as jobs, so they overtake each other.
#[derive(Clone)]
pub struct Pool(());

impl Pool {
    pub fn start(_name: &str, _most_threads: usize, _niceness: i32) -> io::Result<Self> {
        Ok(Self(()))
    }

    pub fn run<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &self,
        job: F,
    ) -> impl Future<Output = T> + use<T, F> {
        run_blocking(job)
    }
}

/// A job runs in one step, and is answered when its calls to the disk would have returned.
pub(super) async fn work<T>(job: impl FnOnce() -> T) -> T {
    sleep(clock::random_delay(if one_in(50) { 0..20_000 } else { 0..300 })).await;
    let (output, blocked) = volume::time_blocked(job);
    sleep(blocked).await;
    output
}
