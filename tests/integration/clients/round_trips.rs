//! Round trips of the Java client, confluent-kafka and kafka-python, with assigned partitions.
//!
//! Each program takes a broker's address, a text file and codecs. For each codec it sends line N to
//! partition N mod 3 of the topic named like the codec, with N as its key and the codec as a header,
//! and checks the acknowledged offset. Then it reads the topic, and prints each record as
//! `HEADER PARTITION OFFSET KEY VALUE`.

use std::fs;

use super::corpus::text_of_at_least;
use crate::harness::{Broker, Program, scratch_directory};

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
const PARTITIONS: usize = 3;

fn round_trip(program: Program) {
    let (directory, text) = (scratch_directory(), text_of_at_least(200_000) + "zażółć 你好\n");
    let input = directory.path().join("text");
    fs::write(&input, &text).unwrap();
    let broker = Broker::start(&["kring.shards=4"]);
    let client = broker.client();
    let topics = CODECS.map(|codec| client.create_topic(codec, PARTITIONS as i32, 1, &[]));

    let output = program.arg(broker.address()).arg(input).args(CODECS).run();

    let lines: Vec<_> = text.split_terminator('\n').collect();
    assert_eq!(output.matches('\n').count(), CODECS.len() * lines.len());
    for (codec, topic) in CODECS.iter().zip(&topics) {
        for partition in 0..PARTITIONS {
            let sent = || lines.iter().enumerate().skip(partition).step_by(PARTITIONS);
            let prefix = format!("{codec} {partition} ");
            let read = output.split('\n').filter_map(|line| line.strip_prefix(&prefix));
            let expected = sent().map(|(key, line)| format!("{} {key} {line}", key / PARTITIONS));
            assert!(expected.eq(read), "the client read something else from {prefix}");

            let batches = client.batches(topic, partition as i32);
            assert!(batches.iter().any(|batch| batch.codec.name() == *codec), "no {codec} batch");
            let stored =
                batches.iter().flat_map(|batch| &batch.records).map(|record| record.text());
            assert!(stored.eq(sent().map(|(_, line)| *line)), "{prefix}holds something else");
        }
    }
}

#[test]
fn the_java_client_reads_what_it_wrote_in_each_codec() {
    round_trip(Program::java("RoundTrip"));
}

#[test]
fn confluent_kafka_reads_what_it_wrote_in_each_codec() {
    round_trip(Program::python("round_trip.py").arg("confluent-kafka"));
}

#[test]
fn kafka_python_reads_what_it_wrote_in_each_codec() {
    round_trip(Program::python("round_trip.py").arg("kafka-python"));
}
