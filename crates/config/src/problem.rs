//! What is said about a configuration, and where in it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

/// Longer than any real key or list of listeners, short enough to keep a message readable.
const MAX_QUOTED_CHARACTERS: usize = 300;

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Line(Arc<Path>, usize),
    Variable(String),
    Override,
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(file, line) => write!(formatter, "{}, line {line}", file.display()),
            Self::Variable(name) => formatter.write_str(name),
            Self::Override => formatter.write_str("--override"),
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
}

/// Something that does not stop the start. It never holds a value.
#[derive(Clone, Debug, PartialEq)]
pub struct Warning {
    place: Place,
    message: String,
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
