//! Kafka's APIs.

mod admin;
mod data;
mod describe;
mod groups;
mod transactions;
