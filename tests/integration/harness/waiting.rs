//! Polling for a condition, with a deadline that a loaded machine does not miss.

use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

/// How long a test waits for anything. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Waits until `condition` holds. `what` completes "gave up waiting until".
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    eventually_some(what, || condition().then_some(()));
}

/// Waits until `attempt` gives a value.
#[track_caller]
pub fn eventually_some<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    eventually_ok(what, || attempt().ok_or(()))
}

/// Waits until `attempt` succeeds, and shows its last error if it never does.
#[track_caller]
pub fn eventually_ok<T, E: Debug>(what: &str, attempt: impl FnMut() -> Result<T, E>) -> T {
    match retry(PATIENCE, attempt) {
        Ok(value) => value,
        Err(error) => panic!("gave up waiting until {what}: {error:?}"),
    }
}

pub(super) fn retry<T, E>(
    limit: Duration,
    mut attempt: impl FnMut() -> Result<T, E>,
) -> Result<T, E> {
    let deadline = Instant::now() + limit;
    let mut pause = Duration::from_millis(2);
    loop {
        let outcome = attempt();
        if outcome.is_ok() || Instant::now() > deadline {
            return outcome;
        }
        thread::sleep(pause);
        pause = (pause * 3 / 2).min(Duration::from_millis(100));
    }
}
