//! What is counted and how: latencies, slots of time, and the account of every record.

pub mod distribution;
pub mod ledger;
pub mod observation;
pub mod ranges;
pub mod share;
pub mod slot;
pub mod stamp;
