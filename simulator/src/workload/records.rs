//! Makes up records, notes them in the history, and packs them into batches.

use bytes::Bytes;
use kring_runtime::clock;
use kring_wire::ids::{ProducerEpoch, ProducerId};
use kring_wire::{BatchBuilder, Codec};

use super::history::{History, Record, RecordId, TransactionId};
use super::one_in;
use super::topics::{Layout, Partition, Topic};

/// Few, so that compaction always finds work.
const KEYS: u8 = 12;

#[derive(Clone, Copy)]
pub struct Identity {
    pub id: i64,
    pub epoch: i16,
}

/// Who writes a batch. The default is a producer without idempotence.
#[derive(Clone, Copy, Default)]
pub struct Author {
    pub identity: Option<Identity>,
    pub sequence: i32,
    pub transaction: Option<TransactionId>,
}

/// Is sent again byte for byte, so that a broker can tell that it has it.
pub struct Batch {
    pub partition: Partition,
    pub records: Vec<RecordId>,
    pub bytes: Bytes,
}

impl Identity {
    pub const NONE: Self = Self { id: -1, epoch: -1 };
}

impl Batch {
    pub fn random(history: &mut History, partition: Partition, author: Author) -> Self {
        let mut builder = author.builder();
        let records = (0..fastrand::usize(1..=5)).map(|_| {
            let id = history.add_record(author.random_record(partition, history.layout));
            let Record { key, value, .. } = &history.records[&id];
            builder.push(id, key.as_deref(), value.as_deref());
            id
        });
        Self { partition, records: records.collect(), bytes: builder.finish().to_bytes() }
    }
}

impl Author {
    fn builder(self) -> BatchBuilder {
        let mut builder = BatchBuilder::new();
        if let Some(Identity { id, epoch }) = self.identity {
            builder = builder.producer(ProducerId(id), ProducerEpoch(epoch), self.sequence);
        }
        if self.transaction.is_some() {
            builder = builder.transactional();
        }
        if one_in(12) {
            builder = builder.codec(Codec::ALL[fastrand::usize(1..Codec::ALL.len())]);
        }
        builder
    }

    fn random_record(self, partition: Partition, layout: Layout) -> Record {
        let is_compacted = partition.topic == Topic::Compacted;
        // A tombstone at an unknown offset could explain the loss of any value of its key, so only
        // producers that insist on an answer send them.
        let is_tombstone = is_compacted && self.identity.is_some() && one_in(5);
        let is_large = layout.has_large_records && partition.topic == Topic::Plain && one_in(30);
        let mut value = vec![0; fastrand::usize(if is_large { 10_000..50_000 } else { 0..60 })];
        fastrand::fill(&mut value);
        Record {
            partition,
            created_ms: clock::wall_clock().as_millis() as i64,
            key: is_compacted.then(|| vec![b'a' + fastrand::u8(..KEYS)].into()),
            value: (!is_tombstone).then(|| value.into()),
            producer_id: self.identity.map(|identity| identity.id),
            transaction: self.transaction,
            offset: None,
        }
    }
}
