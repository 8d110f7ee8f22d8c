//! Text from a client that the coordinator keeps.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use crate::coordinator::UnreadableRecord;
use crate::coordinator::fields::{MAX_STRING_BYTES, Reader};

/// Short enough to be logged, and a copy, so that it does not hold its request in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<str>);

impl Name {
    pub fn new(text: &str) -> Result<Self, ResponseError> {
        if text.len() > MAX_STRING_BYTES {
            return Err(ResponseError::InvalidRequest);
        }
        Ok(Self(text.into()))
    }

    pub fn nullable(text: Option<&str>) -> Result<Option<Self>, ResponseError> {
        text.map(Self::new).transpose()
    }

    /// For text whose length is known to fit: from a record, the metadata image, or a constant.
    pub fn trusted(text: &str) -> Self {
        Self(text.into())
    }

    pub fn read(reader: &mut Reader) -> Result<Self, UnreadableRecord> {
        reader.string().map(Self::trusted)
    }

    pub fn read_nullable(reader: &mut Reader) -> Result<Option<Self>, UnreadableRecord> {
        Ok(reader.nullable_string()?.map(Self::trusted))
    }

    pub fn wire(&self) -> StrBytes {
        wire(self)
    }
}

pub fn wire(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// Inserts or removes, and gives what was there.
pub fn set<V>(map: &mut BTreeMap<Name, V>, key: &str, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(Name::trusted(key), value),
        None => map.remove(key),
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        self
    }
}
