//! Who a client is, and what it may do.

mod principal;
pub mod sasl;

pub use principal::Principal;
