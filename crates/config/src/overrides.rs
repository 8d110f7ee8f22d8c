//! Checks on settings made at run time, in the words that Kafka's clients know.

use super::given::{LISTENER_PREFIX, ONLY_SECURITY, listener_key, refuse_listener_limit};
use super::layers::Overrides;
use super::problem::printable;
use super::rule::Kind;
use super::setting::{Change, Class, Key, Setting};
use super::table::{Config, ORDERED, dynamic, table};

const NETWORK_THREADS: &str = "num.network.threads";

/// The message of an INVALID_CONFIG or INVALID_REQUEST reply.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidOverride(pub String);

pub fn validate_topic_override(key: &str, value: &str) -> Result<(), InvalidOverride> {
    let unknown = || InvalidOverride(format!("Unknown topic config name: {}", printable(key)));
    let setting = table().topic_key(key).ok_or_else(unknown)?;
    validate(setting, setting.first_key(), value, Setting::refuses_for_a_topic).map(drop)
}

/// The name of a broker's override, taken apart.
pub(crate) struct BrokerKey {
    /// What stands between `listener.name.` and the key, in lower case. It is empty without them.
    pub scope: String,
    pub setting: &'static Setting,
    pub key: &'static Key,
}

impl BrokerKey {
    pub fn named(name: &str) -> Option<Self> {
        let plain = table().broker_key(name).map(|(setting, key)| (String::new(), setting, key));
        let (scope, setting, key) = plain.or_else(|| listener_key(name)).or_else(|| {
            let rest = name.strip_prefix(LISTENER_PREFIX)?.strip_suffix(NETWORK_THREADS)?;
            let (setting, key) = table().broker_key(NETWORK_THREADS)?;
            Some((rest.strip_suffix('.').filter(|it| !it.is_empty())?.to_owned(), setting, key))
        })?;
        Some(Self { scope, setting, key })
    }

    /// Also gives the value's one spelling. `per_broker` is false for the default of the cluster.
    pub fn check(
        name: &str,
        value: &str,
        per_broker: bool,
    ) -> Result<(Self, String), InvalidOverride> {
        let shown = printable(name);
        let found = Self::named(name).ok_or_else(|| {
            let limit = refuse_listener_limit(name).filter(|_| name.starts_with(LISTENER_PREFIX));
            InvalidOverride(limit.unwrap_or(format!("Unknown broker config name: {shown}")))
        })?;
        let Self { scope, setting, key } = &found;
        if scope.is_empty() && !setting.is_dynamic(key) {
            let message = format!("Cannot update these configs dynamically: [{shown}]");
            return Err(InvalidOverride(message));
        }
        let checked = validate(setting, key, value, Setting::refuses)?;
        let message = match (setting.change, per_broker) {
            _ if dynamic::STORE_KEYS.contains(&name) => format!(
                "These security configs can be dynamically updated only per-listener using the \
                 listener prefix: [{shown}]"
            ),
            (Change::PerBroker | Change::Restart, false) => format!(
                "Cannot update these configs at default cluster level, broker id must be \
                 specified: [{shown}]"
            ),
            (Change::ClusterWide, true) if name.starts_with("kring.") => {
                format!("{name} holds for the whole cluster: set it as the brokers' default.")
            }
            (Change::ClusterWide, true) => {
                format!("Broker-level {name} cannot be altered while ELR is enabled.")
            }
            _ => return Ok((found, checked)),
        };
        Err(InvalidOverride(message))
    }
}

/// `per_broker` is false for the default of the whole cluster.
pub fn validate_broker_override(
    key: &str,
    value: &str,
    per_broker: bool,
) -> Result<(), InvalidOverride> {
    BrokerKey::check(key, value, per_broker).map(drop)
}

