//! An executor's io_uring, which carries its file operations and watches its sockets.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{io, mem};

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use rustix::event::{PollFd, PollFlags, poll};
use slab::Slab;

use super::watch::Signal;
use crate::ExecutorSettings;

const COMPLETIONS_PER_ENTRY: u32 = 4;
/// An executor counts as busy after so many sleeps in a row that were this short.
const SHORT_SLEEPS_WHEN_BUSY: u32 = 16;
const SHORT_SLEEP: Duration = Duration::from_millis(5);
/// The key of an entry whose completion says nothing of interest.
const UNHEEDED: u64 = u64::MAX;

thread_local! {
    static RING: OnceCell<Rc<Ring>> = const { OnceCell::new() };
}

pub(super) struct Ring {
    uring: RefCell<IoUring>,
    slots: RefCell<Slab<Slot>>,
    submitted: Cell<u64>,
    short_sleeps: Cell<u32>,
}

enum Slot {
    Running(Option<Waker>),
    Done(i32),
    /// The future is gone, but the kernel may still use what it lent.
    Abandoned {
        _lent: Box<dyn Any>,
    },
    Watching(Rc<Signal>),
}

pub(super) fn install(settings: &ExecutorSettings) -> io::Result<Rc<Ring>> {
    let mut builder = IoUring::builder();
    builder.setup_cqsize(COMPLETIONS_PER_ENTRY * settings.ring_entries);
    let plain = builder.clone();
    // From Linux 6.1 on, completions can wait for the next pass and need not interrupt a task.
    builder.setup_single_issuer().setup_defer_taskrun().setup_taskrun_flag();
    let entries = settings.ring_entries;
    let uring = builder.build(entries).or_else(|_| plain.build(entries))?;
    uring.submitter().register_iowq_max_workers(&mut [settings.kernel_workers; 2])?;
    // SAFETY: zeros are the empty set, and a CPU beyond its size makes `CPU_SET` panic.
    let cpus = unsafe {
        let mut cpus = mem::zeroed();
        settings.worker_cpus.iter().for_each(|&cpu| libc::CPU_SET(cpu, &mut cpus));
        cpus
    };
    // The workers do not inherit their thread's CPUs.
    uring.submitter().register_iowq_aff(&cpus)?;
    let (slots, submitted, short_sleeps) = Default::default();
    let ring = Ring { uring: RefCell::new(uring), slots, submitted, short_sleeps };
    Ok(RING.with(|installed| Rc::clone(installed.get_or_init(|| Rc::new(ring)))))
}

pub(super) fn current() -> Rc<Ring> {
    RING.with(|ring| Rc::clone(ring.get().expect("I/O runs on an executor")))
}

/// How many file operations this thread's executor has submitted.
pub fn submissions() -> u64 {
    current().submitted.get()
}

/// Queues `entry` for the next pass. The operation owns `lent` until the kernel is done, even if
/// it is dropped.
///
/// # Safety
///
/// Every descriptor and address in `entry` must stay valid for as long as `lent` lives, wherever
/// `lent` is moved.
pub(super) unsafe fn submit<T: 'static>(entry: squeue::Entry, lent: T) -> Operation<T> {
    let ring = current();
    let key = ring.slots.borrow_mut().insert(Slot::Running(None));
    ring.submitted.update(|count| count + 1);
    // SAFETY: the caller ties the entry to `lent`, which is kept until the completion is reaped.
    unsafe { ring.push(entry.user_data(key as u64)) };
    Operation { ring, key, lent: Some(lent) }
}

impl Ring {
    /// Raises `signal` on every event of interest, and returns the key that cancels this.
    pub fn watch(&self, descriptor: BorrowedFd<'_>, interest: i16, signal: Rc<Signal>) -> usize {
        let key = self.slots.borrow_mut().insert(Slot::Watching(signal));
        let poll = opcode::PollAdd::new(Fd(descriptor.as_raw_fd()), interest as u32).multi(true);
        // SAFETY: a poll touches no memory, and changes nothing if its descriptor is closed first.
        unsafe { self.push(poll.build().user_data(key as u64)) };
        key
    }

