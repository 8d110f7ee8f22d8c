//! Consumer groups.

#[cfg(feature = "peers")]
mod clients;
mod conformance;
#[cfg(feature = "peers")]
mod failover;
mod restart;
#[cfg(feature = "peers")]
mod tools;
pub mod wire;
