//! One log on a real executor, in a scratch directory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use kring_log::{
    Disk, Log, LogSettings, Manifest, Replay, ShardStorage, StorageError, StorageSettings,
    StoredLog, find_logs,
};
use kring_runtime as runtime;
use kring_wire::ids::{LeaderEpoch, Offset, PartitionId, ProducerEpoch, ProducerId, TopicId};
use kring_wire::{Batch, BatchBuilder};
use tempfile::TempDir;

use super::injector::Injector;
use crate::harness::{PATIENCE, scratch_directory};

pub const PRODUCER: ProducerId = ProducerId(7);
pub const BOOT_ID: &str = "first";
/// Few, so that files are closed and opened again all the time.
const OPEN_FILES: usize = 2;
/// Small, so that it fills up and is used again.
pub const JOURNAL_BYTES: usize = 128 << 10;

pub fn on_shard(test: impl AsyncFnOnce() + Send + 'static) {
    let shard =
        runtime::start_executor(
            "test".into(),
            Default::default(),
            move || async move { test().await },
        );
    shard.unwrap().join().expect("the test panicked on its shard").unwrap();
}

pub fn segments_of(bytes: u64) -> LogSettings {
    LogSettings { segment_bytes: bytes, ..LogSettings::default() }
}

/// One record of `size` bytes, whose sequence is its offset.
pub fn batch_at(offset: i64, epoch: i32, size: usize) -> Batch {
    let mut builder = BatchBuilder::new().producer(PRODUCER, ProducerEpoch(0), offset as i32);
    builder.push(offset, None, Some(&vec![epoch as u8 + 1; size]));
    let mut batch = builder.finish();
    (batch.header.base_offset, batch.header.leader_epoch) = (Offset(offset), LeaderEpoch(epoch));
    batch
}

pub struct Rig {
    pub log: Rc<Log>,
    pub injector: Arc<Injector>,
    pub root: TempDir,
    pub lost_data: bool,
    settings: LogSettings,
    pub disk: Disk,
    pub storage: Rc<ShardStorage>,
}

pub fn stored_in(root: &Path, index: i32) -> StoredLog {
    StoredLog::new(root, "t".into(), PartitionId { topic: TopicId(uuid::Uuid::max()), index })
}

pub fn storage_on(disk: &Disk) -> Rc<ShardStorage> {
    let settings = StorageSettings {
        max_open_files: OPEN_FILES,
        journal_bytes: JOURNAL_BYTES,
        ..Default::default()
    };
    Rc::new(ShardStorage::new(disk.clone(), settings))
}

/// As a start does, for a directory with one log.
async fn open_log(
    storage: &Rc<ShardStorage>,
    stored: StoredLog,
    was_killed: bool,
) -> Result<(Rc<Log>, bool), StorageError> {
    let mut replay = Replay::read(stored.log_directory(), was_killed)?;
    let journalled = replay.take(stored.id);
    let opened = Log::open(Rc::clone(storage), stored, journalled).await?;
    replay.finish(storage.disk(), |_| false).map(|()| opened)
}

impl Rig {
    pub fn new(settings: LogSettings) -> Self {
        let (root, injector) = (scratch_directory(), Injector::new());
        let disk = Disk::start(Default::default(), Some(injector.clone())).unwrap();
        Manifest::open(&disk, root.path(), BOOT_ID, false).unwrap();
        let storage = storage_on(&disk);
        let log = Log::create(Rc::clone(&storage), stored_in(root.path(), 0));
        log.configure(settings);
        Self { log, injector, root, lost_data: false, settings, disk, storage }
    }

    /// Opens a copy that a power cut has left.
    pub async fn open(root: TempDir, settings: LogSettings) -> Self {
        Self::open_in_boot("later", root, settings).await
    }

    /// The log may have moved to the log directory `other`.
    pub async fn open_in_boot(boot_id: &str, root: TempDir, settings: LogSettings) -> Self {
        let injector = Injector::new();
        injector.take_as_synced(root.path());
        let disk = Disk::start(Default::default(), Some(injector.clone())).unwrap();
        Manifest::open(&disk, root.path(), boot_id, false).unwrap();
        let mut stored = stored_in(root.path(), 0);
        if let other = root.path().join("other")
            && other.exists()
        {
            Manifest::open(&disk, &other, boot_id, false).unwrap();
            stored = find_logs(&disk, &[Some(root.path()), Some(&other)], |_| true)
                .await
                .unwrap()
                .remove(0)
                .stored;
        }
        let storage = storage_on(&disk);
        let (log, lost_data) = open_log(&storage, stored, boot_id == BOOT_ID).await.unwrap();
        log.configure(settings);
        log.settled().await.unwrap();
        Self { log, injector, root, lost_data, settings, disk, storage }
    }

