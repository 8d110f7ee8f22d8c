//! Which of a setting's values is in force.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Host;
use super::overrides::BrokerKey;
use super::providers::References;
use super::renewal::Renewal;
use super::roles::Roles;
use super::security::Security;
use super::setting::{Key, Setting};
use super::table::{Config, TopicConfig, dynamic};

/// Settings made at run time, by key.
pub type Overrides = BTreeMap<String, String>;

/// Those of each group or subscription that has any, by its name.
pub type NamedOverrides = BTreeMap<Arc<str>, Arc<Overrides>>;

/// Checked values, by key.
pub type Values = BTreeMap<&'static str, String>;

/// Where a value comes from, numbered as DescribeConfigs sends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    DynamicBroker = 2,
    DynamicDefault = 3,
    Static = 4,
    Default = 5,
    Logger = 6,
    ClientMetrics = 7,
    Group = 8,
}

impl Source {
    pub(crate) fn is_dynamic(self) -> bool {
        matches!(self, Self::DynamicBroker | Self::DynamicDefault)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layers {
    pub this_broker: Values,
    pub cluster_default: Values,
    /// The checked overrides under `listener.name.`, of this broker and of all.
    pub own_listeners: Overrides,
    pub default_listeners: Overrides,
    /// The file, the environment and the command line.
    pub given: Arc<Values>,
    /// What the start worked out from several keys or from the machine. It outranks `given`.
    pub derived: Arc<Values>,
    pub security: Arc<Security>,
    pub renewal: Arc<Renewal>,
    pub host: Arc<Host>,
    pub references: Arc<References>,
    pub roles: Roles,
    pub is_controller: bool,
}

pub struct Candidate<'a> {
    pub key: &'static Key,
    pub value: &'a str,
    pub source: Source,
}

impl Layers {
    /// Every value that these broker keys have, the one in force first.
    pub fn candidates(&self, keys: &'static [Key]) -> impl Iterator<Item = Candidate<'_>> {
        let layers = [
            (&self.this_broker, Source::DynamicBroker),
            (&self.cluster_default, Source::DynamicDefault),
            (&*self.given, Source::Static),
        ];
        let set = layers.into_iter().flat_map(move |(values, source)| {
            keys.iter().filter_map(move |key| {
                Some(Candidate { key, value: values.get(key.name)?, source })
            })
        });
        set.chain(keys.iter().filter_map(|key| {
            Some(Candidate { key, value: key.default?, source: Source::Default })
        }))
    }

    pub fn broker_value(&self, setting: &'static Setting) -> Option<String> {
        let name = setting.broker_keys.first()?.name;
        let counts = |it: &Candidate| !(it.source.is_dynamic() && dynamic::FIXED.contains(&name));
        match (self.candidates(&setting.broker_keys).find(counts), self.derived.get(name)) {
            (Some(first), derived) if derived.is_none() || first.source.is_dynamic() => {
                Some(first.key.scaled(first.value))
            }
            (_, derived) => derived.cloned(),
        }
    }

    pub fn topic_value(&self, setting: &'static Setting, overrides: &Overrides) -> Option<String> {
        topic_override(setting, overrides)
            .or_else(|| self.broker_value(setting))
            .or_else(|| setting.first_key().default.map(str::to_owned))
    }
}

/// A topic's own value. A bad one, which an operator can store with zkCli, counts as not set.
pub fn topic_override(setting: &Setting, overrides: &Overrides) -> Option<String> {
    let key = setting.topic_key.as_ref()?;
    key.rule.check(overrides.get(key.name)?).ok().filter(|value| !setting.refuses(value))
}

/// Those for the whole broker, and those for one listener.
fn usable(overrides: &Overrides, per_broker: bool) -> (Values, Overrides) {
    let (mut plain, mut scoped) = (Values::new(), Overrides::new());
    for (name, value) in overrides {
        match BrokerKey::check(name, value, per_broker) {
            Ok((found, value)) if found.scope.is_empty() => plain.insert(found.key.name, value),
            Ok((_, value)) => scoped.insert(name.clone(), value),
            Err(_) => None,
        };
    }
    (plain, scoped)
}

impl Config {
    pub(super) fn from_layers(layers: Layers) -> Self {
        Self::read(|setting| layers.broker_value(setting), layers.clone()).narrow_to_role()
    }

    /// These settings under the overrides made at run time, which replace any earlier ones.
    /// An override that is not valid is passed over.
    #[must_use]
    pub fn with_dynamic(&self, cluster_default: &Overrides, this_broker: &Overrides) -> Self {
        let (this_broker, own_listeners) = usable(this_broker, true);
        let (cluster_default, default_listeners) = usable(cluster_default, false);
        Self::from_layers(Layers {
            this_broker,
            cluster_default,
            own_listeners,
            default_listeners,
            ..self.layers.clone()
        })
    }

    /// The settings of a topic with these overrides. An override that is not valid is passed over.
    pub fn topic(&self, overrides: &Overrides) -> TopicConfig {
        TopicConfig::read(|setting| self.layers.topic_value(setting, overrides))
    }

    /// As the start found it. A new connection takes [`Self::current_security`].
    pub fn security(&self) -> &Arc<Security> {
        &self.layers.security
    }

    /// Whether the file, the environment or the command line has this key.
    pub fn is_set(&self, key: &str) -> bool {
        self.layers.given.contains_key(key)
    }

    pub fn host(&self) -> &Host {
        &self.layers.host
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::load(None, &[]).expect("the defaults are valid").0
    }
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self::read(|setting| Layers::default().topic_value(setting, &Overrides::new()))
    }
}
