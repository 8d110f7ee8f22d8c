//! AlterClientQuotas and DescribeClientQuotas.

use kafka_protocol::messages::describe_client_quotas_request::ComponentData;

use super::*;

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const SPECIFIED: i8 = 2;

/// The sorted limits of all entities that match.
fn described(components: &[(&str, i8, Option<&str>)], is_strict: bool) -> Outcome<Vec<f64>> {
    let components = components.iter().map(|&(kind, match_type, name)| {
        let mut component = ComponentData::default().with_entity_type(text(kind));
        (component.match_type, component._match) = (match_type, name.map(text));
        component
    });
    let request = DescribeClientQuotasRequest::default().with_components(components.collect());
    let reply = call(&request.with_strict(is_strict));
    let values = reply.entries.iter().flatten().flat_map(|entry| &entry.values);
    let mut limits: Vec<_> = values.map(|value| value.value).collect();
    limits.sort_by(f64::total_cmp);
    outcome(reply.error_code, limits)
}

#[test]
fn a_filter_picks_entities_by_their_parts() {
    let (user, client) = (unique("user"), unique("client"));
    let (user, client) = (Some(user.as_str()), Some(client.as_str()));
    let entities: [Entity; 4] = [
        &[(USER, user)],
        &[(USER, user), (CLIENT, client)],
        &[(CLIENT, None), (USER, user)],
        &[(CLIENT, client)],
    ];
    for (limit, entity) in (1..).zip(entities) {
        assert_eq!(alter_quotas(&target(), entity, &[(PRODUCE, Some(f64::from(limit)))]), None);
    }
    settle();
    let (user, client) = ((USER, EXACT, user), (CLIENT, EXACT, client));
    let rows = [
        ("a user", (vec![user], false), Ok(vec![1.0, 2.0, 3.0])),
        ("only a user", (vec![user], true), Ok(vec![1.0])),
        ("a client", (vec![client], false), Ok(vec![2.0, 4.0])),
        ("both", (vec![user, client], true), Ok(vec![2.0])),
        ("its default client", (vec![user, (CLIENT, DEFAULT, None)], false), Ok(vec![3.0])),
        ("any of its clients", (vec![user, (CLIENT, SPECIFIED, None)], true), Ok(vec![2.0, 3.0])),
        ("strictly nothing", (vec![], true), Ok(vec![])),
        ("addresses", (vec![("ip", SPECIFIED, None)], false), Ok(vec![])),
        ("an address's user", (vec![("ip", DEFAULT, None), user], false), Err(InvalidRequest)),
        ("a type twice", (vec![user, user], false), Err(InvalidRequest)),
        ("an empty type", (vec![("", DEFAULT, None)], false), Err(InvalidRequest)),
        ("an unknown type", (vec![("team", DEFAULT, None)], false), Err(UnsupportedVersion)),
        ("no name to match", (vec![(USER, EXACT, None)], false), Err(InvalidRequest)),
        ("a needless name", (vec![(USER, DEFAULT, Some("a"))], false), Err(InvalidRequest)),
        ("an unknown match", (vec![(USER, 3, None)], false), Err(InvalidRequest)),
    ];
    check_table(rows, |(components, is_strict)| described(&components, is_strict));
}

#[test]
fn limits_change_one_by_one_and_not_in_a_rehearsal() {
    let user = unique("user");
    let entity: Entity = &[(USER, Some(&user))];
    let limits = || {
        settle();
        described(&[(USER, EXACT, Some(&user))], true).unwrap()
    };
    assert_eq!(alter_quotas(&target(), entity, &[(FETCH, Some(5.0)), (REQUEST, Some(0.5))]), None);
    let rehearsal = quota_request(entity, &[(FETCH, None)]).with_validate_only(true);
    assert_eq!(target().connect().call(0, &rehearsal).entries[0].error_code, 0);
    assert_eq!(limits(), [0.5, 5.0]);

    let changes = [(FETCH, None), (PRODUCE, Some(7.0)), ("unknown", None)];
    assert_eq!(alter_quotas(&target(), entity, &changes), None);
    assert_eq!(limits(), [0.5, 7.0]);
    assert_eq!(alter_quotas(&target(), entity, &[(PRODUCE, None), (REQUEST, None)]), None);
    assert!(limits().is_empty());
}

#[test]
fn a_bad_entity_or_limit_changes_nothing() {
    let name = unique("user");
    let user: Entity = &[(USER, Some(&name))];
    let good = (FETCH, Some(1.0));
    let rows: [(_, Entity, Limits); 9] = [
        ("no part", &[], &[good]),
        ("an empty name", &[(CLIENT, Some(""))], &[good]),
        ("an unknown type", &[("team", Some("a"))], &[good]),
        ("an unknown key", user, &[good, ("speed", Some(1.0))]),
        ("a key twice", user, &[good, good]),
        ("zero", user, &[good, (PRODUCE, Some(0.0))]),
        ("below zero", user, &[(REQUEST, Some(-1.0))]),
        ("half a byte", user, &[(PRODUCE, Some(1.5))]),
        ("beyond a long", user, &[(PRODUCE, Some(1e19))]),
    ];
    let rows = rows.map(|(what, entity, limits)| (what, (entity, limits), Some(InvalidRequest)));
    check_table(rows, |(entity, limits)| alter_quotas(&target(), entity, limits));
    settle();
    assert_eq!(described(&[(USER, EXACT, Some(&name))], false), Ok(Vec::new()));
}
