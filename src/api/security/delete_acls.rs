//! DeleteAcls.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::{DeleteAclsRequest, DeleteAclsResponse};
use kring_rules::link::{DeletedAcls, Refusal};
use kring_rules::metadata::{AclBinding, AclFilter};

use super::acl_fields::{filter, require_authorizer};
use super::text;
use crate::api::admin::forwarding::{DEFAULT_TIMEOUT, invalid_request};
use crate::api::{Context, Handler};

/// These bound the time that a request keeps the controller from its other work.
const MAX_FILTERS: usize = 10_000;
const MAX_SCANNING_FILTERS: usize = 100;

impl Handler for DeleteAclsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=3;

    async fn handle(self, context: &Context) -> DeleteAclsResponse {
        let enabled = require_authorizer(context, "No Authorizer is configured.");
        let mut filters = Vec::new();
        let checked: Vec<_> = (self.filters.iter())
            .map(|wire| enabled.clone().and_then(|()| filter(wire)).map(|it| filters.push(it)))
            .collect();
        let mut deleted = delete(context, filters).await.map(Vec::into_iter);

        let results = checked.into_iter().map(|checked| {
            result(checked.and_then(|()| match &mut deleted {
                Ok(matches) => Ok(matches.next().unwrap_or_default()),
                Err(refusal) => Err(refusal.clone()),
            }))
        });
        DeleteAclsResponse::default().with_filter_results(results.collect())
    }
}

async fn delete(context: &Context, filters: Vec<AclFilter>) -> DeletedAcls {
    if filters.is_empty() {
        return Ok(Vec::new());
    }
    let scanning = filters.iter().filter(|filter| filter.exact_name().is_none()).count();
    if filters.len() > MAX_FILTERS || scanning > MAX_SCANNING_FILTERS {
        return Err(invalid_request(format!(
            "A request has at most {MAX_FILTERS} filters, and {MAX_SCANNING_FILTERS} that use \
             MATCH or name no resource."
        )));
    }
    context.await_controller(context.shard.control().delete_acls(filters, DEFAULT_TIMEOUT)).await
}

fn result(outcome: Result<Vec<AclBinding>, Refusal>) -> DeleteAclsFilterResult {
    let matching = |AclBinding { pattern, entry }| {
        DeleteAclsMatchingAcl::default()
            .with_error_message(None)
            .with_resource_type(pattern.resource_type.code())
            .with_resource_name(text(&pattern.name))
            .with_pattern_type(pattern.pattern_type.code())
            .with_principal(text(&entry.principal))
            .with_host(text(&entry.host))
            .with_operation(entry.operation.code())
            .with_permission_type(entry.permission.code())
    };
    let result = DeleteAclsFilterResult::default();
    match outcome {
        Ok(deleted) => result
            .with_error_message(None)
            .with_matching_acls(deleted.into_iter().map(matching).collect()),
        Err(Refusal { code, message }) => {
            result.with_error_code(code).with_error_message(Some(message.into()))
        }
    }
}
