//! Executors, their rings, files, sockets and timers. Nothing here knows of Kafka, and nothing else
//! names glommio or uses `unsafe`.

mod doorbell;
mod event;
mod executor;
mod file;
mod mapping;
mod pipe;
mod pool;
mod probe;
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
pub mod wheel;

pub use event::Event;
pub use executor::{
    allowed_cpus, in_background, spawn, spawn_background, start_executor, thread_cpu_time,
    yield_if_needed,
};
pub use file::File;
pub use mapping::Mapping;
pub use pool::Pool;
pub use probe::{UringUnavailable, descriptors_are_short, probe_io_uring, raise_descriptor_limit};
pub use reactor::set_alarm;
pub use send::{FileRange, Piece, SendPath, Sender};
pub use socket::{Detached, Socket};
pub use stalls::{Stalls, stalls};
