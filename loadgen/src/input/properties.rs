//! Java's properties format, as in a driver's blocks and in `server.properties`.

use std::fmt::Display;

use anyhow::{Error, anyhow};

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

/// Spells a value in ASCII, so that Java reads it back.
pub fn escape(value: &str) -> String {
    let spell = |(index, unit): (usize, u16)| match u8::try_from(unit) {
        Ok(b' ') if index > 0 => " ".to_owned(),
        Ok(byte) if byte.is_ascii_graphic() && byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    value.encode_utf16().enumerate().map(spell).collect()
}

/// Reads `text`, which begins on `first_line` of `file`. Keys come back in lower case.
pub fn parse(file: &str, first_line: usize, text: &str) -> Vec<Property> {
    let mut properties = Vec::new();
    let mut lines = text.lines().map(str::trim).zip(first_line..);
    while let Some((line, number)) = lines.next() {
        if line.is_empty() || line.starts_with(['#', '!']) {
            continue;
        }
        let mut line = line.to_owned();
        while line.chars().rev().take_while(|letter| *letter == '\\').count() % 2 == 1 {
            line.pop();
            line.push_str(lines.next().map_or("", |(next, _)| next));
        }
        let (key, rest) = line.split_at(line.find(['=', ':', ' ', '\t']).unwrap_or(line.len()));
        let rest = rest.trim_start();
        let (key, value) =
            (key.to_lowercase(), rest.strip_prefix(['=', ':']).unwrap_or(rest).trim());
        // Quotes may be a part of a password, as they always are to Java.
        let value = unescape(if key.ends_with("password") { value } else { unquote(value) });
        properties.push(Property { key, value, place: format!("{file}:{number}") });
    }
    properties
}

fn unquote(value: &str) -> &str {
    let within = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or_else(|| within('\'')).unwrap_or(value)
}

/// Works in UTF-16, in which two `\u` escapes can make one character.
fn unescape(mut rest: &str) -> String {
    let mut units = Vec::new();
    while let Some((plain, escaped)) = rest.split_once('\\') {
        units.extend(plain.encode_utf16());
        let code = escaped.strip_prefix('u').and_then(|digits| digits.get(..4));
        let code = code.and_then(|digits| u16::from_str_radix(digits, 16).ok());
        let (unit, length) = match (code, escaped.bytes().next()) {
            (Some(_), _) => (code, 5),
            (_, Some(b'n')) => (Some(0x0a), 1),
            (_, Some(b'r')) => (Some(0x0d), 1),
            (_, Some(b't')) => (Some(0x09), 1),
            (_, Some(b'f')) => (Some(0x0c), 1),
            (_, Some(b'\\')) => (Some(0x5c), 1),
            _ => (None, 0),
        };
        units.extend(unit);
        rest = &escaped[length..];
    }
    units.extend(rest.encode_utf16());
    String::from_utf16_lossy(&units)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_separator_and_continued_lines_are_read() {
        let read = parse("f", 10, "# note\nA=1\nb : \"2\"\n\nc x\\:1,\\\n  y\n");
        let read: Vec<_> =
            read.iter().map(|one| format!("{} {}={}", one.place, one.key, one.value)).collect();
        assert_eq!(read, ["f:11 a=1", "f:12 b=2", "f:14 c=x:1,y"]);
    }

    #[test]
    fn escapes_are_those_of_java() {
        let value = " \"a\\=\n\té😀\"";
        for spelled in [r#"\ "a\\\=\n\t\u00E9\ud83d\ude00""#, &escape(value)] {
            assert_eq!(parse("f", 1, &format!("password={spelled}"))[0].value, value);
        }
    }
}
