//! Executors, the file ring and sockets: the only place that names glommio or uses `unsafe`.

mod event;
mod executor;
mod file;
mod pipe;
mod pool;
mod probe;
mod ring;
mod send;
mod slices;
mod socket;

pub use event::Event;
pub use executor::{
    Alarm, allowed_cpus, in_background, spawn, spawn_background, start_executor, thread_cpu_time,
    yield_if_needed,
};
pub use file::File;
pub use pool::Pool;
pub use probe::{UringUnavailable, probe_io_uring, raise_descriptor_limit};
pub use send::{FileRange, Piece, SendPath, Sender};
pub use socket::Socket;
