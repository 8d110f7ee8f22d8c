//! The one clock of a run. Every time is read on the generator's host, so hosts need not agree.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::time::{ClockId, Timespec, clock_gettime};

/// A time on the monotonic clock, or a span, in nanoseconds.
pub type Nanos = u64;

pub const NEVER: Nanos = Nanos::MAX;
pub const MICROSECOND: Nanos = 1_000;
pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;

pub fn now() -> Nanos {
    read(ClockId::Monotonic)
}

/// The CPU time that the calling thread has used.
pub fn thread_cpu() -> Nanos {
    read(ClockId::ThreadCPUTime)
}

fn read(clock: ClockId) -> Nanos {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

pub fn timespec(time: Nanos) -> Timespec {
    Timespec { tv_sec: (time / SECOND) as _, tv_nsec: (time % SECOND) as _ }
}

pub fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(NEVER)
}

pub fn seconds(span: Nanos) -> f64 {
    span as f64 / SECOND as f64
}

pub fn unix_millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

/// Sleeps with the millisecond precision of tokio's timers.
pub async fn sleep_until(time: Nanos) {
    tokio::time::sleep(Duration::from_nanos(time.saturating_sub(now()))).await;
}
