//! The file layer: every write and sync of the storage engine passes through it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::{Buf, Bytes};
use kring_runtime::fs::{self, OpenOptions};
use kring_runtime::{DescriptorBudget, File, Pool};

use super::error::{During, StorageError};
use super::group_sync::GroupSync;
use super::layout::{TEMPORARY, discarded_name, remove_in_place};
use super::manifest::Manifest;

/// A burst of many threads must not crowd out a shard.
const CREATOR_NICENESS: i32 = 19;
const SWEEPER_NICENESS: i32 = 10;

#[derive(Clone, Copy, Debug)]
pub struct DiskSettings {
    /// The most for blocking calls, and as many for making and deleting logs.
    pub threads: usize,
    /// The most that the shards have open together.
    pub files: usize,
    /// How many of those may be kept open by replies.
    pub reply_files: usize,
}

impl Default for DiskSettings {
    fn default() -> Self {
        Self { threads: 8, files: 512, reply_files: 64 }
    }
}

/// Lets a test fail, shorten or hold up I/O. The methods run on a worker thread, and may block.
pub trait Faults: Send + Sync {
    /// Returns how many of the bytes this attempt may write.
    fn before_write(&self, path: &Path, length: usize) -> io::Result<usize>;
    /// `path` is a file or a directory.
    fn before_sync(&self, path: &Path) -> io::Result<()>;
    /// `path` is about to be renamed, shortened or deleted.
    fn before_change(&self, path: &Path) -> io::Result<()>;
}

/// Of the threads that do a job. Jobs of one priority start in order.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Priority {
    Normal,
    Background,
}

#[derive(Clone)]
pub struct Disk(Arc<Shared>);

struct Shared {
    workers: Pool,
    creators: Pool,
    sweeper: Pool,
    files: DescriptorBudget,
    reply_files: DescriptorBudget,
    faults: Option<Arc<dyn Faults>>,
    manifests: Mutex<Vec<Arc<Manifest>>>,
    group_syncs: Mutex<Vec<Arc<GroupSync>>>,
    /// The log directories whose format has no journal.
    outdated: Mutex<Vec<PathBuf>>,
}

/// What a shard calls.
impl Disk {
    pub fn start(settings: DiskSettings, faults: Option<Arc<dyn Faults>>) -> io::Result<Self> {
        Ok(Self(Arc::new(Shared {
            workers: Pool::start("disk", settings.threads, 0)?,
            creators: Pool::start("creator", settings.threads, CREATOR_NICENESS)?,
            sweeper: Pool::start("sweeper", settings.threads.div_ceil(8), SWEEPER_NICENESS)?,
            files: DescriptorBudget::new(settings.files),
            reply_files: DescriptorBudget::new(settings.reply_files),
            faults,
            manifests: Mutex::default(),
            group_syncs: Mutex::default(),
            outdated: Mutex::default(),
        })))
    }

    pub(super) fn files(&self) -> &DescriptorBudget {
        &self.0.files
    }

    pub fn reply_files(&self) -> &DescriptorBudget {
        &self.0.reply_files
    }

