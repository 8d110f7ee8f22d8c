//! Runs when no task can, and at the end of each time slice. One system call submits what the tasks
//! have queued, collects what has happened, and sleeps if there is no work.
//!
//! glommio schedules the tasks, but its own reactor never runs. That one takes about ten system
//! calls for each sleep, and with its preemption timer on it can sleep on top of runnable tasks.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::doorbell::Doorbell;
use super::ring::{self, Ring};
use super::tasks::{self, Tasks};
use super::watch::Watch;
use super::{batching, clock, stalls};
use crate::ExecutorSettings;

/// A thread that is stopped in its sleep can tell so only by waking late. So one that has just had
/// work sleeps no longer than this at first.
const FIRST_SLEEP: Duration = Duration::from_millis(20);

thread_local! {
    static ALARM: RefCell<Option<(Instant, Waker)>> = const { RefCell::new(None) };
    static NEXT_PASS: RefCell<Vec<Waker>> = const { RefCell::new(Vec::new()) };
}

/// Sets the executor's only timer. All others are entries in a shard's wheel.
pub fn set_alarm(deadline: Instant, waker: &Waker) {
    ALARM.set(Some((deadline, waker.clone())));
}

/// Lets the tasks go first for which something has arrived by now. The executor does not sleep.
pub async fn next_pass() {
    let mut has_waited = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        NEXT_PASS.with_borrow_mut(|waiting| waiting.push(context.waker().clone()));
        Poll::Pending
    })
    .await;
}

pub(super) struct Reactor {
    ring: Rc<Ring>,
    doorbell: Arc<Doorbell>,
    rung: Watch,
    woken: mpsc::Receiver<usize>,
}

impl Reactor {
    pub fn install(settings: &ExecutorSettings) -> io::Result<Self> {
        let (doorbell, woken) = Doorbell::new()?;
        let (ring, doorbell) = (ring::install(settings)?, Arc::new(doorbell));
        tasks::install(Arc::clone(&doorbell));
        clock::begin_pass(Instant::now());
        Ok(Self { ring, doorbell, rung: Watch::new(libc::POLLIN), woken })
    }

    /// Returns when a task can run, and wakes `context` when none can any more.
    pub fn run_while_idle(&self, context: &mut Context<'_>) {
        tasks::with(|tasks| {
            let first_waking = clock::recent() + FIRST_SLEEP;
            while tasks.poll_settled(context).is_ready() {
                batching::send_all();
                let (now, alarm) = self.prepare_to_sleep(tasks);
                let waking = alarm.into_iter().chain((now < first_waking).then_some(first_waking));
                let waking = waking.min();
                self.pass(tasks, waking.map(|waking| waking.saturating_duration_since(now)));
                waking.inspect(|&waking| stalls::note_absence(waking.max(now)..clock::recent()));
            }
        });
    }

    pub fn since_last_pass(&self) -> Duration {
        clock::recent().elapsed()
    }

    pub fn pass(&self, tasks: &Tasks, timeout: Option<Duration>) {
        self.ring.enter(timeout);
        self.doorbell.wake_up();
        batching::receive_all();
        self.woken.try_iter().for_each(|key| tasks.wake(key));

        let now = Instant::now();
        let due = ALARM.with_borrow_mut(|alarm| alarm.take_if(|(deadline, _)| *deadline <= now));
        due.into_iter().for_each(|(_, waker)| waker.wake());
        NEXT_PASS.with_borrow_mut(|waiting| waiting.drain(..).for_each(Waker::wake));
        clock::begin_pass(now);
    }

    /// Returns the time, and when to wake. That is `None` if only an event can end the sleep.
    fn prepare_to_sleep(&self, tasks: &Tasks) -> (Instant, Option<Instant>) {
        let context = &mut Context::from_waker(Waker::noop());
        while self.rung.poll(self.doorbell.as_fd(), context).is_ready() {}
        self.doorbell.prepare_to_sleep();
        self.woken.try_iter().for_each(|key| tasks.wake(key));
        let now = Instant::now();
        stalls::note_absence(clock::recent()..now);
        if tasks.has_work() || !NEXT_PASS.with_borrow(Vec::is_empty) {
            return (now, Some(now));
        }
        (now, ALARM.with_borrow(|alarm| alarm.as_ref().map(|(deadline, _)| *deadline)))
    }
}
