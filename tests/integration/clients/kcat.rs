//! A large text file through kcat.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use bytes::Buf;

use super::corpus::text_of_at_least;
use crate::harness::{Batch, Broker, PATIENCE, Program, Record, scratch_directory};

/// In the order of their numbers in a batch's attributes.
const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

/// How many records a partition's segments hold in each codec. It reads only batch headers.
fn records_by_codec(partition: &Path) -> BTreeMap<&'static str, usize> {
    let mut counts = BTreeMap::new();
    let files = fs::read_dir(partition).unwrap().map(|entry| entry.unwrap().path());
    for segment in files.filter(|path| path.extension().is_some_and(|ending| ending == "log")) {
        let mut rest = &fs::read(segment).unwrap()[..];
        while !rest.is_empty() {
            let codec = CODECS[usize::from(rest[22] & 7)];
            *counts.entry(codec).or_default() += (&rest[57..]).get_u32() as usize;
            rest.advance(12 + (&rest[8..]).get_u32() as usize);
        }
    }
    counts
}

#[test]
fn a_hundred_megabytes_of_text_come_back_byte_for_byte_in_each_codec() {
    let (directory, text) = (scratch_directory(), text_of_at_least(100_000_000));
    let (input, lines) = (directory.path().join("text"), text.matches('\n').count());
    fs::write(&input, &text).unwrap();
    let broker = Broker::start(&["log.segment.bytes=16777216"]);
    for codec in CODECS {
        let kcat = || {
            Program::kcat(&broker.address()).args(["-t", codec, "-p", "0"]).timeout(5 * PATIENCE)
        };
        kcat().args(["-P", "-z", codec, "-X", "enable.idempotence=true", "-l"]).arg(&input).run();

        // librdkafka pauses for a second whenever its queue is full.
        let output = kcat()
            .args(["-C", "-e", "-q", "-o", "beginning", "-X", "check.crcs=true"])
            .args([
                "-X",
                "queued.min.messages=10000000",
                "-X",
                "queued.max.messages.kbytes=1000000",
            ])
            .run_for_bytes();
        assert!(output == text.as_bytes(), "{codec}: {} of {} bytes", output.len(), text.len());

        // librdkafka leaves a batch plain when compressing would not shrink it.
        let stored = records_by_codec(&broker.log_dir().join(format!("{codec}-0")));
        assert_eq!(stored.values().sum::<usize>(), lines);
        assert!(stored.get(codec) > Some(&(lines / 10 * 9)), "{codec}: {stored:?}");
    }
}

#[test]
fn kcat_lists_the_broker_and_finds_offsets() {
    let broker = Broker::start(&[]);
    let topic = broker.client().create_topic("listed", 2, 1, &["retention.ms=-1"]);
    let records = [10, 20, 30].map(|time| Record::new("a").at(time));
    broker.client().produce(&topic, 1, &Batch::new(records));

    let listing = Program::kcat(&broker.address()).arg("-L").run();
    assert!(listing.contains(&format!("at {} (controller)", broker.address())), "{listing}");
    assert!(listing.contains("topic \"listed\" with 2 partitions"), "{listing}");
    let found = Program::kcat(&broker.address()).args(["-Q", "-t", "listed:1:15"]).run();
    assert_eq!(found.trim(), "listed [1] offset 1");
}
