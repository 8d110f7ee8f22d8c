//! What the user wrote: in the file, the environment and the command line, checked key by key.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use kring_client::{Secret, properties, read_bounded};

use super::layers::Values;
use super::problem::{ConfigError, Mistakes, Place, Warning, printable};
use super::providers::{self, References};
use super::rule::{Kind, MAX_VALUE_BYTES, QUOTES};
use super::setting::{Class, Key, Setting};
use super::table::table;

pub const LISTENER_PREFIX: &str = "listener.name.";
pub const ONLY_SECURITY: &str = "A listener has only security settings of its own.";

pub struct Written {
    pub key: String,
    pub value: String,
    pub place: Place,
}

#[derive(Clone)]
pub struct Entry {
    pub key: &'static str,
    /// Empty for a password, which is in `secret`.
    pub value: String,
    pub secret: Secret,
    pub place: Place,
    /// A provider gave the value, which no message may quote.
    pub is_provided: bool,
}

/// The known keys that are set, with checked values.
#[derive(Clone, Default)]
pub struct Given {
    entries: BTreeMap<&'static str, Entry>,
    /// By what stands between `listener.name.` and the key, in lower case.
    for_listeners: Vec<(String, Entry)>,
    pub references: References,
}

pub fn read_file(file: &Path) -> Result<Vec<Written>, ConfigError> {
    let bytes =
        read_bounded(file).map_err(|cause| ConfigError::Unreadable { file: file.into(), cause })?;
    let file: Arc<Path> = file.into();
    let place = |line| Place::Line(file.clone(), line);
    let properties = properties::parse(&bytes).map_err(|bad| place(bad.line).error(bad.reason))?;
    let written = properties.into_iter().map(|property| Written {
        key: property.key.trim().to_owned(),
        value: property.value,
        place: place(property.line),
    });
    // A line of nothing but no-break spaces looks empty, and is meant so.
    Ok(written.filter(|written| !(written.key.is_empty() && written.value.is_empty())).collect())
}

pub fn read_override(argument: &str) -> Result<Written, ConfigError> {
    match argument.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => {
            Ok(Written { key: key.trim().into(), value: value.into(), place: Place::Override })
        }
        _ => {
            // Whatever follows the key may be a secret.
            let key = printable(argument.split([' ', ':', '=']).next().unwrap_or_default());
            Err(Place::Override.error(format!("\"{key}\" must be written as KEY=VALUE")))
        }
    }
}

impl Given {
    pub fn check(
        written: Vec<Written>,
        variables: &[(OsString, OsString)],
        warnings: &mut Vec<Warning>,
        mistakes: &mut Mistakes,
    ) -> Self {
        let (written, references) =
            providers::resolve(keep_last(written, warnings), variables, mistakes);
        let mut given = Self { references, ..Self::default() };
        for written in written {
            mistakes.note_for(&written.key.clone(), given.add(written, warnings));
        }
        given
    }

    fn add(&mut self, written: Written, warnings: &mut Vec<Warning>) -> Result<(), ConfigError> {
        let is_provided = self.references.contains_key(&written.key);
        if let Some((setting, key)) = table().broker_key(&written.key) {
            let entry = Entry::check(setting, key, written, is_provided, warnings)?;
            self.entries.insert(key.name, entry);
        } else if let Some((scope, setting, key)) = listener_key(&written.key) {
            let entry = Entry::check(setting, key, written, is_provided, warnings)?;
            self.for_listeners.push((scope, entry));
        } else {
            warnings.push(check_unknown(&written)?);
        }
        Ok(())
    }

    /// These entries, with those of `later` in place of the ones for the same key and listener.
    pub fn under(&self, later: Self) -> Self {
        let mut both = self.clone();
        let is_replaced = |(scope, entry): &(String, Entry)| {
            later.for_listeners.iter().any(|it| it.0 == *scope && it.1.key == entry.key)
        };
        both.for_listeners.retain(|it| !is_replaced(it));
        both.for_listeners.extend(later.for_listeners);
        both.entries.extend(later.entries);
        both
    }

    /// The key's entry, unless it is missing or empty.
    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries.get(key).filter(|entry| !entry.value.is_empty())
    }

    /// Every entry with its listener's scope, which is empty for one that holds for all.
    pub fn scoped(&self) -> impl DoubleEndedIterator<Item = (&str, &Entry)> {
        let for_listeners = self.for_listeners.iter().map(|(scope, entry)| (&**scope, entry));
        self.entries.values().map(|entry| ("", entry)).chain(for_listeners)
    }

    pub fn values(&self) -> Values {
        self.entries.values().map(|entry| (entry.key, entry.value.clone())).collect()
    }
}

/// Whether a listener can have its own value of this key.
pub fn is_security_key(key: &str) -> bool {
    key.starts_with("ssl.")
        || key.starts_with("sasl.")
        || ["connections.max.reauth.ms", "principal.builder.class"].contains(&key)
}

/// The scope, setting and key of a name under `listener.name.`.
pub fn listener_key(name: &str) -> Option<(String, &'static Setting, &'static Key)> {
    let rest = name.strip_prefix(LISTENER_PREFIX)?;
    rest.match_indices('.').find_map(|(dot, _)| {
        let (setting, key) = table().broker_key(&rest[dot + 1..])?;
        let is_valid = dot > 0 && is_security_key(key.name);
        is_valid.then(|| (rest[..dot].to_ascii_lowercase(), setting, key))
    })
}

