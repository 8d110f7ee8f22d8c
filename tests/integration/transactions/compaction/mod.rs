//! Compaction of one log on real files.

mod faults;
mod model;
mod random;
mod scheduling;
