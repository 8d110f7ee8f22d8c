//! A log, beside a list of all that was ever written to it.

use std::collections::{BTreeMap, BTreeSet};

use kring_log::{CompactionPolicy, Log, LogSettings, compact};
use kring_wire::ids::{LeaderEpoch, Offset, ProducerEpoch, ProducerId};
use kring_wire::{Batch, BatchBuilder, Codec, Marker};

use crate::storage::rig::{Rig, segments_of};

pub const RETENTION_MS: i64 = 1000;
pub const POLICY: CompactionPolicy = CompactionPolicy {
    delete_retention_ms: RETENTION_MS,
    min_lag_ms: 0,
    max_lag_ms: i64::MAX,
    min_dirty_ratio: 0.0,
    retention_ms: None,
    keeps_deletions: false,
    key_table_bytes: 1 << 20,
    inflate_limit: 1 << 20,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub offset: Offset,
    timestamp: i64,
    key: u8,
    value: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Open(ProducerId),
    Committed,
    Aborted,
}

#[derive(Clone, Default)]
pub struct Model {
    pub now_ms: i64,
    /// Each with the time of the first pass after it was written.
    records: Vec<(Record, Fate, Option<i64>)>,
    next_sequences: BTreeMap<ProducerId, i32>,
}

pub struct Subject {
    pub rig: Rig,
    pub model: Model,
    pub settings: LogSettings,
    /// How far the producers' clocks are ahead of the broker's.
    pub clock_skew_ms: i64,
    pub epoch: LeaderEpoch,
}

impl Subject {
    pub fn new(segment_bytes: u64) -> Self {
        let settings = LogSettings { index_interval_bytes: 100, ..segments_of(segment_bytes) };
        Self {
            rig: Rig::new(settings),
            model: Model { now_ms: 5000, ..Model::default() },
            settings,
            clock_skew_ms: 0,
            epoch: LeaderEpoch(0),
        }
    }

    /// An entry is a key, and whether it gets a value or a tombstone. A producer writes in its
    /// open transaction.
    pub fn write(&mut self, producer: Option<ProducerId>, entries: &[(u8, bool)], codec: Codec) {
        let mut builder = BatchBuilder::new().codec(codec);
        if let Some(id) = producer {
            let sequence = self.model.next_sequences.entry(id).or_default();
            builder = builder.producer(id, ProducerEpoch(0), *sequence).transactional();
            *sequence += entries.len() as i32;
        }
        for (place, &(key, has_value)) in (0..).zip(entries) {
            let (offset, timestamp) = (
                self.rig.log.assigned_end() + place,
                self.model.now_ms + self.clock_skew_ms - place,
            );
            let value = has_value.then(|| offset.to_string().into_bytes());
            builder.push(timestamp, Some(&[key]), value.as_deref());
            let fate = producer.map_or(Fate::Committed, Fate::Open);
            self.model.records.push((Record { offset, timestamp, key, value }, fate, None));
        }
        self.append(builder.finish());
    }

    /// One batch for each key.
    pub fn put(&mut self, keys: impl IntoIterator<Item = u8>) {
        keys.into_iter().for_each(|key| self.write(None, &[(key, true)], Codec::None));
    }

    pub fn end(&mut self, producer: ProducerId, committed: bool) {
        let open = self.model.records.iter_mut().filter(|it| it.1 == Fate::Open(producer));
        open.for_each(|it| it.1 = if committed { Fate::Committed } else { Fate::Aborted });
        let marker = Marker { committed, coordinator_epoch: 0 };
        self.append(Batch::marker_for(producer, ProducerEpoch(0), marker, self.model.now_ms));
    }

    fn append(&self, mut batch: Batch) {
        (batch.header.base_offset, batch.header.leader_epoch) =
            (self.rig.log.assigned_end(), self.epoch);
        self.rig.log.append(batch, self.model.now_ms).unwrap();
    }

    pub async fn commit(&self) {
        self.rig.log.settled().await.unwrap();
        self.rig.log.raise_high_watermark(self.rig.log.assigned_end());
    }

    /// Tells the model that a pass is about to run.
    pub async fn prepare_pass(&mut self) {
        self.commit().await;
        for (_, _, first_pass_ms) in &mut self.model.records {
            first_pass_ms.get_or_insert(self.model.now_ms);
        }
    }

    pub async fn compact(&mut self, policy: CompactionPolicy) {
        self.prepare_pass().await;
        compact(&self.rig.log, policy, self.model.now_ms).await.unwrap();
    }

    pub async fn is_due(&self, policy: CompactionPolicy) -> bool {
        self.commit().await;
        self.rig.log.compaction_urgency(&policy, self.model.now_ms).is_some()
    }

