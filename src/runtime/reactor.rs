//! The task that runs when no other can. One system call submits what they have queued, collects
//! what has happened, and sleeps if that is nothing.
//!
//! glommio schedules the tasks, but its own reactor never runs. That one takes about ten system
//! calls for each sleep, and with its preemption timer on it can sleep on top of runnable tasks.

use std::cell::RefCell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::{Context, Waker, ready};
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
}

impl Reactor {
    pub fn install() -> io::Result<Self> {
        let (doorbell, woken) = Doorbell::new()?;
        let (ring, doorbell) = (ring::install()?, Arc::new(doorbell));
        tasks::install(Arc::clone(&doorbell));
        Ok(Self { ring, doorbell, rung: Watch::new(libc::POLLIN), woken })
    }

    pub async fn run(self) -> Infallible {
        poll_fn(|context| {
            tasks::with(|tasks| {
                loop {
                    ready!(tasks.poll_settled(context));
                    self.pass(tasks);
                }
            })
        })
        .await
    }

    fn pass(&self, tasks: &Tasks) {
        tasks.release_held();
        let timeout = if tasks.has_work() { Some(Duration::ZERO) } else { self.sleep_time(tasks) };
        self.ring.enter(timeout);
        self.doorbell.wake_up();
        self.woken.try_iter().for_each(|key| tasks.wake(key));

        let now = Instant::now();
        let due = ALARM.with_borrow_mut(|alarm| alarm.take_if(|(deadline, _)| *deadline <= now));
        due.into_iter().for_each(|(_, waker)| waker.wake());
        tasks.renew_slices(now);
    }

    /// `None` if only an event can end the sleep.
    fn sleep_time(&self, tasks: &Tasks) -> Option<Duration> {
        let context = &mut Context::from_waker(Waker::noop());
        while self.rung.poll(self.doorbell.as_fd(), context).is_ready() {}
        self.doorbell.prepare_to_sleep();
        self.woken.try_iter().for_each(|key| tasks.wake(key));
        if tasks.has_work() {
            return Some(Duration::ZERO);
        }
        let deadline = ALARM.with_borrow(|alarm| alarm.as_ref().map(|(deadline, _)| *deadline));
        deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }
}
