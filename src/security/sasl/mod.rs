//! The messages of PLAIN (RFC 4616) and SCRAM (RFC 5802), on both sides and without I/O.

mod client;
mod scram;
mod server;
#[cfg(test)]
mod tests;

pub use client::{BadServer, Claim};
pub use scram::variant as scram_variant;
pub use server::{Authenticator, Exchange, Refused, Step, derive_credentials};
