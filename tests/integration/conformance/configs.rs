//! DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.

use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;

use super::*;

const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

const FROM_TOPIC: i8 = 1;
const FROM_BROKER: i8 = 2;
const FROM_CLUSTER: i8 = 3;
const FROM_FILE: i8 = 4;
const FROM_DEFAULT: i8 = 5;

const BOOLEAN: i8 = 1;
const STRING: i8 = 2;
const INT: i8 = 3;
const LONG: i8 = 5;
const DOUBLE: i8 = 6;
const LIST: i8 = 7;

const NEVER: &str = "9223372036854775807";

fn describe(resource_type: i8, name: &str, key: &str) -> Option<DescribeConfigsResourceResult> {
    let request = describe_request(resource_type, name, Some(&[key])).with_include_synonyms(true);
    let mut result = call(&request).results.remove(0);
    assert_eq!(result.error_code.err(), None, "{:?}", result.error_message);
    result.configs.pop()
}

fn value_and_source(config: &DescribeConfigsResourceResult) -> (&str, i8) {
    (config.value.as_deref().unwrap_or("null"), config.config_source)
}

fn synonyms(config: &DescribeConfigsResourceResult) -> Vec<(&str, &str, i8)> {
    let synonyms = config.synonyms.iter();
    synonyms.map(|one| (&*one.name, one.value.as_deref().unwrap_or("null"), one.source)).collect()
}

#[track_caller]
fn wait_for(resource_type: i8, name: &str, key: &str, expected: (&str, i8)) {
    eventually_ok(&format!("{key} is {expected:?}"), || match describe(resource_type, name, key) {
        Some(config) if value_and_source(&config) == expected => Ok(()),
        other => Err(format!("{other:?}")),
    });
}

fn alter(resource_type: i8, name: &str, changes: &[(i8, &str, Option<&str>)]) -> Outcome<()> {
    outcome(call(&alter_request(resource_type, name, changes)).responses[0].error_code, ())
}

#[test]
fn every_version_describes_what_is_set_and_what_is_not() {
    let topic = target().new_topic(1, &["retention.ms=1234567"]);
    for version in versions::<DescribeConfigsRequest>() {
        let request = describe_request(TOPIC_RESOURCE, &topic.name, None);
        let result = target().connect().call(version, &request).results.remove(0);
        assert_eq!((result.error_code.err(), result.resource_type), (None, TOPIC_RESOURCE));
        assert_eq!(result.resource_name, *topic.name);
        let config = |key: &str| result.configs.iter().find(|config| config.name == *key).unwrap();
        assert_eq!(value_and_source(config("retention.ms")), ("1234567", FROM_TOPIC));
        assert_eq!(value_and_source(config("cleanup.policy")), ("delete", FROM_DEFAULT));
        assert_eq!(config("retention.ms").config_type, if version >= 3 { LONG } else { 0 });
        for config in &result.configs {
            assert_eq!((config.read_only, config.is_sensitive), (false, false), "{config:?}");
            assert_eq!(config.synonyms, []);
        }
    }
}

#[test]
fn a_topic_has_kafkas_defaults_and_types() {
    let defaults = [
        ("cleanup.policy", "delete", LIST),
        ("compression.type", "producer", STRING),
        ("delete.retention.ms", "86400000", LONG),
        ("flush.messages", NEVER, LONG),
        ("flush.ms", NEVER, LONG),
        ("follower.replication.throttled.replicas", "", LIST),
        ("index.interval.bytes", "4096", INT),
        ("leader.replication.throttled.replicas", "", LIST),
        ("max.compaction.lag.ms", NEVER, LONG),
        ("max.message.bytes", "1048588", INT),
        ("message.timestamp.after.max.ms", "3600000", LONG),
        ("message.timestamp.before.max.ms", NEVER, LONG),
        ("message.timestamp.type", "CreateTime", STRING),
        ("min.cleanable.dirty.ratio", "0.5", DOUBLE),
        ("min.compaction.lag.ms", "0", LONG),
        ("min.insync.replicas", "1", INT),
        ("retention.ms", "604800000", LONG),
        ("segment.bytes", "1073741824", INT),
        ("segment.jitter.ms", "0", LONG),
        ("segment.ms", "604800000", LONG),
        ("unclean.leader.election.enable", "false", BOOLEAN),
    ];
    let topic = topic_with(&[]);
    let rows = defaults.map(|(key, value, kind)| (key, key, Some((Some(text(value)), kind))));
    check_table(rows, |key| {
        describe(TOPIC_RESOURCE, &topic.name, key).map(|config| (config.value, config.config_type))
    });
}

