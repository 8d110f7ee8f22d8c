//! The table of keys. To serve one, add an entry to the file of its area, which outranks the same
//! key in `no_effect.rs` or `not_built.rs`:
//!
//! ```text
//! /// What it does, for the field, DescribeConfigs and the reference page.
//! some_limit_bytes: i32 = broker("some.limit.bytes", int(1..)).default("1024");
//! ```
//!
//! The entries are expanded in this file, so the names that they use are imported here.

#[macro_use]
mod expand;

#[macro_use]
mod authentication;
#[macro_use]
mod authorization;
#[macro_use]
mod cluster;
#[macro_use]
mod continuous;
#[macro_use]
mod groups;
#[macro_use]
mod load;
#[macro_use]
mod quorum;
#[macro_use]
mod quotas;
#[macro_use]
mod renewal;
#[macro_use]
mod server;
#[macro_use]
mod share;
#[macro_use]
mod topic;
#[macro_use]
mod transactions;

pub mod dynamic;
mod no_effect;
mod not_built;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::LazyLock;

use kring_wire::ids::{BrokerId, ClusterId};

use super::address::{ADDRESS_OR_EMPTY, Address, LISTENERS, Listener, ZOOKEEPER_SERVERS};
use super::authorization::{AUTHORIZER, SuperUsers};
use super::cordon::{CORDONED, Cordon};
use super::field::{Field, Hidden, reads_as};
use super::layers::Layers;
use super::listeners::PROTOCOL_MAP;
use super::roles::{CLUSTER_ID, SERVER_LIST, StaticVoter, VOTER_LIST};
use super::rule::{BOOLEAN, Kind, QUOTES, RATIO, Rule, TEXT, int, items, long, short};
use super::setting::{Change, Class, HOURS, Key, MINUTES, Setting, broker, topic};
use super::values::{
    BANDWIDTHS, BalancerMode, CONNECTION_OVERRIDES, CPU_LIST, CleanupPolicy, CompressionType,
    ConnectionOverride, FetchPath, ListenerBandwidth, ReplicaSelector, ThrottledReplicas,
    TimestampType, WINDOWS,
};

const UNLIMITED: &str = "9223372036854775807";

const DIRECTORIES: Rule = Rule::Shaped {
    kind: Kind::List,
    allowed: "a list of one or more directories, with commas between them and without quotes, ~ or variables",
    accepts: |text| !text.is_empty() && items(text).all(is_plain_path),
};

const DIRECTORY: Rule = Rule::Shaped {
    kind: Kind::String,
    allowed: "one directory, without quotes, ~ or variables",
    accepts: is_plain_path,
};

const RACK: Rule = Rule::Shaped {
    kind: Kind::String,
    allowed: "a name of up to 255 bytes, without quotes",
    accepts: |text| text.len() <= 255 && is_bare(text),
};

const GZIP_LEVEL: Rule = Rule::Shaped {
    kind: Kind::Int,
    allowed: "a whole number from 1 to 9, or -1",
    accepts: |text| matches!(text.parse(), Ok(-1 | 1..=9)),
};

const PASSWORD: Rule = Rule::Any(Kind::Password);

const PROTOCOLS_IN_LOWER_CASE: &[&str] = &["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"];

const STORE_TYPE: Rule = Rule::Shaped {
    kind: Kind::String,
    allowed: "PEM, PKCS12 or JKS",
    accepts: |text| ["PEM", "PKCS12", "JKS"].iter().any(|it| it.eq_ignore_ascii_case(text)),
};

const IDENTIFICATION: Rule = Rule::Shaped {
    kind: Kind::String,
    allowed: "https, or empty",
    accepts: |text| text.is_empty() || text.eq_ignore_ascii_case("https"),
};

const GOALS: Rule = Rule::ListOf(&["ingress", "egress", "disk", "leaders", "replicas"]);

const SHARE_ASSIGNOR: Rule = Rule::Shaped {
    kind: Kind::List,
    allowed: "simple",
    accepts: |text| {
        ["simple", "org.apache.kafka.coordinator.group.assignor.SimpleAssignor"].contains(&text)
    },
};

const BROKER_IDS: Rule = Rule::Shaped {
    kind: Kind::List,
    allowed: "a list of broker ids",
    accepts: |text| reads_as::<Vec<BrokerId>>(text) && !text.contains('-'),
};

/// Kafka would take quotes or a trailing comment for part of a name, which nobody means.
fn is_bare(text: &str) -> bool {
    !text.contains(char::is_control)
        && !text.starts_with(QUOTES)
        && !text.contains(" #")
        && !text.contains(" ;")
}

/// Kafka would make a directory named `~`, or one out of two, and fill the wrong disk.
fn is_plain_path(path: &str) -> bool {
    is_bare(path)
        && !path.starts_with(['~', '$'])
        && !["${", ";", " /"].iter().any(|it| path.contains(it))
}

