//! A timer with the kernel's precision. tokio's own tick in whole milliseconds.

use std::cell::Cell;
use std::io;
use std::os::fd::OwnedFd;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::clock::{NEVER, Nanos, timespec};

pub struct Alarm {
    timer: AsyncFd<OwnedFd>,
    set_for: Cell<Nanos>,
}

impl Alarm {
    #[expect(deprecated, reason = "its successor is unsafe, and an `OwnedFd` cannot be misused")]
    pub fn new() -> io::Result<Self> {
        let timer = timerfd_create(
            TimerfdClockId::Monotonic,
            TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC,
        )?;
        Ok(Self {
            timer: AsyncFd::with_interest(timer, Interest::READABLE)?,
            set_for: Cell::new(NEVER),
        })
    }

    /// Makes it ring at `time` at the latest.
    pub fn ring_by(&self, time: Nanos) {
        if time < self.set_for.get() {
            self.set_for.set(time);
            // A time of zero would disarm it.
            let once = Itimerspec { it_interval: timespec(0), it_value: timespec(time.max(1)) };
            timerfd_settime(self.timer.get_ref(), TimerfdTimerFlags::ABSTIME, &once)
                .expect("the time is valid");
        }
    }

    /// Setting the timer clears its count, so it need not be read.
    pub async fn wait(&self) -> io::Result<()> {
        self.timer.readable().await?.clear_ready();
        self.set_for.set(NEVER);
        Ok(())
    }
}
