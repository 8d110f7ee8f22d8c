//! Overrides of topics and brokers, and their listings.

use kring_wire::ids::BrokerId;

use super::*;

fn find(listed: Vec<Described>, name: &str) -> Described {
    listed.into_iter().find(|it| it.name == name).unwrap()
}

#[test]
fn synonyms_run_from_the_topic_down_to_the_default() {
    let config = load("log.retention.minutes=4").with_dynamic(
        &overrides(&[("log.retention.ms", "3")]),
        &overrides(&[("log.retention.ms", "2")]),
    );
    let own = overrides(&[("retention.ms", "1")]);
    let described = find(config.describe_topic(&own), "retention.ms");
    let synonyms = described.synonyms.iter();
    assert_eq!(
        synonyms.map(|it| (&*it.name, it.value.as_deref().unwrap(), it.source)).collect::<Vec<_>>(),
        [
            ("retention.ms", "1", Source::Topic),
            ("log.retention.ms", "2", Source::DynamicBroker),
            ("log.retention.ms", "3", Source::DynamicDefault),
            ("log.retention.minutes", "4", Source::Static),
            ("log.retention.hours", "168", Source::Default),
        ]
    );
    assert_eq!((described.value.as_deref(), config.topic(&own).retention_ms), (Some("1"), 1));

    let none = Overrides::new();
    assert_eq!(config.topic(&none).retention_ms, 2);
    assert_eq!(config.with_dynamic(&none, &none).topic(&none).retention_ms, 240_000);
    let [default] = &config.describe_cluster_default()[..] else { panic!() };
    assert_eq!((default.value.as_deref(), default.source), (Some("3"), Source::DynamicDefault));
}

#[test]
fn a_broker_key_is_described_by_its_own_value() {
    let config = load("log.retention.hours=2");
    let fine = find(config.describe_broker(), "log.retention.ms");
    assert_eq!((fine.value, fine.source, fine.read_only), (None, Source::Default, false));
    let coarse = find(config.describe_broker(), "log.retention.hours");
    assert_eq!((coarse.value.as_deref(), coarse.read_only), (Some("2"), true));
}

#[test]
fn a_bad_stored_value_falls_back() {
    let cluster = overrides(&[("message.max.bytes", "7"), ("num.partitions", "9"), ("x", "")]);
    let own = overrides(&[("message.max.bytes", "big"), ("min.insync.replicas", "2")]);
    let config = Config::default().with_dynamic(&cluster, &own);
    let topic = config.topic(&overrides(&[("max.message.bytes", "-1"), ("segment.bytes", "14")]));
    assert_eq!((topic.max_message_bytes, topic.segment_bytes), (7, 14));
    assert_eq!((config.num_partitions, topic.min_insync_replicas), (1, 1));
}

#[test]
fn lists_become_typed_fields() {
    let topic = Config::default().topic(&overrides(&[
        ("cleanup.policy", "compact, delete"),
        ("leader.replication.throttled.replicas", "3:1, 0:2"),
        ("follower.replication.throttled.replicas", "*"),
    ]));
    assert_eq!(topic.cleanup_policy, CleanupPolicy { delete: true, compact: true });
    let listed = &topic.leader_replication_throttled_replicas;
    assert!(listed.contains(3, BrokerId(1)) && !listed.contains(3, BrokerId(2)));
    assert!(topic.follower_replication_throttled_replicas.contains(9, BrokerId(9)));
    assert!(is_topic_list("cleanup.policy") && is_broker_list("log.cleanup.policy"));
    assert!(!is_topic_list("segment.ms") && !is_broker_list("cleanup.policy"));
}

#[test]
fn a_topic_override_is_refused_in_kafkas_words() {
    let cases = [
        ("segment.ms", "x", "Not a number of type LONG"),
        ("segment.bytes", "2147483648", "Not a number of type INT"),
        ("retention.ms", "-2", "Value must be at least -1"),
        ("min.cleanable.dirty.ratio", "1.5", "Value must be no more than 1"),
        ("cleanup.policy", "shred", "String must be one of: compact, delete"),
        ("preallocate", "1", "Expected value to be either true or false"),
        ("preallocate", "true", "A segment's file grows as it is written."),
        ("compression.gzip.level", "0", "Value must be a whole number from 1 to 9, or -1"),
        ("remote.storage.enable", "true", "There is no tiered storage."),
    ];
    for (key, value, reason) in cases {
        let expected = format!("Invalid value {value} for configuration {key}: {reason}");
        assert_eq!(validate_topic_override(key, value), Err(InvalidOverride(expected)));
    }
    assert_eq!(validate_topic_override("x", "1").unwrap_err().0, "Unknown topic config name: x");
    assert_eq!(validate_topic_override("file.delete.delay.ms", "1"), Ok(()));
    let lags = overrides(&[("min.compaction.lag.ms", "2"), ("max.compaction.lag.ms", "1")]);
    assert!(Config::default().validate_topic(&lags).is_err());
}

#[test]
fn only_dynamic_broker_keys_can_be_overridden() {
    let cases = [
        ("log.retention.ms", [true, true]),
        ("leader.replication.throttled.rate", [true, true]),
        ("replica.alter.log.dirs.io.max.bytes.per.second", [true, true]),
        ("min.insync.replicas", [true, false]),
        ("log.retention.hours", [false, false]),
        ("num.io.threads", [true, true]),
        ("listener.name.a.num.network.threads", [true, true]),
        ("listener.name.a.ssl.keystore.location", [false, true]),
        ("listener.name.a.max.connections", [false, false]),
        ("ssl.keystore.location", [false, false]),
        ("queued.max.requests", [false, false]),
        ("unknown", [false, false]),
    ];
    for (key, expected) in cases {
        let accepted = [false, true].map(|it| validate_broker_override(key, "2", it).is_ok());
        assert_eq!(accepted, expected, "{key}");
    }
}

#[test]
fn an_override_outranks_what_the_start_worked_out_unless_only_a_start_acts_on_it() {
    let own = [("log.cleaner.dedupe.buffer.size", "7"), ("listeners", "PLAINTEXT://127.0.0.1:1")];
    let config = Config::default().with_dynamic(&Overrides::new(), &overrides(&own));
    assert_eq!((config.log_cleaner_dedupe_buffer_size, config.listeners[0].port), (7, 9092));
}

#[test]
fn the_logins_between_brokers_need_a_restart_and_those_of_other_listeners_do_not() {
    let config = load(
        "broker.id=1\nzookeeper.connect=127.0.0.1:1\nlisteners=A://127.0.0.1:1,B://127.0.0.1:2\n\
         listener.security.protocol.map=A:SASL_PLAINTEXT,B:SASL_PLAINTEXT\n\
         inter.broker.listener.name=A\nsasl.enabled.mechanisms=PLAIN\n\
         sasl.mechanism.inter.broker.protocol=PLAIN\n\
         sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
         username=a password=b user_a=b;",
    );
    let cases = [
        ("sasl.enabled.mechanisms", "PLAIN", true),
        ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256", false),
        ("listener.name.a.plain.sasl.jaas.config", "x", false),
        ("listener.name.b.plain.sasl.jaas.config", "x", true),
    ];
    for (key, value, is_taken) in cases {
        assert_eq!(config.check_unchanged(key, value).is_ok(), is_taken, "{key}={value}");
    }
}
