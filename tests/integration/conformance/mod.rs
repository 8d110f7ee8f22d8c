//! Wire-level cases that hold for kring and for Apache Kafka alike.
//!
//! `tests/run` runs them against both, so Kafka vouches for every expected value, and no case
//! asks which broker it talks to. Kafka applies a change some time after it has acknowledged it,
//! which is why cases wait for the effect of admin requests.

mod api_versions;
mod config_resources;
mod configs;
mod connections;
mod cordoning;
mod create_topics;
mod delete_records;
mod delete_topics;
mod epochs;
mod fetch;
mod idempotence;
mod list_offsets;
mod log_dirs;
mod loggers;
mod long_polls;
mod metadata;
mod produce;
pub mod replicas;
mod sessions;
pub mod steps;
#[cfg(feature = "peers")]
mod three_brokers;
mod topic_partitions;
mod validation;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::*;
use steps::*;
use uuid::Uuid;

use crate::harness::*;
