//! Kafka's wire protocol, from a client's side.

pub mod admin;
pub mod batch;
pub mod cluster;
mod codec;
pub mod connection;
pub mod coordinator;
pub mod describe;
mod sasl;
pub mod transactions;
mod transport;

use anyhow::{Error, Result};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub fn check(code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

/// Like `check`, with the broker's own words.
pub fn explain(code: i16, message: &Option<StrBytes>) -> Result<()> {
    check(code).map_err(|error| match message.as_deref() {
        Some(message) if !message.is_empty() => Error::new(error).context(message.to_owned()),
        _ => error.into(),
    })
}

pub fn millis(duration: std::time::Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}
