//! Offsets, epochs and ids as distinct types, so that one is never passed for another.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($raw:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $raw);

        impl $name {
            /// What Kafka's protocol sends where there is no value.
            pub const NONE: Self = Self(-1);

            /// Reads a protocol field in which a negative number means no value.
            pub fn from_wire(raw: $raw) -> Option<Self> {
                (raw >= 0).then_some(Self(raw))
            }

            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0 + 1)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

number! {
    /// A record's place in its partition.
    Offset(i64)
}
number! { BrokerId(i32) }
number! {
    /// Tells one registration of a broker from the next.
    BrokerEpoch(i64)
}
number! { ControllerEpoch(i32) }
number! {
    /// Rises whenever a partition's leader changes or restarts.
    LeaderEpoch(i32)
}
number! {
    /// Rises with every stored change to a partition's state.
    PartitionEpoch(i32)
}
number! { ProducerId(i64) }
number! { ProducerEpoch(i16) }

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0 + records)
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0 - earlier.0
    }
}

#[derive(Debug, thiserror::Error)]
#[error("an id is 22 characters of URL-safe base64")]
pub struct MalformedId;

macro_rules! uuid {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub Uuid);

        impl $name {
            /// Never starts with a dash, which command-line tools would take for a flag.
            pub fn random() -> Self {
                loop {
                    let id = Self(Uuid::new_v4());
                    if !id.to_string().starts_with('-') {
                        return id;
                    }
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(&URL_SAFE_NO_PAD.encode(self.0))
            }
        }

        impl FromStr for $name {
            type Err = MalformedId;

            fn from_str(text: &str) -> Result<Self, MalformedId> {
                let bytes = URL_SAFE_NO_PAD.decode(text).map_err(|_| MalformedId)?;
                Uuid::from_slice(&bytes).map(Self).map_err(|_| MalformedId)
            }
        }
    };
}

uuid! {
    /// A topic that is deleted and created again has a new id.
    TopicId
}
uuid! {
    /// Given to a log directory when it is first used, so that a wiped disk is recognised.
    DirectoryId
}

/// Kafka's tools make a UUID in base64, but take any text.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ClusterId([u8; Self::MAX_BYTES]);

#[derive(Debug, thiserror::Error)]
#[error("a cluster id is 1 to 64 ASCII letters, digits and signs, without quotes or backslashes")]
pub struct MalformedClusterId;

impl ClusterId {
    const MAX_BYTES: usize = 64;

    pub fn random() -> Self {
        DirectoryId::random().0.into()
    }
}

impl From<Uuid> for ClusterId {
    fn from(id: Uuid) -> Self {
        URL_SAFE_NO_PAD.encode(id).parse().expect("base64 is short ASCII")
    }
}

impl FromStr for ClusterId {
    type Err = MalformedClusterId;

    fn from_str(text: &str) -> Result<Self, MalformedClusterId> {
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"\\\"'".contains(&byte);
        if !(1..=Self::MAX_BYTES).contains(&text.len()) || !text.bytes().all(is_plain) {
            return Err(MalformedClusterId);
        }
        let mut padded = [0; Self::MAX_BYTES];
        padded[..text.len()].copy_from_slice(text.as_bytes());
        Ok(Self(padded))
    }
}

impl TryFrom<String> for ClusterId {
    type Error = MalformedClusterId;

    fn try_from(text: String) -> Result<Self, MalformedClusterId> {
        text.parse()
    }
}

impl From<ClusterId> for String {
    fn from(id: ClusterId) -> Self {
        id.0.into_iter().take_while(|&byte| byte != 0).map(char::from).collect()
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&String::from(*self))
    }
}

impl fmt::Debug for ClusterId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

/// In a cluster, and so in a topic.
pub const MAX_PARTITIONS: usize = 200_000;

/// How far a log reaches. Of two logs, the one with the later epoch reaches further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogEnd {
    /// That of the last batch.
    pub epoch: LeaderEpoch,
    pub offset: Offset,
}

impl LogEnd {
    pub const EMPTY: Self = Self { epoch: LeaderEpoch::NONE, offset: Offset(0) };
}
