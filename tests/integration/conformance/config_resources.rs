//! ListConfigResources.

use super::*;

const CLIENT_METRICS: i8 = 16;

#[test]
fn the_kinds_that_are_asked_for_are_listed() {
    let (topic, broker) = (topic_with(&[]).name, broker_id().to_string());
    let rows = [
        ("topics", (1, vec![TOPIC_RESOURCE]), Ok([1, 0])),
        ("brokers, twice", (1, vec![BROKER_RESOURCE; 2]), Ok([0, 1])),
        ("no kind, which is all", (1, vec![]), Ok([1, 1])),
        ("clients' metrics", (1, vec![CLIENT_METRICS]), Ok([0, 0])),
        ("version 0, which knows only those", (0, vec![]), Ok([0, 0])),
        ("an unknown kind", (1, vec![TOPIC_RESOURCE, 99]), Err(UnsupportedVersion)),
    ];
    check_table(rows, |(version, kinds)| {
        let request = ListConfigResourcesRequest::default().with_resource_types(kinds);
        let reply = target().connect().call(version, &request);
        let count = |kind: i8, name: &str| {
            let of_kind = reply.config_resources.iter().filter(|it| it.resource_type == kind);
            of_kind.filter(|it| it.resource_name == *name).count()
        };
        outcome(reply.error_code, [count(TOPIC_RESOURCE, &topic), count(BROKER_RESOURCE, &broker)])
    });
}