fn validate(
    setting: &Setting,
    key: &Key,
    value: &str,
    refuses: fn(&Setting, &str) -> bool,
) -> Result<String, InvalidOverride> {
    let invalid = |reason: &str| invalid_value(key.name, value, reason);
    let checked = key.rule.check(value).map_err(|reason| invalid(&reason))?;
    match dynamic::least(key.name) {
        Some(least) if checked.parse().is_ok_and(|count: i64| count < least) => {
            Err(invalid(&format!("Value must be at least {least}")))
        }
        _ if refuses(setting, &checked) => Err(invalid(setting.description)),
        _ => Ok(checked),
    }
}

pub(crate) fn invalid_value(name: &str, value: &str, reason: &str) -> InvalidOverride {
    let value = printable(value);
    InvalidOverride(format!("Invalid value {value} for configuration {name}: {reason}"))
}

/// Why a key that a topic may set has no effect, if it has none.
pub fn ineffective_topic_override(key: &str) -> Option<&'static str> {
    table().topic_key(key).filter(|setting| setting.is_harmless).map(|it| it.description)
}

/// Why a broker's key has no effect, if it has none.
pub fn ineffective_broker_override(key: &str) -> Option<&'static str> {
    let BrokerKey { scope, setting, key } = BrokerKey::named(key)?;
    match key.name == NETWORK_THREADS && !scope.is_empty() {
        true => Some(ONLY_SECURITY),
        false => (setting.class == Class::NoEffect).then_some(setting.description),
    }
}

/// Whether the key's value is never shown.
pub fn is_broker_password(key: &str) -> bool {
    BrokerKey::named(key).is_some_and(|it| it.key.rule.kind() == Kind::Password)
}

/// Whether APPEND and SUBTRACT apply to this topic key.
pub fn is_topic_list(key: &str) -> bool {
    table().topic_key(key).is_some_and(|setting| setting.first_key().rule.kind() == Kind::List)
}

/// Whether APPEND and SUBTRACT apply to this broker key.
pub fn is_broker_list(key: &str) -> bool {
    table().broker_key(key).is_some_and(|(_, key)| key.rule.kind() == Kind::List)
}

impl Config {
    /// Checks the rules that span several of a broker's keys, where they concern the `changed` one.
    pub fn validate_together(&self, changed: &str) -> Result<(), InvalidOverride> {
        let number =
            |key| self.layers.broker_value(table().broker_key(key)?.0)?.parse::<i64>().ok();
        let pairs = ORDERED.iter().filter(|(lower, upper)| [*lower, *upper].contains(&changed));
        let mut disordered =
            pairs.filter(|it| number(it.0).zip(number(it.1)).is_some_and(|(low, high)| low > high));
        let message = match disordered.next() {
            Some((lower, upper)) if *lower == changed => {
                format!("{lower} must be less than or equal to {upper}")
            }
            Some((lower, upper)) => format!("{upper} must be greater than or equal to {lower}"),
            None if changed.starts_with("max.connections.per.ip")
                && self.max_connections_per_ip == 0
                && self.max_connections_per_ip_overrides.is_empty() =>
            {
                "requirement failed: max.connections.per.ip can be set to zero only if \
                 max.connections.per.ip.overrides property is set."
                    .to_owned()
            }
            // It is stored, so not even a restart would let in the client that takes it back.
            None if changed == "max.connections"
                && self.max_connections == 0
                && self.listeners.len() == 1 =>
            {
                "With one listener, max.connections=0 would lock every client out for good.".into()
            }
            None => return Ok(()),
        };
        Err(InvalidOverride(message))
    }

    /// Checks the rules that span several of a topic's keys.
    pub fn validate_topic(&self, overrides: &Overrides) -> Result<(), InvalidOverride> {
        let topic = self.topic(overrides);
        let (min, max) = (topic.min_compaction_lag_ms, topic.max_compaction_lag_ms);
        if min > max {
            return Err(InvalidOverride(format!(
                "conflict topic config setting min.compaction.lag.ms ({min}) > \
                 max.compaction.lag.ms ({max})"
            )));
        }
        Ok(())
    }
}
