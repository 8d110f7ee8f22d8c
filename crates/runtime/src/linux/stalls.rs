//! Counts the times that an executor was kept from its sockets and timers.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::{Duration, Instant};

use super::episodes::{Episodes, SHORTEST};
use crate::Stalls;

thread_local! {
    static STALLS: Cell<Stalls> = const { Cell::new(Stalls { count: 0, time: Duration::ZERO }) };
    static LATEST: RefCell<Episodes> = const { RefCell::new(Episodes::new()) };
}

/// Takes a time in which the reactor was due and had no pass. If that is long, either a task has
/// not yielded or the thread has lost its CPU.
pub(super) fn note_absence(absence: Range<Instant>) {
    let length = absence.end.saturating_duration_since(absence.start);
    if length >= SHORTEST {
        let Stalls { count, time } = STALLS.get();
        STALLS.set(Stalls { count: count + 1, time: time + length });
        LATEST.with_borrow_mut(|latest| latest.add(absence));
    }
}

/// For how long since `start` this thread's executor has stalled.
pub fn stalled_since(start: Instant) -> Duration {
    LATEST.with_borrow(|latest| latest.time_since(start))
}

/// Those of this thread's executor, since its start.
pub fn stalls() -> Stalls {
    STALLS.get()
}

#[cfg(test)]
mod tests {
    use std::thread;

    use tokio::sync::oneshot;

    use super::*;
    use crate::{start_executor, yield_if_needed};

    #[test]
    fn a_task_that_blocks_is_a_stall_whether_it_then_yields_or_waits() {
        let executor = start_executor("stalls".into(), Default::default(), async || {
            thread::sleep(2 * SHORTEST);
            yield_if_needed().await;
            let yielded = stalls();

            let (sender, mut answer) = oneshot::channel();
            thread::sleep(2 * SHORTEST);
            let mut sender = Some(sender);
            // The answer comes from another thread, so only a pass of the reactor can deliver it.
            std::future::poll_fn(|context| {
                let progress = std::pin::Pin::new(&mut answer).poll(context);
                sender.take().into_iter().for_each(|it| drop(thread::spawn(|| it.send(()))));
                progress
            })
            .await
            .unwrap();
            (yielded, stalls())
        });
        let (yielded, waited) = executor.unwrap().join().unwrap().unwrap();
        assert!(yielded.count > 0 && yielded.time >= 2 * SHORTEST, "{yielded:?}");
        assert!(waited.time >= yielded.time + 2 * SHORTEST, "{waited:?}");
    }
}
