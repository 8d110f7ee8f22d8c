//! Kafka's command-line tools, and what they print.

#![cfg(feature = "peers")]

mod barrier;
mod conformance;
pub mod shell;
mod tenants;
mod transcript;