    /// Runs `job`, which may make blocking calls, on a worker thread.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce(&Self) -> T + Send + 'static) -> T {
        let disk = self.clone();
        self.0.workers.run(move || job(&disk)).await
    }

    /// Like [`Self::run`], for making and deleting logs, which a reassignment does by the hundred.
    pub(super) async fn run_in_background<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let disk = self.clone();
        self.0.creators.run(move || job(&disk)).await
    }

    /// Syncs files and directories that are in `log_directory`, perhaps together with many others.
    pub(super) async fn sync_together(
        &self,
        log_directory: &Path,
        paths: Vec<PathBuf>,
        priority: Priority,
    ) -> Result<(), StorageError> {
        let pool =
            if priority == Priority::Background { &self.0.creators } else { &self.0.workers };
        let disk = self.clone();
        let Some(group) = self.group_sync_in(log_directory) else {
            return pool.run(move || paths.iter().try_for_each(|path| disk.sync(path))).await;
        };
        let outcome = group.request(paths);
        drop(pool.run(move || group.serve(&disk)));
        outcome.await.expect("every request is served")
    }

    fn group_sync_in(&self, log_directory: &Path) -> Option<Arc<GroupSync>> {
        let groups = self.0.group_syncs.lock().unwrap_or_else(PoisonError::into_inner);
        groups.iter().find(|group| group.is_in(log_directory)).cloned()
    }

    /// Removes a directory in the background, on a thread that nothing else waits for.
    pub(super) fn discard(&self, directory: PathBuf) {
        drop(self.0.sweeper.run(move || {
            if let Err(error) = fs::remove_dir_all(&directory)
                && error.kind() != io::ErrorKind::NotFound
            {
                tracing::warn!(?directory, "cannot remove a deleted log: {error}");
            }
        }));
    }

    /// Takes from `buffers` what it has written.
    pub(super) async fn write_all(
        &self,
        file: &File,
        path: impl Fn() -> PathBuf,
        mut position: u64,
        buffers: &mut Vec<Bytes>,
    ) -> Result<(), StorageError> {
        while !buffers.is_empty() {
            let result = match &self.0.faults {
                None => file.write_at(position, buffers).await,
                Some(_) => Box::pin(self.write_faultily(file, path(), position, buffers)).await,
            };
            let written = match result {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()).during("write", &path()),
                Ok(written) => written,
                Err(error) => return Err(error).during("write", &path()),
            };
            position += written as u64;
            discard_front(buffers, written);
        }
        Ok(())
    }

    async fn write_faultily(
        &self,
        file: &File,
        path: PathBuf,
        position: u64,
        buffers: &[Bytes],
    ) -> io::Result<usize> {
        let all = Bytes::from(buffers.concat());
        let allowed =
            move |disk: &Self| disk.before_write(&path, all.len()).map(|n| all.slice(..n));
        file.write_at(position, &mut vec![self.run(allowed).await?]).await
    }

    pub(super) async fn sync_directory(&self, path: &Path) -> Result<(), StorageError> {
        let directory = File::open_directory(path, self.files()).await.during("open", path)?;
        self.sync_open(&directory, path).await
    }

    pub(super) fn allows_journals(&self, log_directory: &Path) -> bool {
        let outdated = self.0.outdated.lock().unwrap_or_else(PoisonError::into_inner);
        !outdated.iter().any(|path| path == log_directory)
    }

    pub(super) async fn sync_open(&self, file: &File, path: &Path) -> Result<(), StorageError> {
        if let Some(faults) = self.0.faults.clone() {
            let owned = path.to_owned();
            self.0.workers.run(move || faults.before_sync(&owned)).await.during_sync(path)?;
        }
        file.sync().await.during_sync(path)
    }
}

/// What a worker thread calls.
impl Disk {
    pub(super) fn use_manifest(&self, manifest: Arc<Manifest>) {
        self.0.manifests.lock().unwrap_or_else(PoisonError::into_inner).push(manifest);
    }

    /// Call it before anything is written there.
    pub fn allow_group_syncs(&self, log_directory: &Path) -> Result<(), StorageError> {
        let group = Arc::new(GroupSync::open(log_directory)?);
        self.0.group_syncs.lock().unwrap_or_else(PoisonError::into_inner).push(group);
        Ok(())
    }

    pub(super) fn forbid_journals(&self, log_directory: &Path) {
        self.0.outdated.lock().unwrap_or_else(PoisonError::into_inner).push(log_directory.into());
    }

    pub fn manifest_of(&self, log_directory: &Path) -> Option<Arc<Manifest>> {
        let manifests = self.0.manifests.lock().unwrap_or_else(PoisonError::into_inner);
        manifests.iter().rfind(|manifest| manifest.is_in(log_directory)).cloned()
    }

    pub(super) fn sync(&self, path: &Path) -> Result<(), StorageError> {
        let file = fs::File::open(path).during("open", path)?;
        self.sync_opened(&file, path)
    }

