use std::fs;
use std::path::Path;

use kring_wire::ids::{LeaderEpoch, Offset, ProducerEpoch, ProducerId};
use kring_wire::{Batch, BatchBuilder, Codec, Marker};
use tempfile::tempdir;

use super::*;

/// Two records, in 79 bytes.
fn batch(offset: i64, epoch: i32) -> Batch {
    let mut builder = BatchBuilder::new();
    builder.push(10, Some(b"k"), Some(b"v"));
    builder.push(11, Some(b"k"), Some(b"w"));
    let mut batch = builder.finish();
    (batch.header.base_offset, batch.header.leader_epoch) = (Offset(offset), LeaderEpoch(epoch));
    batch
}

fn bytes(batches: &[Batch]) -> Vec<u8> {
    batches.iter().flat_map(Batch::to_bytes).collect()
}

fn write(directory: &Path, base_offset: i64, bytes: &[u8]) -> PathBuf {
    fs::create_dir_all(directory).unwrap();
    let path = directory.join(format!("{base_offset:020}.log"));
    fs::write(&path, bytes).unwrap();
    path
}

fn source(path: &Path) -> Source {
    Source { path: path.into(), max_batch_bytes: 1_000 }
}

fn output_of(action: Action) -> (Vec<String>, Result<(), String>) {
    let mut output = Vec::new();
    let outcome = execute(&action, &mut output).map_err(|error| error.to_string());
    (String::from_utf8(output).unwrap().lines().map(String::from).collect(), outcome)
}

fn verify(path: &Path) -> (Vec<String>, Result<(), String>) {
    output_of(Action::Verify { source: source(path) })
}

#[track_caller]
fn assert_one_fault(segment: &[u8], position: u64, words: &str) -> String {
    let directory = tempdir().unwrap();
    let path = write(directory.path(), 0, segment);
    let (lines, outcome) = verify(&path);
    assert_eq!(outcome, Err("found 1 fault".into()), "{lines:?}");
    assert!(
        lines[0].starts_with(&format!("fault: {path:?} at position {position}: ")),
        "{lines:?}"
    );
    assert!(lines[0].contains(words), "{lines:?}");
    lines[1].clone()
}

#[test]
fn a_sound_log_with_gaps_passes_at_every_level() {
    let root = tempdir().unwrap();
    let partition = root.path().join("my-topic-0");
    let emptied = batch(7, 1).retain(0, |_| false).unwrap();
    let segment = write(&partition, 0, &bytes(&[batch(0, 0), emptied]));
    write(&partition, 9, &bytes(&[batch(20, 1).recompress(Codec::Zstd, 0).unwrap()]));
    write(&partition, 22, &[]);
    write(&root.path().join("my-topic-1"), 0, &bytes(&[batch(0, 0)]));
    fs::write(partition.join("00000000000000000000.index"), "not a segment").unwrap();

    for (path, totals) in [
        (segment.as_path(), "partitions=1 segments=1 batches=2 records=2 faults=0"),
        (&partition, "partitions=1 segments=3 batches=3 records=4 faults=0"),
        (root.path(), "partitions=2 segments=4 batches=4 records=6 faults=0"),
    ] {
        assert_eq!(verify(path), (vec![totals.into()], Ok(())));
    }
}

#[test]
fn reading_goes_on_after_a_wrong_checksum() {
    let mut segment = bytes(&[batch(0, 0), batch(2, 0), batch(4, 0)]);
    segment[150] ^= 1;
    assert!(assert_one_fault(&segment, 79, "checksum").contains("batches=2"));
}

#[test]
fn a_damaged_tail_is_named() {
    let sound = bytes(&[batch(0, 0), batch(2, 0)]);
    for kept in 1..79 {
        assert_one_fault(&sound[..79 + kept], 79, &format!("ends {kept} bytes into a batch"));
    }
    assert_one_fault(&[&sound[..], &[0; 500]].concat(), 158, "zeros");
    assert_one_fault(&[&sound[..], &[7; 500]].concat(), 158, "format 7");
}

#[test]
fn a_batch_above_the_limit_is_skipped_unread() {
    let mut builder = BatchBuilder::new();
    builder.push(0, None, Some(&[0; 2_000]));
    let segment = bytes(&[builder.finish(), batch(1, 0)]);
    assert!(assert_one_fault(&segment, 0, "--max-batch-bytes").contains("records=2"));
}

