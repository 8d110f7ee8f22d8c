//! A shard's second io_uring, for the file operations that glommio lacks.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::{io, mem};

use glommio::io::{PollState, PollableFd};
use io_uring::{IoUring, squeue};
use slab::Slab;

const SUBMISSION_ENTRIES: u32 = 256;
/// Kernel workers for operations that block. Syncs and splices are limited to fewer, so that a
/// write always finds one.
const KERNEL_WORKERS: u32 = 64;

thread_local! {
    static RING: OnceCell<Rc<Ring>> = const { OnceCell::new() };
}

pub(super) struct Ring {
    uring: RefCell<IoUring>,
    slots: RefCell<Slab<Slot>>,
    in_flight: Cell<usize>,
    driver: Cell<Option<Waker>>,
}

enum Slot {
    Running(Option<Waker>),
    Done(i32),
    /// The future is gone, but the kernel may still use what it lent.
    Abandoned {
        _lent: Box<dyn Any>,
    },
}

pub(super) fn install() -> io::Result<Rc<Ring>> {
    let uring = IoUring::new(SUBMISSION_ENTRIES)?;
    uring.submitter().register_iowq_max_workers(&mut [KERNEL_WORKERS; 2])?;
    let ring = Ring {
        uring: RefCell::new(uring),
        slots: RefCell::default(),
        in_flight: Cell::new(0),
        driver: Cell::new(None),
    };
    Ok(RING.with(|installed| Rc::clone(installed.get_or_init(|| Rc::new(ring)))))
}

/// Queues `entry`. The operation owns `lent` until the kernel is done, even if it is dropped.
///
/// # Safety
///
/// Every descriptor and address in `entry` must stay valid for as long as `lent` lives, wherever
/// `lent` is moved.
pub(super) unsafe fn submit<T: 'static>(entry: squeue::Entry, lent: T) -> Operation<T> {
    let ring = RING.with(|ring| Rc::clone(ring.get().expect("file I/O runs on an executor")));
    let key = ring.slots.borrow_mut().insert(Slot::Running(None));
    let entry = entry.user_data(key as u64);
    // SAFETY: the caller ties the entry to `lent`, which is kept until the completion is reaped.
    while unsafe { ring.uring.borrow_mut().submission().push(&entry) }.is_err() {
        ring.enter();
    }
    ring.in_flight.set(ring.in_flight.get() + 1);
    if let Some(driver) = ring.driver.take() {
        driver.wake();
    }
    Operation { ring, key, lent: Some(lent) }
}

impl Ring {
    /// Runs after the tasks that were ready before it, so one system call submits for them all.
    pub(super) async fn drive(self: Rc<Self>) {
        let descriptor = self.uring.borrow().as_raw_fd();
        let completions = PollableFd::new(descriptor).expect("the driver runs on an executor");
        let mut interest = PollState::default();
        poll_fn(|context| {
            loop {
                self.enter();
                if self.in_flight.get() == 0
                    || completions.poll_readable(context, &mut interest).is_pending()
                {
                    self.driver.set(Some(context.waker().clone()));
                    return Poll::Pending;
                }
            }
        })
        .await
    }

    fn enter(&self) {
        let mut uring = self.uring.borrow_mut();
        loop {
            self.reap(&mut uring);
            let queue = uring.submission();
            if queue.is_empty() && !queue.cq_overflow() {
                return;
            }
            drop(queue);
            if let Err(error) = uring.submit() {
                let transient = [libc::EINTR, libc::EAGAIN, libc::EBUSY, libc::ENOMEM];
                let code = error.raw_os_error().unwrap_or_default();
                assert!(transient.contains(&code), "io_uring refused a submission: {error}");
            }
        }
    }

    fn reap(&self, uring: &mut IoUring) {
        let mut slots = self.slots.borrow_mut();
        for completion in uring.completion() {
            self.in_flight.set(self.in_flight.get() - 1);
            let key = completion.user_data() as usize;
            match mem::replace(&mut slots[key], Slot::Done(completion.result())) {
                Slot::Running(waker) => waker.into_iter().for_each(Waker::wake),
                Slot::Abandoned { .. } => drop(slots.remove(key)),
                Slot::Done(_) => unreachable!("an operation completes once"),
            }
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // Closing a ring does not wait for the kernel's workers, which may still use these.
        self.slots.get_mut().drain().for_each(mem::forget);
    }
}

pub(super) struct Operation<T: 'static> {
    ring: Rc<Ring>,
    key: usize,
    lent: Option<T>,
}

impl<T: Unpin> Future for Operation<T> {
    type Output = (io::Result<usize>, T);

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        assert!(this.lent.is_some(), "polled after completion");
        let mut slots = this.ring.slots.borrow_mut();
        let Slot::Done(code) = slots[this.key] else {
            slots[this.key] = Slot::Running(Some(context.waker().clone()));
            return Poll::Pending;
        };
        slots.remove(this.key);
        let result = usize::try_from(code).map_err(|_| io::Error::from_raw_os_error(-code));
        Poll::Ready((result, this.lent.take().expect("checked above")))
    }
}

impl<T> Drop for Operation<T> {
    fn drop(&mut self) {
        let Some(lent) = self.lent.take() else { return };
        let mut slots = self.ring.slots.borrow_mut();
        match slots[self.key] {
            Slot::Done(_) => drop(slots.remove(self.key)),
            _ => slots[self.key] = Slot::Abandoned { _lent: Box::new(lent) },
        }
    }
}
