//! Checks on settings made at run time, in the words that Kafka's clients know.

use super::layers::Overrides;
use super::problem::printable;
use super::rule::Kind;
use super::setting::{Change, Key, Setting};
use super::table::{Config, table};

/// The message of an INVALID_CONFIG or INVALID_REQUEST reply.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidOverride(pub String);

pub fn validate_topic_override(key: &str, value: &str) -> Result<(), InvalidOverride> {
    let unknown = || InvalidOverride(format!("Unknown topic config name: {}", printable(key)));
    let setting = table().topic_key(key).ok_or_else(unknown)?;
    validate(setting, setting.first_key(), value)
}

/// `per_broker` is false for the default of the whole cluster.
pub fn validate_broker_override(
    key: &str,
    value: &str,
    per_broker: bool,
) -> Result<(), InvalidOverride> {
    let unknown = || InvalidOverride(format!("Unknown broker config name: {}", printable(key)));
    let (setting, key) = table().broker_key(key).ok_or_else(unknown)?;
    let name = key.name;
    if !setting.is_dynamic(key) {
        return Err(InvalidOverride(format!("Cannot update these configs dynamically: [{name}]")));
    }
    if per_broker && setting.change == Change::ClusterWide {
        let message = match name.starts_with("kring.") {
            true => format!("{name} holds for the whole cluster: set it as the brokers' default."),
            false => format!("Broker-level {name} cannot be altered while ELR is enabled."),
        };
        return Err(InvalidOverride(message));
    }
    validate(setting, key, value)
}

fn validate(setting: &Setting, key: &Key, value: &str) -> Result<(), InvalidOverride> {
    let invalid = |reason: &str| invalid_value(key.name, value, reason);
    let checked = key.rule.check(value).map_err(|reason| invalid(&reason))?;
    if setting.refuses_at_run_time(&checked) { Err(invalid(setting.description)) } else { Ok(()) }
}

pub(crate) fn invalid_value(name: &str, value: &str, reason: &str) -> InvalidOverride {
    let value = printable(value);
    InvalidOverride(format!("Invalid value {value} for configuration {name}: {reason}"))
}

/// Why a topic's or broker's key that was accepted at run time has no effect, if it has none.
pub fn ineffective_override(key: &str) -> Option<&'static str> {
    let setting = table().topic_key(key).or_else(|| Some(table().broker_key(key)?.0))?;
    setting.is_harmless.then_some(setting.description)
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
