//! Time slices, which bound how long tasks run before sockets, timers and mailboxes are looked at.
//!
//! glommio's preemption timer cannot do this job. If it fires before the first task has run, as it
//! does when the kernel deschedules the thread at that point, the executor concludes that it has
//! nothing to run and sleeps on top of its runnable tasks. So tasks are timed here: those of a queue
//! that has spent its slice are held back until the reactor has had a pass.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use glommio::io::PollableFd;

#[derive(Clone, Copy)]
pub(super) enum Queue {
    Foreground,
    Background,
}

impl Queue {
    fn slice(self) -> Duration {
        match self {
            Self::Foreground => Duration::from_micros(500),
            Self::Background => Duration::from_micros(100),
        }
    }
}

#[derive(Default)]
struct Slices {
    spent: [Cell<Duration>; 2],
    /// When the slice of the running task ends.
    deadline: Cell<Option<Instant>>,
    held: RefCell<Vec<Waker>>,
    renewer: Cell<Option<Waker>>,
}

thread_local! {
    static SLICES: Slices = Slices::default();
}

/// Runs `task` on the slices of `queue`.
pub(super) async fn timed<F: Future>(queue: Queue, task: F) -> F::Output {
    let mut task = pin!(task);
    poll_fn(|context| {
        SLICES.with(|slices| {
            let spent = &slices.spent[queue as usize];
            if spent.get() >= queue.slice() {
                slices.held.borrow_mut().push(context.waker().clone());
                slices.renewer.take().into_iter().for_each(Waker::wake);
                return Poll::Pending;
            }
            let start = Instant::now();
            slices.deadline.set(Some(start + (queue.slice() - spent.get())));
            let progress = task.as_mut().poll(context);
            spent.set(spent.get() + start.elapsed());
            progress
        })
    })
    .await
}

pub(super) fn is_spent() -> bool {
    SLICES.with(|slices| slices.deadline.get()).is_some_and(|deadline| Instant::now() >= deadline)
}

/// Releases held tasks, in their order, after each pass of the reactor. Only the reactor can report
/// that `always_writable` is writable, so waiting for that is waiting for its pass.
pub(super) async fn renew(always_writable: OwnedFd) {
    let pass = PollableFd::new(always_writable).expect("slices are renewed on an executor");
    loop {
        poll_fn(|context| {
            SLICES.with(|slices| {
                if slices.held.borrow().is_empty() {
                    slices.renewer.set(Some(context.waker().clone()));
                    return Poll::Pending;
                }
                Poll::Ready(())
            })
        })
        .await;
        // A poll that fails has been through the reactor too.
        drop(pass.writable().await);
        SLICES.with(|slices| {
            slices.spent.iter().for_each(|spent| spent.set(Duration::ZERO));
            slices.held.take().into_iter().for_each(Waker::wake);
        });
    }
}
