//! Share groups.

mod conformance;
#[cfg(feature = "peers")]
mod failover;
mod restart;
mod standalone;
pub mod state;
pub mod wire;
