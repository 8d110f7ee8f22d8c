//! How a partition tells a fetch session, on any shard, that it has changed.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use kring_runtime::mailbox;

/// A session's interest in one partition. It fires once for each time that it is armed.
pub struct Interest {
    notices: mailbox::Sender<usize>,
    slot: usize,
    is_armed: AtomicBool,
}

impl Interest {
    pub fn new(notices: mailbox::Sender<usize>, slot: usize) -> Self {
        Self { notices, slot, is_armed: AtomicBool::new(false) }
    }

    /// False if its fetch has ended.
    fn fire(&self) -> bool {
        self.is_armed.store(false, Ordering::Relaxed);
        self.notices.send(self.slot).is_ok()
    }
}

#[derive(Default)]
pub struct Watchers(RefCell<VecDeque<Weak<Interest>>>);

impl Watchers {
    pub fn watch(&self, interest: &Arc<Interest>) {
        if interest.is_armed.swap(true, Ordering::Relaxed) {
            return;
        }
        let mut watchers = self.0.borrow_mut();
        // Fetches that have ended go before the list grows, so an idle partition gathers none.
        if watchers.len() == watchers.capacity() {
            watchers.retain(|watcher| watcher.strong_count() > 0);
        }
        watchers.push_back(Arc::downgrade(interest));
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub fn notify(&self) {
        for interest in self.0.borrow_mut().drain(..).filter_map(|watcher| watcher.upgrade()) {
            interest.fire();
        }
    }

    /// Only the one that has waited longest.
    pub fn notify_one(&self) {
        let mut watchers = self.0.borrow_mut();
        while let Some(watcher) = watchers.pop_front()
            && !watcher.upgrade().is_some_and(|interest| interest.fire())
        {}
    }
}
