//! The first bytes of every record's value, by which a consumer verifies and times it.

use bytes::{Buf, BufMut};

use crate::clock::{MICROSECOND, Nanos};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub producer: u32,
    /// Counts this producer's records in this partition.
    pub sequence: u64,
    pub due: Nanos,
    /// When the record was handed to the producer. It travels to the microsecond.
    pub sent: Nanos,
}

impl Stamp {
    pub const BYTES: usize = 24;
    /// In place of the producer, for a record whose transaction is going to be aborted.
    pub const TO_BE_ABORTED: u32 = u32::MAX;

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let mut rest = bytes.as_mut_slice();
        rest.put_u32(self.producer);
        rest.put_u64(self.sequence);
        rest.put_u64(self.due);
        rest.put_u32(((self.sent - self.due) / MICROSECOND).try_into().unwrap_or(u32::MAX));
        bytes
    }

    pub fn read(value: &[u8]) -> Option<Self> {
        let mut bytes = value.get(..Self::BYTES)?;
        let (producer, sequence, due) = (bytes.get_u32(), bytes.get_u64(), bytes.get_u64());
        let sent = due.checked_add(u64::from(bytes.get_u32()) * MICROSECOND)?;
        (sequence < u64::MAX).then_some(Self { producer, sequence, due, sent })
    }
}
