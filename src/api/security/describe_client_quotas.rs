//! DescribeClientQuotas.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};
use kring_rules::link::Refusal;
use kring_rules::metadata::{QuotaEntity, QuotaLimits, QuotaName};

use super::{CLIENT_ID, IP, USER, text};
use crate::api::admin::forwarding::invalid_request;
use crate::api::{Context, Handler};

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const SPECIFIED: i8 = 2;

/// By entity type, the name that it must have, or `None` for any.
type Filter<'a> = BTreeMap<&'a str, Option<QuotaName>>;

impl Handler for DescribeClientQuotasRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, context: &Context) -> DescribeClientQuotasResponse {
        let response = DescribeClientQuotasResponse::default();
        match filter(&self.components) {
            Ok(filter) => {
                let image = context.shard.image();
                let found = image.quotas.iter().filter(|(it, _)| matches(it, &filter, self.strict));
                response.with_entries(Some(found.map(entry).collect()))
            }
            Err(Refusal { code, message }) => response
                .with_error_code(code)
                .with_error_message(Some(message.into()))
                .with_entries(None),
        }
    }
}

fn filter(components: &[ComponentData]) -> Result<Filter<'_>, Refusal> {
    let mut filter = Filter::new();
    for component in components {
        let kind = component.entity_type.as_str();
        if kind.is_empty() {
            return Err(invalid_request("Invalid empty entity type."));
        }
        if ![USER, CLIENT_ID, IP].contains(&kind) {
            let message = format!("Unsupported entity type {kind}");
            return Err(Refusal::new(ResponseError::UnsupportedVersion, message));
        }
        if filter.insert(kind, wanted_name(component)?).is_some() {
            let message = format!("Entity type {kind} cannot appear more than once in the filter.");
            return Err(invalid_request(message));
        }
    }
    if filter.contains_key(IP) && filter.len() > 1 {
        return Err(invalid_request(
            "Invalid entity filter component combination. IP filter component should not be used \
             with user or clientId filter component.",
        ));
    }
    Ok(filter)
}

fn wanted_name(component: &ComponentData) -> Result<Option<QuotaName>, Refusal> {
    let refuse =
        |fault: &str| Err(invalid_request(format!("Request specified MATCH_TYPE_{fault}.")));
    match (component.match_type, component._match.as_deref()) {
        (EXACT, Some(name)) => Ok(Some(QuotaName::Named(name.into()))),
        (DEFAULT, None) => Ok(Some(QuotaName::Default)),
        (SPECIFIED, None) => Ok(None),
        (EXACT, None) => refuse("EXACT, but set match string to null"),
        (DEFAULT, Some(_)) => refuse("DEFAULT, but also specified a match string"),
        (SPECIFIED, Some(_)) => refuse("SPECIFIED, but also specified a match string"),
        (other, _) => Err(invalid_request(format!("Unknown match type {other}"))),
    }
}

fn parts(entity: &QuotaEntity) -> impl Iterator<Item = (&'static str, &QuotaName)> {
    let parts = [(USER, &entity.user), (CLIENT_ID, &entity.client_id)];
    parts.into_iter().filter_map(|(kind, name)| Some((kind, name.as_ref()?)))
}

/// A strict filter leaves out the entities that have a part which it does not mention.
fn matches(entity: &QuotaEntity, filter: &Filter, is_strict: bool) -> bool {
    let is_wanted = |(kind, name): &(&str, &QuotaName)| {
        filter.get(kind).is_some_and(|wanted| wanted.as_ref().is_none_or(|it| it == *name))
    };
    parts(entity).filter(is_wanted).count() == filter.len()
        && (!is_strict || parts(entity).count() == filter.len())
}

fn entry((entity, limits): (&QuotaEntity, &QuotaLimits)) -> EntryData {
    let parts = parts(entity).map(|(kind, name)| {
        EntityData::default().with_entity_type(text(kind)).with_entity_name(name.name().map(text))
    });
    let values = (limits.iter())
        .map(|(kind, limit)| ValueData::default().with_key(text(kind.key())).with_value(*limit));
    EntryData::default().with_entity(parts.collect()).with_values(values.collect())
}
