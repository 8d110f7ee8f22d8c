//! Kafka's dump tool on kring's files.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::harness::{Batch, Broker, Codec, Finished, Program, Record, now_ms};

/// The word after `name:` in a line of DumpLogSegments.
#[track_caller]
fn field<'a>(line: &'a str, name: &str) -> &'a str {
    let mut words = line.split(' ').skip_while(|word| word.strip_suffix(':') != Some(name));
    words.nth(1).unwrap_or_else(|| panic!("no {name} in {line}"))
}

/// Dumps every segment and index. The tool reports damage on standard error and still exits 0.
fn dump(partition: &Path) -> String {
    let files = fs::read_dir(partition).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = files.map(|path| path.display().to_string()).collect();
    files.retain(|path| path.ends_with(".log") || path.ends_with("index"));
    files.sort();
    let Finished { status, stdout, stderr } =
        Program::kafka_tool("org.apache.kafka.tools.DumpLogSegments")
            .args(["--print-data-log", "--files", &files.join(",")])
            .finish();
    // It says this of every segment but the first, also of Kafka's own.
    let is_noise =
        |line: &str| line.starts_with("Non-consecutive") || line.contains("-1 is followed");
    assert!(status.success() && stderr.lines().all(is_noise), "{status}: {stderr}");
    assert!(!stdout.contains("invalid bytes"));
    stdout
}

#[test]
fn dump_log_segments_reads_the_segments_and_both_indexes() {
    const BATCHES: i64 = 120;
    let mut broker = Broker::start(&[]);
    let topic = broker.client().create_topic("dumped", 1, 1, &["segment.bytes=1048576"]);
    let (start, mut random) = (now_ms(), fastrand::Rng::with_seed(1));
    let mut sent = Vec::new();
    for (number, codec) in (0..BATCHES).zip(Codec::ALL.into_iter().cycle()) {
        let records = [2 * number, 2 * number + 1].map(|offset| {
            let value: String =
                std::iter::repeat_with(|| random.alphanumeric()).take(12_000).collect();
            sent.push(format!("{offset} {} {value}", start + offset));
            Record::new(value).at(start + offset)
        });
        broker.client().produce(&topic, 0, &Batch::new(records).compressed(codec));
    }
    broker.stop();

    let dump = dump(&broker.log_dir().join("dumped-0"));
    let lines = |start| dump.lines().filter(move |line| line.starts_with::<&str>(start));
    assert!(lines("Log starting offset").count() >= 3);
    let described =
        |line| ["offset", "CreateTime", "payload"].map(|name| field(line, name)).join(" ");
    assert!(lines("| offset:").map(described).eq(sent));

    let mut position_by_last_offset = BTreeMap::new();
    for (line, codec) in lines("baseOffset:").zip(Codec::ALL.into_iter().cycle()) {
        assert_eq!([field(line, "isvalid"), field(line, "compresscodec")], ["true", codec.name()]);
        position_by_last_offset.insert(field(line, "lastOffset"), field(line, "position"));
    }
    assert!(lines("offset:").count() >= 100 && lines("timestamp:").count() >= 100);
    for line in lines("offset:") {
        assert_eq!(position_by_last_offset[field(line, "offset")], field(line, "position"));
    }
    for line in lines("timestamp:") {
        let [time, offset] =
            ["timestamp", "offset"].map(|name| field(line, name).parse::<i64>().unwrap());
        assert_eq!(time, start + offset);
    }
}
