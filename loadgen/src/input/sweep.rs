//! `--sweep`: settings that take several values, and their combinations.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::properties::{Property, is_secret};
use super::yaml::{Fields, fold};

/// Stands for file and line in messages.
pub const PLACE: &str = "--sweep";
const MAX_COMBINATIONS: usize = 1000;
const OWNERS: [&str; 4] = ["producer", "consumer", "topic", "broker"];
const DRIVER_FIELDS: [&str; 3] = ["abortShare", "replicationFactor", "requestsPerTransaction"];

#[derive(Clone, Debug)]
pub struct Dimension {
    pub key: String,
    pub values: Vec<String>,
}

impl Dimension {
    pub fn parse(text: &str) -> Result<Self, String> {
        let usage = "KEY=V1,V2, with square brackets around a value that has commas";
        let (key, mut rest) = text.split_once('=').ok_or(usage)?;
        let (key, mut values) = (key.trim().to_owned(), Vec::new());
        while !rest.trim().is_empty() {
            let value;
            (value, rest) = match rest.trim_start().strip_prefix('[') {
                Some(within) => {
                    let (value, after) = within.split_once(']').ok_or(usage)?;
                    let (between, rest) = after.split_once(',').unwrap_or((after, ""));
                    between.trim().is_empty().then_some((value, rest)).ok_or(usage)?
                }
                None => {
                    let (value, rest) = rest.split_once(',').unwrap_or((rest, ""));
                    (!value.trim().is_empty()).then_some((value, rest)).ok_or("a value is empty")?
                }
            };
            if values.iter().any(|earlier| earlier == value.trim()) {
                return Err(format!("the value {} is given twice", value.trim()));
            }
            values.push(value.trim().to_owned());
        }
        match key.split_once('.') {
            _ if key.is_empty() || key.ends_with('.') || values.is_empty() => Err(usage.into()),
            _ if is_secret(&key.to_lowercase()) => Err("a result would show this secret".into()),
            Some((owner, _)) if !OWNERS.contains(&&*owner.to_lowercase()) => {
                Err(format!("a setting begins with {}.", OWNERS.join("., ")))
            }
            _ => Ok(Self { key, values }),
        }
    }
}

/// The name of a field as it is compared, or that of a setting in lower case.
pub fn canonical(key: &str) -> String {
    match fold(key) {
        _ if key.contains('.') => key.to_lowercase(),
        field if field == "rate" => fold("producerRate"),
        field => field,
    }
}

/// One value for each swept key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Variation(pub BTreeMap<String, String>);

impl Variation {
    /// The last key changes fastest.
    pub fn all(dimensions: &[Dimension]) -> Result<Vec<Self>> {
        let mut all = vec![Self::default()];
        for Dimension { key, values } in dimensions {
            ensure!(!all[0].has(key), "{PLACE}: {key} is given twice");
            ensure!(
                all.len() * values.len() <= MAX_COMBINATIONS,
                "{PLACE}: there are more than {MAX_COMBINATIONS} combinations"
            );
            all =
                all.iter().flat_map(|it| values.iter().map(|value| it.with(key, value))).collect();
        }
        Ok(all)
    }

    pub fn with(&self, key: &str, value: &str) -> Self {
        let mut changed = self.clone();
        changed.0.insert(key.to_owned(), value.to_owned());
        changed
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.keys().any(|swept| canonical(swept) == canonical(key))
    }

    /// Those of the `producer`, the `consumer`, the `topic` or the `broker`.
    pub fn settings(&self, owner: &str) -> Vec<Property> {
        let setting = |(key, value): (&String, &String)| {
            let key = key.to_lowercase().strip_prefix(owner)?.strip_prefix('.')?.to_owned();
            Some(Property { key, value: value.clone(), place: PLACE.into() })
        };
        self.0.iter().filter_map(setting).collect()
    }

    pub(super) fn change_workload(&self, fields: &mut Fields) {
        self.change(fields, false);
    }

    pub(super) fn change_driver(&self, fields: &mut Fields) {
        self.change(fields, true);
    }

    fn change(&self, fields: &mut Fields, is_driver: bool) {
        for (key, value) in self.0.iter().filter(|(key, _)| !key.contains('.')) {
            let name = if fold(key) == "rate" { "producerRate" } else { key };
            if DRIVER_FIELDS.iter().any(|field| fold(field) == fold(name)) == is_driver {
                fields.set(PLACE, name, value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_trimmed_and_may_have_commas_in_brackets() {
        let values = |text| Dimension::parse(text).map(|it| it.values.join("|"));
        assert_eq!(values("topic.a = [x,y], z ,[],").unwrap(), "x,y|z|");
        for wrong in ["a", "a=", "=1", "a=1,,2", "a=1,1", "a=[1", "a=[1]2", "linger.ms=1"] {
            assert!(values(wrong).is_err(), "{wrong}");
        }
        assert!(values("producer.ssl.key.Password=a").unwrap_err().contains("secret"));
    }

    #[test]
    fn every_combination_comes_once_up_to_a_limit() {
        let all = |texts: &[&str]| {
            Variation::all(&Vec::from_iter(texts.iter().map(|it| Dimension::parse(it).unwrap())))
        };
        let joined = |it: &Variation| it.0.values().map(String::as_str).collect::<String>();
        assert!(all(&["a=1,2", "b=x,y"]).unwrap().iter().map(joined).eq(["1x", "1y", "2x", "2y"]));
        assert!(all(&["rate=1", "producer_rate=2"]).unwrap_err().to_string().contains("twice"));
        let ten = ["a", "b", "c"].map(|key| format!("{key}=0,1,2,3,4,5,6,7,8,9"));
        assert_eq!(all(&[&ten[0], &ten[1], &ten[2]]).unwrap().len(), MAX_COMBINATIONS);
        assert!(all(&[&ten[0], &ten[1], &ten[2], "d=1,2"]).is_err());
    }
}
