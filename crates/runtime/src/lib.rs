//! All that is not deterministic: executors, clocks, files, sockets and hash seeds. Nothing here
//! knows of Kafka, and nothing else names glommio or uses `unsafe`.
//!
//! There are two back ends with one interface. `linux` is the product. `simulated` takes its place
//! under `--cfg simulation`, which, unlike a feature, no other crate can switch on.

mod background;
mod descriptors;
mod diagnosis;
mod event;
mod latency;
#[cfg(not(simulation))]
mod linux;
mod piece;
#[cfg(simulation)]
mod simulated;
pub mod wheel;

pub use background::in_background;
pub use descriptors::{DescriptorBudget, DescriptorSlot};
pub use diagnosis::UringUnavailable;
pub use event::Event;
pub use latency::Latencies;
#[cfg(not(simulation))]
pub use linux::*;
pub use piece::{FileRange, Piece, SendPath};
#[cfg(simulation)]
pub use simulated::*;

/// What an executor takes from its host.
#[derive(Clone, Debug)]
pub struct ExecutorSettings {
    /// The one that its thread is pinned to.
    pub cpu: Option<usize>,
    /// Where the kernel's workers run its file operations. If empty, on the starting thread's CPUs.
    pub worker_cpus: Vec<usize>,
    /// The most of those for files, and as many for pipes.
    pub kernel_workers: u32,
    /// Of its ring, which recent kernels count as locked memory.
    pub ring_entries: u32,
}

impl Default for ExecutorSettings {
    fn default() -> Self {
        Self { cpu: None, worker_cpus: Vec::new(), kernel_workers: 64, ring_entries: 256 }
    }
}

/// How often, and for how long, an executor was kept from its sockets and timers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stalls {
    pub count: u64,
    pub time: std::time::Duration,
}

#[derive(Clone, Copy, Debug)]
pub enum FileOperation {
    Read,
    Write,
    Sync,
}

/// What this process has taken of its host.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessUsage {
    /// Since 1970.
    pub started: std::time::Duration,
    pub cpu_time: std::time::Duration,
    pub resident_bytes: u64,
    pub descriptors: usize,
    pub max_descriptors: u64,
    /// From and for block devices, so without what the page cache has served.
    pub read_bytes: u64,
    pub written_bytes: u64,
}

/// Of one file system.
#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    /// The same for all paths on it.
    pub device: u64,
    pub total_bytes: u64,
    /// What an ordinary user may still write.
    pub free_bytes: u64,
}

/// How to set up a listening socket. A buffer without a size is left to the kernel.
#[derive(Clone, Copy, Debug)]
pub struct ListenOptions {
    pub backlog: i32,
    pub send_buffer_bytes: Option<usize>,
    pub receive_buffer_bytes: Option<usize>,
}

/// For a large future on a rare path. With `Box::pin` it would be built on the caller's stack, whose
/// pages are then probed at every call.
#[cold]
#[inline(never)]
pub fn boxed<F: Future>(make: impl FnOnce() -> F) -> std::pin::Pin<Box<F>> {
    Box::pin(make())
}
