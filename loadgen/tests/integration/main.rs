//! Runs the real `kring-loadgen` against real brokers.

mod broker;
mod clusters;
mod completions;
mod input;
mod lab;
mod latency;
mod lifetime;
mod omb;
#[cfg(feature = "peers")]
mod peers;
mod proxy;
mod results;
#[cfg(feature = "peers")]
mod security;
mod session;
mod verification;
#[cfg(feature = "peers")]
mod versus;
