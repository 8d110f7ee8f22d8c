//! AlterClientQuotas.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, alter_client_quotas_response as reply,
};
use kring_rules::link::{Command, Refusal};
use kring_rules::metadata::{QuotaEntity, QuotaKind, QuotaName};

use super::{CLIENT_ID, IP, USER, check_length};
use crate::api::admin::forwarding::{distinct, error_fields, forward, invalid_request};
use crate::api::{Context, Handler};

const CONTROLLER_MUTATION_RATE: &str = "controller_mutation_rate";
/// What Kafka lets a whole number be off by.
const ROUNDING_ERROR: f64 = 1e-6;

impl Handler for AlterClientQuotasRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, context: &Context) -> AlterClientQuotasResponse {
        let entries = distinct(self.entries, |entry| {
            let parts = entry.entity.iter();
            parts
                .map(|it| (it.entity_type.clone(), it.entity_name.clone()))
                .collect::<BTreeSet<_>>()
        });
        let items = entries.iter().map(|(entry, is_repeated)| match is_repeated {
            true => Err(invalid_request("Ignoring duplicate entity")),
            false => command(entry),
        });
        let outcomes = forward(context, items.collect(), self.validate_only, None).await;

        let echo = |part: EntityData| {
            reply::EntityData::default()
                .with_entity_type(part.entity_type)
                .with_entity_name(part.entity_name)
        };
        let results = entries.into_iter().zip(outcomes).map(|((entry, _), outcome)| {
            let (code, message) = error_fields(&outcome);
            reply::EntryData::default()
                .with_entity(entry.entity.into_iter().map(echo).collect())
                .with_error_code(code)
                .with_error_message(message)
        });
        AlterClientQuotasResponse::default().with_entries(results.collect())
    }
}

fn command(entry: &EntryData) -> Result<Command, Refusal> {
    let entity = entity(&entry.entity)?;
    let (mut keys, mut alterations) = (BTreeSet::new(), Vec::new());
    for OpData { key, value, remove, .. } in &entry.ops {
        if !keys.insert(key.as_str()) {
            return Err(invalid_request(format!("Duplicate quota key {key}")));
        }
        match (QuotaKind::from_key(key), remove) {
            (Some(kind), true) => alterations.push((kind, None)),
            (Some(kind), false) => alterations.push((kind, Some(limit(kind, *value)?))),
            (None, true) => {}
            (None, false) if key.as_str() == CONTROLLER_MUTATION_RATE => {
                return Err(not_served(&format!("The quota {key}")));
            }
            (None, false) => {
                return Err(invalid_request(format!("Invalid configuration key {key}")));
            }
        }
    }
    Ok(Command::AlterQuotas { entity, alterations })
}

fn entity(parts: &[EntityData]) -> Result<QuotaEntity, Refusal> {
    if parts.is_empty() {
        return Err(invalid_request("Invalid empty client quota entity"));
    }
    let mut entity = QuotaEntity { user: None, client_id: None };
    for EntityData { entity_type: kind, entity_name, .. } in parts {
        let part = match kind.as_str() {
            USER => &mut entity.user,
            CLIENT_ID => &mut entity.client_id,
            IP => return Err(not_served("A quota for the entity type ip")),
            _ => {
                return Err(invalid_request(format!("Unhandled client quota entity type: {kind}")));
            }
        };
        let name = match entity_name.as_deref() {
            None => QuotaName::Default,
            Some("") => return Err(invalid_request(format!("Empty {kind} not supported"))),
            Some(name) => {
                check_length(kind, name.as_bytes()).map(|()| QuotaName::Named(name.into()))?
            }
        };
        if part.replace(name).is_some() {
            return Err(invalid_request(format!("Duplicate entity entry {kind}")));
        }
    }
    Ok(entity)
}

fn limit(kind: QuotaKind, value: f64) -> Result<f64, Refusal> {
    let (key, is_whole) = (kind.key(), kind != QuotaKind::Request);
    let fault = if value <= 0.0 || value.is_nan() {
        format!("Quota {key} must be greater than 0")
    } else if value > i64::MAX as f64 {
        format!("Proposed value for {key} is too large for a LONG.")
    } else if is_whole && value.fract() > ROUNDING_ERROR {
        format!("{key} cannot be a fractional value.")
    } else {
        return Ok(value);
    };
    Err(invalid_request(fault))
}

fn not_served(what: &str) -> Refusal {
    let keys = QuotaKind::VALUES.map(QuotaKind::key).join(", ");
    invalid_request(format!("{what} is not served. Users and client ids can have {keys}."))
}