    pub async fn after_power_cut(&self) -> Self {
        Self::open(self.injector.after_power_cut(self.root.path()), self.settings).await
    }

    /// As `kill -9`: what is written stays, and nothing more is stored.
    pub async fn kill(&self) {
        self.log.settled().await.unwrap();
        self.kill_at_once().await;
    }

    pub async fn kill_at_once(&self) {
        self.storage.stop_journals();
        self.log.fail(StorageError::Closed);
        self.log.checkpoint().await.unwrap_err();
    }

    /// What was not synced may be gone now, and the manifest knows no end.
    pub fn reboot(&self) {
        Manifest::open(&self.disk, self.root.path(), "later", false).unwrap();
    }

    pub async fn reopen(&mut self) -> Result<(), StorageError> {
        self.storage.stop_journals();
        self.storage = storage_on(&self.disk);
        (self.log, self.lost_data) =
            open_log(&self.storage, stored_in(self.root.path(), 0), true).await?;
        self.log.failure().map_or(Ok(()), Err)?;
        self.log.configure(self.settings);
        Ok(())
    }

    /// Appends `count` batches of one record without waiting for them.
    pub fn queue(&self, count: usize, epoch: i32, size: usize) {
        for _ in 0..count {
            self.log.append(batch_at(self.log.assigned_end().0, epoch, size), 0).unwrap();
        }
    }

    /// Waits until they are readable, and so may be in the journal only.
    pub async fn acknowledge(&self, count: usize, epoch: i32, size: usize) {
        self.queue(count, epoch, size);
        self.log.settled().await.unwrap();
    }

    /// Waits until they are in their segments, and in no journal.
    pub async fn append(&self, count: usize, epoch: i32, size: usize) {
        self.acknowledge(count, epoch, size).await;
        self.storage.empty_journals().await;
    }

    /// As the shard balancer does. The former shard's journal stays as it is.
    pub async fn on_another_shard(self) -> Self {
        self.log.flush_journalled();
        self.log.left_journal().await.unwrap();
        self.until(|rig| Rc::strong_count(&rig.log) == 1).await;
        let storage = storage_on(&self.disk);
        let log = Rc::into_inner(self.log).unwrap().depart().arrive(Rc::clone(&storage));
        Self { log, storage, ..self }
    }

    /// Those of the log directory, with this extension.
    pub fn journals(&self, extension: &str) -> Vec<PathBuf> {
        files_in(self.root.path(), extension)
    }

    /// The base offsets of all that can be read.
    pub async fn offsets(&self) -> Vec<i64> {
        let (mut offsets, mut next) = (Vec::new(), self.log.start());
        while let batches = self.log.read_batches(next..Offset(i64::MAX), usize::MAX).await.unwrap()
            && let Some(last) = batches.last()
        {
            next = last.header.next_offset();
            offsets.extend(batches.iter().map(|batch| batch.header.base_offset.0));
        }
        offsets
    }

    pub fn last_sequence(&self) -> Option<i32> {
        self.log.producers().get(PRODUCER).map(|producer| producer.last_sequence())
    }

    /// Gives the log's own tasks and the worker threads a moment.
    pub async fn pause(&self) {
        self.disk.run(|_| thread::sleep(Duration::from_millis(10))).await;
    }

    pub async fn until(&self, condition: impl Fn(&Self) -> bool) {
        let started = Instant::now();
        while !condition(self) {
            assert!(started.elapsed() < PATIENCE, "the condition never held");
            self.pause().await;
        }
    }

    pub async fn until_held(&self) {
        self.until(|rig| rig.injector.is_holding()).await;
    }

    /// In the order of their offsets.
    pub fn files(&self, extension: &str) -> Vec<PathBuf> {
        files_in(&self.log.stored().path, extension)
    }
}

pub fn files_in(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|it| it == extension)).collect();
    paths.sort();
    paths
}

pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut contents = fs::read(path).unwrap();
    change(&mut contents);
    fs::write(path, contents).unwrap();
}

/// By their paths from `directory`. A directory counts as an empty file.
pub fn files_under(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(directory).into_iter().flatten().map(Result::unwrap) {
        let (name, inside) = (PathBuf::from(entry.file_name()), files_under(&entry.path()));
        files.extend(inside.into_iter().map(|(path, contents)| (name.join(path), contents)));
        files.insert(name, fs::read(entry.path()).unwrap_or_default());
    }
    files
}

pub fn up_to(end: i64) -> Vec<i64> {
    (0..end).collect()
}
