//! What the three APIs for access rules share.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::protocol::StrBytes;
use kring_rules::link::Refusal;
use kring_rules::metadata::{
    AclFilter, Operation, PatternFilter, PatternType, Permission, ResourceType,
};

use crate::api::Context;
use crate::api::admin::forwarding::invalid_request;

/// In a filter, for any of the four coded fields.
const ANY: i8 = 1;
const MATCH: i8 = 2;

/// Rules that nothing enforces would only look like protection.
pub fn require_authorizer(context: &Context, message: &str) -> Result<(), Refusal> {
    match context.shard.view().config.authorizer_class_name {
        Some(_) => Ok(()),
        None => Err(Refusal::new(ResponseError::SecurityDisabled, message)),
    }
}

pub fn known<T>(field: &str, code: i8, from_code: fn(i8) -> Option<T>) -> Result<T, Refusal> {
    from_code(code).ok_or_else(|| invalid_request(format!("Invalid {field} {code}")))
}

pub fn filter(wire: &DeleteAclsFilter) -> Result<AclFilter, Refusal> {
    let owned = |text: &Option<StrBytes>| text.as_deref().map(str::to_owned);
    let pattern_type = match wire.pattern_type_filter {
        ANY => PatternFilter::Any,
        MATCH => PatternFilter::Match,
        code => PatternFilter::Only(known("patternType", code, PatternType::from_code)?),
    };
    Ok(AclFilter {
        resource_type: wanted("resourceType", wire.resource_type_filter, ResourceType::from_code)?,
        pattern_type,
        name: owned(&wire.resource_name_filter),
        principal: owned(&wire.principal_filter),
        host: owned(&wire.host_filter),
        operation: wanted("operation", wire.operation, Operation::from_code)?,
        permission: wanted("permissionType", wire.permission_type, Permission::from_code)?,
    })
}

fn wanted<T>(field: &str, code: i8, from_code: fn(i8) -> Option<T>) -> Result<Option<T>, Refusal> {
    (code != ANY).then(|| known(field, code, from_code)).transpose()
}
