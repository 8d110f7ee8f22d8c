//! A shard's budget for the bytes of produces that are being read or served.
//!
//! While it is under half spent, bytes are charged as they arrive, so a length that a client only
//! claims takes nothing from the others. From there on a frame waits in line, and then reserves all
//! that it lacks. So those that are being read can always be finished, each at its client's pace.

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
    /// The part of that in half-read frames which have reserved nothing.
    unreserved: Cell<usize>,
    first_in_line: Mutex<()>,
    in_line: Cell<usize>,
    freed: Event,
    slow_after_ms: u64,
    held_by_slow: Cell<usize>,
    contested: Event,
}

/// One request's share, given back when it is dropped.
pub struct Charge {
    budget: Rc<Budget>,
    bytes: usize,
    unreserved: usize,
}

/// A part of a sum, which lasts for one wait, however that ends.
struct Part<'a> {
    sum: &'a Cell<usize>,
    amount: usize,
}

impl Budget {
    pub(super) fn of_one_shard(config: &Config) -> Self {
        Self {
            limit: config.shard_memory().produces,
            used: Cell::new(0),
            unreserved: Cell::new(0),
            first_in_line: Mutex::new(()),
            in_line: Cell::new(0),
            freed: Event::default(),
            slow_after_ms: config.slow_client_ms as u64,
            held_by_slow: Cell::new(0),
            contested: Event::default(),
        }
    }

    pub fn open_charge(self: &Rc<Self>) -> Charge {
        Charge { budget: Rc::clone(self), bytes: 0, unreserved: 0 }
    }

    pub(super) fn used(&self) -> usize {
        self.used.get()
    }

    /// Whether a frame needs a turn.
    pub fn is_tight(&self) -> bool {
        self.used.get() >= self.limit.div_ceil(2) || self.in_line.get() > 0
    }

    /// Frames without a reservation may be waiting in line themselves, so they cannot block it.
    fn has_room(&self) -> bool {
        self.used.get() - self.unreserved.get().saturating_sub(self.limit / 2) < self.limit
    }

    /// Waits in line for room. The caller takes it before it yields.
    pub async fn turn(&self) {
        if self.in_line.get() > 0 || !self.has_room() {
            let _place = Part::of(&self.in_line, 1);
            self.alert_slow_clients();
            let _first = self.first_in_line.lock().await;
            self.freed.until(|| self.has_room()).await;
        }
    }

    fn is_contested(&self) -> bool {
        self.held_by_slow.get() > self.limit / SLOW_SHARE && self.in_line.get() > 0
    }

    fn alert_slow_clients(&self) {
        if self.is_contested() {
            self.contested.notify();
        }
    }

    pub fn slow_after_ms(&self) -> u64 {
        self.slow_after_ms
    }

    /// Resolves when a client that holds up `bytes` has to go: from `slow_ms` on if others wait for
    /// what the slow ones hold, and at `deadline_ms` in any case.
    pub async fn outstayed(&self, timers: &Timers, bytes: usize, slow_ms: u64, deadline_ms: u64) {
        if Timers::now_ms() < slow_ms {
            timers.sleep_until(slow_ms.min(deadline_ms)).await;
        }
        let _held = Part::of(&self.held_by_slow, bytes.min(self.limit));
        self.alert_slow_clients();
        timers.before(deadline_ms, self.contested.until(|| self.is_contested())).await;
    }
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// For a frame that is whole, or that reserves its rest by this.
    pub fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.budget.used.update(|used| used + bytes);
        self.budget.unreserved.update(|all| all - std::mem::take(&mut self.unreserved));
    }

    /// For a part of a frame whose rest is not reserved.
    pub fn add_part(&mut self, bytes: usize) {
        (self.bytes, self.unreserved) = (self.bytes + bytes, self.unreserved + bytes);
        self.budget.used.update(|used| used + bytes);
        self.budget.unreserved.update(|all| all + bytes);
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        self.add(0);
        let freed = self.bytes.saturating_sub(bytes);
        self.bytes -= freed;
        self.budget.used.update(|used| used - freed);
        self.budget.freed.notify();
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

impl<'a> Part<'a> {
    fn of(sum: &'a Cell<usize>, amount: usize) -> Self {
        sum.update(|sum| sum + amount);
        Self { sum, amount }
    }
}

impl Drop for Part<'_> {
    fn drop(&mut self) {
        self.sum.update(|sum| sum - self.amount);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    fn budget() -> Rc<Budget> {
        Rc::new(Budget { limit: 10, ..Budget::of_one_shard(&Config::default()) })
    }

    #[test]
    fn frames_get_their_turns_in_the_order_of_their_coming() {
        let budget = budget();
        let mut all = budget.open_charge();
        all.add(10);
        let (mut first, mut second) = (pin!(budget.turn()), pin!(budget.turn()));
        assert_eq!((first.as_mut().now_or_never(), second.as_mut().now_or_never()), (None, None));

        drop(all);
        assert_eq!((budget.turn().now_or_never(), second.as_mut().now_or_never()), (None, None));
        assert_eq!((first.now_or_never(), second.now_or_never()), (Some(()), Some(())));
        assert!(!budget.is_tight());
    }

    #[test]
    fn half_read_frames_leave_half_of_it_for_finishing_them() {
        let budget = budget();
        let mut frames = [(); 4].map(|()| budget.open_charge());
        frames.iter_mut().for_each(|frame| frame.add_part(3));
        assert_eq!((budget.is_tight(), budget.turn().now_or_never()), (true, Some(())));
        frames[0].add(2);
        assert_eq!(budget.turn().now_or_never(), None);
        frames[0].shrink_to(1);
        assert_eq!(budget.turn().now_or_never(), Some(()));
    }
}