#[test]
fn offsets_and_epochs_may_not_go_back() {
    assert_one_fault(&bytes(&[batch(0, 0), batch(1, 0)]), 79, "ends at offset 1");
    assert_one_fault(&bytes(&[batch(0, 3), batch(2, 2)]), 79, "falls from 3 to 2");

    for (name, second, words) in [
        (1, batch(2, 3), "reaches offset 1"),
        (3, batch(2, 3), "below the 3"),
        (2, batch(2, 2), "falls from 3 to 2"),
    ] {
        let partition = tempdir().unwrap();
        write(partition.path(), 0, &bytes(&[batch(0, 3)]));
        let path = write(partition.path(), name, &second.to_bytes());
        let (lines, outcome) = verify(partition.path());
        assert_eq!(outcome, Err("found 1 fault".into()));
        assert!(lines[0].contains(&format!("{path:?}")) && lines[0].contains(words), "{lines:?}");
    }
}

#[test]
fn records_must_agree_with_their_header() {
    let changed = |change: fn(&mut Batch)| {
        let mut batch = batch(0, 0);
        change(&mut batch);
        batch.reseal();
        batch.to_bytes()
    };
    assert_one_fault(&changed(|batch| batch.header.record_count = 3), 0, "3 records");
    assert_one_fault(&changed(|batch| batch.header.last_offset_delta = 0), 0, "offset 1");
    assert_one_fault(&changed(|batch| batch.header.max_timestamp = 10), 0, "timestamp 11");
    assert_one_fault(&changed(|batch| batch.header.attributes = 1), 0, "gzip");
}

#[test]
fn a_path_without_a_log_is_an_error() {
    let directory = tempdir().unwrap();
    let file = directory.path().join("1.log");
    assert!(verify(&file).1.unwrap_err().starts_with("cannot read"));
    fs::write(&file, "").unwrap();
    for path in [&file, directory.path()] {
        assert!(verify(path).1.unwrap_err().contains("is not a segment"));
    }
    fs::write(directory.path().join("meta.properties"), "").unwrap();
    assert_eq!(verify(directory.path()).1, Ok(()));
}

#[test]
fn a_dump_has_one_escaped_line_for_each_batch_and_record() {
    let (producer, epoch) = (ProducerId(7), ProducerEpoch(1));
    let mut builder = BatchBuilder::new().producer(producer, epoch, 5).transactional();
    builder.push(10, None, Some(b"a\"\n\x1b\xff"));
    let data = builder.finish();
    let marker = Marker { committed: true, coordinator_epoch: 4 };
    let mut marker = Batch::marker_for(producer, epoch, marker, 11);
    marker.header.base_offset = Offset(1);
    let directory = tempdir().unwrap();
    let path = write(directory.path(), 0, &bytes(&[data.clone(), marker]));

    let (lines, outcome) = output_of(Action::Dump { source: source(&path), records: true });
    assert_eq!((lines.len(), outcome), (5, Ok(())));
    let expected = format!(
        "batch position=0 size=73 offsets=0..0 records=1 leader_epoch=-1 codec=none create_time=10 \
         crc={:#010x} producer=7 producer_epoch=1 sequences=5..5 transactional=true",
        data.header.crc
    );
    assert_eq!(lines[1], expected);
    assert_eq!(lines[2], r#"  record offset=0 timestamp=10 key=null value="a\"\n\x1b\xff""#);
    assert!(lines[3].ends_with("control=true marker=commit coordinator_epoch=4"));
    assert_eq!(output_of(Action::Dump { source: source(&path), records: false }).0.len(), 3);
}

#[test]
fn a_closed_pipe_is_no_error_and_hides_no_fault() {
    struct Closed;
    impl Write for Closed {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            Err(ErrorKind::BrokenPipe.into())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let directory = tempdir().unwrap();
    let path = write(directory.path(), 0, b"torn");
    assert!(execute(&Action::Dump { source: source(&path), records: true }, &mut Closed).is_ok());
    let outcome = execute(&Action::Verify { source: source(&path) }, &mut Closed);
    assert!(matches!(outcome, Err(LogError::Faults(1))));
}
