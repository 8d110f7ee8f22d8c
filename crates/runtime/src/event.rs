//! A condition variable for the tasks of one executor.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use slab::Slab;

#[derive(Default)]
pub struct Event {
    waiting: RefCell<Slab<Waker>>,
}

/// Ends with its wait, also one that is given up, so a rare event gathers no wakers.
struct Registration<'a> {
    event: &'a Event,
    key: Option<usize>,
}

impl Event {
    pub fn notify(&self) {
        let waiting = self.waiting.borrow();
        if !waiting.is_empty() {
            waiting.iter().for_each(|(_, waker)| waker.wake_by_ref());
        }
    }

    /// Waits until `condition` holds, checking it now and after every `notify`.
    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        let mut registration = Registration { event: self, key: None };
        poll_fn(|context| {
            if condition() {
                return Poll::Ready(());
            }
            registration.renew(context.waker());
            Poll::Pending
        })
        .await;
    }
}

impl Registration<'_> {
    fn renew(&mut self, waker: &Waker) {
        let mut waiting = self.event.waiting.borrow_mut();
        match self.key {
            Some(key) => waiting[key].clone_from(waker),
            None => self.key = Some(waiting.insert(waker.clone())),
        }
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        let waker = self.key.map(|key| self.event.waiting.borrow_mut().remove(key));
        drop(waker);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_wait_that_is_given_up_leaves_nothing_behind() {
        let event = Event::default();
        assert_eq!(event.until(|| false).now_or_never(), None);
        assert!(event.waiting.borrow().is_empty());
    }
}
