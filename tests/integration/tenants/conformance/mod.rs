//! Cases that hold for Kafka too. They share brokers, so none sets a quota that reaches the others.

mod acls;
mod credentials;
mod quotas;
mod throttling;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;

use super::wire::*;
use crate::conformance::steps::*;
use crate::harness::*;
