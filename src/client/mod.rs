//! Outbound Kafka calls.
