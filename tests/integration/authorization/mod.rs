//! Who may do what.

#[cfg(feature = "peers")]
mod cluster;
mod conformance;
pub mod operators;
mod patterns;
pub mod stage;
#[cfg(feature = "peers")]
mod tool;
