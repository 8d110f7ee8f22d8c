//! What snapshot and plan files share: versioned JSON, with faults that name their entry.

use std::borrow::Cow;
use std::collections::HashSet;

use encoding_rs::UTF_8;
use kring_wire::ids::BrokerId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub const MAX_FILE_BYTES: usize = 256 << 20;
const VERSION: u64 = 1;
/// Kafka's limit.
const MAX_TOPIC_CHARS: usize = 249;
const MAX_REPLICATION_FACTOR: usize = 32;

#[derive(Debug, thiserror::Error)]
#[error("{entry}: {fault}")]
pub struct FileError {
    entry: String,
    fault: String,
}

impl FileError {
    pub(super) fn new(entry: impl Into<String>, fault: impl ToString) -> Self {
        // A fault may quote a value of any length.
        Self { entry: entry.into(), fault: fault.to_string().chars().take(300).collect() }
    }
}

pub(super) struct Document(Map<String, Value>);

impl Document {
    pub fn parse(bytes: &[u8]) -> Result<Self, FileError> {
        let (text, false) = decode(bytes)? else { return Err(not_text()) };
        let fields = serde_json::from_str(&text);
        Self(fields.map_err(not_an_object)?).check_version(None)
    }

    /// As `kafka-reassign-partitions.sh` reads: any bytes are text, the version may be missing, and
    /// the first object is all that counts. Also says whether something follows that.
    pub fn parse_reassignments(bytes: &[u8]) -> Result<(Self, bool), FileError> {
        let (text, _) = decode(bytes)?;
        let mut reader = serde_json::Deserializer::from_str(&text);
        let fields = Map::deserialize(&mut reader).map_err(not_an_object)?;
        Ok((Self(fields).check_version(Some(VERSION))?, reader.end().is_err()))
    }

    fn check_version(mut self, default: Option<u64>) -> Result<Self, FileError> {
        match self.optional::<Option<u64>>("version")?.or(default) {
            Some(VERSION) => Ok(self),
            Some(other) => Err(FileError::new("version", format!("{other} is not {VERSION}"))),
            None => Err(FileError::new("version", "it is missing")),
        }
    }

    pub fn optional<T: DeserializeOwned + Default>(&mut self, name: &str) -> Result<T, FileError> {
        let Some(mut value) = self.0.remove(name) else { return Ok(T::default()) };
        restore_integers(&mut value);
        serde_json::from_value(value).map_err(|error| FileError::new(name, error))
    }

    pub fn list<T: DeserializeOwned>(&mut self, name: &str) -> Result<Vec<T>, FileError> {
        let Some(Value::Array(entries)) = self.0.remove(name) else {
            return Err(FileError::new(name, "it is missing, or not a list"));
        };
        let read = |(index, mut entry): (usize, Value)| {
            restore_integers(&mut entry);
            T::deserialize(&entry).map_err(|error| {
                let number = entry["partition"].as_i64();
                let label = entry["topic"].as_str().zip(number).map(label).unwrap_or_default();
                FileError::new(format!("{name}[{index}]{label}"), blame::<T>(&entry, &error))
            })
        };
        entries.into_iter().enumerate().map(read).collect()
    }
}

/// Tools whose only numbers are floats write 1000 as `1000.0` or `1e3`.
fn restore_integers(value: &mut Value) {
    match value {
        Value::Array(values) => values.iter_mut().for_each(restore_integers),
        Value::Object(fields) => fields.values_mut().for_each(restore_integers),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|float| *float == *float as u64 as f64) {
                *value = (whole as u64).into();
            }
        }
        _ => {}
    }
}

/// Serde does not say which field it refused. It is the one that alone gives the same error.
fn blame<T: DeserializeOwned>(entry: &Value, error: &serde_json::Error) -> String {
    let Some(fields) = entry.as_object() else { return "it is not an object".to_owned() };
    let fault = error.to_string();
    let refuses_alone = |(name, value): &(&String, &Value)| {
        let alone = Map::from_iter([((*name).clone(), (*value).clone())]);
        T::deserialize(&Value::Object(alone)).is_err_and(|error| error.to_string() == fault)
    };
    match fields.iter().find(refuses_alone) {
        Some((name, _)) if !fault.starts_with("missing field") => format!("{name}: {fault}"),
        _ => fault,
    }
}

/// Also says whether some bytes were not text.
fn decode(bytes: &[u8]) -> Result<(Cow<'_, str>, bool), FileError> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(FileError::new("too large", format!("the limit is {MAX_FILE_BYTES} bytes")));
    }
    let (text, _, has_errors) = UTF_8.decode(bytes);
    match text.contains('\0') {
        true => Err(not_text()),
        false => Ok((text, has_errors)),
    }
}

fn not_text() -> FileError {
    FileError::new("not text", "save it as UTF-8")
}

fn not_an_object(error: serde_json::Error) -> FileError {
    FileError::new("not a JSON object", error)
}

fn label((topic, partition): (&str, i64)) -> String {
    let topic: String = topic.chars().take(MAX_TOPIC_CHARS).collect();
    format!(" ({}-{partition})", topic.escape_debug())
}

/// Checks each entry's name and replicas, and then asks `more` for a fault.
pub(super) fn check_partitions<'a, T>(
    entries: &'a [T],
    parts: impl Fn(&'a T) -> (&'a str, i32, &'a [BrokerId]),
    more: impl Fn(&T) -> Option<String>,
) -> Result<(), FileError> {
    let mut seen = HashSet::with_capacity(entries.len());
    for (index, entry) in entries.iter().enumerate() {
        let (topic, partition, replicas) = parts(entry);
        let fault = if !(1..=MAX_TOPIC_CHARS).contains(&topic.chars().count()) {
            Some(format!("topic must have 1 to {MAX_TOPIC_CHARS} characters"))
        } else if partition < 0 {
            Some("partition is negative".to_owned())
        } else if !seen.insert((topic, partition)) {
            Some("it is listed twice".to_owned())
        } else {
            replicas_fault(replicas).or_else(|| more(entry))
        };
        if let Some(fault) = fault {
            let label = label((topic, partition.into()));
            return Err(FileError::new(format!("partitions[{index}]{label}"), fault));
        }
    }
    Ok(())
}

fn replicas_fault(replicas: &[BrokerId]) -> Option<String> {
    if !(1..=MAX_REPLICATION_FACTOR).contains(&replicas.len()) {
        return Some(format!("replicas must name 1 to {MAX_REPLICATION_FACTOR} brokers"));
    }
    replicas.iter().enumerate().find_map(|(index, id)| match id.0 {
        ..0 => Some(format!("replicas has the negative id {id}")),
        _ => replicas[..index].contains(id).then(|| format!("replicas names broker {id} twice")),
    })
}

/// Writes one entry to a line, which suits `grep`, `diff` and editing by hand.
pub(super) struct Writer(String);

impl Writer {
    pub fn new() -> Self {
        Self(format!("{{\"version\": {VERSION}"))
    }

    pub fn field(&mut self, name: &str, value: &impl Serialize) {
        self.0 += &format!(",\n \"{name}\": {}", json(value));
    }

    pub fn list(&mut self, name: &str, entries: &[impl Serialize]) {
        let lines: Vec<_> = entries.iter().map(|entry| format!("\n  {}", json(entry))).collect();
        self.0 += &format!(",\n \"{name}\": [{}]", lines.join(","));
    }

    pub fn finish(self) -> String {
        self.0 + "}\n"
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("every key is a string")
}
