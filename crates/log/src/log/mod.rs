//! One partition's log, used by the shard that owns it.
//!
//! A log has three ends. Offsets are *assigned* at once, then *written* to the page cache, and then
//! *synced*, in the shard's journal or in a segment. Readers and acknowledgements see only the
//! *readable* end: the written one, held back at any batch that `flush.messages` wants synced first.

mod damage;
mod future;
mod handover;
mod headers;
mod health;
mod journal;
mod maintenance;
mod manifest;
mod open;
mod read;
mod replace;
mod retention;
mod search;
mod segment_reader;
mod state;
mod switchover;
mod sync;
mod write;
mod writeback;

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::path::PathBuf;
use std::rc::{Rc, Weak};

pub use future::{CopyProgress, FutureLog, MoveError};
pub use handover::MovingLog;
pub(super) use journal::JournalUse;
use kring_runtime::{Event, File};
use kring_wire::Epochs;
use kring_wire::ids::{LeaderEpoch, LogEnd, Offset, PartitionId};
pub use read::{Records, Shortage};
pub(super) use replace::Replacement;
pub use retention::Retention;
pub use search::TimestampedOffset;
pub use switchover::Switchover;
use tokio::sync::Mutex;

use self::state::{Directory, Origin, State};
use super::error::During;
use super::journal::Journal;
use super::layout::{LOG, file_at};
use super::manifest::{Entry, Scrubbed};
use super::segment::SegmentId;
use super::{Producers, ShardStorage, StorageError, StoredLog};

#[derive(Clone, Copy, Debug)]
pub struct LogSettings {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub segment_index_bytes: usize,
    pub index_interval_bytes: u32,
    pub flush_messages: i64,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self {
            segment_bytes: 1 << 30,
            segment_ms: i64::MAX,
            segment_index_bytes: 10 << 20,
            index_interval_bytes: 4096,
            flush_messages: i64::MAX,
        }
    }
}

pub struct Log {
    /// Its path changes only under the maintenance lock.
    stored: RefCell<StoredLog>,
    storage: Rc<ShardStorage>,
    state: RefCell<State>,
    /// Absent until the directory is made, and where a full disk had no room for it.
    entry: RefCell<Option<Entry>>,
    /// For a log without an entry.
    scrubbed: Cell<Scrubbed>,
    journal: RefCell<Option<Rc<Journal>>>,
    this: Weak<Self>,
    /// Signals progress of the writer, the syncer and maintenance to the log's own tasks.
    changed: Event,
    /// Told when the start or the readable end moves, or the log fails.
    observer: OnceCell<Box<dyn Fn()>>,
    /// Lets one checkpoint, truncation or deletion run at a time.
    maintenance: Mutex<()>,
    /// Then so are all others, with which it shares its syncs.
    is_closing: Cell<bool>,
}

impl Log {
    fn new(
        storage: Rc<ShardStorage>,
        stored: StoredLog,
        state: State,
        entry: Option<Entry>,
    ) -> Rc<Self> {
        let log = Rc::new_cyclic(|this| Self {
            stored: RefCell::new(stored),
            storage,
            state: RefCell::new(state),
            entry: RefCell::new(entry),
            scrubbed: Cell::default(),
            journal: RefCell::default(),
            this: this.clone(),
            changed: Event::default(),
            observer: OnceCell::new(),
            maintenance: Mutex::new(()),
            is_closing: Cell::new(false),
        });
        log.enter_journal();
        log
    }

    /// For a task.
    fn shared(&self) -> Rc<Self> {
        self.this.upgrade().expect("a log that is in use is shared")
    }

    pub fn observe(&self, observer: impl Fn() + 'static) {
        assert!(self.observer.set(Box::new(observer)).is_ok(), "a log has one observer");
    }

    pub fn configure(self: &Rc<Self>, settings: LogSettings) {
        let mut state = self.state.borrow_mut();
        (state.settings, state.origin) = (settings, Origin::Assigned);
        drop(state);
        self.update_entry();
        // After `kill -9` the recovered tail is in the page cache only.
        let readable = self.readable_end();
        self.sync_if_due(readable);
        self.start_writer();
        self.progress();
    }

    pub fn id(&self) -> PartitionId {
        self.stored.borrow().id
    }

    pub fn stored(&self) -> StoredLog {
        self.stored.borrow().clone()
    }

