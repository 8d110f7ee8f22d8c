//! Framing, the order of replies, and bytes that are no request.

use std::io::Write;
use std::net::Shutdown;

use bytes::{BufMut, Bytes};
use kafka_protocol::protocol::Request;

use super::*;

/// A frame with a version 1 header and no client id.
fn raw_request(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    bytes.put_i16(key);
    bytes.put_i16(version);
    bytes.put_i32(1);
    bytes.put_i16(-1);
    bytes.put_slice(body);
    frame(&bytes)
}

fn no_topics() -> MetadataRequest {
    MetadataRequest::default().with_topics(Some(Vec::new()))
}

/// Each row must close its own connection without a reply, and no other.
#[track_caller]
fn check_each_closes(rows: impl IntoIterator<Item = (&'static str, Vec<u8>)>) {
    let mut bystander = target().connect();
    check_table(rows.into_iter().map(|(description, bytes)| (description, bytes, true)), |bytes| {
        let mut connection = target().connect();
        connection.write(&bytes);
        let closed = connection.gets_closed();
        assert_eq!(bystander.call(12, &no_topics()).brokers.len(), 1);
        closed
    });
}

#[test]
fn a_bad_frame_closes_the_connection() {
    check_each_closes([
        ("a negative length", vec![0xff; 4]),
        ("a length of 2 GiB", i32::MAX.to_be_bytes().to_vec()),
        ("one byte over socket.request.max.bytes", 104_857_601_i32.to_be_bytes().to_vec()),
        ("an empty frame", frame(&[])),
        ("half an API key", frame(&[0])),
        ("a header without a correlation id", frame(&[0, 3, 0, 1])),
        ("a header without a client id", frame(&[0, 3, 0, 1, 0, 0, 0, 1])),
        ("a client id beyond the frame", frame(&[0, 3, 0, 1, 0, 0, 0, 1, 0x7f, 0xff, b'x'])),
        ("an HTTP request", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("a TLS hello", vec![0x16, 3, 1, 2, 0, 1, 0, 1, 0xfc, 3, 3]),
    ]);
}

#[test]
fn an_unknown_key_or_version_closes_the_connection() {
    let empty_produce = [0, 1, 0, 0, 0, 0, 0, 0, 0, 0];
    check_each_closes([
        ("key 999", raw_request(999, 0, &[])),
        ("key -1", raw_request(-1, 0, &[])),
        ("LeaderAndIsr, which Kafka 4 dropped", raw_request(4, 0, &[0; 16])),
        ("Metadata version 999", raw_request(MetadataRequest::KEY, 999, &[0, 1, 0, 0, 0])),
        ("Metadata version -1", raw_request(MetadataRequest::KEY, -1, &[0; 4])),
        ("Produce version 0", raw_request(ProduceRequest::KEY, 0, &empty_produce)),
        ("Produce version 1", raw_request(ProduceRequest::KEY, 1, &empty_produce)),
        ("Produce version 2", raw_request(ProduceRequest::KEY, 2, &empty_produce)),
        ("Fetch version 3", raw_request(FetchRequest::KEY, 3, &[0; 20])),
        ("ListOffsets version 0", raw_request(ListOffsetsRequest::KEY, 0, &[0; 8])),
    ]);
}

#[test]
fn a_lying_length_in_the_body_closes_the_connection() {
    let metadata = |version, body: &[u8]| raw_request(MetadataRequest::KEY, version, body);
    let produce = |records: &[u8]| {
        let up_to_records = b"\xff\xff\0\x01\0\0\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0";
        raw_request(ProduceRequest::KEY, 3, &[up_to_records, records].concat())
    };
    check_each_closes([
        ("no body", metadata(1, &[])),
        ("an array of 2 billion", metadata(1, &[0x7f, 0xff, 0xff, 0xff])),
        ("an array with one element too few", metadata(1, &[0, 0, 0, 2, 0, 1, b'a'])),
        ("a string beyond the frame", metadata(1, &[0, 0, 0, 1, 0x7f, 0xff, b'a'])),
        ("a null topic name", metadata(1, &[0, 0, 0, 1, 0xff, 0xff])),
        ("a compact array of 2 billion", metadata(9, &[0, 0xff, 0xff, 0xff, 0xff, 0x07])),
        ("a varint without an end", metadata(9, &[0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff])),
        ("2 billion tagged fields", metadata(9, &[0, 1, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 0x07])),
        ("a tagged field beyond the frame", metadata(9, &[0, 1, 0, 0, 0, 1, 9, 0x7f])),
        ("a tagged header field beyond the frame", metadata(9, &[1, 9, 0x7f])),
        ("records of 2 GiB", produce(&[0x7f, 0xff, 0xff, 0xff])),
        ("records one byte short", produce(&[0, 0, 0, 2, 0])),
    ]);
}

#[test]
fn a_request_cut_at_any_byte_closes_the_connection() {
    let topic = Topic::unknown();
    let mut encoder = target().connect();
    let requests = [
        encoder.encode(8, &topic.produce_request(0, vec![0; 3])).0,
        encoder.encode(17, &topic.fetch_request(&[(0, 0)])).0,
    ];
    let cuts = requests.iter().flat_map(|whole| (0..whole.len()).map(|end| frame(&whole[..end])));
    check_each_closes(cuts.map(|bytes| ("a cut request", bytes)));
}

#[test]
fn unknown_tagged_fields_and_trailing_bytes_are_ignored() {
    let mut connection = target().connect();
    let tagged = no_topics().with_unknown_tagged_field(77, Bytes::from_static(b"future"));
    assert_eq!(connection.call(12, &tagged).brokers.len(), 1);

    let (mut bytes, pending) = connection.encode(12, &no_topics());
    bytes.extend([0; 3]);
    connection.write(&frame(&bytes));
    assert_eq!(connection.receive(pending).brokers.len(), 1);
}

#[test]
fn the_client_id_may_be_null_empty_or_any_text() {
    let mut connection = target().connect();
    connection.write(&raw_request(MetadataRequest::KEY, 1, &[0; 4]));
    assert_eq!(connection.read_frame().unwrap()[..4], 1_i32.to_be_bytes());
    for client_id in [String::new(), "zażółć \"x\"\n".to_owned(), "x".repeat(32_767)] {
        connection.client_id = client_id;
        assert_eq!(connection.call(12, &no_topics()).brokers.len(), 1);
    }
}

#[test]
fn a_request_may_arrive_byte_by_byte() {
    let topic = topic_with(&[]);
    let mut connection = target().connect();
    let (bytes, pending) =
        connection.encode(9, &topic.produce_request(0, Batch::of(["a"]).encode()));
    for byte in frame(&bytes) {
        connection.write(&[byte]);
        std::thread::yield_now();
    }
    assert_eq!(appended(&only_answer(connection.receive(pending))), Ok(0));
}

#[test]
fn clients_that_stall_in_mid_frame_delay_nobody() {
    let topic = topic_with(&[]);
    let stall = |_| {
        let mut connection = target().connect();
        connection.write(&1_000_000_i32.to_be_bytes());
        connection.write(&[0, 0, 0, 9]);
        connection
    };
    let _stalled: Vec<_> = (0..16).map(stall).collect();
    for offset in 0..8 {
        assert_eq!(append(&topic, &Batch::of(["a"])), Ok(offset));
    }
}

#[test]
fn a_produce_that_ends_in_mid_frame_stores_nothing() {
    let topic = topic_with(&[]);
    let mut connection = target().connect();
    let (bytes, _) = connection.encode(9, &topic.produce_request(0, Batch::of(["cut"]).encode()));
    connection.write(&frame(&bytes)[..bytes.len() + 3]);
    connection.stream.shutdown(Shutdown::Write).unwrap();
    assert!(connection.gets_closed());
    assert_eq!(append(&topic, &Batch::of(["whole"])), Ok(0));
}

#[test]
fn pipelined_produces_append_and_answer_in_order() {
    const PARTITIONS: i32 = 8;
    let topic = target().new_topic(PARTITIONS, &[]);
    let mut connection = target().connect();
    let (mut stream, mut pending) = (Vec::new(), Vec::new());
    for number in 0..400 {
        // Compressed batches take longer to check, which must not let later ones overtake them.
        let codec = Codec::ALL[number as usize % 5];
        let batch = Batch::of([format!("{number:<2000}")]).compressed(codec);
        let request = topic.produce_request(number % PARTITIONS, batch.encode());
        let (bytes, reply) =
            connection.encode(9, &request.with_acks([1, -1, 1][number as usize % 3]));
        stream.extend(frame(&bytes));
        pending.push(reply);
    }
    let mut writer = connection.stream.try_clone().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| writer.write_all(&stream).unwrap());
        for (number, pending) in (0..).zip(pending) {
            let answer = only_answer(connection.receive(pending));
            let expected = (number % PARTITIONS, Ok(i64::from(number / PARTITIONS)));
            assert_eq!((answer.index, appended(&answer)), expected);
        }
    });
    let stored = target().values(&topic, 3).into_iter().map(|value| value.trim().parse::<i32>());
    assert!(stored.eq((3..400).step_by(8).map(Ok)));
}

