//! The time that threads work for one connection. It follows the work from thread to thread.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use kring_runtime::clock;

thread_local! {
    /// Whose work this thread is doing, and since when.
    static RUNNING: RefCell<Option<(WorkTime, Instant)>> = const { RefCell::new(None) };
}

#[derive(Clone, Default)]
pub struct WorkTime(Arc<AtomicU64>);

impl WorkTime {
    /// The one that this thread counts into, to go with a job for another thread.
    pub fn current() -> Option<Self> {
        RUNNING.with_borrow(|running| running.as_ref().map(|(time, _)| time.clone()))
    }

    /// Has this thread count into `time` from now on. Call it only within [`Self::measure`].
    pub fn switch_to(time: Option<Self>) {
        if let Some((former, since)) = RUNNING.replace(time.map(|time| (time, clock::now()))) {
            former.0.fetch_add(clock::since(since).as_nanos() as u64, Ordering::Relaxed);
        }
    }

    /// Without a `time` it reads no clock.
    pub fn measure<T>(time: Option<Self>, work: impl FnOnce() -> T) -> T {
        if time.is_some() {
            Self::switch_to(time);
        }
        let output = work();
        Self::switch_to(None);
        output
    }

    /// Counts the time in which `work` runs, and not that in which it waits.
    pub async fn measure_polls<F: Future>(time: Option<Self>, work: F) -> F::Output {
        let mut work = pin!(work);
        poll_fn(|context| Self::measure(time.clone(), || work.as_mut().poll(context))).await
    }

    /// The nanoseconds since the last call.
    pub fn take_ns(&self) -> u64 {
        Self::switch_to(Self::current());
        self.0.swap(0, Ordering::Relaxed)
    }
}
