//! Compaction of one log on real files.

mod faults;
pub mod model;
mod random;
mod scheduling;
