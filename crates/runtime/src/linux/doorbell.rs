//! How other threads wake an executor's tasks. It costs a system call only if the executor sleeps.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::mpsc;

use rustix::event::{EventfdFlags, eventfd};

pub(super) struct Doorbell {
    woken: mpsc::Sender<usize>,
    is_asleep: AtomicBool,
    /// It is never read: each write is an event of its own, and the count cannot run over.
    event: OwnedFd,
}

impl Doorbell {
    /// The receiver gets the keys of the tasks to wake.
    pub fn new() -> io::Result<(Self, mpsc::Receiver<usize>)> {
        let (woken, keys) = mpsc::channel();
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok((Self { woken, is_asleep: AtomicBool::new(false), event }, keys))
    }

    pub fn ring(&self, key: usize) {
        _ = self.woken.send(key);
        fence(Ordering::SeqCst);
        if self.is_asleep.load(Ordering::Relaxed) && self.is_asleep.swap(false, Ordering::Relaxed) {
            _ = rustix::io::write(&self.event, &1_u64.to_ne_bytes());
        }
    }

    /// From here on a key is either found by the executor's next look, or signalled. The two fences
    /// see to that.
    pub fn prepare_to_sleep(&self) {
        self.is_asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    pub fn wake_up(&self) {
        self.is_asleep.store(false, Ordering::Relaxed);
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}
