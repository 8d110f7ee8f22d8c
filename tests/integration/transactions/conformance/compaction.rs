//! Compaction as a consumer sees it.

use crate::harness::{Batch, Client, Codec, EARLIEST, Record, Topic, eventually, now_ms, target};
use crate::transactions::producer::Producer;
use crate::transactions::reader::{committed_values, marker};

/// A topic in which every batch starts a segment, and every sealed segment is due.
struct Compacted {
    client: Client,
    topic: Topic,
    clock_ms: i64,
}

impl Compacted {
    fn new(settings: &[&str]) -> Self {
        let eager = ["cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0"];
        let client = target();
        let topic = client.new_topic(1, &[&eager, settings].concat());
        Self { client, topic, clock_ms: now_ms() - 60_000 }
    }

    /// Each entry is `key=value`, or a key alone for a tombstone.
    fn batch(&mut self, entries: &[&str]) -> Batch {
        self.clock_ms += 10;
        let record = |entry: &&str| match entry.split_once('=') {
            Some((key, _)) => Record::new(entry).keyed(key),
            None => Record::tombstone(entry),
        };
        Batch::new(entries.iter().map(record).map(|record| record.at(self.clock_ms)))
    }

    fn produce(&mut self, entries: &[&str]) {
        let batch = self.batch(entries);
        self.client.produce(&self.topic, 0, &batch);
    }

    /// Without those that only keep the segments rolling.
    fn batches(&self) -> Vec<Batch> {
        let mut batches = self.client.batches(&self.topic, 0);
        batches.retain(|batch| batch.records.first().is_none_or(|record| record.text() != "roll"));
        batches
    }

    fn offsets(&self) -> Vec<i64> {
        self.batches().iter().flat_map(|batch| &batch.records).map(|record| record.offset).collect()
    }

    /// Keeps the log growing, since Kafka passes only over a log with new records.
    #[track_caller]
    fn roll_until(&mut self, what: &str, condition: impl Fn(&Self) -> bool) {
        eventually(what, || {
            self.clock_ms = self.clock_ms.max(now_ms()) + 2;
            let record = Record::new("roll").keyed("roll").at(self.clock_ms);
            self.client.produce(&self.topic, 0, &Batch::new([record]));
            condition(self)
        });
    }
}

#[test]
fn the_latest_record_of_each_key_stays_as_it_was_in_every_codec() {
    let mut log = Compacted::new(&[]);
    let mut expected = Vec::new();
    for codec in Codec::ALL {
        let [own, shared] = [format!("{codec:?}=1"), format!("shared={codec:?}")];
        let mut batch = log.batch(&[&own, &own, &shared]).compressed(codec);
        batch.records[1].headers.push(("header".into(), None));
        let base = log.client.produce(&log.topic, 0, &batch);
        expected.push((
            base,
            base + 2,
            codec.name(),
            Record { offset: base + 1, ..batch.records.remove(1) },
        ));
    }
    log.produce(&["shared=last"]);
    log.roll_until("one record of each key is left", |log| log.offsets().len() == 7);

    let shape = |mut batch: Batch| {
        (batch.base_offset, batch.last_offset(), batch.codec.name(), batch.records.remove(0))
    };
    assert_eq!(Vec::from_iter(log.batches().into_iter().take(6).map(shape)), expected);
}

#[test]
fn a_tombstone_stays_for_its_retention_and_keeps_its_time() {
    let mut log = Compacted::new(&["delete.retention.ms=3600000"]);
    log.produce(&["a=1"]);
    log.produce(&["a"]);
    let (sent_ms, before_ms) = (log.clock_ms, now_ms());
    log.roll_until("the tombstone has a horizon", |log| log.batches()[0].has_delete_horizon);

    let [tombstone] = log.batches().try_into().unwrap();
    assert_eq!(tombstone.records, [Record { offset: 1, ..Record::tombstone("a").at(sent_ms) }]);
    assert!((before_ms - 60_000..=now_ms()).contains(&(tombstone.base_timestamp - 3_600_000)));
}

#[test]
fn a_tombstone_goes_after_its_retention_and_the_log_keeps_its_start() {
    let mut log = Compacted::new(&["delete.retention.ms=1"]);
    log.produce(&["a=1", "b=1"]);
    log.produce(&["a"]);
    log.roll_until("the key is gone", |log| log.offsets() == [1]);
    assert_eq!(log.client.offset(&log.topic, 0, EARLIEST), 0);
}

#[test]
fn a_producers_last_batch_stays_without_its_records() {
    let mut log = Compacted::new(&[]);
    let producer = Producer::start(&log.client);
    for sequence in 0..2 {
        let batch = log.batch(&["a=idempotent"]).by(producer.id, producer.epoch, sequence);
        log.client.produce(&log.topic, 0, &batch);
    }
    log.produce(&["a=last"]);
    log.roll_until("one record is left", |log| log.offsets() == [2] && log.batches().len() == 2);
    let empty = &log.batches()[0];
    assert_eq!((empty.base_offset, empty.producer_id, empty.base_sequence), (1, producer.id, 1));
}

#[test]
fn aborted_and_open_transactions_replace_nothing() {
    let mut log = Compacted::new(&[]);
    let [mut aborting, mut open] = [(); 2].map(|()| Producer::start(&log.client));
    log.produce(&["a=old", "a=plain", "b=plain"]);
    let batch = log.batch(&["a=aborted"]);
    aborting.write(&log.topic, 0, batch);
    aborting.finish(5, false);
    log.roll_until("the aborted record is gone", |log| log.offsets() == [1, 2, 4]);
    let batch = log.batch(&["b=open"]);
    open.write(&log.topic, 0, batch);
    let values = |log: &Compacted| {
        let values = committed_values(&log.client, &log.topic, 0).into_iter();
        values.filter(|value| value != "roll").collect::<Vec<_>>()
    };
    assert_eq!(values(&log), ["a=plain", "b=plain"]);

    open.finish(5, true);
    log.roll_until("the commit replaces the value", |log| values(log) == ["a=plain", "b=open"]);
}

#[test]
fn a_marker_goes_only_after_all_of_its_transaction() {
    let mut log = Compacted::new(&["delete.retention.ms=1"]);
    let mut producer = Producer::start(&log.client);
    let transactions = [("a=1", true), ("b=1", true), ("c=1", false), ("a=2", true), ("d=1", true)];
    for (entry, committed) in transactions {
        let batch = log.batch(&[entry]);
        producer.write(&log.topic, 0, batch);
        producer.finish(5, committed);
    }
    log.roll_until("three transactions are left", |log| log.offsets() == [2, 3, 6, 7, 8, 9]);
    let markers: Vec<_> = log.batches().iter().filter_map(marker).collect();
    assert_eq!(markers, [true; 3]);
    assert_eq!(committed_values(&log.client, &log.topic, 0)[..3], ["b=1", "a=2", "d=1"]);
}
