//! Members of groups, under both protocols. They commit offsets, and leave reading to the consumers.

pub mod classic;
pub mod consumer;
pub mod offsets;
