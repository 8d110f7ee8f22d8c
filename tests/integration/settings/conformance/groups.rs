//! The settings of groups.

use kafka_protocol::ResponseError::{InvalidConfig, InvalidRequest};
use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{AlterConfigsRequest, ListConfigResourcesRequest};

use crate::conformance::steps::{call, check_table};
use crate::harness::{eventually, target, text, unique};
use crate::settings::steps::{GROUP, Settings};

fn new_group() -> Settings {
    Settings::of(&target(), GROUP, &unique("group"))
}

fn is_listed(group: &Settings) -> bool {
    let reply = call(&ListConfigResourcesRequest::default().with_resource_types(vec![GROUP]));
    reply.config_resources.iter().any(|it| it.resource_name == *group.name)
}

#[test]
fn a_groups_value_stands_before_the_brokers_while_it_is_set() {
    const KEY: &str = "consumer.heartbeat.interval.ms";
    let (mut group, inherited) = (new_group(), format!("group.{KEY}=100/4 group.{KEY}=5000/5"));
    group.wait_for(KEY, &format!("100/4 {inherited}"));
    assert!(!is_listed(&group));

    group.set(&[&format!("{KEY}=200")]);
    group.wait_for(KEY, &format!("200/8 {KEY}=200/8 {inherited}"));
    assert!(is_listed(&group));
    new_group().wait_for(KEY, &format!("100/4 {inherited}"));

    group.set(&[KEY]);
    group.wait_for(KEY, &format!("100/4 {inherited}"));
    eventually("it is no longer listed", || !is_listed(&group));
}

#[test]
fn alter_configs_replaces_all_of_a_groups_settings() {
    const KEY: &str = "share.auto.offset.reset";
    let mut group = new_group();
    group.set(&["share.delivery.count.limit=3"]);
    let config =
        AlterableConfig::default().with_name(text(KEY)).with_value(Some(text("by_duration:PT1H")));
    let resource = AlterConfigsResource::default().with_resource_type(GROUP);
    let resource = resource.with_resource_name(text(&group.name)).with_configs(vec![config]);
    let reply = call(&AlterConfigsRequest::default().with_resources(vec![resource]));
    assert_eq!(reply.responses[0].error_code, 0);
    group.wait_for(KEY, &format!("by_duration:PT1H/8 {KEY}=by_duration:PT1H/8 {KEY}=latest/5"));
    group.wait_for("share.delivery.count.limit", "5/5 group.share.delivery.count.limit=5/5");
}

#[test]
fn a_bad_value_is_refused_in_kafkas_words() {
    let rows: [(&[&str], &str); 10] = [
        (&["x=1"], "Unknown group config name: x"),
        (
            &["share.delivery.count.limit=1"],
            "Invalid value 1 for configuration share.delivery.count.limit: Value must be at least 2",
        ),
        (
            &["share.delivery.count.limit=11"],
            "share.delivery.count.limit must be in the range 2 to 10 inclusive.",
        ),
        (
            &["share.record.lock.duration.ms=600001"],
            "share.record.lock.duration.ms must be in the range 1000 to 600000 inclusive.",
        ),
        (
            &["share.partition.max.record.locks=4001"],
            "share.partition.max.record.locks must be in the range 100 to 4000 inclusive.",
        ),
        (
            &["consumer.assignment.interval.ms=15001"],
            "consumer.assignment.interval.ms must be in the range 0 to 15000 inclusive.",
        ),
        (
            &["consumer.session.timeout.ms=500", "consumer.heartbeat.interval.ms=500"],
            "consumer.session.timeout.ms must be greater than consumer.heartbeat.interval.ms",
        ),
        (
            &["streams.num.standby.replicas=3"],
            "streams.num.standby.replicas must be less than or equal to 2",
        ),
        (
            &["share.isolation.level=READ_COMMITTED"],
            "Invalid value READ_COMMITTED for configuration share.isolation.level: String must be \
             one of: read_committed, read_uncommitted",
        ),
        (
            &["share.auto.offset.reset=none"],
            "Invalid value none for configuration share.auto.offset.reset: Invalid value `none` for \
             configuration share.auto.offset.reset. The value must be either 'earliest', 'latest' \
             or of the format 'by_duration:<PnDTnHnMn.nS>'.",
        ),
    ];
    let mut group = new_group();
    let rows = rows.map(|(changes, why)| (changes[0], changes, Err((InvalidConfig, why.into()))));
    check_table(rows, |changes| group.alter(changes));
    assert!(!is_listed(&group));

    let refusal = Settings::of(&target(), GROUP, "").alter(&["share.delivery.count.limit=3"]);
    assert_eq!(refusal, Err((InvalidRequest, "Default group resources are not allowed.".into())));
}
