//! Share groups.

mod conformance;
pub mod state;
pub mod wire;