    pub fn cancel(&self, key: usize) {
        // SAFETY: the entry names only a key.
        unsafe { self.push(opcode::AsyncCancel::new(key as u64).build().user_data(UNHEEDED)) };
    }

    /// # Safety
    ///
    /// What `entry` names must stay valid until its completion is reaped.
    unsafe fn push(&self, entry: squeue::Entry) {
        // SAFETY: passed on to the caller.
        while unsafe { self.uring.borrow_mut().submission().push(&entry) }.is_err() {
            self.enter(Some(Duration::ZERO));
        }
    }

    /// Submits what is queued, waits at most `timeout` for a first completion, and reaps them all.
    pub fn enter(&self, timeout: Option<Duration>) {
        if timeout == Some(Duration::ZERO) || self.uring.borrow().params().is_feature_no_iowait() {
            _ = self.wait_in_ring(timeout);
        } else {
            self.wait_with_little_iowait(timeout);
        }
    }

    /// Before Linux 6.15, a sleep in the ring counts as a wait for the disk. One beside it does not,
    /// but takes two more system calls, which only a busy executor would feel.
    fn wait_with_little_iowait(&self, timeout: Option<Duration>) {
        let started = Instant::now();
        if self.short_sleeps.get() >= SHORT_SLEEPS_WHEN_BUSY {
            self.wait_in_ring(timeout);
        } else if self.wait_in_ring(Some(Duration::ZERO)) == 0 {
            let limit = timeout.and_then(|it| it.try_into().ok());
            // SAFETY: the ring outlives the call.
            let ring = unsafe { BorrowedFd::borrow_raw(self.uring.borrow().as_raw_fd()) };
            _ = poll(&mut [PollFd::new(&ring, PollFlags::IN)], limit.as_ref());
            self.wait_in_ring(Some(Duration::ZERO));
        }
        let is_short = started.elapsed() < SHORT_SLEEP;
        self.short_sleeps.update(|count| if is_short { count.saturating_add(1) } else { 0 });
    }

    /// Returns the number of completions.
    fn wait_in_ring(&self, timeout: Option<Duration>) -> usize {
        let mut uring = self.uring.borrow_mut();
        let limit = timeout.map(Timespec::from);
        let arguments = limit.iter().fold(SubmitArgs::new(), SubmitArgs::timespec);
        let mut flags = EnterFlags::empty();
        flags.set(EnterFlags::NO_IOWAIT, uring.params().is_feature_no_iowait());
        let wanted = usize::from(timeout != Some(Duration::ZERO));
        check(uring.submitter().submit_with_args_and_flags(wanted, &arguments, flags));
        let completions = uring.completion().filter(|it| it.user_data() != UNHEEDED);
        completions.map(|it| self.reap(&it)).count()
    }

    fn reap(&self, completion: &cqueue::Entry) {
        let (key, result) = (completion.user_data() as usize, completion.result());
        let mut slots = self.slots.borrow_mut();
        match &mut slots[key] {
            Slot::Running(waker) => {
                waker.take().into_iter().for_each(Waker::wake);
                slots[key] = Slot::Done(result);
            }
            Slot::Watching(signal) if cqueue::more(completion.flags()) => {
                signal.raise(result, false)
            }
            Slot::Watching(signal) => {
                signal.raise(result, true);
                slots.remove(key);
            }
            Slot::Abandoned { .. } => drop(slots.remove(key)),
            Slot::Done(_) => unreachable!("an operation completes once"),
        }
    }
}

fn check(entered: io::Result<usize>) {
    let Err(error) = entered else { return };
    let passing = [libc::ETIME, libc::EINTR, libc::EAGAIN, libc::EBUSY, libc::ENOMEM];
    let code = error.raw_os_error().unwrap_or_default();
    assert!(passing.contains(&code), "io_uring refused a submission: {error}");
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
