//! The back end on io_uring: a glommio executor for each shard, and tokio for the control thread.

mod acceptors;
mod batching;
pub mod clock;
pub mod control;
mod doorbell;
mod episodes;
mod executor;
mod file;
mod file_times;
pub mod fs;
mod host;
mod mapping;
mod pipe;
mod pool;
mod prefetch;
mod reactor;
mod ring;
mod scheduler;
mod send;
mod socket;
mod stalls;
mod stand_in;
mod tasks;
#[cfg(test)]
mod tests;
mod tls;
mod watch;

pub use acceptors::Acceptors;
pub use executor::{
    Thread, spawn, spawn_background, start_executor, thread_cpu_time, yield_after, yield_if_needed,
};
pub use file::File;
pub use file_times::{file_latencies, slow_file_time_since};
pub use host::{
    allowed_cpus, boot_id, confine_to, look_up, probe_io_uring, process_usage,
    raise_descriptor_limit,
};
pub use mapping::Mapping;
pub use pipe::Pipes;
pub use pool::Pool;
pub use prefetch::prefetch;
pub use reactor::{next_pass, set_alarm};
pub use ring::submissions;
pub use send::Sender;
pub use socket::{Detached, Socket};
pub use stalls::{stalled_since, stalls};

/// Hash tables with seeds that a client cannot guess.
pub mod hash {
    pub use foldhash::fast::RandomState;
    pub use foldhash::{HashMap, HashSet};
}

/// Queues from any thread to one task.
pub mod mailbox {
    pub use tokio::sync::mpsc::{
        UnboundedReceiver as Receiver, UnboundedSender as Sender, unbounded_channel as new,
    };
}
