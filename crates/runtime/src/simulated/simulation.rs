//! What a simulator sees of this back end: hosts, their faults, and the trace.
//!
//! A real thread runs one simulation, once.
#![allow(unsafe_code)]

use std::net::Ipv4Addr;

use tokio::runtime::{Builder, RngSeed};
use tokio::task::coop::unconstrained;

pub use super::clock::elapsed;
pub use super::counts::{Counts, counts};
pub use super::host::{Host, Process};
pub use super::network::{Link, connections_opened, is_reachable, reset_connections, set_link};
use super::scheduler;
pub use super::scheduler::set_cores;
pub use super::trace::{paths_reached, print_trace, reached, trace, trace_digest};
pub use super::volume::{Backup, Health, Volume};

/// Tens of times what a run needs, so only tasks that wake each other for ever get here.
const MAX_STEPS: usize = 30_000_000;

#[derive(Debug, thiserror::Error)]
pub enum Stuck {
    #[error("no task can run, and no timer is set")]
    Deadlock,
    #[error("the run has not ended after {MAX_STEPS} steps")]
    Livelock,
}

/// Runs `main` on a host of its own, and all that it starts, until it ends.
pub fn run(seed: u64, main: impl Future<Output = ()> + 'static) -> Result<(), Stuck> {
    fastrand::seed(seed);
    let process = Host::new("simulator", Ipv4Addr::UNSPECIFIED.into()).start(main);
    let steps = async {
        for _ in 0..MAX_STEPS {
            match (scheduler::step(), process.is_alive()) {
                (_, false) => return Ok(()),
                (false, true) => return Err(Stuck::Deadlock),
                (true, true) => {}
            }
        }
        Err(Stuck::Livelock)
    };
    // tokio runs no task here. It only seeds the choices of its `select!` and its channels.
    let choices = RngSeed::from_bytes(&seed.to_le_bytes());
    let seeded = Builder::new_current_thread().rng_seed(choices).build();
    seeded.expect("it has no driver that could fail").block_on(unconstrained(steps))
}

/// Ends the real process. It runs no destructor: the simulated ones are in the middle of their work.
pub fn exit(status: i32) -> ! {
    // SAFETY: it has no precondition.
    unsafe { libc::_exit(status) }
}

/// Stands in for the kernel's random bytes, under `--cfg getrandom_backend="custom"`.
#[unsafe(no_mangle)]
unsafe fn __getrandom_v03_custom(target: *mut u8, length: usize) -> Result<(), getrandom::Error> {
    for place in 0..length {
        // SAFETY: the caller passes `length` writable bytes.
        unsafe { target.add(place).write(fastrand::u8(..)) };
    }
    Ok(())
}
