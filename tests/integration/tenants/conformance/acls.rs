//! CreateAcls, DescribeAcls and DeleteAcls.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;

use super::*;
use crate::authorization::stage::stage;

const ANY: i8 = 1;
const MATCH: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const TOPIC: i8 = 2;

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

#[test]
fn filters_find_and_delete_rules_by_name_and_by_what_they_cover() {
    let (client, name) = (stage().root(), unique("a/b"));
    let (user, other, prefix) =
        (format!("User:{name}"), format!("User:{name}!"), &name[..name.len() - 1]);
    let patterns =
        [(LITERAL, name.as_str()), (PREFIXED, &name), (PREFIXED, prefix), (LITERAL, prefix)];
    let mut rules = Vec::from(patterns.map(|(kind, name)| rule(kind, name, &user)));
    rules.extend([rule(LITERAL, &name, &user), rule(LITERAL, &name, &other)]);
    assert_eq!(create(&client, rules), [Ok(()); 6]);
    let only = |places: &[usize]| {
        let mut found: Vec<_> =
            places.iter().map(|&at| (patterns[at].0, patterns[at].1.to_owned())).collect();
        found.sort();
        Ok(found)
    };
    let all = filter(ANY, None, &user);
    eventually("they are there", || described(&client, all.clone()) == only(&[0, 1, 2, 3]));
    let rows = [
        ("a name", filter(ANY, Some(&name), &user), only(&[0, 1])),
        ("what covers it", filter(MATCH, Some(&name), &user), only(&[0, 1, 2])),
        ("prefixes", filter(PREFIXED, None, &user), only(&[1, 2])),
        ("another type", all.clone().with_resource_type_filter(3), only(&[])),
        ("another host", all.clone().with_host_filter(Some(text("127.0.0.1"))), only(&[])),
        ("all operations, which is one", all.clone().with_operation(2), only(&[])),
        ("denials", all.clone().with_permission_type(2), only(&[])),
    ];
    check_table(rows, |filter| described(&client, filter));

    let overlapping = vec![filter(MATCH, Some(&name), &user), filter(LITERAL, Some(&name), &user)];
    assert_eq!(delete(&client, overlapping), [Ok(3), Ok(1)]);
    eventually("one is left", || described(&client, all.clone()) == only(&[3]));
    assert_eq!(delete(&client, vec![all, filter(ANY, None, &other)]), [Ok(1), Ok(1)]);
}

#[test]
fn a_malformed_rule_is_refused_by_itself() {
    let good = rule(LITERAL, &unique("topic"), "User:nobody");
    let rules = vec![
        good.clone().with_resource_name(text("")),
        good.clone().with_resource_type(4),
        good.clone().with_principal(text("nobody")),
        good,
    ];
    let refused = Err(InvalidRequest);
    assert_eq!(create(&stage().root(), rules), [refused, refused, refused, Ok(())]);
}
