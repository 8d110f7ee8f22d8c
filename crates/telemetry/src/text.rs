//! Prometheus's text format, for names and values that clients choose.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::otlp::Number;

const MAX_VALUE_BYTES: usize = 256;

/// By name, which also makes each name unique.
pub type Labels = BTreeMap<String, String>;

/// With nothing but letters, digits and single underscores between them.
pub fn plain_name(name: &str) -> String {
    let words = name.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    words.collect::<Vec<_>>().join("_")
}

/// As `{name="value",...}`. Prometheus takes an empty value for none.
pub fn label_set(labels: &Labels) -> String {
    let mut text = String::from("{");
    for (name, value) in labels.iter().filter(|(_, value)| !value.is_empty()) {
        _ = write!(text, "{}{name}=\"", if text.len() > 1 { "," } else { "" });
        for character in value[..value.floor_char_boundary(MAX_VALUE_BYTES)].chars() {
            match character {
                '\\' | '"' => text.extend(['\\', character]),
                '\n' => text.push_str("\\n"),
                _ if character.is_control() => text.push(char::REPLACEMENT_CHARACTER),
                _ => text.push(character),
            }
        }
        text.push('"');
    }
    text + "}"
}

pub fn number(number: Number) -> String {
    match number {
        Number::Int(whole) => whole.to_string(),
        Number::Double(f64::INFINITY) => "+Inf".to_owned(),
        Number::Double(f64::NEG_INFINITY) => "-Inf".to_owned(),
        Number::Double(fraction) => format!("{fraction:?}"),
    }
}
