//! A log directory: whose it is, its lock, and how the last run on it ended.

use std::collections::BTreeMap;
use std::fs::{self, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use super::Disk;
use super::error::{During, StorageError};
use super::layout::{LogName, entries};
use crate::ids::{BrokerId, ClusterId, DirectoryId};

const IDENTITY_FILE: &str = "meta.properties";
const RUN_STATE_FILE: &str = "kring.state";
const FORMAT_KEY: &str = "kring.format.version";
const FORMAT_VERSION: u32 = 1;
const KAFKA_FILES: [&str; 3] =
    ["recovery-point-offset-checkpoint", "replication-offset-checkpoint", "bootstrap.checkpoint"];

#[derive(Debug, thiserror::Error)]
pub enum DirectoryError {
    #[error("log directory {} is locked by another process, or is listed twice", .0.display())]
    Locked(PathBuf),
    #[error("log directory {} was written by Apache Kafka; give kring an empty one", .0.display())]
    WrittenByKafka(PathBuf),
    #[error("log directory {} holds logs but no {IDENTITY_FILE}; restore that file", .0.display())]
    Unidentified(PathBuf),
    #[error("log directory {} belongs to {kind} {owner}, not to {kind} {this}", path.display())]
    Foreign { path: PathBuf, kind: &'static str, owner: String, this: String },
    #[error("one partition is in both {} and {}; move one of them away", .0.display(), .1.display())]
    DuplicateLog(PathBuf, PathBuf),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

/// What a broker that finds this state on the disk may assume about its logs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RunState {
    /// Everything was synced.
    Stopped,
    /// What was not synced is still in the page cache, if the kernel has this boot id.
    Running { boot_id: String },
    /// Something may be lost, and the controller does not know yet.
    Suspect,
}

impl RunState {
    pub fn lost_nothing(&self, current_boot_id: &str) -> bool {
        match self {
            Self::Stopped => true,
            Self::Running { boot_id } => boot_id == current_boot_id,
            Self::Suspect => false,
        }
    }
}

/// Of the file system that holds a log directory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    pub total_bytes: u64,
    /// What an ordinary user may still write.
    pub free_bytes: u64,
}

impl Space {
    /// A blocking call.
    pub fn of(path: &Path) -> Option<Self> {
        let space = rustix::fs::statvfs(path).ok()?;
        let bytes = |blocks: u64| blocks.saturating_mul(space.f_frsize);
        Some(Self { total_bytes: bytes(space.f_blocks), free_bytes: bytes(space.f_bavail) })
    }
}

pub struct LogDirectory {
    path: PathBuf,
    id: DirectoryId,
    /// Absent until the directory is first used.
    cluster: Option<ClusterId>,
    /// The lock is on the directory itself, so that taking it changes nothing.
    _lock: fs::File,
}

impl LogDirectory {
    /// Locks the directory, making it if need be. One that is refused is left as it was.
    pub fn lock(path: &Path, broker: BrokerId) -> Result<Self, DirectoryError> {
        fs::create_dir_all(path).during("create", path)?;
        let lock = fs::File::open(path).during("open", path)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(DirectoryError::Locked(path.into())),
            Err(TryLockError::Error(error)) => Err(error).during("lock", path)?,
        }
        let mut directory =
            Self { path: path.into(), id: DirectoryId::random(), cluster: None, _lock: lock };
        match read_properties(&path.join(IDENTITY_FILE))? {
            Some(identity) => directory.identify(&identity, broker)?,
            None => directory.check_unused()?,
        }
        Ok(directory)
    }

    fn identify(&mut self, identity: &Properties, broker: BrokerId) -> Result<(), DirectoryError> {
        let file = self.path.join(IDENTITY_FILE);
        if !identity.contains_key(FORMAT_KEY) {
            return Err(DirectoryError::WrittenByKafka(self.path.clone()));
        }
        let version = field(identity, FORMAT_KEY, &file)?;
        if version > FORMAT_VERSION {
            return Err(StorageError::NewerFormat { path: file, version }.into());
        }
        self.check_owner("broker", BrokerId(field(identity, "node.id", &file)?), broker)?;
        self.id = field(identity, "directory.id", &file)?;
        self.cluster = Some(field(identity, "cluster.id", &file)?);
        Ok(())
    }

    fn check_unused(&self) -> Result<(), DirectoryError> {
        let entries = entries(&self.path)?;
        if entries.iter().any(|(name, _)| KAFKA_FILES.contains(&name.as_str())) {
            return Err(DirectoryError::WrittenByKafka(self.path.clone()));
        }
        if entries.iter().any(|(name, it)| LogName::parse(name).is_some() && it.path().is_dir()) {
            return Err(DirectoryError::Unidentified(self.path.clone()));
        }
        Ok(())
    }

    fn check_owner<T>(&self, kind: &'static str, owner: T, this: T) -> Result<(), DirectoryError>
    where
        T: PartialEq + ToString,
    {
        if owner == this {
            return Ok(());
        }
        let (owner, this) = (owner.to_string(), this.to_string());
        Err(DirectoryError::Foreign { path: self.path.clone(), kind, owner, this })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn id(&self) -> DirectoryId {
        self.id
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.cluster
    }

    pub fn check_cluster(&self, cluster: ClusterId) -> Result<(), DirectoryError> {
        self.check_owner("cluster", self.cluster.unwrap_or(cluster), cluster)
    }

    /// Gives an unused directory to this broker.
    pub fn claim(
        &mut self,
        disk: &Disk,
        cluster: ClusterId,
        broker: BrokerId,
    ) -> Result<(), DirectoryError> {
        self.check_cluster(cluster)?;
        if self.cluster.is_none() {
            let identity = format!(
                "version=1\n{FORMAT_KEY}={FORMAT_VERSION}\ncluster.id={cluster}\nnode.id={broker}\n\
                 directory.id={}\n",
                self.id
            );
            disk.replace(&self.path.join(IDENTITY_FILE), identity.as_bytes())?;
            disk.sync(&self.path.join(".."))?;
            self.cluster = Some(cluster);
        }
        Ok(())
    }

    pub fn run_state(&self) -> Result<RunState, StorageError> {
        let stored = read_properties(&self.path.join(RUN_STATE_FILE))?.unwrap_or_default();
        Ok(match (stored.get("state").map(String::as_str), stored.get("boot.id")) {
            (Some("stopped"), _) => RunState::Stopped,
            (Some("running"), Some(boot_id)) => RunState::Running { boot_id: boot_id.clone() },
            _ => RunState::Suspect,
        })
    }

    /// Durably records `state`. Removing the file means `Suspect`, which needs no free space.
    pub fn record(&self, disk: &Disk, state: &RunState) -> Result<(), StorageError> {
        let path = self.path.join(RUN_STATE_FILE);
        match state {
            RunState::Stopped => disk.replace(&path, b"state=stopped\n"),
            RunState::Running { boot_id } => {
                disk.replace(&path, format!("state=running\nboot.id={boot_id}\n").as_bytes())
            }
            RunState::Suspect => {
                disk.remove_if_present(&path)?;
                disk.sync(&self.path)
            }
        }
    }
}

type Properties = BTreeMap<String, String>;

/// Reads a file of `key=value` lines that kring or Kafka wrote.
fn read_properties(path: &Path) -> Result<Option<Properties>, StorageError> {
    let contents = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        result => result.during("read", path)?,
    };
    let text = String::from_utf8_lossy(&contents);
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    Ok(Some(pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect()))
}

fn field<T: std::str::FromStr>(
    properties: &Properties,
    key: &str,
    file: &Path,
) -> Result<T, StorageError> {
    let value = properties.get(key).and_then(|value| value.parse().ok());
    value.ok_or_else(|| StorageError::damaged(file, format!("{key} is missing or malformed")))
}
