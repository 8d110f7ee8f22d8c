//! Cases that pass on kring and on Kafka alike.

mod adding;
#[cfg(feature = "peers")]
mod clients;
mod compaction;
mod describing;
mod ending;
mod initializing;
pub mod markers;
mod offsets;
mod writing;
