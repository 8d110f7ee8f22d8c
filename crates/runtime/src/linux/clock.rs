//! The host's clocks.

use std::time::{Duration, Instant, SystemTime};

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
