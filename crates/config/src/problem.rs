//! What is said about a configuration, and where in it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

/// Longer than any real key or list of listeners, short enough to keep a message readable.
const MAX_QUOTED_CHARACTERS: usize = 300;
/// A file that is no configuration at all has a mistake on every line.
const MAX_LISTED_MISTAKES: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Line(Arc<Path>, usize),
    Variable(String),
    Override,
    RunTime,
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(file, line) => write!(formatter, "{}, line {line}", file.display()),
            Self::Variable(name) => formatter.write_str(name),
            Self::Override => formatter.write_str("--override"),
            Self::RunTime => formatter.write_str("at run time"),
        }
    }
}

/// A reason not to start. It never holds a secret.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {cause}", file.display())]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error("{place}: {message}")]
    Invalid { place: Place, message: String },
    #[error("the settings have {} mistakes:{}", .0.len(), listing(.0))]
    Several(Vec<ConfigError>),
}

fn listing(errors: &[ConfigError]) -> String {
    let lines = errors.iter().take(MAX_LISTED_MISTAKES).map(|error| format!("\n  {error}"));
    lines.chain((errors.len() > MAX_LISTED_MISTAKES).then(|| "\n  ...".to_owned())).collect()
}

/// Gathers the reasons not to start, so that one message has them all.
#[derive(Default)]
pub struct Mistakes {
    errors: Vec<ConfigError>,
    refused_keys: Vec<String>,
}

impl Mistakes {
    pub fn note<T>(&mut self, outcome: Result<T, ConfigError>) -> Option<T> {
        match outcome {
            Ok(value) => return Some(value),
            Err(ConfigError::Several(errors)) => self.errors.extend(errors),
            Err(error) => self.errors.push(error),
        }
        None
    }

    /// The same for the value of one key, which from then on counts as not set.
    pub fn note_for<T>(&mut self, key: &str, outcome: Result<T, ConfigError>) -> Option<T> {
        self.refused_keys.extend(outcome.is_err().then(|| key.to_owned()));
        self.note(outcome)
    }

    /// Runs a check of several keys, unless a refused key has one of `words` in its name: the check
    /// would then only complain that it is missing.
    pub fn check<T>(
        &mut self,
        words: &[&str],
        check: impl FnOnce() -> Result<T, ConfigError>,
    ) -> Option<T> {
        let is_needed = |key: &String| words.iter().any(|word| key.contains(word));
        (!self.refused_keys.iter().any(is_needed)).then(check).and_then(|it| self.note(it))
    }

    /// Fails if there is any, and lists them in the order in which they were written.
    pub fn finish(mut self) -> Result<(), ConfigError> {
        self.errors.sort_by_key(|error| match error {
            ConfigError::Invalid { place: Place::Line(_, line), .. } => *line,
            _ => usize::MAX,
        });
        self.errors.dedup_by_key(|error| error.to_string());
        match self.errors.len() {
            0 | 1 => self.errors.pop().map_or(Ok(()), Err),
            _ => Err(ConfigError::Several(self.errors)),
        }
    }
}

/// Something that does not stop the start. It never holds a value.
#[derive(Clone, Debug, PartialEq)]
pub struct Warning {
    place: Place,
    message: String,
}

impl Warning {
    pub(super) fn is_of_run_time(&self) -> bool {
        self.place == Place::RunTime
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.place, self.message)
    }
}

impl Place {
    pub(super) fn error(&self, message: impl Into<String>) -> ConfigError {
        ConfigError::Invalid { place: self.clone(), message: message.into() }
    }

    pub(super) fn warning(&self, message: String) -> Warning {
        Warning { place: self.clone(), message }
    }
}

/// A user's text for a message: bounded, with control and invisible characters spelled out.
pub fn printable(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars().take(MAX_QUOTED_CHARACTERS) {
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    if text.chars().nth(MAX_QUOTED_CHARACTERS).is_some() {
        shown.push_str("...");
    }
    shown
}
