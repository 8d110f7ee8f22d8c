//! How long an executor's file operations take, until it sees them complete.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use super::episodes::{Episodes, SHORTEST};
use crate::{FileOperation, Latencies};

thread_local! {
    /// By operation.
    static TIMES: RefCell<[(Latencies, Episodes); 3]> =
        RefCell::new([(); 3].map(|()| (Latencies::default(), Episodes::new())));
}

/// Counts its operation when it is dropped.
pub(super) struct FileTimer(FileOperation, Instant);

impl FileTimer {
    pub fn start(operation: FileOperation) -> Self {
        Self(operation, Instant::now())
    }
}

impl Drop for FileTimer {
    fn drop(&mut self) {
        let (Self(operation, began), now) = (&*self, Instant::now());
        // An executor that ends drops its tasks along with its thread's other values.
        _ = TIMES.try_with(|times| {
            let (elapsed, (latencies, slow)) =
                (now - *began, &mut times.borrow_mut()[*operation as usize]);
            latencies.record(elapsed, 1);
            if elapsed >= SHORTEST {
                slow.add(*began..now);
            }
        });
    }
}

/// Those of this thread's executor, since its start.
pub fn file_latencies(operation: FileOperation) -> Latencies {
    TIMES.with_borrow(|times| times[operation as usize].0)
}

/// For how long since `start` a slow operation of this kind was under way.
pub fn slow_file_time_since(operation: FileOperation, start: Instant) -> Duration {
    TIMES.with_borrow(|times| times[operation as usize].1.time_since(start))
}
