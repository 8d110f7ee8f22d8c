//! One entry of the table: a setting, and the keys by which it can be set.

use super::rule::{Rule, int};

pub const MINUTES: i64 = 60_000;
pub const HOURS: i64 = 60 * MINUTES;

#[derive(Debug)]
pub struct Setting {
    pub topic_key: Option<Key>,
    /// The first that is set decides. Only the very first can be changed at run time.
    pub broker_keys: Vec<Key>,
    pub class: Class,
    pub change: Change,
    /// Replaces the default on a standalone broker.
    pub standalone_default: Option<&'static str>,
    /// It has no effect, but what it is for holds at every value, so a topic may set it.
    pub is_harmless: bool,
    pub description: &'static str,
}

#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub name: &'static str,
    pub rule: Rule,
    pub default: Option<&'static str>,
    /// How many of the setting's units make one of this key's.
    pub scale: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Served,
    /// Accepted with a warning, because the difference cannot hurt.
    NoEffect,
    /// Accepted only empty or at its default.
    NotBuilt,
}

/// How a broker's value can change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Restart,
    ClusterWide,
    PerBroker,
    Dynamic,
}

pub fn broker(name: &'static str, rule: Rule) -> Setting {
    Setting {
        topic_key: None,
        broker_keys: vec![Key { name, rule, default: None, scale: 1 }],
        class: Class::Served,
        change: Change::Restart,
        standalone_default: None,
        is_harmless: false,
        description: "",
    }
}

pub fn topic(name: &'static str, rule: Rule) -> Setting {
    let mut setting = broker(name, rule).change(Change::Dynamic);
    setting.topic_key = setting.broker_keys.pop();
    setting
}

impl Setting {
    /// Adds a broker key that applies when none of the keys so far is set.
    pub fn or(mut self, name: &'static str) -> Self {
        let rule = self.first_key().rule;
        self.broker_keys.push(Key { name, rule, default: None, scale: 1 });
        self
    }

    /// Like [`Self::or`], for a key that counts in a coarser unit than milliseconds.
    pub fn or_in(mut self, scale: i64, name: &'static str) -> Self {
        let Rule::Whole { min, .. } = self.first_key().rule else {
            unreachable!("{name} is a unit of something that is not a number")
        };
        self.broker_keys.push(Key { name, rule: int(min..), default: None, scale });
        self
    }

    /// Gives the default of the key added last.
    pub fn default(mut self, value: &'static str) -> Self {
        let key = self.broker_keys.last_mut().or(self.topic_key.as_mut());
        key.expect("a setting has a key").default = Some(value);
        self
    }

    pub fn standalone(self, default: &'static str) -> Self {
        Self { standalone_default: Some(default), ..self }
    }

    pub fn change(self, change: Change) -> Self {
        Self { change, ..self }
    }

    pub fn harmless(self) -> Self {
        Self { is_harmless: true, ..self }
    }

    pub fn described(self, class: Class, description: &'static str) -> Self {
        Self { class, description: description.trim(), ..self }
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.topic_key.iter().chain(&self.broker_keys)
    }

    pub fn first_key(&self) -> &Key {
        self.keys().next().expect("a setting has a key")
    }

    pub fn is_dynamic(&self, key: &Key) -> bool {
        self.change != Change::Restart
            && self.broker_keys.first().is_some_and(|first| first.name == key.name)
    }

    /// Whether a checked value asks for something that is not built.
    pub fn refuses(&self, value: &str) -> bool {
        self.class == Class::NotBuilt && !self.is_off(value)
    }

    /// A topic's owner would not see a warning, so what has no effect is refused too.
    pub fn refuses_for_a_topic(&self, value: &str) -> bool {
        self.class != Class::Served && !self.is_harmless && !self.is_off(value)
    }

    fn is_off(&self, value: &str) -> bool {
        let is_default = |key: &Key| key.default.is_some_and(|it| it.eq_ignore_ascii_case(value));
        value.is_empty() || self.keys().any(is_default)
    }
}

impl Key {
    /// Converts a checked value to the unit of its setting. Negative means unlimited in every unit.
    pub fn scaled(&self, value: &str) -> String {
        match value.parse::<i64>() {
            Ok(count) if self.scale != 1 && count > 0 => (count * self.scale).to_string(),
            _ => value.to_owned(),
        }
    }
}
