//! The settings of a subscription to clients' metrics (KIP-714).

use regex::bytes::Regex;

use crate::describe::{Described, Synonym};
use crate::layers::{Overrides, Source};
use crate::overrides::{InvalidOverride, invalid_value};
use crate::pattern::{self, Syntax};
use crate::problem::printable;
use crate::rule::{Kind, Rule, items};

const INTERVAL: &str = "interval.ms";
const MATCH: &str = "match";
const METRICS: &str = "metrics";
/// There are only six attributes to match, and each pattern has to be compiled.
const MAX_PATTERNS: usize = 12;

/// The name, type, default and description of each key.
pub(crate) const KEYS: [(&str, Kind, &str, &str); 3] = [
    (INTERVAL, Kind::Int, "300000", "How often clients push, from 100 to 3600000."),
    (MATCH, Kind::List, "", "The clients that push, as `ATTRIBUTE=PATTERN`. Empty means all."),
    (METRICS, Kind::List, "", "The prefixes of the names of the metrics to push, or `*` for all."),
];

/// What a subscription can ask of a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAttribute {
    InstanceId,
    Id,
    SoftwareName,
    SoftwareVersion,
    SourceAddress,
    SourcePort,
}

#[derive(Clone, Debug)]
pub struct Subscription {
    pub metrics: Vec<String>,
    pub interval_ms: i32,
    patterns: Vec<(ClientAttribute, Regex)>,
}

/// Kafka has two error codes for them.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidSubscription {
    #[error("{0}")]
    Request(String),
    #[error(transparent)]
    Config(#[from] InvalidOverride),
}

impl Subscription {
    pub const DEFAULT_INTERVAL_MS: i32 = 300_000;

    pub fn read(overrides: &Overrides) -> Result<Self, InvalidSubscription> {
        if let Some(name) = overrides.keys().find(|name| !KEYS.iter().any(|key| key.0 == *name)) {
            let message = format!("Unknown client metrics configuration: {}", printable(name));
            return Err(InvalidSubscription::Request(message));
        }
        let list = |key| items(overrides.get(key).map_or("", String::as_str));
        if list(MATCH).count() > MAX_PATTERNS {
            let message = format!("A subscription has at most {MAX_PATTERNS} patterns.");
            return Err(InvalidOverride(message).into());
        }
        let interval_ms = overrides.get(INTERVAL).map(|it| read_interval(it)).transpose()?;
        let mut patterns = Vec::new();
        for text in list(MATCH) {
            let illegal = || format!("Illegal client matching pattern: {}", printable(text));
            let (attribute, regex) =
                read_pattern(text).ok_or_else(|| InvalidOverride(illegal()))?;
            // As in Kafka, the last pattern for an attribute decides.
            patterns.retain(|(earlier, _)| *earlier != attribute);
            patterns.push((attribute, regex));
        }
        Ok(Self {
            metrics: list(METRICS).map(str::to_owned).collect(),
            interval_ms: interval_ms.unwrap_or(Self::DEFAULT_INTERVAL_MS),
            patterns,
        })
    }

    pub fn matches<'a>(&self, client: impl Fn(ClientAttribute) -> &'a str) -> bool {
        self.patterns.iter().all(|(attribute, regex)| regex.is_match(client(*attribute).as_bytes()))
    }

    /// Every setting of a subscription with these overrides, by name.
    pub fn describe(overrides: &Overrides) -> Vec<Described> {
        let describe = |(name, kind, default, documentation): (&'static str, Kind, &str, _)| {
            let own = overrides.get(name).and_then(|value| Rule::of(kind).check(value).ok());
            let source = if own.is_some() { Source::ClientMetrics } else { Source::Default };
            let synonym = |value| Synonym { name: name.into(), value: Some(value), source };
            Described {
                name: name.into(),
                synonyms: own.clone().map(synonym).into_iter().collect(),
                value: own.or_else(|| Some(default.to_owned())),
                source,
                read_only: false,
                sensitive: false,
                kind,
                documentation,
            }
        };
        KEYS.map(describe).into()
    }
}

fn read_interval(text: &str) -> Result<i32, InvalidSubscription> {
    let checked =
        Rule::of(Kind::Int).check(text).map_err(|it| invalid_value(INTERVAL, text, &it))?;
    checked.parse().ok().filter(|millis| (100..=3_600_000).contains(millis)).ok_or_else(|| {
        InvalidSubscription::Request(format!(
            "Invalid value {checked} for {INTERVAL}, interval must be between 100 and 3600000 (1 hour)"
        ))
    })
}

fn read_pattern(text: &str) -> Option<(ClientAttribute, Regex)> {
    let (name, pattern) =
        text.split_once('=').filter(|it| !it.1.is_empty() && !it.1.contains('='))?;
    let attribute = match name.trim() {
        "client_instance_id" => ClientAttribute::InstanceId,
        "client_id" => ClientAttribute::Id,
        "client_software_name" => ClientAttribute::SoftwareName,
        "client_software_version" => ClientAttribute::SoftwareVersion,
        "client_source_address" => ClientAttribute::SourceAddress,
        "client_source_port" => ClientAttribute::SourcePort,
        _ => return None,
    };
    Some((attribute, pattern::compile_as(pattern.trim(), Syntax::Java).ok()?))
}
