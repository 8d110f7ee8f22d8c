//! The syntax of Java's `.properties` files.

use std::fmt::Write;

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

#[derive(Debug, PartialEq)]
pub struct Property {
    pub key: String,
    pub value: String,
    /// Where the property begins, counted from 1.
    pub line: usize,
}

#[derive(Debug, PartialEq)]
pub struct Malformed {
    pub line: usize,
    pub reason: &'static str,
}

/// Returns the properties in the order of the file, repeated keys included.
pub fn parse(bytes: &[u8]) -> Result<Vec<Property>, Malformed> {
    let text = decode(bytes)?.replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\n', '\r']));
    let mut properties = Vec::new();
    while let Some((line, first)) = lines.next() {
        // Files joined with `cat` have a byte order mark in the middle.
        let mut part = first.trim_start_matches('\u{feff}').trim_start_matches(BLANKS);
        if part.contains('\0') {
            let reason = "this is not text in UTF-8, Latin-1, or UTF-16 with a byte order mark";
            return Err(Malformed { line, reason });
        }
        if part.starts_with(['#', '!']) {
            continue;
        }
        let mut joined = String::new();
        while let Some(continued) = strip_continuation(part) {
            joined.push_str(continued);
            part = lines.next().map_or("", |(_, next)| next.trim_start_matches(BLANKS));
        }
        joined.push_str(part);
        if !joined.is_empty() {
            properties.push(property(&joined, line)?);
        }
    }
    Ok(properties)
}

/// Spells a value so that [`parse`] gives it back.
pub fn escape(value: &str) -> String {
    let mut escaped = String::new();
    for (index, character) in value.chars().enumerate() {
        match character {
            '\\' => escaped.push_str("\\\\"),
            ' ' if index == 0 => escaped.push_str("\\ "),
            _ if character.is_control() => {
                write!(escaped, "\\u{:04x}", u32::from(character)).expect("a string grows");
            }
            _ => escaped.push(character),
        }
    }
    escaped
}

fn decode(bytes: &[u8]) -> Result<String, Malformed> {
    match bytes {
        [0xff, 0xfe, rest @ ..] => decode_utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => decode_utf16(rest, u16::from_be_bytes),
        // Line by line, so that one Latin-1 comment does not garble a path in UTF-8.
        _ => Ok(bytes.split_inclusive(|byte| *byte == b'\n').map(decode_line).collect()),
    }
}

fn decode_line(bytes: &[u8]) -> String {
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    match str::from_utf8(bytes) {
        Ok(text) => text.to_owned(),
        Err(_) => bytes.iter().copied().map(char::from).collect(),
    }
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Malformed> {
    let damaged = |before: &str| Malformed {
        line: before.matches('\n').count() + 1,
        reason: "the file begins as UTF-16 but does not go on so; save it as UTF-8",
    };
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::new();
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| damaged(&text))?);
    }
    if odd.is_empty() { Ok(text) } else { Err(damaged(&text)) }
}

fn strip_continuation(line: &str) -> Option<&str> {
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    line.strip_suffix('\\').filter(|_| backslashes % 2 == 1)
}

fn property(text: &str, line: usize) -> Result<Property, Malformed> {
    let mut escaped = false;
    let key_end = text.find(|character| {
        let separates = !escaped && (matches!(character, '=' | ':') || BLANKS.contains(&character));
        escaped = !escaped && character == '\\';
        separates
    });
    let (key, rest) = text.split_at(key_end.unwrap_or(text.len()));
    let rest = rest.trim_start_matches(BLANKS);
    let value = rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS);
    let (key, value) = unescape(key).zip(unescape(value)).ok_or(Malformed {
        line,
        reason: "\\u must be followed by the four hexadecimal digits of a character; \
                 write \\\\ for a backslash",
    })?;
    Ok(Property { key, value, line })
}

/// Works in UTF-16, in which two `\u` escapes can make one character.
fn unescape(text: &str) -> Option<String> {
    let mut units = Vec::with_capacity(text.len());
    let mut characters = text.chars();
    while let Some(mut character) = characters.next() {
        if character == '\\' {
            character = match characters.next()? {
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                'f' => '\x0c',
                'u' => {
                    let code = (0..4)
                        .try_fold(0, |code, _| Some(code * 16 + characters.next()?.to_digit(16)?));
                    units.push(u16::try_from(code?).ok()?);
                    continue;
                }
                other => other,
            };
        }
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}
