//! The simulated back end: the threads of every process of every host take turns on one real
//! thread, and a seed decides all that a kernel, a network or a disk would.

pub mod clock;
pub mod control;
mod counts;
mod executor;
mod file;
pub mod fs;
mod host;
mod inode;
pub mod mailbox;
mod network;
mod scheduler;
pub mod simulation;
mod socket;
mod trace;
mod volume;

pub use executor::{
    Pool, Thread, next_pass, set_alarm, spawn, spawn_background, stalled_since, stalls,
    start_executor, submissions, thread_cpu_time, yield_after, yield_if_needed,
};
pub use file::{File, Mapping, file_latencies, slow_file_time_since};
pub use host::{
    allowed_cpus, boot_id, confine_to, look_up, probe_io_uring, process_usage,
    raise_descriptor_limit,
};
pub use socket::{Acceptors, Detached, Pipes, Sender, Socket};

/// Hash tables whose order is the same in every run.
pub mod hash {
    pub use foldhash::fast::FixedState as RandomState;

    pub type HashMap<K, V> = std::collections::HashMap<K, V, RandomState>;
    pub type HashSet<T> = std::collections::HashSet<T, RandomState>;
}

pub fn prefetch<T: ?Sized>(_start: *const T, _bytes: usize) {}

/// True once in `times`, on average.
fn one_in(times: u32) -> bool {
    fastrand::u32(..times) == 0
}
