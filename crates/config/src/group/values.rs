//! The types of a group's settings that are more than a number.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use crate::field::{Field, reads_as};
use crate::rule::{Kind, Rule};

const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// Where a share group starts in a partition that is new to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AutoOffsetReset {
    Earliest,
    Latest,
    /// At the first record that is no older than this. It can reach back before 1970.
    ByDuration(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IsolationLevel {
    ReadUncommitted,
    ReadCommitted,
}

impl AutoOffsetReset {
    pub(super) const KEY: &str = "share.auto.offset.reset";
    pub(super) const RULE: Rule = Rule::Shaped {
        kind: Kind::String,
        allowed: "either 'earliest', 'latest' or of the format 'by_duration:<PnDTnHnMn.nS>'",
        accepts: reads_as::<Self>,
    };
}

impl Field for AutoOffsetReset {
    fn read(text: &str) -> Option<Self> {
        match text {
            "earliest" => Some(Self::Earliest),
            "latest" => Some(Self::Latest),
            _ => iso_duration(text.strip_prefix("by_duration:")?).map(Self::ByDuration),
        }
    }
}

impl IsolationLevel {
    pub(super) const RULE: Rule = Rule::OneOf(&["read_committed", "read_uncommitted"]);
}

impl Field for IsolationLevel {
    fn read(text: &str) -> Option<Self> {
        match text {
            "read_committed" => Some(Self::ReadCommitted),
            "read_uncommitted" => Some(Self::ReadUncommitted),
            _ => None,
        }
    }
}

/// As `java.time.Duration` reads it: each part may have a sign, but the sum may not be negative.
fn iso_duration(text: &str) -> Option<Duration> {
    static SYNTAX: LazyLock<Regex> = LazyLock::new(|| {
        let syntax = "^([-+]?)P(?:#D)?(?:T(?:#H)?(?:#M)?(?:#(?:[.,]([0-9]{0,9}))?S)?)?$";
        Regex::new(&syntax.replace('#', "([-+]?[0-9]+)")).expect("the pattern is valid")
    });
    let text = text.to_ascii_uppercase();
    let parts = SYNTAX.captures(&text).filter(|_| !text.ends_with(['P', 'T']))?;
    let part = |index| parts.get(index).map_or("", |part| part.as_str());
    let mut nanos = 0;
    for (index, seconds) in [(2, 86_400), (3, 3600), (4, 60), (5, 1)] {
        let count = if part(index).is_empty() { 0 } else { part(index).parse::<i64>().ok()? };
        nanos += i128::from(count.checked_mul(seconds)?) * NANOS_PER_SECOND;
    }
    let sign = |index| if part(index).starts_with('-') { -1 } else { 1 };
    nanos += sign(5) * format!("{:0<9}", part(6)).parse::<i128>().ok()?;
    nanos *= sign(1);
    let seconds = i64::try_from(nanos / NANOS_PER_SECOND).ok().filter(|_| nanos >= 0)?;
    Some(Duration::new(seconds as u64, (nanos % NANOS_PER_SECOND) as u32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_java_reads_them() {
        let valid = [("PT0S", 0), ("pt1,5s", 1500), ("P1DT-1H", 82_800_000), ("-PT-2M", 120_000)];
        for (text, millis) in valid {
            assert_eq!(iso_duration(text), Some(Duration::from_millis(millis)), "{text}");
        }
        let huge = "P9223372036854775807D";
        for text in ["", "P", "PT", "P1DT", "P1M", "-PT1H", "PT-0.5S", "PT1S1M", "PT1.S ", huge] {
            assert_eq!(iso_duration(text), None, "{text}");
        }
    }
}
