//! Kafka's `TransactionLogKey` and `TransactionLogValue`.

use std::sync::Arc;

use bytes::Bytes;
use kring_wire::ids::{ProducerEpoch, ProducerId};

use super::transaction::{Partitions, Phase, Producer, Protocol, Transaction};
use crate::coordinator::UnreadableRecord;
use crate::coordinator::fields::{Reader, Writer};

const KEY_TYPE: i16 = 0;
const FLEXIBLE_VERSION: i16 = 1;

const PREVIOUS_PRODUCER_ID_TAG: usize = 0;
const NEXT_PRODUCER_ID_TAG: usize = 1;
const CLIENT_TRANSACTION_VERSION_TAG: usize = 2;
/// Kafka keeps this in memory only, and so fences a producer that asks again after a failover.
/// Its readers pass over a tag that they do not know.
const PREVIOUS_PRODUCER_EPOCH_TAG: usize = 10_000;

pub(super) fn encode_key(transactional_id: &str) -> Bytes {
    let mut key = Writer::plain(KEY_TYPE);
    key.string(transactional_id);
    key.finish()
}

pub(super) fn encode_value(state: &Transaction) -> Bytes {
    let status = Phase::ALL.iter().position(|&phase| phase == state.phase);
    let mut value = Writer::flexible(FLEXIBLE_VERSION);
    value.i64(state.producer.id.0).i16(state.producer.epoch.0).i32(state.timeout_ms);
    value.i8(status.expect("every phase is listed") as i8);
    value.array(state.partitions.topics(), |value, (topic, indexes)| {
        value.string(topic).array(indexes.iter().copied(), Writer::i32).end()
    });
    value.i64(state.updated_ms).i64(state.started_ms.unwrap_or(-1));
    encode_tags(&mut value, state);
    value.finish()
}

fn encode_tags(value: &mut Writer, state: &Transaction) {
    let Transaction { predecessor, next_id, protocol, .. } = *state;
    let raises_epoch = protocol == Protocol::EpochPerTransaction;
    value.tags(2 * predecessor.iter().len() + next_id.iter().len() + usize::from(raises_epoch));
    if let Some(predecessor) = predecessor {
        value.tag(PREVIOUS_PRODUCER_ID_TAG, |field| field.i64(predecessor.id.0));
    }
    if let Some(next_id) = next_id {
        value.tag(NEXT_PRODUCER_ID_TAG, |field| field.i64(next_id.0));
    }
    if raises_epoch {
        value.tag(CLIENT_TRANSACTION_VERSION_TAG, |field| field.i16(2));
    }
    if let Some(predecessor) = predecessor {
        value.tag(PREVIOUS_PRODUCER_EPOCH_TAG, |field| field.i16(predecessor.epoch.0));
    }
}

/// An upper bound.
pub(super) fn partition_list_bytes(partitions: &Partitions) -> usize {
    partitions.topics().map(|(topic, indexes)| 8 + topic.len() + 4 * indexes.len()).sum()
}

pub(super) fn decode_key(key: &[u8]) -> Result<Arc<str>, UnreadableRecord> {
    match Reader::open(key)? {
        (KEY_TYPE, mut key) => Ok(key.string()?.into()),
        (other, _) => Err(UnreadableRecord(format!("unknown key type {other}"))),
    }
}

pub(super) fn decode_value(value: &[u8]) -> Result<Transaction, UnreadableRecord> {
    let mut value = match Reader::open(value)? {
        (version @ 0..=FLEXIBLE_VERSION, value) => value.flexible(version == FLEXIBLE_VERSION),
        (other, _) => return Err(UnreadableRecord(format!("unknown value version {other}"))),
    };
    let mut state = Transaction {
        producer: Producer::from_wire(value.i64()?, value.i16()?),
        timeout_ms: value.i32()?,
        phase: decode_phase(value.i8()?)?,
        partitions: decode_partitions(&mut value)?,
        updated_ms: value.i64()?,
        started_ms: Some(value.i64()?).filter(|&started_ms| started_ms >= 0),
        predecessor: None,
        next_id: None,
        protocol: Protocol::Classic,
    };
    let (mut previous_id, mut previous_epoch) = (None, None);
    value.tags(|tag, mut field| {
        match tag {
            PREVIOUS_PRODUCER_ID_TAG => previous_id = ProducerId::from_wire(field.i64()?),
            NEXT_PRODUCER_ID_TAG => state.next_id = ProducerId::from_wire(field.i64()?),
            CLIENT_TRANSACTION_VERSION_TAG if field.i16()? >= 2 => {
                state.protocol = Protocol::EpochPerTransaction;
            }
            PREVIOUS_PRODUCER_EPOCH_TAG => previous_epoch = ProducerEpoch::from_wire(field.i16()?),
            _ => {}
        }
        Ok(())
    })?;
    state.predecessor = previous_id.zip(previous_epoch).map(|(id, epoch)| Producer { id, epoch });
    Ok(state)
}

fn decode_phase(status: i8) -> Result<Phase, UnreadableRecord> {
    let phase = usize::try_from(status).ok().and_then(|status| Phase::ALL.get(status).copied());
    phase.ok_or_else(|| UnreadableRecord(format!("unknown transaction status {status}")))
}

fn decode_partitions(value: &mut Reader) -> Result<Partitions, UnreadableRecord> {
    let mut partitions = Partitions::default();
    value.array::<(), ()>(|topic| {
        let name = topic.string()?;
        topic.array::<(), ()>(|index| index.i32().map(|index| partitions.insert(name, index)))?;
        topic.end()
    })?;
    Ok(partitions)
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
        for phase in Phase::ALL {
            let state = Transaction { phase, ..prepared() };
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
