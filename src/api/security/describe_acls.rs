//! DescribeAcls.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};
use kring_rules::link::Refusal;
use kring_rules::metadata::AclEntry;
use kring_runtime as runtime;

use super::acl_fields::{filter, require_authorizer};
use super::text;
use crate::api::{Context, Handler};

impl Handler for DescribeAclsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=3;

    async fn handle(self, context: &Context) -> DescribeAclsResponse {
        let response = DescribeAclsResponse::default();
        match describe(self, context).await {
            Ok(resources) => response.with_resources(resources),
            Err(Refusal { code, message }) => {
                response.with_error_code(code).with_error_message(Some(message.into()))
            }
        }
    }
}

async fn describe(
    request: DescribeAclsRequest,
    context: &Context,
) -> Result<Vec<DescribeAclsResource>, Refusal> {
    require_authorizer(context, "No Authorizer is configured on the broker")?;
    let filter = filter(
        &DeleteAclsFilter::default()
            .with_resource_type_filter(request.resource_type_filter)
            .with_resource_name_filter(request.resource_name_filter)
            .with_pattern_type_filter(request.pattern_type_filter)
            .with_principal_filter(request.principal_filter)
            .with_host_filter(request.host_filter)
            .with_operation(request.operation)
            .with_permission_type(request.permission_type),
    )?;
    let (image, mut resources) = (context.shard.image(), Vec::new());
    for (pattern, entries) in image.acls.patterns_matching(&filter) {
        let matching = entries.iter().filter(|entry| filter.matches_entry(entry));
        let acls: Vec<_> = matching.map(description).collect();
        if !acls.is_empty() {
            resources.push(
                DescribeAclsResource::default()
                    .with_resource_type(pattern.resource_type.code())
                    .with_resource_name(text(&pattern.name))
                    .with_pattern_type(pattern.pattern_type.code())
                    .with_acls(acls),
            );
        }
        runtime::yield_if_needed().await;
    }
    Ok(resources)
}

fn description(entry: &AclEntry) -> AclDescription {
    AclDescription::default()
        .with_principal(text(&entry.principal))
        .with_host(text(&entry.host))
        .with_operation(entry.operation.code())
        .with_permission_type(entry.permission.code())
}
