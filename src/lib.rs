//! kring is a Kafka-compatible broker. Its interfaces are the `kring` command and Kafka's wire
//! protocol; the modules here are public only for the project's own tests and benchmarks.
//!
//! A module imports only from those listed after it.

#[doc(hidden)]
pub mod cli;

#[doc(hidden)]
pub mod server;

#[doc(hidden)]
pub mod api;

#[doc(hidden)]
pub mod shard;

#[doc(hidden)]
pub mod controller;

#[doc(hidden)]
pub mod store;

#[doc(hidden)]
pub mod link;

#[doc(hidden)]
pub mod security;

#[doc(hidden)]
pub mod metrics;

#[doc(hidden)]
pub mod logging;
