//! Simulated time, which all hosts share, and what is due when.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::task::Waker;
use std::time::{Duration, Instant};

/// Any date does, as long as it is the same in every run.
const FIRST_WALL_CLOCK: Duration = Duration::from_secs(1_800_000_000);

/// When a timer is due, and its place among those that are due then.
pub(super) type Timer = (Duration, u64);

pub(super) enum Action {
    Wake(Waker),
    Call(Box<dyn FnOnce()>),
}

thread_local! {
    /// Only a real reading makes an `Instant`. Nothing can tell which one it was.
    static ORIGIN: Instant = Instant::now();
    static ELAPSED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static TIMERS: RefCell<BTreeMap<Timer, Action>> = const { RefCell::new(BTreeMap::new()) };
    static TIMERS_SET: Cell<u64> = const { Cell::new(0) };
}

pub fn now() -> Instant {
    ORIGIN.with(|origin| *origin + elapsed())
}

pub fn since(earlier: Instant) -> Duration {
    now().saturating_duration_since(earlier)
}

pub fn wall_clock() -> Duration {
    FIRST_WALL_CLOCK + elapsed()
}

pub use now as recent;
pub use wall_clock as recent_wall_clock;

/// Since the simulation began.
pub fn elapsed() -> Duration {
    ELAPSED.get()
}

pub(super) fn until(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(now())
}

pub(super) fn random_delay(microseconds: Range<u64>) -> Duration {
    Duration::from_micros(fastrand::u64(microseconds))
}

pub(super) fn set(delay: Duration, action: Action) -> Timer {
    TIMERS_SET.set(TIMERS_SET.get() + 1);
    let timer = (elapsed().saturating_add(delay), TIMERS_SET.get());
    TIMERS.with_borrow_mut(|timers| timers.insert(timer, action));
    timer
}

pub(super) fn after(delay: Duration, call: impl FnOnce() + 'static) {
    set(delay, Action::Call(Box::new(call)));
}

pub(super) fn cancel(timer: Timer) {
    drop(TIMERS.with_borrow_mut(|timers| timers.remove(&timer)));
}

/// Lets `time` pass, and fires the timers that are then due.
pub(super) fn advance(time: Duration) {
    ELAPSED.set(elapsed() + time);
    let next_due = |timers: &mut BTreeMap<Timer, Action>| {
        timers.first_entry().filter(|first| first.key().0 <= elapsed()).map(|first| first.remove())
    };
    while let Some(action) = TIMERS.with_borrow_mut(next_due) {
        match action {
            Action::Wake(waker) => waker.wake(),
            Action::Call(call) => call(),
        }
    }
}

pub(super) fn until_next_timer() -> Option<Duration> {
    TIMERS.with_borrow(|timers| Some(timers.first_key_value()?.0.0.saturating_sub(elapsed())))
}
