//! Both sides of one partition: what was acknowledged, and what each subscription has read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};

use crate::clock::Nanos;
use crate::measure::ledger::Ledger;
use crate::measure::ranges::Ranges;

/// Its locks are taken once a batch, and seldom by two threads.
pub struct Account {
    written: Mutex<Written>,
    ledgers: Vec<Mutex<Ledger>>,
    outrun: AtomicBool,
}

#[derive(Default)]
pub struct Written {
    /// The acknowledged sequences, by producer.
    pub acked: Vec<Ranges>,
    /// Those of transactions that were meant to commit and had to be aborted, by producer.
    pub aborted: BTreeMap<usize, Ranges>,
    /// The offset after the highest one acknowledged. It stays 0 under `acks=0`.
    pub end_offset: i64,
    /// The offset after the first record of the last batch that was aborted.
    pub aborted_offset: i64,
    /// The highest log start offset in an acknowledgement.
    pub start_offset: i64,
    pub bytes: u64,
    pub last_due: Nanos,
}

impl Written {
    /// `base_offset` is negative when the broker did not say.
    pub fn add(&mut self, producer: usize, sequences: Range<u64>, base_offset: i64, due: Nanos) {
        if base_offset >= 0 {
            self.end_offset = self
                .end_offset
                .max(base_offset.saturating_add((sequences.end - sequences.start) as i64));
        }
        self.acked[producer].insert(sequences, due);
        self.last_due = self.last_due.max(due);
    }
}

impl Account {
    pub fn new(producers: usize, subscriptions: usize) -> Self {
        Self {
            written: Written { acked: vec![Ranges::default(); producers], ..Written::default() }
                .into(),
            ledgers: (0..subscriptions).map(|_| Ledger::new(producers).into()).collect(),
            outrun: false.into(),
        }
    }

    pub fn written(&self) -> MutexGuard<'_, Written> {
        lock(&self.written)
    }

    pub fn ledger(&self, subscription: usize) -> MutexGuard<'_, Ledger> {
        lock(&self.ledgers[subscription])
    }

    pub fn ledgers(&self) -> impl Iterator<Item = MutexGuard<'_, Ledger>> {
        self.ledgers.iter().map(lock)
    }

    /// Notes that the start of the log has passed a consumer.
    pub fn set_outrun(&self) {
        self.outrun.store(true, Ordering::Relaxed);
    }

    pub fn was_outrun(&self) -> bool {
        self.outrun.load(Ordering::Relaxed)
    }

    /// Whether every subscription has read all that was acknowledged.
    pub fn is_delivered(&self) -> bool {
        let written = self.written();
        self.ledgers().all(|ledger| ledger.missing(&written.acked).is_empty())
    }

    /// Whether every subscription has read all that was acknowledged, or has passed where it was.
    /// It must also pass what was aborted, which a wrong broker would deliver.
    pub fn is_read(&self) -> bool {
        let written = self.written();
        let passed =
            |ledger: &Ledger| written.end_offset > 0 && ledger.next_offset() >= written.end_offset;
        self.ledgers().all(|ledger| {
            ledger.next_offset() >= written.aborted_offset
                && (passed(&ledger) || ledger.missing(&written.acked).is_empty())
        })
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a worker has panicked")
}
