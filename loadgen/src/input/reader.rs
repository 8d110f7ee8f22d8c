//! Hands out one client's settings and notes the value in force of each.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::properties::Property;
use super::values;

pub const INT_MAX: i64 = i32::MAX as i64;

pub struct Reader<'a> {
    given: BTreeMap<&'a str, &'a Property>,
    pub read: BTreeMap<&'static str, String>,
    unrecorded: BTreeSet<&'static str>,
}

impl<'a> Reader<'a> {
    pub fn new(common: &'a [Property], own: &'a [Property]) -> Self {
        let given = common.iter().chain(own).map(|property| (property.key.as_str(), property));
        Self { given: given.collect(), read: BTreeMap::new(), unrecorded: BTreeSet::new() }
    }

    /// The keys that have been asked for.
    pub fn known(&self) -> impl Iterator<Item = &'static str> {
        self.read.keys().chain(&self.unrecorded).copied()
    }

    fn get(&self, key: &str) -> Option<&'a Property> {
        self.given.get(key.to_lowercase().as_str()).copied()
    }

    pub fn place(&self, key: &str) -> &'a str {
        self.get(key).map_or("default", |one| &one.place)
    }

    /// For secrets, and for what differs between hosts. An empty value is none.
    pub fn unrecorded(&mut self, key: &'static str) -> Option<&'a Property> {
        self.unrecorded_or_empty(key).filter(|property| !property.value.is_empty())
    }

    pub fn unrecorded_or_empty(&mut self, key: &'static str) -> Option<&'a Property> {
        self.unrecorded.insert(key);
        self.get(key)
    }

    /// Checks a setting whose choices all mean the same here.
    pub fn unrecorded_choice(&mut self, key: &'static str, choices: &[&'static str]) -> Result<()> {
        if self.unrecorded(key).is_some() {
            self.choice(key, choices)?;
            self.read.remove(key);
        }
        Ok(())
    }

    pub fn wrong(&self, key: &str, allowed: &str) -> anyhow::Error {
        let (place, value) = (self.place(key), self.get(key).map_or("", |one| &one.value));
        anyhow!("{place}: {key}={value:?} is not supported; allowed: {allowed}")
    }

    fn value<T: ToString>(
        &mut self,
        key: &'static str,
        default: T,
        allowed: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<T> {
        let value = match self.get(key) {
            Some(property) => parse(&property.value).ok_or_else(|| self.wrong(key, allowed))?,
            None => default,
        };
        self.read.insert(key, value.to_string());
        Ok(value)
    }

    pub fn text(&mut self, key: &'static str, default: &str) -> String {
        let value = self.get(key).map_or(default, |property| &property.value).to_owned();
        self.read.insert(key, value.clone());
        value
    }

    pub fn whole(&mut self, key: &'static str, default: i64, least: i64, most: i64) -> Result<i64> {
        self.value(key, default, &format!("a whole number from {least} to {most}"), |text| {
            let whole = values::number(text).filter(|number| number.fract() == 0.0)?;
            Some(whole as i64).filter(|whole| (least..=most).contains(whole))
        })
    }

    pub fn millis(&mut self, key: &'static str, default: i64, least: i64) -> Result<Duration> {
        Ok(Duration::from_millis(self.whole(key, default, least, INT_MAX)? as u64))
    }

    pub fn flag(&mut self, key: &'static str, default: bool) -> Result<bool> {
        self.value(key, default, "true or false", |text| values::boolean(text).ok())
    }

    /// The first choice is the default.
    pub fn choice(&mut self, key: &'static str, choices: &[&'static str]) -> Result<&'static str> {
        let names: Vec<_> =
            choices.iter().map(|&name| if name.is_empty() { "no value" } else { name }).collect();
        self.value(key, choices[0], &names.join(", "), |text| {
            choices.iter().copied().find(|name| name.eq_ignore_ascii_case(text))
        })
    }
}
