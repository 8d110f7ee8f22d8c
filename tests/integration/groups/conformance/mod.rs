//! Cases that pass on kring and on Kafka.

mod administration;
mod classic;
mod consumer;
#[cfg(feature = "peers")]
mod elsewhere;
mod mixed;
mod offsets;
mod static_members;
