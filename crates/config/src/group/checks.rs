//! Checks on a group's settings, in the words that Kafka's clients know.

use super::keys::{GroupKey, group_key};
use super::values::AutoOffsetReset;
use crate::layers::Overrides;
use crate::overrides::{InvalidOverride, invalid_value};
use crate::problem::printable;
use crate::setting::Class;
use crate::table::Config;

const PROTOCOLS: [&str; 3] = ["consumer", "share", "streams"];

/// Why a group's key has no effect, if it has none.
pub fn ineffective_group_override(key: &str) -> Option<&'static str> {
    group_key(key).filter(|it| it.class == Class::NoEffect).map(|it| it.description)
}

impl Config {
    pub fn validate_group(&self, overrides: &Overrides) -> Result<(), InvalidOverride> {
        for (name, value) in overrides {
            let unknown = || format!("Unknown group config name: {}", printable(name));
            let key = group_key(name).ok_or_else(|| InvalidOverride(unknown()))?;
            self.check_bounds(key, &check_value(key, value)?)?;
        }
        PROTOCOLS.into_iter().try_for_each(|protocol| self.check_session(protocol, overrides))
    }

    fn check_bounds(&self, key: &GroupKey, value: &str) -> Result<(), InvalidOverride> {
        let Ok(number) = value.parse::<i64>() else { return Ok(()) };
        let demand = match (self.number(key.min), self.number(key.max)) {
            (Some(min), Some(max)) if !(min..=max).contains(&number) => {
                format!("in the range {min} to {max} inclusive.")
            }
            (Some(min), None) if number < min => format!("greater than or equal to {min}"),
            (None, Some(max)) if number > max => format!("less than or equal to {max}"),
            _ => return Ok(()),
        };
        Err(InvalidOverride(format!("{} must be {demand}", key.key.name)))
    }

    fn check_session(&self, protocol: &str, overrides: &Overrides) -> Result<(), InvalidOverride> {
        let [session, heartbeat] =
            ["session.timeout.ms", "heartbeat.interval.ms"].map(|it| format!("{protocol}.{it}"));
        let is_set = overrides.contains_key(&session) || overrides.contains_key(&heartbeat);
        let millis = |name| self.group_field::<i64>(name, overrides);
        if is_set && millis(&session) <= millis(&heartbeat) {
            return Err(InvalidOverride(format!("{session} must be greater than {heartbeat}")));
        }
        Ok(())
    }
}

fn check_value(group_key: &GroupKey, value: &str) -> Result<String, InvalidOverride> {
    let (name, rule) = (group_key.key.name, group_key.key.rule);
    let reason = match rule.check(value) {
        Ok(checked) if !group_key.refuses(&checked) => return Ok(checked),
        Ok(_) => group_key.description.to_owned(),
        Err(_) if name == AutoOffsetReset::KEY => format!(
            "Invalid value `{}` for configuration {name}. The value must be {}.",
            printable(value),
            rule.allowed()
        ),
        Err(reason) => reason,
    };
    Err(invalid_value(name, value, &reason))
}
