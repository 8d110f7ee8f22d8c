//! A shard's budget for the bytes of requests that are being read or served.
//!
//! Bytes are charged as they arrive, so a length that a client only claims takes nothing from the
//! others. When the budget is spent, reading stops, except for one frame that may be finished, so
//! that frames which are all half read cannot wait for each other for ever.

use std::cell::Cell;
use std::rc::Rc;

use crate::config::Config;
use crate::runtime::Event;

pub struct Budget {
    limit: usize,
    used: Cell<usize>,
    overdraft_is_taken: Cell<bool>,
    freed: Event,
}

/// One request's share, given back when it is dropped.
pub struct Charge {
    budget: Rc<Budget>,
    bytes: usize,
    has_overdraft: bool,
}

impl Budget {
    pub(super) fn of_one_shard(config: &Config) -> Self {
        Self {
            limit: config.shard_budget_bytes(),
            used: Cell::new(0),
            overdraft_is_taken: Cell::new(false),
            freed: Event::default(),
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

    /// Waits until a new frame may be started.
    pub async fn room(&self) {
        self.freed.until(|| self.has_room()).await;
    }
}

impl Charge {
    /// Waits until more of this frame may be read.
    pub async fn room(&mut self) {
        let budget = &self.budget;
        if !self.has_overdraft {
            budget.freed.until(|| budget.has_room() || !budget.overdraft_is_taken.get()).await;
            self.has_overdraft = !budget.has_room();
            budget.overdraft_is_taken.update(|taken| taken || self.has_overdraft);
        }
    }

    pub fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.budget.used.update(|used| used + bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.used.update(|used| used - self.bytes);
        self.budget.overdraft_is_taken.update(|taken| taken && !self.has_overdraft);
        self.budget.freed.notify();
    }
}
