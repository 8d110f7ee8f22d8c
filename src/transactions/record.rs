//! Kafka's `TransactionLogKey` and `TransactionLogValue`.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, TryGetError};

use super::transaction::{Partitions, Phase, Producer, Protocol, Transaction};
use crate::ids::{ProducerEpoch, ProducerId};
use crate::journal::UnreadableRecord;

/// A key gives the length of its id in 16 bits.
pub(super) const MAX_ID_BYTES: usize = i16::MAX as usize;

const KEY_TYPE: i16 = 0;
const FLEXIBLE_VERSION: i16 = 1;

const PREVIOUS_PRODUCER_ID_TAG: u32 = 0;
const NEXT_PRODUCER_ID_TAG: u32 = 1;
const CLIENT_TRANSACTION_VERSION_TAG: u32 = 2;
/// Kafka keeps this in memory only, and so fences a producer that asks again after a failover.
/// Its readers pass over a tag that they do not know.
const PREVIOUS_PRODUCER_EPOCH_TAG: u32 = 10_000;

pub(super) fn encode_key(transactional_id: &str) -> Bytes {
    let mut key = Vec::with_capacity(4 + transactional_id.len());
    key.put_i16(KEY_TYPE);
    key.put_i16(transactional_id.len().try_into().expect("a longer id is never stored"));
    key.put_slice(transactional_id.as_bytes());
    key.into()
}

pub(super) fn encode_value(state: &Transaction) -> Bytes {
    let status = Phase::ALL.iter().position(|&phase| phase == state.phase);
    let mut value = Vec::with_capacity(80 + partition_list_bytes(&state.partitions));
    value.put_i16(FLEXIBLE_VERSION);
    value.put_i64(state.producer.id.0);
    value.put_i16(state.producer.epoch.0);
    value.put_i32(state.timeout_ms);
    value.put_u8(status.expect("every phase is listed") as u8);
    match state.phase {
        Phase::Empty => put_varint(&mut value, 0),
        _ => put_partitions(&mut value, &state.partitions),
    }
    value.put_i64(state.updated_ms);
    value.put_i64(state.started_ms.unwrap_or(-1));
    put_tags(&mut value, state);
    value.into()
}

/// An upper bound.
pub(super) fn partition_list_bytes(partitions: &Partitions) -> usize {
    partitions.topics().map(|(topic, indexes)| 8 + topic.len() + 4 * indexes.len()).sum()
}

fn put_partitions(value: &mut Vec<u8>, partitions: &Partitions) {
    put_varint(value, partitions.topics().len() + 1);
    for (topic, indexes) in partitions.topics() {
        put_varint(value, topic.len() + 1);
        value.put_slice(topic.as_bytes());
        put_varint(value, indexes.len() + 1);
        indexes.iter().for_each(|&index| value.put_i32(index));
        put_varint(value, 0);
    }
}

fn put_tags(value: &mut Vec<u8>, state: &Transaction) {
    let previous_id = state.predecessor.map(|producer| producer.id.0.to_be_bytes());
    let next_id = state.next_id.map(|id| id.0.to_be_bytes());
    let version = (state.protocol == Protocol::EpochPerTransaction).then_some(2i16.to_be_bytes());
    let previous_epoch = state.predecessor.map(|producer| producer.epoch.0.to_be_bytes());
    let tags: [Option<(u32, &[u8])>; 4] = [
        previous_id.as_ref().map(|field| (PREVIOUS_PRODUCER_ID_TAG, &field[..])),
        next_id.as_ref().map(|field| (NEXT_PRODUCER_ID_TAG, &field[..])),
        version.as_ref().map(|field| (CLIENT_TRANSACTION_VERSION_TAG, &field[..])),
        previous_epoch.as_ref().map(|field| (PREVIOUS_PRODUCER_EPOCH_TAG, &field[..])),
    ];
    put_varint(value, tags.iter().flatten().count());
    for (tag, field) in tags.into_iter().flatten() {
        put_varint(value, tag as usize);
        put_varint(value, field.len());
        value.put_slice(field);
    }
}

fn put_varint(value: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        value.put_u8(number as u8 | 0x80);
        number >>= 7;
    }
    value.put_u8(number as u8);
}

pub(super) fn decode_key(key: &[u8]) -> Result<Arc<str>, UnreadableRecord> {
    let mut reader = Reader { rest: key, flexible: false };
    match reader.rest.try_get_i16()? {
        KEY_TYPE => Ok(reader.string()?.into()),
        other => Err(UnreadableRecord(format!("unknown key type {other}"))),
    }
}

pub(super) fn decode_value(mut value: &[u8]) -> Result<Transaction, UnreadableRecord> {
    let flexible = match value.try_get_i16()? {
        0 => false,
        FLEXIBLE_VERSION => true,
        other => return Err(UnreadableRecord(format!("unknown value version {other}"))),
    };
    let mut reader = Reader { rest: value, flexible };
    let mut state = Transaction {
        producer: Producer::from_wire(reader.rest.try_get_i64()?, reader.rest.try_get_i16()?),
        timeout_ms: reader.rest.try_get_i32()?,
        phase: reader.phase()?,
        partitions: reader.partitions()?,
        updated_ms: reader.rest.try_get_i64()?,
        started_ms: Some(reader.rest.try_get_i64()?).filter(|&started_ms| started_ms >= 0),
        predecessor: None,
        next_id: None,
        protocol: Protocol::Classic,
    };
    let (mut previous_id, mut previous_epoch) = (None, None);
    for (tag, mut field) in reader.tags()? {
        match tag {
            PREVIOUS_PRODUCER_ID_TAG => previous_id = ProducerId::from_wire(field.try_get_i64()?),
            NEXT_PRODUCER_ID_TAG => state.next_id = ProducerId::from_wire(field.try_get_i64()?),
            CLIENT_TRANSACTION_VERSION_TAG if field.try_get_i16()? >= 2 => {
                state.protocol = Protocol::EpochPerTransaction;
            }
            PREVIOUS_PRODUCER_EPOCH_TAG => {
                previous_epoch = ProducerEpoch::from_wire(field.try_get_i16()?);
            }
            _ => {}
        }
    }
    state.predecessor = previous_id.zip(previous_epoch).map(|(id, epoch)| Producer { id, epoch });
    Ok(state)
}

