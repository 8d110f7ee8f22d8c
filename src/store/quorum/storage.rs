//! A voter's log and vote: in memory, and written behind to its file in order.

use std::cell::{Cell, RefCell};
use std::fmt::Debug;
use std::io::{self, ErrorKind};
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kring_runtime::control::{run_blocking, sleep};
use kring_runtime::fs;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogState, RaftLogReader};
use tokio::sync::{Notify, oneshot};
use tracing::warn;
use uuid::Uuid;

use super::file::FrameFile;
use super::machine::{Machine, Observer};
use super::raft::{Entry, Handle, LogId, Snapshot, Types, Vote};
use super::records::{self, Contents, Record};
use crate::store::StoreError;

pub const FILE_NAME: &str = "metadata.quorum";
/// One message to a follower has entries until they pass this.
const APPEND_BYTES: usize = 4 << 20;
/// Roughly what an entry takes beside its command.
const ENTRY_BYTES: usize = 64;
const RETRY_DELAY: Duration = Duration::from_millis(500);

pub struct Storage {
    pub path: PathBuf,
    pub contents: RefCell<Contents>,
    pub machine: Machine,
    purged: Cell<Option<LogId>>,
    pub bytes_since_snapshot: Cell<usize>,
    queue: RefCell<Queue>,
    queued: Notify,
}

/// What the next frame holds, and who waits for it.
#[derive(Default)]
struct Queue {
    records: Vec<Record>,
    waiters: Vec<Box<dyn FnOnce()>>,
    wants_new_file: bool,
}

impl Storage {
    /// Makes an empty store if the directory has none. Give the file to [`Self::write_behind`].
    pub fn open(
        directory: &Path,
        observer: Option<Observer>,
    ) -> Result<(Self, FrameFile), StoreError> {
        let path = directory.join(FILE_NAME);
        let (contents, file) = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let contents = Contents { store: Uuid::new_v4(), ..Contents::default() };
                let file = FrameFile::create(&path, &records::encode(&contents.records()));
                (contents, file)
            }
            Err(source) => return Err(StoreError::File { path, source }),
            Ok(bytes) => {
                let (contents, end) = Contents::read(&path, &bytes)?;
                (contents, FrameFile::open(&path, end))
            }
        };
        let file = file.map_err(|source| StoreError::File { path: path.clone(), source })?;
        let storage = Self {
            path,
            machine: Machine::new(contents.snapshot.as_ref(), observer),
            purged: Cell::new(contents.snapshot_end()),
            bytes_since_snapshot: Cell::new(contents.entries.values().map(bytes_of).sum()),
            contents: RefCell::new(contents),
            queue: RefCell::default(),
            queued: Notify::new(),
        };
        Ok((storage, file))
    }

    pub fn last_log_id(&self) -> Option<LogId> {
        let last = self.contents.borrow().entries.last_key_value().map(|(_, it)| it.log_id);
        last.or(self.purged.get())
    }

    /// Makes a store that is not in use the first of a new quorum.
    pub async fn found(&self, snapshot: Snapshot, vote: Vote) -> io::Result<()> {
        self.purged.set(snapshot.meta.last_log_id);
        self.contents.borrow_mut().vote = Some(vote);
        self.queue.borrow_mut().records.push(vote.into());
        self.install(snapshot).await
    }

    /// The state changes only once the snapshot is durable, so that nobody is told of it before.
    pub async fn install(&self, snapshot: Snapshot) -> io::Result<()> {
        let record = Record::from(&snapshot);
        self.compact(snapshot.clone());
        self.store(record).await?;
        self.machine.restore(&snapshot);
        Ok(())
    }

    /// The file still holds all that the snapshot does, so nothing waits for the new one.
    pub fn compact(&self, snapshot: Snapshot) {
        let mut contents = self.contents.borrow_mut();
        if snapshot.meta.last_log_id > contents.snapshot_end() {
            contents.snapshot = Some(snapshot);
        }
        let rest = contents.entries.range(contents.first_index()..);
        self.bytes_since_snapshot.set(rest.map(|(_, entry)| bytes_of(entry)).sum());
        self.queue.borrow_mut().wants_new_file = true;
        self.queued.notify_one();
    }

    async fn store(&self, record: Record) -> io::Result<()> {
        let (sender, stored) = oneshot::channel();
        self.enqueue([record], move || _ = sender.send(()));
        stored.await.map_err(io::Error::other)
    }

    fn enqueue(&self, records: impl IntoIterator<Item = Record>, then: impl FnOnce() + 'static) {
        let mut queue = self.queue.borrow_mut();
        queue.records.extend(records);
        queue.waiters.push(Box::new(then));
        self.queued.notify_one();
    }

    /// Ends only when the disk fails. On one that is full, it waits for room.
    pub async fn write_behind(&self, mut file: FrameFile) -> StoreError {
        loop {
            self.queued.notified().await;
            let Queue { records, waiters, wants_new_file } = self.queue.take();
            let mut write = Write {
                path: self.path.clone(),
                whole: wants_new_file.then(|| self.contents.borrow().records()),
                records,
            };
            for attempt in 0.. {
                let outcome;
                (outcome, write, file) = run_blocking(|| (write.to(&mut file), write, file)).await;
                match outcome {
                    Ok(()) => break,
                    Err(error) if is_out_of_room(&error) && attempt > 0 => {}
                    Err(error) if is_out_of_room(&error) => {
                        warn!("the quorum's disk is full; this voter waits until there is room");
                    }
                    Err(source) => return StoreError::File { path: self.path.clone(), source },
                }
                sleep(RETRY_DELAY).await;
            }
            waiters.into_iter().for_each(|waiter| waiter());
        }
    }
}

