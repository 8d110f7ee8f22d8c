//! Readiness of a descriptor, from one poll that stays in the ring.

use std::cell::Cell;
use std::future::poll_fn;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};

use super::batching::Stream;
use super::ring::{self, Ring};

/// Reports changes, not states: after an event, wait again only once the descriptor would block.
pub(super) struct Watch {
    ring: Rc<Ring>,
    interest: i16,
    signal: Rc<Signal>,
}

#[derive(Default)]
pub(super) struct Signal {
    /// The poll's place in the ring. The kernel may end a poll, and the next wait renews it.
    key: Cell<Option<usize>>,
    events: Cell<Option<i16>>,
    waiter: Cell<Option<Waker>>,
    /// Its bytes may be received before its task runs.
    stream: Weak<Stream>,
}

impl Watch {
    pub fn new(interest: i16) -> Self {
        Self { ring: ring::current(), interest, signal: Rc::default() }
    }

    pub fn for_reading(stream: &Rc<Stream>) -> Self {
        let signal = Rc::new(Signal { stream: Rc::downgrade(stream), ..Signal::default() });
        Self { ring: ring::current(), interest: libc::POLLIN | libc::POLLRDHUP, signal }
    }

    pub async fn next(&self, descriptor: &impl AsFd) -> i16 {
        poll_fn(|context| self.poll(descriptor.as_fd(), context)).await
    }

    /// The events since the last call, which may be none. One task waits at a time.
    pub fn poll(&self, descriptor: BorrowedFd<'_>, context: &mut Context<'_>) -> Poll<i16> {
        let Signal { key, events, waiter, .. } = &*self.signal;
        if let Some(events) = events.take() {
            return Poll::Ready(events);
        }
        let waker = waiter.take().filter(|waker| waker.will_wake(context.waker()));
        waiter.set(waker.or_else(|| Some(context.waker().clone())));
        if key.get().is_none() {
            key.set(Some(self.ring.watch(descriptor, self.interest, Rc::clone(&self.signal))));
        }
        Poll::Pending
    }
}

impl Signal {
    pub fn raise(&self, result: i32, is_last: bool) {
        self.events.set(Some(self.events.get().unwrap_or(0) | result.max(0) as i16));
        if is_last {
            self.key.set(None);
        }
        self.stream.upgrade().into_iter().for_each(Stream::note_readable);
        self.waiter.take().into_iter().for_each(Waker::wake);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.signal.waiter.take();
        self.signal.key.get().into_iter().for_each(|key| self.ring.cancel(key));
    }
}
