//! Whole brokers, their clients and their store on the runtime's simulated back end.
#![cfg(simulation)]

mod checkers;
mod cli;
mod cluster;
mod faults;
mod logs;
mod messages;
mod node;
mod scale;
mod scenarios;
mod seed;
mod settings;
mod store;
mod workload;

use std::ops::Range;
use std::time::Duration;

pub use cli::main;
use seed::fail;

/// True once in `times`, on average.
fn one_in(times: u32) -> bool {
    fastrand::u32(..times) == 0
}

fn milliseconds(range: Range<u64>) -> Duration {
    Duration::from_millis(fastrand::u64(range))
}

async fn sleep_ms(range: Range<u64>) {
    kring_runtime::control::sleep(milliseconds(range)).await;
}
