//! Transactions and compaction, on the wire and with real clients.

mod bad_input;
pub mod compaction;
mod conformance;
#[cfg(feature = "peers")]
mod failover;
#[cfg(feature = "peers")]
mod formatter;
pub mod producer;
mod reader;
mod standalone;
#[cfg(feature = "peers")]
mod streams;
mod workload;
