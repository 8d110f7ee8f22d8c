//! Threads that make a file's calls when the kernel cannot.
//!
//! io_uring cancels an operation that would block if it has no worker and may not start one, as
//! under a limit on threads. That says nothing about the disk.

use std::io;
use std::sync::OnceLock;

use super::Pool;

const MOST_THREADS: usize = 4;

static POOL: OnceLock<Pool> = OnceLock::new();

/// Call it from an unpinned thread, while threads can still be started.
pub(super) fn start() -> io::Result<()> {
    if POOL.get().is_none() {
        drop(POOL.set(Pool::start("stand-in", MOST_THREADS, 0)?));
    }
    Ok(())
}

pub(super) fn is_needed<T>(outcome: &io::Result<T>) -> bool {
    outcome.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ECANCELED))
}

#[cold]
pub(super) async fn run<T: Send + 'static>(
    call: impl FnOnce() -> rustix::io::Result<T> + Send + 'static,
) -> io::Result<T> {
    Ok(POOL.get().expect("an executor has started it").run(call).await?)
}
