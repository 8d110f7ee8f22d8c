//! CreateAcls. The rules of one resource pattern stand or fall together.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::{CreateAclsRequest, CreateAclsResponse};
use kring_rules::acl::Network;
use kring_rules::link::{Command, Refusal};
use kring_rules::metadata::{
    AclBinding, AclEntry, CLUSTER_NAME, Operation, PatternType, Permission, ResourcePattern,
    ResourceType,
};

use super::acl_fields::{known, require_authorizer};
use super::check_length;
use crate::api::admin::forwarding::{error_fields, forward, invalid_request};
use crate::api::{Context, Handler};

impl Handler for CreateAclsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=3;

    async fn handle(self, context: &Context) -> CreateAclsResponse {
        let enabled = require_authorizer(context, "No Authorizer is configured.");
        let mut by_pattern = BTreeMap::<_, Vec<_>>::new();
        let mut gather = |creation: &AclCreation| {
            let AclBinding { pattern, entry } = enabled.clone().and_then(|()| binding(creation))?;
            by_pattern.entry(pattern.clone()).or_default().push(entry);
            Ok::<_, Refusal>(pattern)
        };
        let checked: Vec<_> = self.creations.iter().map(&mut gather).collect();
        let patterns: Vec<_> = by_pattern.keys().cloned().collect();
        let commands = by_pattern
            .into_iter()
            .map(|(pattern, entries)| Ok(Command::CreateAcls { pattern, entries }));
        let outcomes = forward(context, commands.collect(), false, None).await;
        let outcomes: BTreeMap<_, _> = patterns.into_iter().zip(outcomes).collect();

        let results = checked.into_iter().map(|pattern| {
            let (code, message) = error_fields(&pattern.and_then(|it| outcomes[&it].clone()));
            AclCreationResult::default().with_error_code(code).with_error_message(message)
        });
        CreateAclsResponse::default().with_results(results.collect())
    }
}

fn binding(creation: &AclCreation) -> Result<AclBinding, Refusal> {
    let AclCreation { resource_name: name, principal, host, .. } = creation;
    let resource_type = known("resourceType", creation.resource_type, ResourceType::from_code)?;
    let pattern_type =
        known("patternType", creation.resource_pattern_type, PatternType::from_code)?;
    let operation = known("operation", creation.operation, Operation::from_code)?;
    let permission = known("permissionType", creation.permission_type, Permission::from_code)?;
    if resource_type == ResourceType::Cluster && name.as_str() != CLUSTER_NAME {
        let message = format!("The only valid name for the CLUSTER resource is {CLUSTER_NAME}");
        return Err(invalid_request(message));
    }
    if name.is_empty() {
        return Err(invalid_request("Invalid empty resource name"));
    }
    check_length("resource name", name.as_bytes())?;
    check_length("principal", principal.as_bytes())?;
    check_length("host", host.as_bytes())?;
    // A malformed range would match nobody, which is no way for a rule that denies to fail.
    if host.is_empty() || (host.contains('/') && Network::parse(host).is_none()) {
        return Err(invalid_request("A host is *, an IP address, or a range such as 10.1.0.0/16."));
    }
    if !principal.contains(':') {
        return Err(invalid_request(format!(
            "Could not parse principal from `{principal}` (no colon is present separating the \
             principal type from the principal name)"
        )));
    }
    let (principal, host) = (principal.as_str().into(), host.as_str().into());
    Ok(AclBinding {
        pattern: ResourcePattern { resource_type, pattern_type, name: name.as_str().into() },
        entry: AclEntry { principal, host, operation, permission },
    })
}
