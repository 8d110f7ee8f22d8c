use bytes::Bytes;
use kafka_protocol::records::RecordBatchDecoder;

use crate::header::attribute;
use crate::ids::{LeaderEpoch, Offset, ProducerEpoch, ProducerId};
use crate::*;

const LIMIT: usize = 1 << 20;

type Entry = (i64, i64, Option<Vec<u8>>, Option<Vec<u8>>);

fn batch(codec: Codec) -> Batch {
    let builder = BatchBuilder::new().producer(ProducerId(7), ProducerEpoch(2), 40);
    let mut builder = builder.transactional().codec(codec);
    builder.push(1_000, Some(b"first"), Some(&[1; 200]));
    builder.push(5_000, None, Some(b""));
    builder.push(900, Some(b"tombstone"), None);
    let mut batch = builder.finish();
    (batch.header.base_offset, batch.header.leader_epoch) = (Offset(100), LeaderEpoch(3));
    batch
}

/// Goes through bytes, so that size and checksum are checked too.
fn entries(batch: &Batch) -> Vec<Entry> {
    let batch = Batch::split_from(&mut batch.to_bytes()).unwrap().unwrap();
    let owned = |field: Option<&[u8]>| field.map(<[u8]>::to_vec);
    let entry =
        |view: RecordView| (view.offset.0, view.timestamp, owned(view.key), owned(view.value));
    batch.records(LIMIT).unwrap().iter().map(Result::unwrap).map(entry).collect()
}

#[test]
fn the_library_reads_what_the_builder_writes() {
    let records = RecordBatchDecoder::decode(&mut batch(Codec::None).to_bytes()).unwrap().records;
    let last = &records[2];
    assert_eq!((last.producer_id, last.producer_epoch, last.sequence), (7, 2, 42));
    assert_eq!((last.transactional, last.control, last.partition_leader_epoch), (true, false, 3));
    let owned = |field: Option<Bytes>| field.map(Vec::from);
    let expected: Vec<Entry> = records
        .into_iter()
        .map(|record| (record.offset, record.timestamp, owned(record.key), owned(record.value)))
        .collect();
    assert_eq!(expected[2], (102, 900, Some(b"tombstone".into()), None));
    for codec in Codec::ALL {
        assert_eq!(entries(&batch(codec)), expected);
        assert_eq!(batch(Codec::Gzip).recompress(codec, LIMIT), Ok(batch(codec)));
    }
}

#[test]
fn only_whole_sound_batches_are_split_off() {
    let (first, second) = (batch(Codec::None), batch(Codec::Lz4).to_bytes());
    for length in 0..second.len() {
        let mut bytes = Bytes::from([&first.to_bytes(), &second[..length]].concat());
        assert_eq!(Batch::split_from(&mut bytes), Ok(Some(first.clone())));
        assert_eq!(Batch::split_from(&mut bytes), Ok(None));
        assert_eq!(bytes, second[..length]);
    }
    for index in 16..second.len() {
        let mut damaged = second.to_vec();
        damaged[index] ^= 0x40;
        assert!(Batch::split_from(&mut damaged.into()).is_err(), "byte {index}");
    }
}

#[test]
fn a_header_with_an_impossible_length_or_offsets_is_refused() {
    let sound = batch(Codec::None).header;
    let parse = |header: BatchHeader| BatchHeader::parse(&header.encode());
    assert_eq!(parse(sound), Ok(sound));
    assert_eq!(BatchHeader::parse(&sound.encode()[..60]), Err(BatchError::Truncated));
    assert_eq!(parse(BatchHeader { size: 60, ..sound }), Err(BatchError::Length(48)));
    assert_eq!(parse(BatchHeader { size: (1 << 32) + 11, ..sound }), Err(BatchError::Length(-1)));
    for (base, delta) in [(-1, 2), (0, -1), (i64::MAX - 2, 2)] {
        let header = BatchHeader { base_offset: Offset(base), last_offset_delta: delta, ..sound };
        assert_eq!(parse(header), Err(BatchError::Offsets { base, delta }));
    }
}

#[test]
fn sequences_wrap_to_zero() {
    let header = batch(Codec::None).header;
    for (base_sequence, last) in [(-1, -1), (0, 2), (i32::MAX - 2, i32::MAX), (i32::MAX - 1, 0)] {
        assert_eq!(BatchHeader { base_sequence, ..header }.last_sequence(), last);
    }
}

#[test]
fn a_marker_has_kafkas_layout() {
    for committed in [false, true] {
        let marker = Marker { committed, coordinator_epoch: 9 };
        let batch = Batch::marker_for(ProducerId(7), ProducerEpoch(2), marker, 50);
        let (key, value) = (vec![0, 0, 0, committed.into()], vec![0, 0, 0, 0, 0, 9]);
        assert_eq!(entries(&batch), [(0, 50, Some(key), Some(value))]);
        assert_eq!((batch.header.attributes, batch.header.base_sequence), (0x30, -1));
        assert_eq!(batch.marker(), Some(marker));
        assert_eq!(batch.with_delete_horizon(99, LIMIT).unwrap().marker(), Some(marker));
        assert_eq!(batch.retain(LIMIT, |_| false).unwrap().marker(), None);
    }
    assert_eq!(batch(Codec::None).marker(), None);
}

#[test]
fn retaining_keeps_the_offsets_and_the_producer() {
    let identity = |header: BatchHeader| {
        let producer = (header.producer_id, header.producer_epoch, header.last_sequence());
        (header.base_offset, header.last_offset(), header.leader_epoch, producer)
    };
    for codec in Codec::ALL {
        let whole = batch(codec);
        for mask in 0..8 {
            let keeps = |offset: i64| mask >> (offset - 100) & 1 == 1;
            let kept = whole.retain(LIMIT, |record| keeps(record.offset.0)).unwrap();
            let mut expected = entries(&whole);
            expected.retain(|entry| keeps(entry.0));
            assert_eq!(entries(&kept), expected);
            assert_eq!(identity(kept.header), identity(whole.header));
            let latest = expected.iter().map(|entry| entry.1).max();
            assert_eq!(kept.header.max_timestamp, latest.unwrap_or(5_000));
            assert_eq!(kept.header.codec(), Ok(if mask == 0 { Codec::None } else { codec }));
            assert!(kept.header.is_transactional());
        }
    }
}

#[test]
fn retaining_keeps_an_append_time_whatever_it_is() {
    for time in [i64::MIN, -2, -1, 0, 7_000] {
        let mut whole = batch(Codec::None);
        whole.header.attributes |= attribute::LOG_APPEND_TIME;
        whole.header.max_timestamp = time;
        let kept = whole.retain(LIMIT, |record| record.key.is_none()).unwrap();
        assert_eq!(entries(&kept), [(101, time, None, Some(Vec::new()))]);
    }
}

#[test]
fn a_delete_horizon_changes_no_record_and_outlives_retaining() {
    for codec in Codec::ALL {
        let plain = batch(codec);
        let marked = plain.with_delete_horizon(1 << 40, LIMIT).unwrap();
        assert_eq!(plain.header.delete_horizon(), None);
        assert_eq!(entries(&marked), entries(&plain));
        let keyed = marked.retain(LIMIT, |record| record.key.is_some()).unwrap();
        assert_eq!(keyed.header.delete_horizon(), Some(1 << 40));
        assert_eq!(entries(&keyed)[1], entries(&plain)[2]);
    }
}
