//! What the clients have sent and been told. Each piece of news is checked before it is noted.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kring_runtime::{clock, simulation};
use uuid::Uuid;

use super::checkers;
use super::checkers::share::ShareHistory;
use super::share::Terms;
use super::topics::{Layout, Partition};

/// A record's timestamp. No two records share one, so it names even a tombstone.
pub type RecordId = i64;
/// An index into [`History::transactions`].
pub type TransactionId = usize;
/// The last acknowledged commit of a group for each partition index, as an index into
/// [`History::commits`].
pub type LastCommits = BTreeMap<i32, usize>;

pub struct Record {
    pub partition: Partition,
    /// Its timestamp can be a little later, and retention counts from the earlier of the two.
    pub created_ms: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub producer_id: Option<i64>,
    pub transaction: Option<TransactionId>,
    /// Where it was last acknowledged under `acks=all`, or read.
    pub offset: Option<i64>,
}

/// What is known of a partition.
#[derive(Default)]
pub struct Log {
    /// The records that were acknowledged under `acks=all`, or read, by offset.
    pub committed: BTreeMap<i64, RecordId>,
    /// The highest start that a replica has reported.
    pub highest_start: i64,
    /// The highest offset in a DeleteRecords, answered or not.
    pub deletion_requested: i64,
    /// The highest offset in a DeleteRecords that every replica has carried out.
    pub deletion_acknowledged: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transaction {
    /// Its producer has not asked to commit it.
    Open,
    /// Its producer has asked to commit it, and either end is possible.
    InDoubt,
    Committed,
    Aborted,
}

/// A group's commit for a partition of the plain topic. The offset is the commit's own index.
pub struct Commit {
    pub group: &'static str,
    pub index: i32,
    pub transaction: Option<TransactionId>,
    /// Once it is acknowledged, the first commit that was sent after that, and so replaces it.
    pub replaced_from: Option<usize>,
}

pub struct History {
    pub layout: Layout,
    pub are_losses_excused: bool,
    pub records: BTreeMap<RecordId, Record>,
    pub acknowledged: usize,
    pub logs: BTreeMap<Partition, Log>,
    /// The topics whose deletion was asked for, answered or not.
    pub doomed_topics: BTreeSet<Uuid>,
    /// With the transactional id that each was issued for, if any.
    pub producer_ids: BTreeMap<i64, Option<&'static str>>,
    pub transactions: Vec<Transaction>,
    pub commits: Vec<Commit>,
    pub share: ShareHistory,
}

impl Log {
    pub fn end(&self) -> i64 {
        self.committed.last_key_value().map_or(0, |(offset, _)| offset + 1)
    }
}

impl History {
    pub fn new(layout: Layout, share: Option<Terms>) -> Self {
        Self {
            layout,
            are_losses_excused: false,
            records: BTreeMap::new(),
            acknowledged: 0,
            logs: BTreeMap::new(),
            doomed_topics: BTreeSet::new(),
            producer_ids: BTreeMap::new(),
            transactions: Vec::new(),
            commits: Vec::new(),
            share: ShareHistory::new(share),
        }
    }

    pub fn log(&mut self, partition: Partition) -> &mut Log {
        self.logs.entry(partition).or_default()
    }

    /// Runs a checker of something that only holds while the faults stay within the guarantees.
    pub fn check(&self, checker: impl FnOnce(&Self)) {
        if !self.are_losses_excused {
            checker(self);
        }
    }

    pub fn add_record(&mut self, record: Record) -> RecordId {
        let unused = self.records.last_key_value().map_or(0, |(id, _)| id + 1);
        let id = unused.max(clock::wall_clock().as_millis() as i64);
        self.log(record.partition);
        self.records.insert(id, record);
        id
    }

    pub fn on_acknowledged(&mut self, partition: Partition, base_offset: i64, ids: &[RecordId]) {
        simulation::trace(format_args!("acknowledged {partition} {base_offset}+{}", ids.len()));
        self.acknowledged += ids.len();
        for (offset, &id) in (base_offset..).zip(ids) {
            self.on_committed(partition, offset, id);
        }
    }

    /// The record, which was sent to this partition, is below its high watermark.
    pub fn on_committed(&mut self, partition: Partition, offset: i64, id: RecordId) {
        if self.log(partition).committed.get(&offset) == Some(&id) {
            return;
        }
        self.check(|history| {
            checkers::records::one_value_at_each_offset(history, partition, offset, id);
            checkers::records::no_duplicates(history, offset, id);
        });
        self.log(partition).committed.insert(offset, id);
        self.records.get_mut(&id).expect("the record was sent").offset = Some(offset);
    }

    /// By the fetch with this number.
    pub fn on_share_delivery(
        &mut self,
        partition: Partition,
        offset: i64,
        count: usize,
        fetch: usize,
    ) {
        self.check(|history| history.share.confirmed_records_stay_done(partition, offset, fetch));
        self.share.on_delivery(partition, offset, count);
    }

    pub fn on_log_start(&mut self, partition: Partition, start: i64) {
        if start > self.log(partition).highest_start {
            self.check(|it| checkers::survival::only_expired_records_go(it, partition, start));
            self.log(partition).highest_start = start;
        }
    }

    pub fn on_producer_id(&mut self, id: i64, transactional_id: Option<&'static str>) {
        checkers::transactions::producer_ids_are_unique(self, id, transactional_id);
        self.producer_ids.insert(id, transactional_id);
    }

    pub fn begin_transaction(&mut self) -> TransactionId {
        self.transactions.push(Transaction::Open);
        self.transactions.len() - 1
    }

    /// An answer to its producer, or a read of one of its records or offsets, shows how it ended.
    pub fn on_transaction_end(&mut self, id: TransactionId, end: Transaction, witness: &str) {
        self.check(|history| {
            checkers::transactions::no_aborted_read(history, id, end, witness);
            checkers::transactions::atomicity(history, id, end, witness);
        });
        self.transactions[id] = end;
    }

    pub fn add_commit(
        &mut self,
        group: &'static str,
        index: i32,
        transaction: Option<TransactionId>,
    ) -> usize {
        self.commits.push(Commit { group, index, transaction, replaced_from: None });
        self.commits.len() - 1
    }

    pub fn on_commit_acknowledged(&mut self, offset: usize) {
        let Commit { group, index, .. } = self.commits[offset];
        simulation::trace(format_args!("group {group} committed {offset} for {index}"));
        self.commits[offset].replaced_from = Some(self.commits.len());
    }

    pub fn last_commits(&self, group: &str) -> LastCommits {
        let commits = self.commits.iter().enumerate();
        let acknowledged =
            commits.filter(|(_, it)| it.group == group && it.replaced_from.is_some());
        acknowledged.map(|(offset, commit)| (commit.index, offset)).collect()
    }
}
