//! How many brokers and settings a cluster takes.

use kafka_protocol::ResponseError::InvalidConfig;

use super::scenario::Scenario;
use crate::link::{Alteration, Command, Operation, Reply, Request, SettingsOf};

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
