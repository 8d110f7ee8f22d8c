//! Seeded, interleaved transactions, and a model of what a reader may see of them.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::producer::Producer;
use super::reader::committed_records;
use crate::harness::{Batch, Client, Codec, EARLIEST, Record, Topic, eventually_ok};

pub const PARTITIONS: i32 = 3;
const PRODUCERS: usize = 4;
const KEYS: u8 = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Open { writer: usize },
    Committed,
    Aborted,
}

struct Writer {
    producer: Producer,
    /// Whether it speaks the protocol with an epoch per transaction.
    is_new: bool,
    sequences: BTreeMap<i32, i32>,
    is_open: bool,
}

pub struct Workload {
    client: Client,
    pub topic: Topic,
    rng: Rng,
    writers: Vec<Writer>,
    /// Every acknowledged record, by partition.
    written: BTreeMap<i32, Vec<(Record, Fate)>>,
}

impl Workload {
    pub fn new(client: Client, topic: Topic, seed: u64) -> Self {
        let writer = |index| Writer {
            producer: Producer::start(&client),
            is_new: index % 2 == 0,
            sequences: BTreeMap::new(),
            is_open: false,
        };
        let writers = (0..PRODUCERS).map(writer).collect();
        Self { client, topic, rng: Rng::with_seed(seed), writers, written: BTreeMap::new() }
    }

    /// Leaves some transactions open.
    pub fn run(&mut self, steps: usize) {
        for _ in 0..steps {
            let (writer, choice) = (self.rng.usize(..PRODUCERS), self.rng.u8(..10));
            match choice {
                0..2 => self.end(writer, true),
                2 => self.end(writer, false),
                _ => self.write(writer),
            }
        }
        self.write(0);
    }

    pub fn commit_all(&mut self) {
        (0..PRODUCERS).for_each(|writer| self.end(writer, true));
    }

    fn write(&mut self, index: usize) {
        let (partition, writer) = (self.rng.i32(0..PARTITIONS), &mut self.writers[index]);
        let codec = Codec::ALL[self.rng.usize(..Codec::ALL.len())];
        let record = |_| Record::new(self.rng.u64(..).to_string()).keyed([self.rng.u8(..KEYS)]);
        let batch = Batch::new((0..3).map(record)).compressed(codec);
        if !writer.is_new {
            writer.producer.add(&self.topic, partition).unwrap();
        }
        let sequence = writer.sequences.entry(partition).or_default();
        let version = if writer.is_new { 12 } else { 11 };
        let base =
            writer.producer.produce(version, (&self.topic, partition), *sequence, batch.clone());
        *sequence += batch.record_count;
        writer.is_open = true;
        let place = |record: Record| Record { offset: base.unwrap() + record.offset, ..record };
        let open =
            batch.records.into_iter().map(|record| (place(record), Fate::Open { writer: index }));
        self.written.entry(partition).or_default().extend(open);
    }

    fn end(&mut self, index: usize, committed: bool) {
        let writer = &mut self.writers[index];
        if !std::mem::take(&mut writer.is_open) {
            return;
        }
        writer.producer.end(if writer.is_new { 5 } else { 4 }, committed).unwrap();
        if writer.is_new {
            writer.sequences.clear();
        }
        let records = self.written.values_mut().flatten();
        for (_, fate) in records.filter(|(_, fate)| *fate == Fate::Open { writer: index }) {
            *fate = if committed { Fate::Committed } else { Fate::Aborted };
        }
    }

    /// The committed records before the first open transaction.
    fn readable(&self, partition: i32) -> Vec<&Record> {
        let written = self.written.get(&partition).into_iter().flatten();
        let stable = written.take_while(|(_, fate)| !matches!(fate, Fate::Open { .. }));
        stable.filter(|(_, fate)| *fate == Fate::Committed).map(|(record, _)| record).collect()
    }

    /// Waits until a reader sees all that it must, and returns how many records it then misses
    /// because they are `compacted`, or below the log's start. Seeing too much fails at once.
    #[track_caller]
    pub fn check(&self, compacted: bool) -> usize {
        let check = |partition| {
            let readable = self.readable(partition);
            eventually_ok("every committed record is read", || {
                let seen = committed_records(&self.client, &self.topic, partition);
                let start = self.client.offset(&self.topic, partition, EARLIEST);
                let wrong = seen.iter().find(|record| !readable.contains(record));
                assert_eq!(wrong, None, "partition {partition} shows an aborted or open record");
                assert!(seen.is_sorted_by(|one, next| one.offset < next.offset));
                let may_be_gone = |record: &Record| {
                    let replaces =
                        |later: &&Record| later.key == record.key && later.offset > record.offset;
                    record.offset < start || (compacted && readable.iter().any(replaces))
                };
                let missing =
                    readable.iter().find(|record| !seen.contains(record) && !may_be_gone(record));
                missing.map_or(Ok(readable.len() - seen.len()), Err)
            })
        };
        (0..PARTITIONS).map(check).sum()
    }
}
