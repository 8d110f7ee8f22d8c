//! Which values a key allows.

use std::ops::{Bound, RangeBounds};

/// The longest string that the older versions of DescribeConfigs can carry.
pub const MAX_VALUE_BYTES: usize = i16::MAX as usize;

/// With those that word processors and web pages put in their place.
pub const QUOTES: [char; 8] = ['"', '\'', '“', '”', '„', '‘', '’', '«'];

/// Kafka's types of setting, numbered as DescribeConfigs sends them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    Class = 8,
    Password = 9,
}

#[derive(Clone, Copy, Debug)]
pub enum Rule {
    Boolean,
    Whole {
        kind: Kind,
        min: i64,
        max: i64,
    },
    Fraction {
        min: f64,
        max: f64,
    },
    OneOf(&'static [&'static str]),
    /// The words are in lower case.
    OneOfAnyCase(&'static [&'static str]),
    ListOf(&'static [&'static str]),
    /// Text with a syntax of its own.
    Shaped {
        kind: Kind,
        allowed: &'static str,
        accepts: fn(&str) -> bool,
    },
    Any(Kind),
}

pub const BOOLEAN: Rule = Rule::Boolean;
pub const TEXT: Rule = Rule::Any(Kind::String);
pub const CLASS: Rule = Rule::Any(Kind::Class);
pub const RATIO: Rule = Rule::Fraction { min: 0.0, max: 1.0 };

pub fn short(range: impl RangeBounds<i64>) -> Rule {
    whole(Kind::Short, range)
}

pub fn int(range: impl RangeBounds<i64>) -> Rule {
    whole(Kind::Int, range)
}

pub fn long(range: impl RangeBounds<i64>) -> Rule {
    whole(Kind::Long, range)
}

fn whole(kind: Kind, range: impl RangeBounds<i64>) -> Rule {
    let bound = |bound: Bound<&i64>, inwards, widest| match bound {
        Bound::Included(limit) => *limit,
        Bound::Excluded(limit) => limit + inwards,
        Bound::Unbounded => widest,
    };
    let min = bound(range.start_bound(), 1, -kind.largest() - 1);
    Rule::Whole { kind, min, max: bound(range.end_bound(), -1, kind.largest()) }
}

/// The items of a comma-separated list.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl Kind {
    fn largest(self) -> i64 {
        match self {
            Self::Short => i16::MAX.into(),
            Self::Int => i32::MAX.into(),
            _ => i64::MAX,
        }
    }

    fn not_a_number(self) -> String {
        format!("Not a number of type {}", format!("{self:?}").to_uppercase())
    }
}

impl Rule {
    /// Allows every value of a type.
    pub fn of(kind: Kind) -> Self {
        match kind {
            Kind::Boolean => Self::Boolean,
            Kind::Short | Kind::Int | Kind::Long => whole(kind, ..),
            Kind::Double => Self::Fraction { min: f64::MIN, max: f64::MAX },
            Kind::String | Kind::List | Kind::Class | Kind::Password => Self::Any(kind),
        }
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Boolean => Kind::Boolean,
            Self::Fraction { .. } => Kind::Double,
            Self::OneOf(_) | Self::OneOfAnyCase(_) => Kind::String,
            Self::ListOf(_) => Kind::List,
            Self::Whole { kind, .. } | Self::Shaped { kind, .. } | Self::Any(kind) => kind,
        }
    }

    /// Returns the value's one spelling, or what is wrong in the words that Kafka's clients know.
    /// A password comes back empty, so that no listing can show it.
    pub fn check(self, text: &str) -> Result<String, String> {
        let text = match self.kind() {
            Kind::Password => String::new(),
            _ if matches!(self, Self::Boolean | Self::OneOfAnyCase(_)) => {
                text.trim().to_ascii_lowercase()
            }
            Kind::List => items(text).collect::<Vec<_>>().join(","),
            _ => text.trim().to_owned(),
        };
        if text.len() > MAX_VALUE_BYTES {
            return Err(format!("Value must be at most {MAX_VALUE_BYTES} bytes long"));
        }
        let one_of = |words: &[&str]| format!("String must be one of: {}", words.join(", "));
        match self {
            Self::Boolean if text != "true" && text != "false" => {
                Err("Expected value to be either true or false".to_owned())
            }
            Self::Whole { kind, min, max } => {
                let fits = |number: &i64| (-kind.largest() - 1..=kind.largest()).contains(number);
                let number = text.parse().ok().filter(fits).ok_or_else(|| kind.not_a_number())?;
                within(number, min, max).map(|()| number.to_string())
            }
            Self::Fraction { min, max } => {
                let number = text.parse().ok().filter(|number: &f64| number.is_finite());
                let number = number.ok_or_else(|| Kind::Double.not_a_number())?;
                within(number, min, max).map(|()| format!("{number:?}"))
            }
            Self::OneOf(words) | Self::OneOfAnyCase(words) if !words.contains(&text.as_str()) => {
                Err(one_of(words))
            }
            Self::ListOf(words) if items(&text).any(|item| !words.contains(&item)) => {
                Err(one_of(words))
            }
            Self::Shaped { allowed, accepts, .. } if !accepts(&text) => {
                Err(format!("Value must be {allowed}"))
            }
            _ => Ok(text),
        }
    }

    /// Completes "must be".
    pub fn allowed(self) -> String {
        match self {
            Self::Boolean => "true or false".to_owned(),
            Self::Whole { min: i64::MIN, max: i64::MAX, .. } => "a whole number".to_owned(),
            Self::Whole { min, max: i64::MAX, .. } => format!("a whole number from {min} up"),
            Self::Whole { min, max, .. } => format!("a whole number from {min} to {max}"),
            Self::Fraction { max: f64::MAX, .. } => "a number".to_owned(),
            Self::Fraction { min, max } => format!("a number from {min} to {max}"),
            Self::OneOf(words) | Self::OneOfAnyCase(words) => {
                format!("one of {}", words.join(", "))
            }
            Self::ListOf(words) => format!("a list out of {}", words.join(", ")),
            Self::Shaped { allowed, .. } => allowed.to_owned(),
            Self::Any(Kind::List) => "a list".to_owned(),
            Self::Any(_) => "text".to_owned(),
        }
    }
}

fn within<N: PartialOrd + std::fmt::Display>(number: N, min: N, max: N) -> Result<(), String> {
    if number < min {
        Err(format!("Value must be at least {min}"))
    } else if number > max {
        Err(format!("Value must be no more than {max}"))
    } else {
        Ok(())
    }
}