struct Reader<'a> {
    rest: &'a [u8],
    flexible: bool,
}

impl<'a> Reader<'a> {
    fn phase(&mut self) -> Result<Phase, UnreadableRecord> {
        let status = self.rest.try_get_u8()?;
        let phase = Phase::ALL.get(usize::from(status)).copied();
        phase.ok_or_else(|| UnreadableRecord(format!("unknown transaction status {status}")))
    }

    fn partitions(&mut self) -> Result<Partitions, UnreadableRecord> {
        let mut partitions = Partitions::default();
        for _ in 0..self.count()? {
            let topic = self.string()?;
            for _ in 0..self.count()? {
                partitions.insert(topic, self.rest.try_get_i32()?);
            }
            self.tags()?;
        }
        Ok(partitions)
    }

    /// A null array counts as an empty one.
    fn count(&mut self) -> Result<u32, UnreadableRecord> {
        match self.flexible {
            true => Ok(self.varint()?.saturating_sub(1)),
            false => Ok(self.rest.try_get_i32()?.try_into().unwrap_or(0)),
        }
    }

    fn string(&mut self) -> Result<&'a str, UnreadableRecord> {
        let length = match self.flexible {
            true => self.varint()?.wrapping_sub(1),
            false => self.rest.try_get_i16()? as u32,
        };
        str::from_utf8(self.bytes(length)?).map_err(|error| UnreadableRecord(error.to_string()))
    }

    fn tags(&mut self) -> Result<Vec<(u32, &'a [u8])>, UnreadableRecord> {
        let count = if self.flexible { self.varint()? } else { 0 };
        (0..count)
            .map(|_| {
                let (tag, length) = (self.varint()?, self.varint()?);
                Ok((tag, self.bytes(length)?))
            })
            .collect()
    }

    fn bytes(&mut self, length: u32) -> Result<&'a [u8], TryGetError> {
        let (requested, available) = (length as usize, self.rest.len());
        self.rest.split_off(..requested).ok_or(TryGetError { requested, available })
    }

    fn varint(&mut self) -> Result<u32, UnreadableRecord> {
        let mut number = 0;
        for shift in (0..32).step_by(7) {
            let byte = self.rest.try_get_u8()?;
            number |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(UnreadableRecord("a varint is longer than five bytes".into()))
    }
}

impl From<TryGetError> for UnreadableRecord {
    fn from(_: TryGetError) -> Self {
        Self("the record ends in the middle of a field".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prepared() -> Transaction {
        Transaction {
            predecessor: Some(Producer::from_wire(7, 32766)),
            next_id: Some(ProducerId(9)),
            protocol: Protocol::EpochPerTransaction,
            phase: Phase::Prepared { committed: true },
            partitions: [("a", 0), ("a", 300), (&*"b".repeat(249), 1)].into_iter().collect(),
            started_ms: Some(5),
            ..Transaction::empty(Producer::from_wire(7, 32767), 60_000, 6)
        }
    }

    #[test]
    fn every_field_is_read_back() {
        for phase in &Phase::ALL[1..] {
            let state = Transaction { phase: *phase, ..prepared() };
            assert_eq!(decode_value(&encode_value(&state)).unwrap(), state);
        }
        assert_eq!(&*decode_key(&encode_key("zahlungen-ü")).unwrap(), "zahlungen-ü");
    }

    #[test]
    fn the_version_without_tags_is_read() {
        let fields: [&[u8]; 8] = [
            &[0, 0],
            &7i64.to_be_bytes(),
            &[0, 3],
            &1000i32.to_be_bytes(),
            &[1],
            &[0, 0, 0, 1, 0, 1, b'a', 0, 0, 0, 1, 0, 0, 0, 2],
            &6i64.to_be_bytes(),
            &5i64.to_be_bytes(),
        ];
        let expected = Transaction {
            phase: Phase::Ongoing,
            partitions: [("a", 2)].into_iter().collect(),
            started_ms: Some(5),
            ..Transaction::empty(Producer::from_wire(7, 3), 1000, 6)
        };
        assert_eq!(decode_value(&fields.concat()).unwrap(), expected);
    }

    #[test]
    fn a_record_cut_anywhere_is_unreadable() {
        let (key, value) = (encode_key("id"), encode_value(&prepared()));
        assert!((0..key.len()).all(|length| decode_key(&key[..length]).is_err()));
        assert!((0..value.len()).all(|length| decode_value(&value[..length]).is_err()));
    }

    #[test]
    fn an_unknown_type_version_or_status_is_named() {
        let mut value = encode_value(&prepared()).to_vec();
        value[16] = 9;
        assert_eq!(decode_value(&value).unwrap_err().0, "unknown transaction status 9");
        assert_eq!(decode_value(&[0, 2]).unwrap_err().0, "unknown value version 2");
        assert_eq!(decode_key(&[0, 4, 0, 0]).unwrap_err().0, "unknown key type 4");
    }
}
