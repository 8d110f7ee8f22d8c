//! The messages of PLAIN, SCRAM and OAUTHBEARER for the side that checks, without I/O.

mod bearer;
mod server;
#[cfg(test)]
mod tests;

pub use bearer::{TokenRefusal, check_token};
pub use server::{Authenticator, Exchange, Refused, Step, derive_credentials};
