//! Unmodified Kafka clients and tools against kring.

#![cfg(feature = "peers")]

mod corpus;
mod dump;
mod kcat;
mod round_trips;
mod tours;
