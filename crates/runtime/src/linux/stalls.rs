//! Counts the times that an executor was kept from its sockets and timers.

use std::cell::Cell;
use std::time::Duration;

use crate::Stalls;

/// Twenty slices. Either a task has not yielded, or the thread has lost its CPU.
const SHORTEST_STALL: Duration = Duration::from_millis(10);

thread_local! {
    static STALLS: Cell<Stalls> = const { Cell::new(Stalls { count: 0, time: Duration::ZERO }) };
}

/// Takes the time from one pass of the reactor to the next.
pub(super) fn note_turn(turn: Duration) {
    if turn >= SHORTEST_STALL {
        let Stalls { count, time } = STALLS.get();
        STALLS.set(Stalls { count: count + 1, time: time + turn });
    }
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
            thread::sleep(2 * SHORTEST_STALL);
            yield_if_needed().await;
            let yielded = stalls();

            let (sender, mut answer) = oneshot::channel();
            thread::sleep(2 * SHORTEST_STALL);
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
        assert!(yielded.count > 0 && yielded.time >= 2 * SHORTEST_STALL, "{yielded:?}");
        assert!(waited.time >= yielded.time + 2 * SHORTEST_STALL, "{waited:?}");
    }
}
