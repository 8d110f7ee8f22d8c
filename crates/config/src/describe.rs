//! Listings of settings, with their sources and synonyms as Kafka gives them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use kring_client::properties;

use super::layers::{Candidate, Overrides, Source, topic_override};
use super::overrides::BrokerKey;
use super::rule::Kind;
use super::setting::{Class, Key, Setting};
use super::table::{Config, table};

/// Kafka gives these no default, and so lists them only where they are set.
const RATES: [&str; 3] = [
    "follower.replication.throttled.rate",
    "leader.replication.throttled.rate",
    "replica.alter.log.dirs.io.max.bytes.per.second",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Described {
    pub name: Cow<'static, str>,
    /// None when the key is not set and has no default, or is sensitive.
    pub value: Option<String>,
    pub source: Source,
    pub read_only: bool,
    pub sensitive: bool,
    pub kind: Kind,
    pub documentation: &'static str,
    /// The values that could apply, the one in force first.
    pub synonyms: Vec<Synonym>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Synonym {
    pub name: Cow<'static, str>,
    pub value: Option<String>,
    pub source: Source,
}

impl Config {
    /// Every setting of a topic with these overrides, by name.
    pub fn describe_topic(&self, overrides: &Overrides) -> Vec<Described> {
        let describe = |setting: &'static Setting| {
            let key = setting.first_key();
            let own = topic_override(setting, overrides);
            let own = own.as_deref().map(|value| Candidate { key, value, source: Source::Topic });
            let inherited =
                setting.broker_keys.first().into_iter().flat_map(|key| self.synonyms(setting, key));
            let candidates = own.into_iter().chain(inherited);
            let value = self.layers.topic_value(setting, overrides);
            Described { read_only: false, ..self.described(setting, key, value, candidates) }
        };
        // Kafka too hides its internal keys.
        let public = |it: &&Setting| !it.first_key().name.starts_with("internal.");
        table().topic_settings().filter(public).map(describe).collect()
    }

    /// Every setting of this broker, by name. Of those that kring does not serve, the ones set.
    pub fn describe_broker(&self) -> Vec<Described> {
        let layers = &self.layers;
        let listed = table().broker_keys().filter_map(|(setting, key)| {
            let own = layers.candidates(std::slice::from_ref(key)).next();
            let is_set = own.as_ref().is_some_and(|own| own.source != Source::Default);
            let is_dynamic = own.as_ref().is_some_and(|own| own.source.is_dynamic());
            let derived = layers.derived.get(key.name).filter(|_| !is_dynamic);
            let value = derived.cloned().or(own.map(|own| own.value.into()));
            let has_default = setting.class == Class::Served || setting.topic_key.is_some();
            (is_set || (has_default && !RATES.contains(&key.name)))
                .then(|| self.described(setting, key, value, self.synonyms(setting, key)))
        });
        let inherited = (layers.default_listeners.iter())
            .filter(|(name, _)| !layers.own_listeners.contains_key(*name))
            .filter_map(|it| self.describe_scoped(it, Source::DynamicDefault));
        let own = layers.own_listeners.iter();
        let own = own.filter_map(|it| self.describe_scoped(it, Source::DynamicBroker));
        let mut listed: Vec<_> = listed.chain(inherited).chain(own).collect();
        listed.sort_by(|one, other| one.name.cmp(&other.name));
        listed
    }

    /// An override under `listener.name.`, which Kafka calls read-only.
    fn describe_scoped(
        &self,
        (name, value): (&String, &String),
        source: Source,
    ) -> Option<Described> {
        let BrokerKey { setting, key, .. } = BrokerKey::named(name)?;
        let candidates = std::iter::once(Candidate { key, value, source });
        let candidates = candidates.chain(self.synonyms(setting, key));
        let mut described = self.described(setting, key, Some(value.clone()), candidates);
        described.synonyms[0].name = name.clone().into();
        Some(Described { name: name.clone().into(), read_only: true, ..described })
    }

    /// The overrides that apply to every broker, by name.
    pub fn describe_cluster_default(&self) -> Vec<Described> {
        let listed = self.layers.cluster_default.iter().filter_map(|(name, value)| {
            let (setting, key) = table().broker_key(name)?;
            let only = Candidate { key, value, source: Source::DynamicDefault };
            Some(self.described(setting, key, Some(value.clone()), std::iter::once(only)))
        });
        let scoped = self.layers.default_listeners.iter();
        listed
            .chain(scoped.filter_map(|it| self.describe_scoped(it, Source::DynamicDefault)))
            .collect()
    }

    /// The served settings that have a value, as a sorted properties file. Secrets are left out.
    pub fn to_properties(&self) -> String {
        let mut values = BTreeMap::new();
        let is_shown = |it: &&Setting| {
            it.class == Class::Served && it.first_key().rule.kind() != Kind::Password
        };
        for setting in table().settings().filter(is_shown) {
            let Some(value) = self.layers.broker_value(setting) else { continue };
            let first = self.layers.candidates(&setting.broker_keys).next();
            // The key that decided is shown too, in its own unit.
            if let Some(first) = first.filter(|first| first.key.scaled(first.value) == value) {
                values.insert(first.key.name, first.value.to_owned());
                if self.is_provided(&first) {
                    continue;
                }
            }
            values.insert(setting.broker_keys[0].name, value);
        }
        values.extend(self.layers.derived.iter().map(|(name, value)| (*name, value.clone())));
        let own = self.security().listener_settings();
        values.extend(own.map(|(name, value)| (name.as_str(), value.clone())));
        for (name, reference) in &*self.layers.references {
            // The text around a reference may be a secret too.
            let listed = values.keys().copied().find(|it| it.eq_ignore_ascii_case(name));
            let own = name.starts_with("config.providers.").then_some(name.as_str());
            values.extend(listed.or(own).map(|name| (name, reference.clone())));
        }
        let line =
            |(name, value): (&&str, &String)| format!("{name}={}\n", properties::escape(value));
        values.iter().map(line).collect()
    }

    /// Kafka counts as synonyms only the units of a topic's default, and only from the key's own
    /// first value on. So `log.retention.hours` alone leaves the source of `retention.ms` a default.
    fn synonyms(
        &self,
        setting: &'static Setting,
        key: &'static Key,
    ) -> impl Iterator<Item = Candidate<'_>> {
        let has_units = setting.topic_key.is_some();
        let keys = if has_units { &setting.broker_keys } else { std::slice::from_ref(key) };
        (self.layers.candidates(keys))
            .skip_while(|it| it.key.name != key.name)
            .filter(|it| it.source != Source::Default || !RATES.contains(&it.key.name))
    }

    pub(crate) fn listed_synonyms(
        &self,
        setting: &'static Setting,
    ) -> impl Iterator<Item = Synonym> {
        self.synonyms(setting, setting.first_key()).map(|it| self.synonym(&it))
    }

    fn synonym(&self, candidate: &Candidate) -> Synonym {
        let Candidate { key, value, source } = *candidate;
        let is_secret = key.rule.kind() == Kind::Password || self.is_provided(candidate);
        Synonym { name: key.name.into(), value: (!is_secret).then(|| value.to_owned()), source }
    }

    fn is_provided(&self, candidate: &Candidate) -> bool {
        candidate.source == Source::Static
            && self.layers.references.contains_key(candidate.key.name)
    }

    fn described<'a>(
        &self,
        setting: &'static Setting,
        key: &Key,
        value: Option<String>,
        candidates: impl Iterator<Item = Candidate<'a>>,
    ) -> Described {
        let kind = key.rule.kind();
        let is_secret = |it: &Candidate| kind == Kind::Password || self.is_provided(it);
        let synonyms: Vec<_> = candidates.map(|it| self.synonym(&it)).collect();
        let source = synonyms.first().map_or(Source::Default, |first| first.source);
        // It may follow a key in another unit, which is not among the synonyms.
        let follows_secret = matches!(source, Source::Static | Source::Default)
            && self.layers.candidates(&setting.broker_keys).any(|it| is_secret(&it));
        let sensitive = kind == Kind::Password || follows_secret;
        Described {
            name: key.name.into(),
            value: value.filter(|_| !sensitive),
            source,
            read_only: !setting.is_dynamic(key),
            sensitive,
            kind,
            documentation: setting.description,
            synonyms,
        }
    }
}
