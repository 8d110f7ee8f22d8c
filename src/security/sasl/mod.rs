//! The messages of PLAIN (RFC 4616) and SCRAM (RFC 5802) for the side that checks, without I/O.

mod server;
#[cfg(test)]
mod tests;

pub use server::{Authenticator, Exchange, Refused, Step, derive_credentials};