impl Entry {
    fn check(
        setting: &Setting,
        key: &Key,
        written: Written,
        is_provided: bool,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self, ConfigError> {
        let value = check_known(setting, key, &written, is_provided, warnings)?;
        let is_secret = key.rule.kind() == Kind::Password;
        let secret = Secret::new(if is_secret { written.value.trim() } else { "" });
        let is_provided = is_provided && !is_secret;
        Ok(Self { key: key.name, value, secret, place: written.place, is_provided })
    }

    /// An error that begins with the place and the key.
    pub fn error(&self, complaint: impl AsRef<str>) -> ConfigError {
        self.place.error(format!("{} {}", self.key, self.discreet(complaint.as_ref())))
    }

    /// A complaint may quote the value, unless that is a password.
    pub fn discreet<'a>(&self, complaint: &'a str) -> &'a str {
        match self.is_provided {
            true => "cannot be used as its provider gives it; write the value out to see why",
            false => complaint,
        }
    }
}

/// The last value of a key decides, as in Java.
fn keep_last(written: Vec<Written>, warnings: &mut Vec<Warning>) -> Vec<Written> {
    let mut last = BTreeMap::<String, (usize, Written)>::new();
    for (order, next) in written.into_iter().enumerate() {
        if let Some((_, earlier)) = last.get(&next.key)
            && let (Place::Line(_, line), Place::Line(..)) = (&earlier.place, &next.place)
            && earlier.value.trim() != next.value.trim()
            && table().broker_key(&next.key).is_some_and(|(it, _)| it.class == Class::Served)
        {
            let message = format!("{} replaces the other value on line {line}", next.key);
            warnings.push(next.place.warning(message));
        }
        last.insert(next.key.clone(), (order, next));
    }
    let mut kept: Vec<_> = last.into_values().collect();
    kept.sort_by_key(|(order, _)| *order);
    kept.into_iter().map(|(_, written)| written).collect()
}

fn check_known(
    setting: &Setting,
    key: &Key,
    written: &Written,
    is_provided: bool,
    warnings: &mut Vec<Warning>,
) -> Result<String, ConfigError> {
    let (name, place, reason) = (key.name, &written.place, setting.description);
    if written.value.len() > MAX_VALUE_BYTES && key.rule.kind() != Kind::Password {
        return Err(place.error(format!("{name} must be at most {MAX_VALUE_BYTES} bytes long")));
    }
    let value = key.rule.check(&written.value).map_err(|_| {
        let (allowed, value) = (key.rule.allowed(), written.value.trim());
        let found = match is_provided {
            true => "what its provider gives".to_owned(),
            false => format!("\"{}\"{}", printable(value), hint(value)),
        };
        place.error(format!("{name} must be {allowed}, not {found}"))
    })?;
    if setting.refuses(&value) {
        let default = setting.keys().find_map(|key| key.default).filter(|it| !it.is_empty());
        let or_default = default.map(|default| format!(", or set it to {default}"));
        return Err(place.error(format!(
            "{name} asks for something that kring does not have. {reason} Remove the setting{}.",
            or_default.unwrap_or_default()
        )));
    }
    if setting.class == Class::NoEffect {
        warnings.push(place.warning(format!("{name} has no effect. {reason}")));
    }
    Ok(value)
}

/// Explains the habits of other formats.
fn hint(value: &str) -> &'static str {
    if value.contains('#') || value.contains(" ;") {
        " (a comment needs a line of its own)"
    } else if value.contains(QUOTES) {
        " (quotes are part of the value)"
    } else {
        ""
    }
}

/// The complaint, if a key under `listener.name.` is a limit on connections.
pub fn refuse_listener_limit(key: &str) -> Option<String> {
    let limits = [".max.connections", ".max.connection.creation.rate"];
    limits.iter().any(|limit| key.ends_with(limit)).then(|| {
        format!(
            "{} asks for a limit for one listener, which kring does not have. \
             Remove the setting; max.connections limits all listeners together.",
            printable(key)
        )
    })
}

fn check_unknown(written: &Written) -> Result<Warning, ConfigError> {
    let (name, place) = (printable(&written.key), &written.place);
    let is_for_listener = written.key.starts_with(LISTENER_PREFIX);
    let names_security = [".ssl.", ".sasl."].iter().any(|it| written.key.contains(it));
    if is_security_key(&written.key) || (is_for_listener && names_security) {
        let nearest = table().nearest_broker_key(&written.key);
        let advice = nearest.map(|key| format!("; did you mean {key}?")).unwrap_or_default();
        return Err(place.error(format!(
            "\"{name}\" is not a known key, and a security setting is never ignored{advice}"
        )));
    }
    if is_for_listener {
        if let Some(message) = refuse_listener_limit(&written.key) {
            return Err(place.error(message));
        }
        return Ok(place.warning(format!("{name} has no effect. {ONLY_SECURITY}")));
    }
    let nearest = table().nearest_broker_key(&written.key);
    // A secret that has lost its continuation mark reads as a key.
    if nearest.is_none() && !name.contains('.') && matches!(place, Place::Line(..)) {
        return Ok(place.warning("this does not begin with a known key, and is ignored".into()));
    }
    let suggestion = nearest.map(|key| format!("; did you mean {key}?")).unwrap_or_default();
    Ok(place.warning(format!("\"{name}\" is not a known key, and is ignored{suggestion}")))
}
