//! Runs when no task can, and at the end of each time slice. One system call submits what the tasks
//! have queued, collects what has happened, and sleeps if there is no work.
//!
//! glommio schedules the tasks, but its own reactor never runs. That one takes about ten system
//! calls for each sleep, and with its preemption timer on it can sleep on top of runnable tasks.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use super::doorbell::Doorbell;
use super::ring::{self, Ring};
use super::tasks::{self, Tasks};
use super::watch::Watch;

thread_local! {
    static ALARM: RefCell<Option<(Instant, Waker)>> = const { RefCell::new(None) };
}

/// Sets the executor's only timer. All others are entries in a shard's wheel.
pub fn set_alarm(deadline: Instant, waker: &Waker) {
    ALARM.set(Some((deadline, waker.clone())));
}

pub(super) struct Reactor {
    ring: Rc<Ring>,
    doorbell: Arc<Doorbell>,
    rung: Watch,
    woken: mpsc::Receiver<usize>,
    last_pass: Cell<Instant>,
}

impl Reactor {
    pub fn install() -> io::Result<Self> {
        let (doorbell, woken) = Doorbell::new()?;
        let (ring, doorbell) = (ring::install()?, Arc::new(doorbell));
        tasks::install(Arc::clone(&doorbell));
        let (rung, last_pass) = (Watch::new(libc::POLLIN), Cell::new(Instant::now()));
        Ok(Self { ring, doorbell, rung, woken, last_pass })
    }

    /// Returns when a task can run, and wakes `context` when none can any more.
    pub fn run_while_idle(&self, context: &mut Context<'_>) {
        tasks::with(|tasks| {
            while tasks.poll_settled(context).is_ready() {
                self.pass(tasks, self.sleep_time(tasks));
            }
        });
    }

    pub fn since_last_pass(&self) -> Duration {
        self.last_pass.get().elapsed()
    }

    pub fn pass(&self, tasks: &Tasks, timeout: Option<Duration>) {
        self.ring.enter(timeout);
        self.doorbell.wake_up();
        self.woken.try_iter().for_each(|key| tasks.wake(key));

        let now = Instant::now();
        let due = ALARM.with_borrow_mut(|alarm| alarm.take_if(|(deadline, _)| *deadline <= now));
        due.into_iter().for_each(|(_, waker)| waker.wake());
        self.last_pass.set(now);
    }

    /// `None` if only an event can end the sleep.
    fn sleep_time(&self, tasks: &Tasks) -> Option<Duration> {
        let context = &mut Context::from_waker(Waker::noop());
        while self.rung.poll(self.doorbell.as_fd(), context).is_ready() {}
        self.doorbell.prepare_to_sleep();
        self.woken.try_iter().for_each(|key| tasks.wake(key));
        let now = Instant::now();
        super::stalls::note_turn(now - self.last_pass.get());
        if tasks.has_work() {
            return Some(Duration::ZERO);
        }
        let deadline = ALARM.with_borrow(|alarm| alarm.as_ref().map(|(deadline, _)| *deadline));
        deadline.map(|deadline| deadline.saturating_duration_since(now))
    }
}
