//! How many brokers and settings a cluster takes.

use kafka_protocol::ResponseError::{InvalidConfig, InvalidRequest, PolicyViolation};

use super::scenario::Scenario;
use crate::link::{Alteration, Command, Operation, Reply, Request, SettingsOf};
use crate::metadata::NamedKind;

#[test]
fn a_broker_beyond_the_thousandth_is_refused_but_a_known_one_may_restart() {
    let mut cluster = Scenario::new(999);
    assert_eq!(cluster.ask(Request::Register(cluster.registration(1000, true))), Reply::TooLarge);
    cluster.restart(999, true);
}

#[test]
fn the_settings_of_one_topic_are_refused_past_their_size_together() {
    let mut cluster = Scenario::with_topic(1);
    let replicas = ["0:1"; 8000].join(",");
    let values = [
        ("leader.replication.throttled.replicas", replicas.clone()),
        ("follower.replication.throttled.replicas", replicas),
        ("segment.ms", "0".repeat(32_000) + "1"),
        ("retention.ms", "0".repeat(32_000) + "1"),
    ];
    let outcomes = values.map(|(key, value)| {
        let alterations = vec![Alteration { key: key.into(), operation: Operation::Set(value) }];
        cluster.command(Command::AlterSettings { of: SettingsOf::Topic("t".into()), alterations })
    });
    assert_eq!(outcomes, [Ok(()), Ok(()), Ok(()), Err(InvalidConfig)]);
}

#[test]
fn subscriptions_are_bounded_in_number_name_and_size() {
    let mut cluster = Scenario::new(1);
    let mut set = |name: &str, metrics: &str| {
        let (key, operation) = ("metrics".into(), Operation::Set(metrics.into()));
        let of = SettingsOf::Named(NamedKind::ClientMetrics, name.into());
        cluster.command(Command::AlterSettings {
            of,
            alterations: vec![Alteration { key, operation }],
        })
    };
    assert_eq!(set(&"n".repeat(513), "a"), Err(InvalidRequest));
    assert_eq!(set("0", &"a".repeat(16_384)), Err(InvalidConfig));
    (0..256).for_each(|name| set(&name.to_string(), "a").unwrap());
    assert_eq!([set("256", "a"), set("255", "b")], [Err(PolicyViolation), Ok(())]);
}
