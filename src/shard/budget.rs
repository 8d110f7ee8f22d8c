//! A shard's budget for the bytes of produces that are being read or served.
//!
//! Bytes are charged as they arrive, so a length that a client only claims takes nothing from the
//! others. When the budget is spent, frames wait in line. One of those that are half read may be
//! finished, so that they cannot wait for each other for ever.

use std::cell::Cell;
use std::rc::Rc;

use kring_config::Config;
use kring_runtime::Event;
use tokio::sync::Mutex;

use super::Timers;

/// Slow clients are left alone while they hold less than one part in this many.
const SLOW_SHARE: usize = 4;

pub struct Budget {
    limit: usize,
    used: Cell<usize>,
    overdraft_is_taken: Cell<bool>,
    /// Wakes the first of each line.
    freed: Event,
    starting: Line,
    finishing: Line,
    slow_after_ms: u64,
    held_by_slow: Cell<usize>,
    contested: Event,
}

#[derive(Default)]
struct Line {
    first: Mutex<()>,
    length: Cell<usize>,
}

/// One request's share, given back when it is dropped.
pub struct Charge {
    budget: Rc<Budget>,
    bytes: usize,
    has_overdraft: bool,
}

/// A part of a sum, which lasts for one wait, however that ends.
struct Part<'a> {
    sum: &'a Cell<usize>,
    amount: usize,
    ended: Option<&'a Event>,
}

impl Budget {
    pub(super) fn of_one_shard(config: &Config) -> Self {
        Self {
            limit: config.shard_budget_bytes(),
            used: Cell::new(0),
            overdraft_is_taken: Cell::new(false),
            freed: Event::default(),
            starting: Line::default(),
            finishing: Line::default(),
            slow_after_ms: config.slow_client_ms as u64,
            held_by_slow: Cell::new(0),
            contested: Event::default(),
        }
    }

    pub fn open_charge(self: &Rc<Self>) -> Charge {
        Charge { budget: Rc::clone(self), bytes: 0, has_overdraft: false }
    }

    pub(super) fn used(&self) -> usize {
        self.used.get()
    }

    fn has_room(&self) -> bool {
        self.used.get() < self.limit
    }

    /// Waits until a new frame may be started. Those that were started go first.
    pub async fn room(&self) {
        let may_start = || self.has_room() && self.finishing.length.get() == 0;
        if !may_start() || self.starting.length.get() > 0 {
            kring_runtime::boxed(|| self.wait_in(&self.starting, may_start)).await;
        }
    }

    async fn wait_in(&self, line: &Line, may_go: impl FnMut() -> bool) {
        let _place = Part::of(&line.length, 1, Some(&self.freed));
        self.alert_slow_clients();
        let _first = line.first.lock().await;
        self.freed.until(may_go).await;
    }

    fn is_contested(&self) -> bool {
        self.held_by_slow.get() > self.limit / SLOW_SHARE
            && self.starting.length.get() + self.finishing.length.get() > 0
    }

    fn alert_slow_clients(&self) {
        if self.is_contested() {
            self.contested.notify();
        }
    }

    /// Resolves when a client that has held up `bytes` since `since_ms` has to go: once it is slow
    /// and others wait for what the slow ones hold, and after `timeout_ms` in any case.
    pub async fn outstayed(&self, timers: &Timers, bytes: usize, since_ms: u64, timeout_ms: u64) {
        let slow_ms = since_ms + self.slow_after_ms.min(timeout_ms);
        if Timers::now_ms() < slow_ms {
            timers.sleep_until(slow_ms).await;
        }
        let _held = Part::of(&self.held_by_slow, bytes.min(self.limit), None);
        self.alert_slow_clients();
        timers.before(since_ms + timeout_ms, self.contested.until(|| self.is_contested())).await;
    }
}

impl Charge {
    /// Waits until more of this frame may be read, and says whether it had to.
    pub async fn room(&mut self) -> bool {
        let budget = &self.budget;
        if self.has_overdraft || budget.has_room() {
            return false;
        }
        let may_go = || budget.has_room() || !budget.overdraft_is_taken.get();
        kring_runtime::boxed(|| budget.wait_in(&budget.finishing, may_go)).await;
        self.has_overdraft = !budget.has_room();
        budget.overdraft_is_taken.update(|taken| taken || self.has_overdraft);
        true
    }

    pub fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.budget.used.update(|used| used + bytes);
    }

    /// The bytes that wait for this frame. Behind the overdraft, all do.
    pub fn held_up(&self) -> usize {
        if self.has_overdraft { usize::MAX } else { self.bytes }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.used.update(|used| used - self.bytes);
        self.budget.overdraft_is_taken.update(|taken| taken && !self.has_overdraft);
        self.budget.freed.notify();
    }
}

impl<'a> Part<'a> {
    fn of(sum: &'a Cell<usize>, amount: usize, ended: Option<&'a Event>) -> Self {
        sum.update(|sum| sum + amount);
        Self { sum, amount, ended }
    }
}

impl Drop for Part<'_> {
    fn drop(&mut self) {
        self.sum.update(|sum| sum - self.amount);
        self.ended.into_iter().for_each(Event::notify);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    fn charge(budget: &Rc<Budget>, bytes: usize) -> Charge {
        let mut charge = budget.open_charge();
        charge.add(bytes);
        charge
    }

    #[test]
    fn half_read_frames_go_first_and_new_ones_in_the_order_of_their_coming() {
        let budget = Rc::new(Budget { limit: 10, ..Budget::of_one_shard(&Config::default()) });
        let (mut overdrawn, mut half_read) = (charge(&budget, 10), charge(&budget, 1));
        assert!(overdrawn.room().now_or_never().is_some());
        let (mut first, mut second) = (pin!(budget.room()), pin!(budget.room()));
        let mut finishing = pin!(half_read.room());
        assert_eq!(first.as_mut().now_or_never(), None);
        assert_eq!(second.as_mut().now_or_never(), None);
        assert_eq!(finishing.as_mut().now_or_never(), None);

        drop(overdrawn);
        assert_eq!(first.as_mut().now_or_never(), None);
        assert_eq!(finishing.now_or_never(), Some(true));
        assert_eq!(budget.room().now_or_never(), None);
        assert_eq!(second.as_mut().now_or_never(), None);
        assert_eq!((first.now_or_never(), second.now_or_never()), (Some(()), Some(())));
        assert_eq!(budget.room().now_or_never(), Some(()));
    }
}
