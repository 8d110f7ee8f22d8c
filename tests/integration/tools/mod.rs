//! Kafka's command-line tools, and what they print.

#![cfg(feature = "peers")]

mod barrier;
mod conformance;
mod share_conformance;
pub mod shell;
mod tenants;
mod transcript;
