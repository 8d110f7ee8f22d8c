//! Runs the real `kring-loadgen` against real brokers.

mod broker;
mod clusters;
mod completions;
mod events;
mod groups;
mod input;
mod lab;
mod latency;
mod lifetime;
#[cfg(feature = "peers")]
mod manual;
mod omb;
#[cfg(feature = "peers")]
mod peers;
mod proxy;
mod results;
#[cfg(feature = "peers")]
mod security;
mod session;
mod share;
mod spikes;
mod sweeps;
mod transactions;
mod verification;
#[cfg(feature = "peers")]
mod versus;