/// Broker keys of which the first may not be above the second.
pub const ORDERED: &[(&str, &str)] = &[
    ("log.cleaner.min.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms"),
    ("broker.heartbeat.interval.ms", "broker.session.timeout.ms"),
    ("group.min.session.timeout.ms", "group.max.session.timeout.ms"),
    ("group.consumer.min.session.timeout.ms", "group.consumer.session.timeout.ms"),
    ("group.consumer.session.timeout.ms", "group.consumer.max.session.timeout.ms"),
    ("group.consumer.min.heartbeat.interval.ms", "group.consumer.heartbeat.interval.ms"),
    ("group.consumer.heartbeat.interval.ms", "group.consumer.max.heartbeat.interval.ms"),
    ("group.consumer.heartbeat.interval.ms", "group.consumer.session.timeout.ms"),
    ("group.consumer.min.assignment.interval.ms", "group.consumer.assignment.interval.ms"),
    ("group.consumer.assignment.interval.ms", "group.consumer.max.assignment.interval.ms"),
    ("group.share.min.delivery.count.limit", "group.share.delivery.count.limit"),
    ("group.share.delivery.count.limit", "group.share.max.delivery.count.limit"),
    ("group.share.min.partition.max.record.locks", "group.share.partition.max.record.locks"),
    ("group.share.partition.max.record.locks", "group.share.max.partition.max.record.locks"),
    ("group.share.min.record.lock.duration.ms", "group.share.record.lock.duration.ms"),
    ("group.share.record.lock.duration.ms", "group.share.max.record.lock.duration.ms"),
    ("group.share.min.session.timeout.ms", "group.share.session.timeout.ms"),
    ("group.share.session.timeout.ms", "group.share.max.session.timeout.ms"),
    ("group.share.min.heartbeat.interval.ms", "group.share.heartbeat.interval.ms"),
    ("group.share.heartbeat.interval.ms", "group.share.max.heartbeat.interval.ms"),
    ("group.share.min.assignment.interval.ms", "group.share.assignment.interval.ms"),
    ("group.share.assignment.interval.ms", "group.share.max.assignment.interval.ms"),
    ("group.share.heartbeat.interval.ms", "group.share.session.timeout.ms"),
];

fields! {
    [server authentication renewal authorization quotas cluster quorum load continuous groups share transactions]
    [(
        /// A broker's settings.
        Config in for_brokers, layers: Layers
    )]
}

fields! {
    [topics]
    [(
        /// A topic's settings: its overrides, over the broker's defaults.
        TopicConfig in for_topics
    )]
}

/// A heading of the reference page, and its settings.
pub struct Area {
    pub title: &'static str,
    pub settings: Vec<Setting>,
}

pub struct Areas {
    pub for_brokers: Vec<Area>,
    pub for_topics: Vec<Area>,
    pub unserved: Vec<Setting>,
}

pub struct Table {
    pub areas: &'static Areas,
    broker_keys: BTreeMap<&'static str, (&'static Setting, &'static Key)>,
    topic_keys: BTreeMap<&'static str, &'static Setting>,
}

pub fn table() -> &'static Table {
    static AREAS: LazyLock<Areas> = LazyLock::new(Areas::gather);
    static TABLE: LazyLock<Table> = LazyLock::new(|| Table::index(&AREAS));
    &TABLE
}

impl Areas {
    fn gather() -> Self {
        let (mut for_brokers, for_topics) = (for_brokers(), for_topics());
        let served = for_brokers.iter().chain(&for_topics).flat_map(|area| &area.settings);
        let served: BTreeSet<_> = served.flat_map(Setting::keys).map(|key| key.name).collect();
        let mut unserved = not_built::settings();
        unserved.extend(no_effect::settings());
        unserved.retain(|setting| !served.contains(setting.first_key().name));
        let served = for_brokers.iter_mut().flat_map(|area| &mut area.settings);
        served.chain(&mut unserved).for_each(dynamic::mark);
        Self { for_brokers, for_topics, unserved }
    }
}

impl Table {
    fn index(areas: &'static Areas) -> Self {
        let mut table = Self { areas, broker_keys: BTreeMap::new(), topic_keys: BTreeMap::new() };
        for setting in table.settings() {
            table.topic_keys.extend(setting.topic_key.map(|key| (key.name, setting)));
            for key in &setting.broker_keys {
                let earlier = table.broker_keys.insert(key.name, (setting, key));
                assert!(earlier.is_none(), "{} is in the table twice", key.name);
            }
        }
        table
    }

    pub fn settings(&self) -> impl Iterator<Item = &'static Setting> + use<> {
        let Areas { for_brokers, for_topics, unserved } = self.areas;
        for_brokers.iter().chain(for_topics).flat_map(|area| &area.settings).chain(unserved)
    }

    pub fn broker_key(&self, name: &str) -> Option<(&'static Setting, &'static Key)> {
        self.broker_keys.get(name).copied()
    }

    pub fn topic_key(&self, name: &str) -> Option<&'static Setting> {
        self.topic_keys.get(name).copied()
    }

    /// In the order of their names.
    pub fn broker_keys(&self) -> impl Iterator<Item = (&'static Setting, &'static Key)> {
        self.broker_keys.values().copied()
    }

    /// In the order of their names.
    pub fn topic_settings(&self) -> impl Iterator<Item = &'static Setting> {
        self.topic_keys.values().copied()
    }

    /// The key that somebody who wrote `name` probably meant.
    pub fn nearest_broker_key(&self, name: &str) -> Option<&'static str> {
        let name = name.to_ascii_lowercase().replace(['_', '-'], ".");
        let name = name.strip_prefix("kafka.").unwrap_or(&name);
        if let Some(default) = self.topic_key(name).and_then(|it| it.broker_keys.first()) {
            return Some(default.name);
        }
        let tolerance = (name.len() / 3).min(6);
        let near =
            self.broker_keys.keys().filter(|key| key.len().abs_diff(name.len()) <= tolerance);
        let (distance, key) = near.map(|key| (strsim::osa_distance(name, key), *key)).min()?;
        (distance <= tolerance).then_some(key)
    }
}