struct Write {
    path: PathBuf,
    /// All contents, with those of `records`.
    whole: Option<Vec<Record>>,
    records: Vec<Record>,
}

impl Write {
    fn to(&mut self, file: &mut FrameFile) -> io::Result<()> {
        match self.whole.take().map(|it| FrameFile::create(&self.path, &records::encode(&it))) {
            Some(Ok(new)) => *file = new,
            Some(Err(error)) if !is_out_of_room(&error) => return Err(error),
            _ if self.records.is_empty() => {}
            _ => file.append(&records::encode(&self.records))?,
        }
        Ok(())
    }
}

fn is_out_of_room(error: &io::Error) -> bool {
    let is_descriptors = |it| [rustix::io::Errno::MFILE, rustix::io::Errno::NFILE].contains(&it);
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
        || rustix::io::Errno::from_io_error(error).is_some_and(is_descriptors)
}

fn bytes_of(entry: &Entry) -> usize {
    ENTRY_BYTES
        + if let EntryPayload::Normal(payload) = &entry.payload { payload.bytes() } else { 0 }
}

impl RaftLogReader<Types> for Handle {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        Ok(self.0.contents.borrow().entries.range(range).map(|(_, entry)| entry.clone()).collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let (contents, mut taken) = (self.0.contents.borrow(), 0);
        let entries = contents.entries.range(start..end).map(|(_, entry)| entry);
        let fits = |entry: &&Entry| {
            taken += bytes_of(entry);
            taken - bytes_of(entry) < APPEND_BYTES
        };
        Ok(entries.take_while(fits).cloned().collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.contents.borrow().vote)
    }
}

impl RaftLogStorage<Types> for Handle {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(LogState { last_purged_log_id: self.0.purged.get(), last_log_id: self.0.last_log_id() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.0.contents.borrow_mut().vote = Some(*vote);
        self.0.store((*vote).into()).await
    }

    async fn append<I: IntoIterator<Item = Entry>>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        let (mut contents, mut records) = (self.0.contents.borrow_mut(), Vec::new());
        for entry in entries {
            self.0.bytes_since_snapshot.update(|bytes| bytes + bytes_of(&entry));
            records.push(Record::from(&entry));
            contents.entries.insert(entry.log_id.index, entry);
        }
        self.0.enqueue(records, || flushed.io_completed(Ok(())));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.map_or(0, |last| last.index + 1);
        self.0.contents.borrow_mut().entries.split_off(&from);
        self.0.store(Record::Truncate { from }).await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let entries = &mut self.0.contents.borrow_mut().entries;
        *entries = entries.split_off(&(last.index + 1));
        self.0.purged.set(Some(last));
        Ok(())
    }
}
