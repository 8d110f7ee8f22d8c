//! `kring-loadgen`, an open-loop load generator that speaks only Kafka's public protocol.
//!
//! The main thread conducts a run: it creates topics, fires events and gathers what the workers
//! measure. Each worker is a pinned thread with producers and consumers of its own.
//!
//! A module imports only from those listed after it.

mod cli;

mod conductor;

mod launch;

mod output;

mod results;

mod worker;

mod plan;

mod kafka;

mod measure;

mod input;

mod units;

mod clock;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