    /// Checks that the log says what the model says, and returns what a reader sees.
    pub async fn check(&self) -> Vec<Record> {
        self.commit().await;
        let seen = read_committed(&self.rig.log, usize::MAX).await;
        assert_eq!(seen, read_committed(&self.rig.log, 1).await);
        self.model.check(&seen, self.rig.log.start());
        seen
    }

    pub async fn offsets(&self) -> Vec<i64> {
        self.check().await.iter().map(|record| record.offset.0).collect()
    }

    /// A new replica knows nothing but the batches that are left.
    pub async fn check_new_replica(&self) {
        let (leader, replica) = (&self.rig.log, Rig::new(segments_of(1 << 20)));
        replica.log.restart_at(leader.start()).await.unwrap();
        for batch in batches(leader).await {
            replica.log.append(batch, 0).unwrap();
        }
        replica.log.settled().await.unwrap();
        replica.log.raise_high_watermark(leader.high_watermark());
        assert_eq!(replica.log.assigned_end(), leader.assigned_end());
        let starts = |log: &Log| log.epochs().end_of(LeaderEpoch(0), log.assigned_end()).1;
        assert_eq!(starts(&replica.log), starts(leader), "where the first epoch ends");
        assert_eq!(read_committed(&replica.log, 1).await, read_committed(leader, 1).await);
        for (id, producer) in leader.producers().iter().filter(|(_, it)| it.last_offset().is_some())
        {
            let copied = replica.log.producers().get(id).map(|copied| copied.last_sequence());
            assert_eq!(copied, Some(producer.last_sequence()));
        }
    }
}

impl Model {
    fn check(&self, seen: &[Record], start: Offset) {
        let stable = self.records.iter().take_while(|it| !matches!(it.1, Fate::Open(_)));
        let readable = stable.filter(|it| it.1 == Fate::Committed && it.0.offset >= start);
        let mut in_order = readable.clone();
        for record in seen {
            assert!(in_order.any(|it| it.0 == *record), "{record:?} must not be seen");
        }
        let last_seen: BTreeMap<_, _> = seen.iter().map(|record| (record.key, record)).collect();
        let latest: BTreeMap<_, _> = readable.map(|it| (it.0.key, it)).collect();
        for (record, _, first_pass_ms) in latest.into_values() {
            let has_expired = first_pass_ms.is_some_and(|ms| ms + RETENTION_MS <= self.now_ms);
            match last_seen.get(&record.key) {
                None => assert!(record.value.is_none() && has_expired, "{record:?} is lost"),
                Some(&last) => assert_eq!(last, record),
            }
        }
    }

    pub fn live_keys(&self) -> usize {
        let committed = self.records.iter().filter(|it| it.1 == Fate::Committed);
        let latest: BTreeMap<_, _> = committed.map(|it| (it.0.key, &it.0.value)).collect();
        latest.into_values().flatten().count()
    }

    pub fn forget_from(&mut self, offset: Offset) {
        self.records.retain(|it| it.0.offset < offset);
    }
}

pub async fn batches(log: &Log) -> Vec<Batch> {
    let mut all = Vec::<Batch>::new();
    loop {
        let next = all.last().map_or(log.start(), |batch| batch.header.next_offset());
        match log.read_batches(next..log.readable_end(), usize::MAX).await.unwrap() {
            more if more.is_empty() => return all,
            more => all.extend(more),
        }
    }
}

/// By the rules of Kafka's consumer, which learns of aborted transactions anew in each fetch.
async fn read_committed(log: &Log, max_bytes: usize) -> Vec<Record> {
    let (mut next, mut seen) = (log.start(), Vec::new());
    while let fetched = log.read_batches(next..log.last_stable_offset(), max_bytes).await.unwrap()
        && let Some(until) = fetched.last().map(|batch| batch.header.next_offset())
    {
        let mut to_come = log.producers().aborted_within(next, until);
        let mut aborting = BTreeSet::new();
        for batch in fetched {
            let begun = to_come.extract_if(.., |it| it.first <= batch.header.last_offset());
            aborting.extend(begun.map(|it| it.producer));
            if batch.marker().is_some_and(|marker| !marker.committed) {
                aborting.remove(&batch.header.producer_id);
            }
            if !batch.header.is_control() && !aborting.contains(&batch.header.producer_id) {
                seen.extend(records_of(&batch).into_iter().filter(|record| record.offset >= next));
            }
        }
        next = until;
    }
    seen
}

fn records_of(batch: &Batch) -> Vec<Record> {
    let records = batch.records(POLICY.inflate_limit).unwrap();
    let copy = records.iter().map(Result::unwrap).map(|view| Record {
        offset: view.offset,
        timestamp: view.timestamp,
        key: view.key.unwrap()[0],
        value: view.value.map(Vec::from),
    });
    copy.collect()
}
