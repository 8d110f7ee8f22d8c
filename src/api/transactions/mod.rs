//! The APIs of idempotent and transactional producers.

mod init_producer_id;
mod verification;

use kafka_protocol::messages::InitProducerIdRequest;

pub(super) use verification::verify_produce;

use super::Api;

pub(super) const APIS: &[Api] = &[Api::of::<InitProducerIdRequest>()];