#[test]
fn a_pipelined_read_sees_the_produces_before_it() {
    let topic = topic_with(&[]);
    let mut connection = target().connect();
    let mut round = |offset: i64| {
        let request = topic.produce_request(0, Batch::of([offset.to_string()]).encode());
        connection.send(9, &request.with_acks(0));
        let end = connection.send(7, &topic.list_offsets_request(0, LATEST));
        (offset, end, connection.send(12, &topic.fetch_request(&[(0, offset)])))
    };
    for (offset, end, fetch) in (0..20).map(&mut round).collect::<Vec<_>>() {
        assert!(connection.receive(end).topics[0].partitions[0].offset > offset);
        assert_eq!(
            fetched(&only_partition(connection.receive(fetch))).unwrap()[0],
            offset.to_string()
        );
    }
}

#[test]
fn replies_wait_their_turn_behind_a_long_poll() {
    let (polled, written) = (topic_with(&[]), target().new_topic(4, &[]));
    let mut connection = target().connect();
    let poll = connection.send(12, &polled.fetch_request(&[(0, 0)]).with_max_wait_ms(FOR_EVER_MS));
    let produces = [0, 1, 2, 3].map(|partition| {
        connection.send(9, &written.produce_request(partition, Batch::of(["a"]).encode()))
    });
    let metadata = connection.send(12, &no_topics());
    assert!(connection.is_silent_for(A_MOMENT));

    target().produce(&polled, 0, &Batch::of(["wake"]));
    assert_eq!(fetched(&only_partition(connection.receive(poll))), values(&["wake"]));
    for pending in produces {
        assert_eq!(appended(&only_answer(connection.receive(pending))), Ok(0));
    }
    assert_eq!(connection.receive(metadata).brokers.len(), 1);
}

#[test]
fn requests_ahead_of_a_malformed_one_are_answered() {
    let topic = topic_with(&[]);
    let mut connection = target().connect();
    let (bytes, pending) =
        connection.encode(9, &topic.produce_request(0, Batch::of(["a"]).encode()));
    connection.write(&[frame(&bytes), raw_request(999, 0, &[])].concat());
    assert_eq!(appended(&only_answer(connection.receive(pending))), Ok(0));
    assert!(connection.gets_closed());
}

#[test]
fn a_client_that_does_not_read_its_replies_delays_nobody() {
    let topic = topic_with(&[&[&"x".repeat(900_000)]]);
    let mut lazy = target().connect();
    let pending: Vec<_> = (0..24).map(|_| lazy.send(12, &topic.fetch_request(&[(0, 0)]))).collect();
    for offset in 1..9 {
        assert_eq!(append(&topic, &Batch::of(["a"])), Ok(offset));
        let reply = call(&topic.fetch_request(&[(0, offset)]));
        assert_eq!(fetched(&only_partition(reply)), values(&["a"]));
    }
    for pending in pending {
        assert_eq!(fetched(&only_partition(lazy.receive(pending))).unwrap()[0].len(), 900_000);
    }
}