    pub fn start(&self) -> Offset {
        self.state.borrow().contents.start
    }

    /// The offset that the next record gets.
    pub fn assigned_end(&self) -> Offset {
        self.state.borrow().contents.end
    }

    /// The same, with the last batch's epoch.
    pub fn end(&self) -> LogEnd {
        LogEnd { epoch: self.last_epoch(), offset: self.assigned_end() }
    }

    pub fn readable_end(&self) -> Offset {
        self.state.borrow().readable
    }

    pub fn synced_end(&self) -> Offset {
        self.state.borrow().synced
    }

    /// Whether `flush.messages` can hold a batch back until it is synced.
    pub fn awaits_syncs(&self) -> bool {
        self.state.borrow().settings.flush_messages < i64::MAX
    }

    pub fn high_watermark(&self) -> Offset {
        self.state.borrow().high_watermark
    }

    /// Returns whether it moved. It never passes the readable end, and only truncation lowers it.
    pub fn raise_high_watermark(&self, offset: Offset) -> bool {
        let mut state = self.state.borrow_mut();
        let raised = offset.min(state.readable);
        let moved = raised > state.high_watermark;
        if moved {
            state.high_watermark = raised;
            state.contents.producers.settle(raised);
            self.with_entry(|entry| entry.set_high_watermark(raised.max(state.committed_before)));
        }
        moved
    }

    pub fn last_stable_offset(&self) -> Offset {
        let state = self.state.borrow();
        state.contents.producers.last_stable_offset(state.high_watermark).max(state.contents.start)
    }

    pub fn producers(&self) -> Ref<'_, Producers> {
        Ref::map(self.state.borrow(), |state| &state.contents.producers)
    }

    pub fn expire_producers(&self, last_seen_before_ms: i64) {
        self.state.borrow_mut().contents.producers.expire(last_seen_before_ms);
    }

    /// The epoch of the last batch, or `LeaderEpoch::NONE`.
    pub fn last_epoch(&self) -> LeaderEpoch {
        self.epochs().last()
    }

    pub fn epochs(&self) -> Ref<'_, Epochs> {
        Ref::map(self.state.borrow(), |state| &state.contents.epochs)
    }

    pub fn size_bytes(&self) -> u64 {
        self.state.borrow().contents.segments.iter().map(|segment| segment.written).sum()
    }

    /// Why appends are refused. Reads go on, up to the readable end.
    pub fn failure(&self) -> Option<StorageError> {
        self.state.borrow().health.failure().cloned()
    }

    /// Refuses appends from now on, and fails those that are not readable yet.
    pub fn fail(&self, error: StorageError) {
        let mut state = self.state.borrow_mut();
        let written = state.written;
        state.tail.discard_after(written);
        state.health.fail(error);
        drop(state);
        self.progress();
        self.tell_journal();
    }

    /// Waits until everything that was appended is readable.
    pub async fn settled(&self) -> Result<(), StorageError> {
        self.wait_for(|state| {
            state.directory != Directory::Missing && state.readable == state.contents.end
        })
        .await
    }

    async fn wait_for(&self, condition: impl Fn(&State) -> bool) -> Result<(), StorageError> {
        let over = || {
            let state = self.state.borrow();
            state.health.failure().is_some() || condition(&state)
        };
        self.changed.until(over).await;
        self.state.borrow().health.check()
    }

    fn progress(&self) {
        self.state.borrow_mut().raise_readable_end();
        self.changed.notify();
        if let Some(observer) = self.observer.get() {
            observer();
        }
    }

    fn segment_path(&self, base: Offset) -> PathBuf {
        file_at(&self.stored.borrow().path, base, LOG)
    }

    async fn segment_file(&self, id: SegmentId, base: Offset) -> Result<File, StorageError> {
        if let Some(file) = self.storage.file(id) {
            return Ok(file);
        }
        let path = self.segment_path(base);
        let file = File::open(&path, self.disk().files())
            .await
            .during("open", &path)
            .map_err(StorageError::absence_as_damage)?;
        if self.has_segment(id, base) {
            self.storage.keep_file(id, file.clone());
        }
        Ok(file)
    }

    fn has_segment(&self, id: SegmentId, base: Offset) -> bool {
        self.state.borrow().contents.segment_at(base).id == id
    }
}
