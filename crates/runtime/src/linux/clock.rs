//! The host's clocks.

use std::cell::Cell;
use std::time::{Duration, Instant, SystemTime};

thread_local! {
    static PASS: Cell<Option<Instant>> = const { Cell::new(None) };
    /// Read when it is first wanted in a pass.
    static WALL_CLOCK: Cell<Option<Duration>> = const { Cell::new(None) };
}

#[inline]
pub fn now() -> Instant {
    Instant::now()
}

#[inline]
pub fn since(earlier: Instant) -> Duration {
    earlier.elapsed()
}

/// The time since the Unix epoch. Unlike [`now`], it can go back.
#[inline]
pub fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(super) fn begin_pass(now: Instant) {
    PASS.set(Some(now));
    WALL_CLOCK.set(None);
}

/// When this executor's pass began, which is at most a time slice ago unless it has stalled. On
/// another thread it is [`now`].
#[inline]
pub fn recent() -> Instant {
    PASS.get().unwrap_or_else(now)
}

/// The same for [`wall_clock`].
#[inline]
pub fn recent_wall_clock() -> Duration {
    WALL_CLOCK.get().unwrap_or_else(|| {
        let reading = wall_clock();
        WALL_CLOCK.set(PASS.get().map(|_| reading));
        reading
    })
}
