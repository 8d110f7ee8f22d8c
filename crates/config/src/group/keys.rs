//! The keys of a group, as Kafka 4.4 has them.

use std::sync::LazyLock;

use super::values::{AutoOffsetReset, IsolationLevel};
use crate::rule::{BOOLEAN, Kind, Rule, TEXT, int, long};
use crate::setting::{Class, Key, Setting};
use crate::table::table;

const NO_STREAMS: &str = "Kafka Streams uses ordinary consumer groups here.";
const NO_OFFLOAD: &str = "The shards do all the work; see kring.shards.";
const NO_QUEUES: &str = "There are no dead-letter queues.";

pub struct GroupKey {
    pub key: Key,
    /// The broker's setting that applies to a group without a value of its own.
    pub inherited: Option<&'static Setting>,
    pub min: Option<&'static Setting>,
    pub max: Option<&'static Setting>,
    pub class: Class,
    /// Kafka lists it only where it is set.
    pub is_internal: bool,
    pub description: &'static str,
}

/// In the order of their names.
pub fn group_keys() -> &'static [GroupKey] {
    static KEYS: LazyLock<Vec<GroupKey>> = LazyLock::new(|| {
        let mut keys = served();
        keys.extend(unserved());
        keys.sort_by_key(|it| it.key.name);
        keys
    });
    &KEYS
}

pub fn group_key(name: &str) -> Option<&'static GroupKey> {
    let place = group_keys().binary_search_by_key(&name, |it| it.key.name).ok()?;
    Some(&group_keys()[place])
}

fn served() -> Vec<GroupKey> {
    vec![
        inheriting("consumer.assignment.interval.ms", int(0..)),
        inheriting("consumer.heartbeat.interval.ms", int(1..)),
        inheriting("consumer.session.timeout.ms", int(1..)),
        inheriting("share.assignment.interval.ms", int(0..)),
        inheriting("share.delivery.count.limit", int(2..)),
        inheriting("share.heartbeat.interval.ms", int(1..)),
        inheriting("share.partition.max.record.locks", int(100..)),
        inheriting("share.record.lock.duration.ms", int(1000..)),
        inheriting("share.session.timeout.ms", int(1..)),
        own(AutoOffsetReset::KEY, AutoOffsetReset::RULE, "latest").described(
            Class::Served,
            "Where a share group starts in a partition that is new to it.",
        ),
        own("share.isolation.level", IsolationLevel::RULE, "read_uncommitted").described(
            Class::Served,
            "Whether a share group gets the records of open and aborted transactions.",
        ),
        own("share.renew.acknowledge.enable", BOOLEAN, "true")
            .described(Class::Served, "Whether members may renew their locks on records."),
    ]
}

fn unserved() -> impl Iterator<Item = GroupKey> {
    let offloads = [
        inheriting("consumer.assignor.offload.enable", BOOLEAN),
        inheriting("share.assignor.offload.enable", BOOLEAN),
    ];
    let streams = [
        inheriting("streams.acceptable.recovery.lag", long(0..)).internal(),
        inheriting("streams.assignment.interval.ms", int(0..)),
        GroupKey {
            inherited: setting("group.streams.assignors"),
            ..inheriting("streams.assignor.name", TEXT)
        },
        inheriting("streams.assignor.offload.enable", BOOLEAN).internal(),
        inheriting("streams.heartbeat.interval.ms", int(1..)),
        inheriting("streams.initial.rebalance.delay.ms", int(0..)),
        inheriting("streams.num.standby.replicas", int(0..)),
        inheriting("streams.num.warmup.replicas", int(0..)).internal(),
        inheriting("streams.rack.aware.assignment.tags", Rule::Any(Kind::List)),
        inheriting("streams.session.timeout.ms", int(1..)),
        inheriting("streams.task.offset.interval.ms", int(1..)).internal(),
    ];
    let queues = [
        own("errors.deadletterqueue.copy.record.enable", BOOLEAN, "false"),
        own("errors.deadletterqueue.topic.name", TEXT, ""),
    ];
    (offloads.into_iter().map(|it| it.internal().described(Class::NoEffect, NO_OFFLOAD)))
        .chain(streams.map(|it| it.described(Class::NoEffect, NO_STREAMS)))
        .chain(queues.map(|it| it.described(Class::NotBuilt, NO_QUEUES)))
}

fn setting(name: &str) -> Option<&'static Setting> {
    table().broker_key(name).map(|(setting, _)| setting)
}

/// `share.x` follows `group.share.x`, and lies between `group.share.min.x` and `group.share.max.x`.
fn inheriting(name: &'static str, rule: Rule) -> GroupKey {
    let (protocol, rest) = name.split_once('.').expect("a key begins with its protocol");
    let bound =
        |end| setting(&format!("group.{protocol}.{end}.{}", rest.trim_start_matches("num.")));
    let inherited = setting(&format!("group.{name}"));
    GroupKey {
        key: Key { name, rule, default: None, scale: 1 },
        inherited,
        min: bound("min"),
        max: bound("max"),
        class: Class::Served,
        is_internal: false,
        description: inherited.map_or("", |it| it.description),
    }
}

fn own(name: &'static str, rule: Rule, default: &'static str) -> GroupKey {
    GroupKey {
        key: Key { name, rule, default: Some(default), scale: 1 },
        inherited: None,
        min: None,
        max: None,
        class: Class::Served,
        is_internal: false,
        description: "",
    }
}

impl GroupKey {
    fn internal(self) -> Self {
        Self { is_internal: true, ..self }
    }

    fn described(self, class: Class, description: &'static str) -> Self {
        Self { class, description, ..self }
    }

    /// Whether a checked value asks for something that is not built.
    pub fn refuses(&self, value: &str) -> bool {
        self.class == Class::NotBuilt && self.key.default != Some(value)
    }
}
