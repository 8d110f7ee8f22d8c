//! Makes a glommio executor that only schedules tasks, and so needs none of glommio's I/O.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};
use rustix::event::{EventfdFlags, eventfd};

/// glommio's preemption timer must never fire; the queues' slices take its place.
pub(super) const NEVER: Duration = Duration::from_secs(365 * 24 * 3600);
/// It always makes three rings. At this size each has two pages.
const RING_ENTRIES: usize = 8;
const IORING_UNREGISTER_BUFFERS: libc::c_uint = 1;

/// glommio pins 64 KiB of buffers for each of its rings, and has no way to decline them or to name
/// the rings. But a new descriptor gets the lowest free number, which shows where they are.
pub(super) fn make() -> io::Result<LocalExecutor> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let first = lowest_free_descriptor()?;
    // Its own placement would read the whole CPU topology.
    let builder = LocalExecutorBuilder::new(Placement::Unbound).preempt_timer(NEVER);
    let executor = builder.io_memory(0).ring_depth(RING_ENTRIES).make()?;
    let descriptors = first..lowest_free_descriptor()?;
    // On older kernels each of these calls sleeps for some milliseconds.
    drop(turn);
    for descriptor in descriptors {
        // SAFETY: it is refused for all but a ring with buffers, and no operation here uses any.
        unsafe {
            let none = std::ptr::null::<libc::c_void>();
            libc::syscall(
                libc::SYS_io_uring_register,
                descriptor,
                IORING_UNREGISTER_BUFFERS,
                none,
                0,
            )
        };
    }
    Ok(executor)
}

fn lowest_free_descriptor() -> io::Result<RawFd> {
    Ok(eventfd(0, EventfdFlags::CLOEXEC)?.as_raw_fd())
}