#[test]
fn keys_select_settings_and_unknown_ones_are_left_out() {
    let topic = topic_with(&[]);
    let names = |keys| {
        let configs =
            call(&describe_request(TOPIC_RESOURCE, &topic.name, keys)).results.remove(0).configs;
        configs.iter().map(|config| config.name.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(names(Some(&["no.such.key", "segment.ms"])), ["segment.ms"]);
    assert_eq!(names(Some(&[])), names(None));
}

#[test]
fn synonyms_run_from_the_value_in_force_down_to_the_default() {
    let topic = target().new_topic(1, &["max.message.bytes=5000"]);
    let config = |key| describe(TOPIC_RESOURCE, &topic.name, key).unwrap();
    let default = ("message.max.bytes", "1048588", FROM_DEFAULT);
    assert_eq!(
        synonyms(&config("max.message.bytes")),
        [("max.message.bytes", "5000", FROM_TOPIC), default]
    );
    assert_eq!(
        synonyms(&config("cleanup.policy")),
        [("log.cleanup.policy", "delete", FROM_DEFAULT)]
    );
}

#[test]
fn documentation_comes_on_request() {
    let request = describe_request(TOPIC_RESOURCE, &topic_with(&[]).name, Some(&["retention.ms"]));
    for wanted in [false, true] {
        let reply = call(&request.clone().with_include_documentation(wanted));
        let documentation = &reply.results[0].configs[0].documentation;
        assert_eq!(documentation.as_ref().map(|text| !text.is_empty()), wanted.then_some(true));
    }
}

#[test]
fn a_broker_tells_its_file_from_its_defaults() {
    let config = |key| describe(BROKER_RESOURCE, &broker_id().to_string(), key).unwrap();
    let from_file = config("offsets.topic.num.partitions");
    assert_eq!((value_and_source(&from_file), from_file.read_only), (("4", FROM_FILE), true));
    let sources: Vec<_> =
        synonyms(&from_file).into_iter().map(|(_, value, source)| (value, source)).collect();
    assert_eq!(sources, [("4", FROM_FILE), ("50", FROM_DEFAULT)]);

    let default = config("message.max.bytes");
    assert_eq!((value_and_source(&default), default.read_only), (("1048588", FROM_DEFAULT), false));
    assert_eq!(value_and_source(&config("log.retention.ms")), ("null", FROM_DEFAULT));
    assert_eq!(value_and_source(&config("log.retention.hours")), ("168", FROM_DEFAULT));
}

#[test]
fn only_what_exists_is_described() {
    let rows = [
        ("an unknown topic", (TOPIC_RESOURCE, "no-such-topic"), Some(UnknownTopicOrPartition)),
        ("an illegal topic", (TOPIC_RESOURCE, "../outside"), Some(InvalidTopicException)),
        ("another broker", (BROKER_RESOURCE, "77"), Some(InvalidRequest)),
        ("a broker that is no number", (BROKER_RESOURCE, "first"), Some(InvalidRequest)),
        ("an unknown kind", (99, "name"), Some(InvalidRequest)),
    ];
    check_table(rows, |(resource_type, name)| {
        let result = call(&describe_request(resource_type, name, None)).results.remove(0);
        assert_eq!((&*result.resource_name, result.configs.len()), (name, 0));
        result.error_code.err()
    });
}

#[test]
fn every_version_sets_and_deletes_one_key_and_leaves_the_others() {
    let name = target().new_topic(1, &["segment.ms=7654321"]).name;
    for version in versions::<IncrementalAlterConfigsRequest>() {
        let steps = [
            (SET, Some("1234567"), ("1234567", FROM_TOPIC)),
            (DELETE, None, ("604800000", FROM_DEFAULT)),
            (DELETE, None, ("604800000", FROM_DEFAULT)),
        ];
        for (operation, value, expected) in steps {
            let request =
                alter_request(TOPIC_RESOURCE, &name, &[(operation, "retention.ms", value)]);
            let result = target().connect().call(version, &request).responses.remove(0);
            assert_eq!((result.error_code.err(), result.resource_type), (None, TOPIC_RESOURCE));
            assert_eq!(result.resource_name, *name);
            wait_for(TOPIC_RESOURCE, &name, "retention.ms", expected);
        }
    }
    wait_for(TOPIC_RESOURCE, &name, "segment.ms", ("7654321", FROM_TOPIC));
}

#[test]
fn lists_are_appended_to_and_subtracted_from_starting_at_the_default() {
    let name = topic_with(&[]).name;
    let steps = [
        (APPEND, "compact", "delete,compact"),
        (APPEND, "delete", "delete,compact"),
        (SUBTRACT, "delete", "compact"),
        (SUBTRACT, "delete", "compact"),
    ];
    for (operation, item, expected) in steps {
        assert_eq!(
            alter(TOPIC_RESOURCE, &name, &[(operation, "cleanup.policy", Some(item))]),
            Ok(())
        );
        settle();
        wait_for(TOPIC_RESOURCE, &name, "cleanup.policy", (expected, FROM_TOPIC));
    }
}

#[test]
fn one_bad_change_refuses_all_changes_to_its_topic() {
    let name = topic_with(&[]).name;
    let rows = [
        ("an unknown key", (SET, "no.such.key", Some("1")), Err(InvalidConfig)),
        ("not a number", (SET, "segment.ms", Some("soon")), Err(InvalidConfig)),
        ("a number too small", (SET, "min.insync.replicas", Some("0")), Err(InvalidConfig)),
        ("no value", (SET, "segment.ms", None), Err(InvalidRequest)),
        ("the same key twice", (SET, "retention.ms", Some("1")), Err(InvalidRequest)),
        ("appending to a number", (APPEND, "segment.ms", Some("1")), Err(InvalidConfig)),
        ("appending a bad item", (APPEND, "cleanup.policy", Some("shred")), Err(InvalidConfig)),
        (
            "a bad replica",
            (SET, "leader.replication.throttled.replicas", Some("0")),
            Err(InvalidConfig),
        ),
    ];
    let good = (SET, "retention.ms", Some("1234567"));
    check_table(rows, |bad| alter(TOPIC_RESOURCE, &name, &[good, bad]));
    // An unknown operation makes Kafka's controller resign, which would disturb the other cases.
    if !is_kafka() {
        assert!(alter(TOPIC_RESOURCE, &name, &[good, (9, "segment.ms", Some("1"))]).is_err());
    }
    let validation = alter_request(TOPIC_RESOURCE, &name, &[good]).with_validate_only(true);
    assert_eq!(call(&validation).responses[0].error_code.err(), None);
    settle();
    wait_for(TOPIC_RESOURCE, &name, "retention.ms", ("604800000", FROM_DEFAULT));
}

#[test]
fn only_what_exists_and_can_change_is_altered() {
    let broker = broker_id().to_string();
    let rows = [
        (
            "an unknown topic",
            (TOPIC_RESOURCE, "no-such-topic", "retention.ms"),
            UnknownTopicOrPartition,
        ),
        (
            "a broker that is no number",
            (BROKER_RESOURCE, "first", "log.retention.ms"),
            InvalidRequest,
        ),
        (
            "a key that needs a restart",
            (BROKER_RESOURCE, &broker, "offsets.topic.num.partitions"),
            InvalidRequest,
        ),
        ("an unknown kind", (99, "name", "retention.ms"), InvalidRequest),
    ];
    let rows = rows.map(|(description, input, error)| (description, input, Err(error)));
    check_table(rows, |(kind, name, key)| alter(kind, name, &[(SET, key, Some("1234567"))]));
}

#[test]
fn a_changed_setting_reaches_the_log() {
    let (topic, batch) = (topic_with(&[]), Batch::of(["x".repeat(1000)]));
    alter(TOPIC_RESOURCE, &topic.name, &[(SET, "max.message.bytes", Some("500"))]).unwrap();
    eventually("the limit holds", || append(&topic, &batch) == Err(MessageTooLarge));
    alter(TOPIC_RESOURCE, &topic.name, &[(DELETE, "max.message.bytes", None)]).unwrap();
    eventually("the limit is lifted", || append(&topic, &batch).is_ok());
}

/// The values are too large to touch the other cases, none of which looks at this key.
#[test]
fn a_topic_inherits_from_its_broker_and_that_from_the_cluster() {
    const KEY: &str = "log.retention.bytes";
    let (topic, broker) = (topic_with(&[]).name, broker_id().to_string());
    let inherits = |expected| wait_for(TOPIC_RESOURCE, &topic, "retention.bytes", expected);
    let (cluster_wide, own) = (("1000000000000", FROM_CLUSTER), ("2000000000000", FROM_BROKER));

    alter(BROKER_RESOURCE, "", &[(SET, KEY, Some(cluster_wide.0))]).unwrap();
    inherits(cluster_wide);
    alter(BROKER_RESOURCE, &broker, &[(SET, KEY, Some(own.0))]).unwrap();
    inherits(own);
    wait_for(BROKER_RESOURCE, "", KEY, cluster_wide);
    let chain =
        [own, cluster_wide, ("-1", FROM_DEFAULT)].map(|(value, source)| (KEY, value, source));
    assert_eq!(synonyms(&describe(BROKER_RESOURCE, &broker, KEY).unwrap()), chain);

    alter(BROKER_RESOURCE, &broker, &[(DELETE, KEY, None)]).unwrap();
    inherits(cluster_wide);
    alter(BROKER_RESOURCE, "", &[(DELETE, KEY, None)]).unwrap();
    inherits(("-1", FROM_DEFAULT));
    assert_eq!(describe(BROKER_RESOURCE, "", KEY), None);
}

#[test]
fn replication_throttles_are_set_as_the_reassignment_tool_sets_them() {
    let (topic, broker) = (topic_with(&[]).name, broker_id().to_string());
    for side in ["leader", "follower"] {
        let key = format!("{side}.replication.throttled.replicas");
        for replicas in ["0:1,0:2", "*"] {
            alter(TOPIC_RESOURCE, &topic, &[(SET, &key, Some(replicas))]).unwrap();
            wait_for(TOPIC_RESOURCE, &topic, &key, (replicas, FROM_TOPIC));
        }
        let key = format!("{side}.replication.throttled.rate");
        alter(BROKER_RESOURCE, &broker, &[(SET, &key, Some("1000000"))]).unwrap();
        wait_for(BROKER_RESOURCE, &broker, &key, ("1000000", FROM_BROKER));
        alter(BROKER_RESOURCE, &broker, &[(DELETE, &key, None)]).unwrap();
    }
}

fn replace_request(kind: i8, name: &str, settings: &[(&str, Option<&str>)]) -> AlterConfigsRequest {
    let config = |&(key, value): &(&str, Option<&str>)| {
        AlterableConfig::default().with_name(text(key)).with_value(value.map(text))
    };
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(settings.iter().map(config).collect());
    AlterConfigsRequest::default().with_resources(vec![resource])
}

#[test]
fn every_version_of_alter_configs_replaces_all_of_a_topics_settings() {
    for version in versions::<AlterConfigsRequest>() {
        let name = target().new_topic(1, &["segment.ms=7654321"]).name;
        let request = replace_request(TOPIC_RESOURCE, &name, &[("retention.ms", Some("1234567"))]);
        let result = target().connect().call(version, &request).responses.remove(0);
        assert_eq!((result.error_code.err(), result.resource_type), (None, TOPIC_RESOURCE));
        assert_eq!(result.resource_name, *name);
        wait_for(TOPIC_RESOURCE, &name, "retention.ms", ("1234567", FROM_TOPIC));
        wait_for(TOPIC_RESOURCE, &name, "segment.ms", ("604800000", FROM_DEFAULT));
    }
}

#[test]
fn a_replacement_that_is_refused_or_only_validated_changes_nothing() {
    let topic = target().new_topic(1, &["segment.ms=7654321"]).name;
    let broker = broker_id().to_string();
    let of_topic = |settings| replace_request(TOPIC_RESOURCE, &topic, settings);
    let of_broker = |key| replace_request(BROKER_RESOURCE, &broker, &[(key, Some("1234567"))]);
    let rows = [
        ("validating a topic's", of_topic(&[]).with_validate_only(true), None),
        ("validating a broker's", of_broker("log.retention.ms").with_validate_only(true), None),
        ("an unknown key", of_topic(&[("no.such.key", Some("1"))]), Some(InvalidConfig)),
        ("not a number", of_topic(&[("segment.ms", Some("soon"))]), Some(InvalidConfig)),
        ("no value", of_topic(&[("segment.ms", None)]), Some(InvalidRequest)),
        ("the same key twice", of_topic(&[("segment.ms", Some("1")); 2]), Some(InvalidRequest)),
        ("a key that needs a restart", of_broker("socket.request.max.bytes"), Some(InvalidRequest)),
        ("an unknown kind", replace_request(99, "name", &[]), Some(InvalidRequest)),
        (
            "an unknown topic",
            replace_request(TOPIC_RESOURCE, "no-such-topic", &[]),
            Some(UnknownTopicOrPartition),
        ),
    ];
    check_table(rows, |request| call(&request).responses[0].error_code.err());
    settle();
    wait_for(TOPIC_RESOURCE, &topic, "segment.ms", ("7654321", FROM_TOPIC));
}
