//! Measuring load, and levelling it between a broker's shards.

#[cfg(feature = "peers")]
mod cluster;
mod conformance;
mod shards;
mod snapshots;