    pub(super) fn sync_if_present(&self, path: &Path) -> Result<(), StorageError> {
        match fs::File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            file => self.sync_opened(&file.during("open", path)?, path),
        }
    }

    fn sync_opened(&self, file: &fs::File, path: &Path) -> Result<(), StorageError> {
        self.before_sync(path)?;
        file.sync_all().during_sync(path)
    }

    /// Writes and syncs a file in place, so a prefix that stays the same survives any crash.
    pub(super) fn overwrite(&self, path: &Path, contents: &[u8]) -> Result<(), StorageError> {
        self.overwrite_unsynced(path, contents)?;
        self.sync(path)
    }

    pub(super) fn overwrite_unsynced(
        &self,
        path: &Path,
        contents: &[u8],
    ) -> Result<(), StorageError> {
        let write = || {
            self.before_write(path, contents.len())?;
            let mut file =
                OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
            file.write_all(contents)?;
            let length = contents.len() as u64;
            if file.metadata()?.len() > length { file.set_len(length) } else { Ok(()) }
        };
        write().during("write", path)
    }

    /// After a crash the file has its old contents or its new ones.
    pub(super) fn replace(&self, path: &Path, contents: &[u8]) -> Result<(), StorageError> {
        let temporary = path.with_added_extension(TEMPORARY);
        self.overwrite(&temporary, contents)?;
        self.rename(&temporary, path)
    }

    /// Renames, and syncs the new name's directory. Only after [`StorageError::Sync`] is it unknown
    /// which name a crash leaves; after any other error nothing has changed.
    pub(super) fn rename(&self, from: &Path, to: &Path) -> Result<(), StorageError> {
        let parent = to.parent().expect("a file is in a directory");
        let directory = fs::File::open(parent).during("open", parent)?;
        self.rename_unsynced(from, to)?;
        self.sync_opened(&directory, parent)
    }

    pub(super) fn rename_unsynced(&self, from: &Path, to: &Path) -> Result<(), StorageError> {
        self.before_change(from).and_then(|()| fs::rename(from, to)).during("rename", from)
    }

    /// Durably frees a directory's name, and leaves its files to be removed in the background.
    pub(super) fn delete_directory(&self, path: &Path) -> Result<(), StorageError> {
        if fs::exists(path).during("examine", path)? {
            let aside = discarded_name(path);
            match self.rename(path, &aside) {
                // On a full disk there may be no room even for another name.
                Err(error) if error.is_shortage() => remove_in_place(self, path)?,
                renamed => return renamed.map(|()| self.discard(aside)),
            }
        }
        self.sync(path.parent().expect("a log is in a log directory"))
    }

    pub(super) fn shorten(&self, path: &Path, length: u64) -> Result<(), StorageError> {
        let file = OpenOptions::new().write(true).open(path).during("open", path)?;
        self.before_change(path).and_then(|()| file.set_len(length)).during("truncate", path)?;
        self.sync(path)
    }

    pub(super) fn remove_if_present(&self, path: &Path) -> Result<(), StorageError> {
        match self.before_change(path).and_then(|()| fs::remove_file(path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result.during("delete", path),
        }
    }

    pub(super) fn before_write(&self, path: &Path, length: usize) -> io::Result<usize> {
        self.0.faults.as_ref().map_or(Ok(length), |faults| faults.before_write(path, length))
    }

    pub(super) fn before_sync(&self, path: &Path) -> Result<(), StorageError> {
        self.0.faults.as_ref().map_or(Ok(()), |faults| faults.before_sync(path)).during_sync(path)
    }

    fn before_change(&self, path: &Path) -> io::Result<()> {
        self.0.faults.as_ref().map_or(Ok(()), |faults| faults.before_change(path))
    }
}

fn discard_front(buffers: &mut Vec<Bytes>, mut bytes: usize) {
    buffers.retain_mut(|buffer| {
        let discarded = bytes.min(buffer.len());
        buffer.advance(discarded);
        bytes -= discarded;
        !buffer.is_empty()
    });
}
