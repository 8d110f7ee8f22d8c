//! From a checked value to a typed field.

use std::path::PathBuf;

use kring_wire::ids::{BrokerId, ClusterId};

use super::rule::items;

pub trait Field: Sized {
    /// A key without a value is read from the empty text.
    fn read(text: &str) -> Option<Self>;
}

macro_rules! parsed {
    ($($type:ty),*) => {$(
        impl Field for $type {
            fn read(text: &str) -> Option<Self> {
                text.parse().ok()
            }
        }
    )*};
}

parsed!(bool, i16, i32, i64, usize, f64, String, PathBuf, ClusterId);

impl Field for BrokerId {
    fn read(text: &str) -> Option<Self> {
        i32::read(text).map(Self)
    }
}

/// The field of a secret, whose value only `Config::security` has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hidden;

impl Field for Hidden {
    fn read(_: &str) -> Option<Self> {
        Some(Self)
    }
}

/// What the type cannot hold, such as -1 for a size, means that the setting is off.
impl<T: Field> Field for Option<T> {
    fn read(text: &str) -> Option<Self> {
        Some(T::read(text).filter(|_| !text.is_empty()))
    }
}

impl<T: Field> Field for Vec<T> {
    fn read(text: &str) -> Option<Self> {
        items(text).map(T::read).collect()
    }
}

/// For a [`super::rule::Rule::Shaped`] whose syntax is that of a type.
pub fn reads_as<T: Field>(text: &str) -> bool {
    T::read(text).is_some()
}
