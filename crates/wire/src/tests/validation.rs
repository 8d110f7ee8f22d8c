use allocation_counter::measure;
use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::ResponseError::{self, *};

use super::samples;
use crate::ids::{Offset, ProducerId};
use crate::*;

const NOW: i64 = 1_000_000;

const RULES: ProduceRules = ProduceRules {
    max_batch_bytes: 1 << 20,
    inflate_limit: 1 << 20,
    require_keys: false,
    log_append_time: false,
    now_ms: NOW,
    timestamp_before_max_ms: 100,
    timestamp_after_max_ms: 10,
    allow_zstd: true,
    target_codec: None,
    target_level: None,
};

/// No key, the value `v`, and the header `h` twice: with the value `1` and with none.
const WITH_HEADERS: &[u8] = b"\x1c\0\0\0\x01\x02v\x04\x02h\x021\x02h\x01";

fn timed(codec: Codec, timestamps: &[i64]) -> Batch {
    let mut builder = BatchBuilder::new().codec(codec);
    for &timestamp in timestamps {
        builder.push(timestamp, None, Some(&[b'v'; 100]));
    }
    builder.finish()
}

fn sound(codec: Codec) -> Batch {
    timed(codec, &[NOW, NOW + 2, NOW + 1])
}

fn changed(mut batch: Batch, change: impl FnOnce(&mut BatchHeader)) -> Batch {
    change(&mut batch.header);
    batch.reseal();
    batch
}

fn of_records(codec: Codec, count: usize, records: &[u8]) -> Batch {
    Batch::seal(timed(Codec::None, &vec![NOW; count]).header, codec, records.into())
}

fn error(bytes: impl Into<Bytes>, rules: &ProduceRules) -> Option<ResponseError> {
    validate_produced(bytes.into(), rules).err().map(|refusal| refusal.error)
}

#[track_caller]
fn stored(batch: &Batch, rules: &ProduceRules) -> Batch {
    let batch = validate_produced(batch.to_bytes(), rules).unwrap();
    assert_eq!(Batch::split_from(&mut batch.to_bytes()), Ok(Some(batch.clone())));
    batch
}

#[test]
fn a_sound_batch_is_kept_as_it_came_without_an_allocation() {
    for codec in Codec::ALL {
        let rules = ProduceRules { target_codec: Some(codec), ..RULES };
        assert_eq!(stored(&sound(codec), &rules), sound(codec));
        let bytes = sound(codec).to_bytes();
        let (shared, body) = (bytes.clone(), bytes[BATCH_HEADER_BYTES..].as_ptr());
        let used =
            measure(|| assert_eq!(validate_produced(shared, &rules).unwrap().body.as_ptr(), body));
        assert_eq!(used.count_total, 0, "{codec}");
    }
}

#[test]
fn there_must_be_exactly_one_whole_batch() {
    let bytes = sound(Codec::None).to_bytes();
    for length in 0..bytes.len() {
        assert_eq!(error(bytes.slice(..length), &RULES), Some(InvalidRecord));
        let with_tail = [&bytes, &bytes[..length]].concat().into();
        assert_eq!(validate_produced(with_tail, &RULES), Ok(sound(Codec::None)));
    }
    assert_eq!(error(bytes.repeat(2), &RULES), Some(InvalidRecord));
}

#[test]
fn each_fault_in_the_framing_has_its_error() {
    for (position, patch, expected) in [
        (7, &[1][..], InvalidRecord),
        (8, &[0xff], CorruptMessage),
        (8, &[0, 0, 0, 13], CorruptMessage),
        (16, &[1], InvalidRecord),
        (16, &[3], CorruptMessage),
        (100, b"x", CorruptMessage),
    ] {
        let mut bytes = sound(Codec::None).to_bytes().to_vec();
        bytes[position..position + patch.len()].copy_from_slice(patch);
        assert_eq!(error(bytes, &RULES), Some(expected), "position {position}");
    }
}

#[test]
fn a_header_that_a_client_may_not_send_is_an_invalid_record() {
    let changes: [fn(&mut BatchHeader); 8] = [
        |header| header.last_offset_delta = 3,
        |header| (header.record_count, header.last_offset_delta) = (0, -1),
        |header| (header.record_count, header.last_offset_delta) = (2, 1),
        |header| (header.record_count, header.last_offset_delta) = (i32::MAX, i32::MAX - 1),
        |header| (header.record_count, header.last_offset_delta) = (i32::MIN, i32::MAX),
        |header| header.attributes |= 0x20,
        |header| header.attributes |= 0x10,
        |header| header.producer_id = ProducerId(0),
    ];
    for codec in Codec::ALL {
        for (index, change) in changes.into_iter().enumerate() {
            let bytes = changed(sound(codec), change).to_bytes();
            assert_eq!(error(bytes, &RULES), Some(InvalidRecord), "{codec} {index}");
        }
    }
}

#[test]
fn a_malformed_record_is_an_invalid_record() {
    for codec in Codec::ALL {
        for record in [
            &b"\x01"[..],
            b"\x0e\0\0\0\x01\x01\0",
            b"\x0e\0\0\0\x01\x01\0\0",
            b"\x0c\0\0\0\x7e\x01\0",
            b"\x0c\0\0\0\x01\x01\x01",
            b"\x0c\0\0\0\x01\x01\x02",
            b"\x10\0\0\0\x01\x01\x02\x01\x01",
            b"\x16\0\0\x80\x80\x80\x80\x80\0\x01\x01\0",
        ] {
            let bytes = of_records(codec, 1, record).to_bytes();
            assert_eq!(error(bytes, &RULES), Some(InvalidRecord), "{codec} {record:?}");
        }
    }
}

