//! Who may do what.

#[cfg(feature = "peers")]
mod cluster;
mod conformance;
mod operators;
mod stage;
#[cfg(feature = "peers")]
mod tool;
