//! Requests about quotas and credentials.

use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::{AlterClientQuotasRequest, AlterUserScramCredentialsRequest};

use crate::harness::{Client, text};

pub const USER: &str = "user";
pub const CLIENT: &str = "client-id";
pub const PRODUCE: &str = "producer_byte_rate";
pub const FETCH: &str = "consumer_byte_rate";
pub const REQUEST: &str = "request_percentage";

/// Types with their names; `None` is the default.
pub type Entity<'a> = &'a [(&'a str, Option<&'a str>)];
/// Keys with their limits; `None` removes.
pub type Limits<'a> = &'a [(&'a str, Option<f64>)];

pub fn quota_request(entity: Entity, limits: Limits) -> AlterClientQuotasRequest {
    let parts = entity.iter().map(|(kind, name)| {
        EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text))
    });
    let ops = limits.iter().map(|(key, limit)| {
        let op = OpData::default().with_key(text(key));
        op.with_value(limit.unwrap_or_default()).with_remove(limit.is_none())
    });
    let entry = EntryData::default().with_entity(parts.collect()).with_ops(ops.collect());
    AlterClientQuotasRequest::default().with_entries(vec![entry])
}

pub fn alter_quotas(client: &Client, entity: Entity, limits: Limits) -> Option<ResponseError> {
    client.connect().call(1, &quota_request(entity, limits)).entries[0].error_code.err()
}

pub fn upsertion(user: &str, mechanism: i8, iterations: i32) -> ScramCredentialUpsertion {
    ScramCredentialUpsertion::default()
        .with_name(text(user))
        .with_mechanism(mechanism)
        .with_iterations(iterations)
        .with_salt(vec![1; 16].into())
        .with_salted_password(vec![2; 32].into())
}

pub fn upsert(client: &Client, upsertion: ScramCredentialUpsertion) -> Option<ResponseError> {
    let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion]);
    client.connect().call(0, &request).results[0].error_code.err()
}
