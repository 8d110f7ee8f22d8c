//! Produce, with batches that are damaged or that break a topic's rules.

use super::*;

fn good() -> Batch {
    Batch::of(["a", "b", "c"])
}

/// Changes an encoded batch and leaves its checksum as it was.
fn damaged(edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = good().encode();
    edit(&mut bytes);
    bytes
}

fn resealed(edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = damaged(edit);
    seal(&mut bytes);
    bytes
}

/// Each row must be refused with its error, and leave the log empty and usable.
#[track_caller]
fn check_refusals(rows: impl IntoIterator<Item = (&'static str, Vec<u8>, ResponseError)>) {
    let topic = topic_with(&[]);
    let rows = rows.into_iter().map(|(description, bytes, error)| (description, bytes, Err(error)));
    check_table(rows, |bytes| appended(&produce(&topic, bytes)));
    assert_eq!(append(&topic, &good()), Ok(0));
}

#[test]
fn damaged_framing_is_refused() {
    let with_length =
        |length: i32| damaged(|bytes| bytes[8..12].copy_from_slice(&length.to_be_bytes()));
    check_refusals([
        ("a flipped bit in a value", damaged(|bytes| bytes[67] ^= 1), CorruptMessage),
        ("a flipped bit in the checksum", damaged(|bytes| bytes[17] ^= 1), CorruptMessage),
        ("no bytes", Vec::new(), InvalidRecord),
        ("less than a length", damaged(|bytes| bytes.truncate(11)), InvalidRecord),
        ("the last byte missing", damaged(|bytes| _ = bytes.pop()), InvalidRecord),
        ("a length of 2 GiB", with_length(i32::MAX - 12), InvalidRecord),
        ("a negative length", with_length(-1), CorruptMessage),
        ("a length of zero", with_length(0), CorruptMessage),
        ("two batches", [good().encode(), good().encode()].concat(), InvalidRecord),
        ("magic 1", damaged(|bytes| bytes[16] = 1), InvalidRecord),
        ("magic 3", damaged(|bytes| bytes[16] = 3), CorruptMessage),
    ]);
}

#[test]
fn a_header_that_contradicts_its_records_is_refused() {
    for codec in [Codec::None, Codec::Gzip] {
        let batch = || good().compressed(codec);
        let counted = |record_count, last_offset_delta| {
            Batch { record_count, last_offset_delta, ..batch() }.encode()
        };
        check_refusals([
            ("a count above the offset range", counted(4, 2), InvalidRecord),
            ("a count below the offset range", counted(2, 2), InvalidRecord),
            ("more records promised than sent", counted(4, 3), InvalidRecord),
            ("fewer records promised than sent", counted(2, 1), InvalidRecord),
            ("2 billion records promised", counted(i32::MAX, i32::MAX - 1), InvalidRecord),
            ("a negative count", counted(-1, -2), InvalidRecord),
            ("no records", Batch::of([""; 0]).compressed(codec).encode(), InvalidRecord),
            ("a control batch", Batch { control: true, ..batch() }.encode(), InvalidRecord),
            ("a producer without a sequence", batch().by(7, 0, -1).encode(), InvalidRecord),
            ("a base offset", resealed(|bytes| bytes[7] = 5), InvalidRecord),
        ]);
    }
}

#[test]
fn a_malformed_record_is_refused() {
    // A record is its length, attributes, time, offset, key, value and headers, in zigzag varints.
    let rows: [(&str, &[u8]); 8] = [
        ("a spare byte in the record", &[16, 0, 0, 0, 1, 2, b'v', 0, 0]),
        ("a spare byte after the record", &[14, 0, 0, 0, 1, 2, b'v', 0, 0]),
        ("a key beyond the record", &[14, 0, 0, 0, 100, 2, b'v', 0]),
        ("a value beyond the record", &[14, 0, 0, 0, 1, 100, b'v', 0]),
        ("a negative number of headers", &[14, 0, 0, 0, 1, 2, b'v', 1]),
        ("more headers than bytes", &[14, 0, 0, 0, 1, 2, b'v', 100]),
        ("a header without a name", &[18, 0, 0, 0, 1, 2, b'v', 2, 1, 1]),
        ("a varint without an end", &[22, 0, 0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1, 1, 0]),
    ];
    for codec in [Codec::None, Codec::Zstd] {
        let around =
            |record| Batch::of(["v"]).compressed(codec).encode_around(&codec.compress(record));
        let sound = around(&[14, 0, 0, 0, 1, 2, b'v', 0]);
        assert_eq!(appended(&produce(&topic_with(&[]), sound)), Ok(0));
        check_refusals(
            rows.map(|(description, record)| (description, around(record), InvalidRecord)),
        );
    }
}

/// The codes differ with the codec, and are not all meaningful, so only the refusal is checked.
#[test]
fn a_payload_that_does_not_decompress_is_refused() {
    let topic = topic_with(&[]);
    for codec in Codec::ALL.into_iter().skip(1) {
        let batch = Batch::of(["value ".repeat(1000)]).compressed(codec);
        let payload = codec.compress(&batch.encode_records());
        for payload in [&payload[..payload.len() / 2], b"this was never compressed", b""] {
            let answer = produce(&topic, batch.encode_around(payload));
            assert!(appended(&answer).is_err(), "{codec:?} took {payload:?}");
        }
    }
    assert!(appended(&produce(&topic, resealed(|bytes| bytes[22] = 5))).is_err(), "codec 5");
    assert_eq!(append(&topic, &good()), Ok(0));
}

#[test]
fn a_batch_shorter_than_its_header_is_refused() {
    let topic = topic_with(&[]);
    assert!(appended(&produce(&topic, resealed(|bytes| bytes.truncate(40)))).is_err());
    assert_eq!(append(&topic, &good()), Ok(0));
}

#[test]
fn zstd_needs_version_7() {
    let topic = topic_with(&[]);
    let request = topic.produce_request(0, good().compressed(Codec::Zstd).encode());
    let mut connection = target().connect();
    assert_eq!(
        appended(&only_answer(connection.call(6, &request))),
        Err(UnsupportedCompressionType)
    );
    assert_eq!(appended(&only_answer(connection.call(7, &request))), Ok(0));
}

#[test]
fn the_size_limit_counts_the_whole_batch_as_compressed() {
    let of_size = |bytes| Batch::of(["x".repeat(bytes)]);
    let limit = of_size(1000).encode().len();
    let topic = target().new_topic(1, &[&format!("max.message.bytes={limit}")]);
    assert_eq!(append(&topic, &of_size(1001)), Err(MessageTooLarge));
    assert_eq!(append(&topic, &of_size(1000)), Ok(0));
    assert_eq!(append(&topic, &of_size(2_000_000).compressed(Codec::Zstd)), Ok(1));
}

#[test]
fn the_default_size_limit_is_a_mebibyte_and_twelve_bytes() {
    let overhead = Batch::of(["x".repeat(1_000_000)]).encode().len() - 1_000_000;
    let of_size = |bytes: usize| Batch::of(["x".repeat(bytes - overhead)]);
    let topic = topic_with(&[]);
    assert_eq!(append(&topic, &of_size(1_048_589)), Err(MessageTooLarge));
    assert_eq!(append(&topic, &of_size(1_048_588)), Ok(0));
}

#[test]
fn a_batch_that_outgrows_the_limit_when_recompressed_is_refused() {
    let topic = target().new_topic(1, &["max.message.bytes=1000", "compression.type=uncompressed"]);
    let batch = Batch::of(["x".repeat(2000)]).compressed(Codec::Gzip);
    assert_eq!(append(&topic, &batch), Err(MessageTooLarge));
}

#[test]
fn a_batch_larger_than_a_segment_is_refused() {
    let topic = target().new_topic(1, &["segment.bytes=1048576", "max.message.bytes=2000000"]);
    assert_eq!(append(&topic, &Batch::of(["x".repeat(1_100_000)])), Err(RecordListTooLarge));
}

fn refused_records(topic: &Topic, batch: &Batch) -> (Outcome<i64>, Vec<i32>) {
    let answer = produce(topic, batch.encode());
    (appended(&answer), answer.record_errors.iter().map(|error| error.batch_index).collect())
}

#[test]
fn a_compacted_topic_names_the_records_without_a_key() {
    let topic = target().new_topic(1, &["cleanup.policy=compact"]);
    for codec in [Codec::None, Codec::Snappy] {
        let records = [Record::new("a").keyed("key"), Record::new("b"), Record::new("c")];
        let batch = Batch::new(records).compressed(codec);
        assert_eq!(refused_records(&topic, &batch), (Err(InvalidRecord), vec![1, 2]));
    }
    assert_eq!(append(&topic, &Batch::new([Record::new("a").keyed("")])), Ok(0));
}

#[test]
fn timestamps_must_lie_within_the_topics_bounds() {
    const HOUR: i64 = 3_600_000;
    let (usual, now) = (topic_with(&[]), now_ms());
    let strict = target().new_topic(1, &[&format!("message.timestamp.before.max.ms={HOUR}")]);
    let refused = || (Err(InvalidTimestamp), vec![1]);
    let rows = [
        ("two hours ahead", (&usual, now + 2 * HOUR), refused()),
        ("the end of time", (&usual, i64::MAX), refused()),
        ("half an hour ahead", (&usual, now + HOUR / 2), (Ok(0), vec![])),
        ("1970", (&usual, 0), (Ok(2), vec![])),
        ("two hours ago", (&strict, now - 2 * HOUR), refused()),
        ("no timestamp", (&strict, -1), (Ok(0), vec![])),
    ];
    check_table(rows, |(topic, timestamp)| {
        refused_records(topic, &Batch::new([Record::new("a"), Record::new("b").at(timestamp)]))
    });
}

#[test]
fn a_producers_claim_of_log_append_time_is_not_stored() {
    let topic = topic_with(&[]);
    for codec in [Codec::None, Codec::Lz4] {
        append(&topic, &Batch { log_append_time: true, codec, ..good() }).unwrap();
        assert!(!target().batches(&topic, 0).pop().unwrap().log_append_time, "{codec:?}");
    }
}
