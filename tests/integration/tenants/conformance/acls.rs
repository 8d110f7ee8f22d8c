//! CreateAcls, DescribeAcls and DeleteAcls.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;

use super::*;

const ANY: i8 = 1;
const TOPIC: i8 = 2;
const LITERAL: i8 = 3;

fn rule(pattern_type: i8, name: &str, principal: &str) -> AclCreation {
    let (read, allow) = (3, 3);
    AclCreation::default()
        .with_resource_type(TOPIC)
        .with_resource_pattern_type(pattern_type)
        .with_resource_name(text(name))
        .with_principal(text(principal))
        .with_host(text("*"))
        .with_operation(read)
        .with_permission_type(allow)
}

fn filter(pattern_type: i8, name: Option<&str>, principal: &str) -> DeleteAclsFilter {
    DeleteAclsFilter::default()
        .with_resource_type_filter(ANY)
        .with_pattern_type_filter(pattern_type)
        .with_resource_name_filter(name.map(text))
        .with_principal_filter(Some(text(principal)))
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY)
}

fn create(client: &Client, rules: Vec<AclCreation>) -> Vec<Outcome<()>> {
    let reply = client.connect().call(3, &CreateAclsRequest::default().with_creations(rules));
    reply.results.iter().map(|result| outcome(result.error_code, ())).collect()
}

/// The pattern of each rule that matches, sorted.
fn described(client: &Client, filter: DeleteAclsFilter) -> Outcome<Vec<(i8, String)>> {
    let request = DescribeAclsRequest::default()
        .with_resource_type_filter(filter.resource_type_filter)
        .with_pattern_type_filter(filter.pattern_type_filter)
        .with_resource_name_filter(filter.resource_name_filter)
        .with_principal_filter(filter.principal_filter)
        .with_host_filter(filter.host_filter)
        .with_operation(filter.operation)
        .with_permission_type(filter.permission_type);
    let reply = client.connect().call(3, &request);
    let patterns = reply.resources.iter().flat_map(|resource| {
        resource.acls.iter().map(|_| (resource.pattern_type, resource.resource_name.to_string()))
    });
    let mut patterns: Vec<_> = patterns.collect();
    patterns.sort();
    outcome(reply.error_code, patterns)
}

/// How many rules each filter matched.
fn delete(client: &Client, filters: Vec<DeleteAclsFilter>) -> Vec<Outcome<usize>> {
    let reply = client.connect().call(3, &DeleteAclsRequest::default().with_filters(filters));
    reply.filter_results.iter().map(|it| outcome(it.error_code, it.matching_acls.len())).collect()
}

#[test]
fn without_an_authorizer_there_are_no_rules() {
    let everything = filter(ANY, None, "User:a");
    assert_eq!(create(&target(), vec![rule(LITERAL, "t", "User:a")]), [Err(SecurityDisabled)]);
    assert_eq!(described(&target(), everything.clone()), Err(SecurityDisabled));
    assert_eq!(delete(&target(), vec![everything]), [Err(SecurityDisabled)]);
}
