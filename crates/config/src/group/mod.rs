//! A group's settings: its overrides, over the broker's defaults and within the broker's bounds.

mod checks;
pub(crate) mod keys;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use checks::ineffective_group_override;
pub use values::{AutoOffsetReset, IsolationLevel};

use self::keys::{GroupKey, group_key, group_keys};
use crate::describe::{Described, Synonym};
use crate::field::Field;
use crate::layers::{NamedOverrides, Overrides, Source};
use crate::setting::Setting;
use crate::table::Config;

/// The values in force for one group. Each field is named for its key.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupConfig {
    pub consumer_assignment_interval_ms: i32,
    pub consumer_heartbeat_interval_ms: i32,
    pub consumer_session_timeout_ms: i32,
    pub share_assignment_interval_ms: i32,
    pub share_auto_offset_reset: AutoOffsetReset,
    pub share_delivery_count_limit: i32,
    pub share_heartbeat_interval_ms: i32,
    pub share_isolation_level: IsolationLevel,
    pub share_partition_max_record_locks: i32,
    pub share_record_lock_duration_ms: i32,
    pub share_renew_acknowledge_enable: bool,
    pub share_session_timeout_ms: i32,
}

/// The settings of every group.
#[derive(Debug)]
pub struct GroupConfigs {
    default: Arc<GroupConfig>,
    own: BTreeMap<Arc<str>, (Arc<Overrides>, Arc<GroupConfig>)>,
}

impl From<GroupConfig> for GroupConfigs {
    /// The same for every group.
    fn from(default: GroupConfig) -> Self {
        Self { default: Arc::new(default), own: BTreeMap::new() }
    }
}

impl GroupConfigs {
    /// Before any group has a setting of its own.
    pub fn new(config: &Config) -> Self {
        config.group(&Overrides::new()).into()
    }

    /// A group for which nothing has changed keeps its `Arc`.
    #[must_use]
    pub fn updated(&self, config: &Config, overrides: &NamedOverrides) -> Self {
        let default = config.group(&Overrides::new());
        let has_same_default = default == *self.default;
        let own = overrides.iter().map(|(name, own)| {
            let known = self.own.get(name).filter(|known| has_same_default && known.0 == *own);
            let settings = known.map_or_else(|| Arc::new(config.group(own)), |it| it.1.clone());
            (Arc::clone(name), (Arc::clone(own), settings))
        });
        let default = if has_same_default { Arc::clone(&self.default) } else { Arc::new(default) };
        Self { default, own: own.collect() }
    }

    pub fn get(&self, group: &str) -> &Arc<GroupConfig> {
        self.own.get(group).map_or(&self.default, |(_, settings)| settings)
    }
}

impl Config {
    /// The settings of a group with these overrides. An override that is not valid is passed over.
    pub fn group(&self, overrides: &Overrides) -> GroupConfig {
        GroupConfig {
            consumer_assignment_interval_ms: self
                .group_field("consumer.assignment.interval.ms", overrides),
            consumer_heartbeat_interval_ms: self
                .group_field("consumer.heartbeat.interval.ms", overrides),
            consumer_session_timeout_ms: self.group_field("consumer.session.timeout.ms", overrides),
            share_assignment_interval_ms: self
                .group_field("share.assignment.interval.ms", overrides),
            share_auto_offset_reset: self.group_field("share.auto.offset.reset", overrides),
            share_delivery_count_limit: self.group_field("share.delivery.count.limit", overrides),
            share_heartbeat_interval_ms: self.group_field("share.heartbeat.interval.ms", overrides),
            share_isolation_level: self.group_field("share.isolation.level", overrides),
            share_partition_max_record_locks: self
                .group_field("share.partition.max.record.locks", overrides),
            share_record_lock_duration_ms: self
                .group_field("share.record.lock.duration.ms", overrides),
            share_renew_acknowledge_enable: self
                .group_field("share.renew.acknowledge.enable", overrides),
            share_session_timeout_ms: self.group_field("share.session.timeout.ms", overrides),
        }
    }

    /// Every setting of a group with these overrides, by name.
    pub fn describe_group(&self, overrides: &Overrides) -> Vec<Described> {
        let listed =
            group_keys().iter().filter(|it| !it.is_internal || overrides.contains_key(it.key.name));
        listed.map(|key| self.describe_group_key(key, overrides)).collect()
    }

    fn describe_group_key(&self, group_key: &GroupKey, overrides: &Overrides) -> Described {
        let GroupKey { key, inherited, description, .. } = group_key;
        let synonym = |value, source| Synonym { name: key.name.into(), value: Some(value), source };
        let own = self.own_group_value(group_key, overrides).map(|it| synonym(it, Source::Group));
        let default = key.default.map(|it| synonym(it.to_owned(), Source::Default));
        let inherited = inherited.iter().flat_map(|setting| self.listed_synonyms(setting));
        let synonyms: Vec<_> = own.into_iter().chain(inherited).chain(default).collect();
        let Synonym { value, source, .. } = synonyms.first().expect("a key has a default").clone();
        Described {
            name: key.name.into(),
            sensitive: value.is_none(),
            value,
            source,
            read_only: false,
            kind: key.rule.kind(),
            documentation: description,
            synonyms,
        }
    }

    fn group_field<T: Field>(&self, name: &str, overrides: &Overrides) -> T {
        let key = group_key(name).expect("a field is named for a key");
        let value = (self.own_group_value(key, overrides))
            .or_else(|| self.layers.broker_value(key.inherited?))
            .or_else(|| key.key.default.map(str::to_owned));
        value.and_then(|it| T::read(&it)).expect("a field holds what its rule allows")
    }

    /// The broker's bounds may have narrowed since the value was stored, and then they win.
    fn own_group_value(&self, key: &GroupKey, overrides: &Overrides) -> Option<String> {
        let value = key.key.rule.check(overrides.get(key.key.name)?).ok()?;
        let Ok(number) = value.parse::<i64>() else { return Some(value) };
        let number = self.number(key.min).map_or(number, |min| number.max(min));
        Some(self.number(key.max).map_or(number, |max| number.min(max)).to_string())
    }

    fn number(&self, setting: Option<&'static Setting>) -> Option<i64> {
        self.layers.broker_value(setting?)?.parse().ok()
    }
}
