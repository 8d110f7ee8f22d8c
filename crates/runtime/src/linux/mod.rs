//! The back end on io_uring: a glommio executor for each shard, and tokio for the control thread.

mod batching;
pub mod clock;
pub mod control;
mod doorbell;
mod executor;
mod file;
pub mod fs;
mod host;
mod mapping;
mod pipe;
mod pool;
mod prefetch;
mod reactor;
mod ring;
mod send;
mod socket;
mod stalls;
mod tasks;
#[cfg(test)]
mod tests;
mod tls;
mod watch;

pub use executor::{
    Thread, allowed_cpus, spawn, spawn_background, start_executor, thread_cpu_time, yield_after,
    yield_if_needed,
};
pub use file::File;
pub use host::{boot_id, descriptors_are_short, look_up, probe_io_uring, raise_descriptor_limit};
pub use mapping::Mapping;
pub use pool::Pool;
pub use prefetch::prefetch;
pub use reactor::{next_pass, set_alarm};
pub use ring::submissions;
pub use send::Sender;
pub use socket::{Detached, Socket};
pub use stalls::stalls;

/// Hash tables with seeds that a client cannot guess.
pub mod hash {
    pub use foldhash::fast::RandomState;
    pub use foldhash::{HashMap, HashSet};
}