#[test]
fn codecs_must_be_known_allowed_and_true() {
    let old = ProduceRules { allow_zstd: false, ..RULES };
    assert_eq!(error(sound(Codec::Zstd).to_bytes(), &old), Some(UnsupportedCompressionType));
    assert_eq!(error(sound(Codec::Lz4).to_bytes(), &old), None);
    for id in 1..8 {
        let bytes = changed(sound(Codec::None), |header| header.attributes = id).to_bytes();
        assert_eq!(error(bytes, &RULES), Some(UnknownServerError));
    }
}

#[test]
fn the_size_limit_is_on_the_batch_as_sent_and_as_stored() {
    let bytes = sound(Codec::Gzip).to_bytes();
    let exact = ProduceRules { max_batch_bytes: bytes.len(), ..RULES };
    assert_eq!(error(bytes.clone(), &exact), None);
    for (rules, inflates) in [
        (ProduceRules { max_batch_bytes: bytes.len() - 1, ..RULES }, false),
        (ProduceRules { target_codec: Some(Codec::None), ..exact }, false),
        (ProduceRules { inflate_limit: 300, ..RULES }, true),
    ] {
        let refusal = validate_produced(bytes.clone(), &rules).unwrap_err();
        assert_eq!((refusal.error, refusal.inflates_beyond_limit), (MessageTooLarge, inflates));
    }
}

#[test]
fn a_topics_codec_replaces_the_producers() {
    for (sent, target) in Codec::ALL.into_iter().flat_map(|sent| Codec::ALL.map(|to| (sent, to))) {
        let rules = ProduceRules { target_codec: Some(target), ..RULES };
        assert_eq!(stored(&sound(sent), &rules), sound(target));
    }
}

#[test]
fn faulty_records_are_named_up_to_a_limit() {
    let named = |batch: Batch, rules| {
        let refusal = validate_produced(batch.to_bytes(), rules).unwrap_err();
        (refusal.error, refusal.record_errors.iter().map(|error| error.0).collect::<Vec<_>>())
    };
    let times = [NOW - 101, NOW - 100, -1, NOW + 10, NOW + 11, i64::MIN, i64::MAX];
    assert_eq!(named(timed(Codec::Lz4, &times), &RULES), (InvalidTimestamp, vec![0, 4, 5, 6]));

    let compacted = ProduceRules { require_keys: true, ..RULES };
    let first = (0..MAX_RECORD_ERRORS as i32).collect();
    assert_eq!(named(timed(Codec::None, &[NOW; 2_000]), &compacted), (InvalidRecord, first));

    let mut mixed = BatchBuilder::new();
    mixed.push(NOW, None, None);
    mixed.push(NOW, Some(b""), None);
    mixed.push(0, Some(b""), None);
    assert_eq!(named(mixed.finish(), &compacted), (InvalidTimestamp, vec![0, 2]));
}

#[test]
fn a_wrong_maximum_or_type_of_timestamp_is_corrected() {
    for codec in Codec::ALL {
        let wrong = changed(sound(codec), |header| header.max_timestamp = -1);
        assert_eq!(stored(&wrong, &RULES), sound(codec));
        let claiming = changed(sound(codec), |header| header.attributes |= 8);
        assert_eq!(stored(&claiming, &RULES), sound(codec));
    }
}

#[test]
fn log_append_time_overrides_every_record_but_may_not_be_claimed() {
    let rules = ProduceRules { log_append_time: true, ..RULES };
    let sent = timed(Codec::Snappy, &[0, i64::MAX]);
    let batch = stored(&sent, &rules);
    assert!(batch.header.is_log_append_time() && batch.body == sent.body);
    let records = batch.records(1_000).unwrap();
    assert_eq!(
        records.iter().map(|record| record.unwrap().timestamp).collect::<Vec<_>>(),
        [NOW; 2]
    );
    assert_eq!(error(batch.to_bytes(), &rules), Some(InvalidTimestamp));
}

#[test]
fn misnumbered_records_are_renumbered_and_keep_their_headers() {
    for codec in Codec::ALL {
        let batch = stored(&of_records(codec, 100, &WITH_HEADERS.repeat(100)), &RULES);
        let records = batch.records(10_000).unwrap();
        assert_eq!(records.iter().count(), 100);
        for (record, offset) in records.iter().map(Result::unwrap).zip(0..) {
            assert_eq!((record.offset, record.value), (Offset(offset), Some(&b"v"[..])));
            assert!(record.headers.eq([(&b"h"[..], Some(&b"1"[..])), (b"h", None)]));
        }
    }
}

#[test]
fn whatever_damage_is_accepted_is_stored_as_a_sound_batch() {
    let rng = &mut Rng::with_seed(1);
    let mut accepted = 0;
    for codec in Codec::ALL {
        let plain = [&sound(Codec::None).body, WITH_HEADERS].concat();
        let whole = of_records(codec, 4, &plain);
        for _ in 0..1_500 {
            let mut batch = whole.clone();
            match rng.u8(..3) {
                0 => batch = of_records(codec, 4, &samples::damage(rng, &plain)),
                1 => batch.body = samples::damage(rng, &whole.body).into(),
                _ => {
                    let head = [samples::damage(rng, &whole.header.encode()), vec![0; 61]].concat();
                    batch.header = BatchHeader::read(head.first_chunk().unwrap());
                }
            }
            batch.header.size = BATCH_HEADER_BYTES + batch.body.len();
            batch.reseal();
            if error(batch.to_bytes(), &RULES).is_none() {
                accepted += 1;
                let batch = stored(&batch, &RULES);
                let records = batch.records(1_000).unwrap();
                assert!(records.iter().map(|record| record.unwrap().offset.0).eq(0..4));
                assert_eq!(stored(&batch, &RULES), batch);
            }
        }
    }
    assert!(accepted > 500, "{accepted}");
}
