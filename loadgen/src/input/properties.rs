//! The settings in a driver's blocks and in `server.properties`.

use std::fmt::Display;

use anyhow::{Error, Result, anyhow};
use kring_client::properties;

#[derive(Clone)]
pub struct Property {
    pub key: String,
    pub value: String,
    /// File and line, for messages.
    pub place: String,
}

impl Property {
    /// Begins a message that leaves the value out.
    pub fn title(&self) -> String {
        format!("{}: {}", self.place, self.key)
    }

    pub fn refuse(&self, complaint: impl Display) -> Error {
        anyhow!("{} {complaint}", self.title())
    }
}

/// Whether the value of `key` is kept out of results and messages.
pub fn is_secret(key: &str) -> bool {
    ["password", "secret", "jaas", "keystore.key"].iter().any(|word| key.contains(word))
}

/// Reads `text`, which begins on `first_line` of `file`. Keys come back in lower case.
pub fn parse(file: &str, first_line: usize, text: &str) -> Result<Vec<Property>> {
    let place = |line| format!("{file}:{}", first_line + line - 1);
    let written = properties::parse(text.as_bytes())
        .map_err(|bad| anyhow!("{}: {}", place(bad.line), bad.reason))?;
    let read = written.into_iter().map(|one| {
        let (key, value) = (one.key.to_lowercase(), one.value.trim());
        // Quotes may be a part of a password, as they always are to Java.
        let value = if key.ends_with("password") { value } else { unquote(value) };
        Property { key, value: value.to_owned(), place: place(one.line) }
    });
    Ok(read.collect())
}

fn unquote(value: &str) -> &str {
    let within = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or_else(|| within('\'')).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_lose_their_case_and_values_their_quotes_but_for_passwords() {
        let read = parse("f", 10, "# note\nA=1 \nb : \"2\"\n\npassword='3'\n").unwrap();
        let read = read.iter().map(|one| format!("{} {}={}", one.place, one.key, one.value));
        assert!(read.eq(["f:11 a=1", "f:12 b=2", "f:14 password='3'"]));
    }
}
