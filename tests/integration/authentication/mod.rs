//! TLS and SASL, on the wire and under real clients.

pub mod certificates;
#[cfg(feature = "peers")]
mod clients;
#[cfg(feature = "peers")]
mod cluster;
mod oauth;
mod sasl;
mod scram;
#[cfg(feature = "peers")]
mod stores;
pub mod tls;
#[cfg(feature = "peers")]
mod zookeeper;

pub const PLAIN_MODULE: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";
#[cfg(feature = "peers")]
pub const SCRAM_MODULE: &str = "org.apache.kafka.common.security.scram.ScramLoginModule required";
