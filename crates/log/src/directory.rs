//! A log directory: whose it is, its lock, and how the last run on it ended.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use kring_runtime::fs::{self, TryLockError};
use kring_wire::ids::{BrokerEpoch, BrokerId, ClusterId, DirectoryId};

use super::Disk;
use super::error::{During, StorageError, if_there_is_room};
use super::layout::{LogName, entries, is_log};

const IDENTITY_FILE: &str = "meta.properties";
const RUN_STATE_FILE: &str = "kring.state";
const FORMAT_KEY: &str = "kring.format.version";
const FORMAT_VERSION: u32 = 3;
const KAFKA_FILES: [&str; 2] =
    ["recovery-point-offset-checkpoint", "replication-offset-checkpoint"];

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

/// What a broker that finds this state on the disk may assume about its logs. `epoch` is the broker
/// epoch of the run, or `BrokerEpoch::NONE` in format version 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RunState {
    /// Everything was synced.
    Stopped { epoch: BrokerEpoch },
    /// What was not synced is still in the page cache, if the kernel has this boot id.
    Running { epoch: BrokerEpoch, boot_id: String },
    /// Something may be lost, and the controller does not know yet.
    Suspect,
}

impl RunState {
    pub fn epoch(&self) -> Option<BrokerEpoch> {
        match *self {
            Self::Stopped { epoch } | Self::Running { epoch, .. } => Some(epoch),
            Self::Suspect => None,
        }
    }
}

pub struct LogDirectory {
    path: PathBuf,
    id: DirectoryId,
    /// Absent until the directory is formatted or first used.
    cluster: Option<ClusterId>,
    /// That of its identity file, if kring has written one.
    format_version: Option<u32>,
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
        let (id, cluster, format_version) = (DirectoryId::random(), None, None);
        let mut directory = Self { path: path.into(), id, cluster, format_version, _lock: lock };
        match read_properties(&path.join(IDENTITY_FILE))? {
            Some(identity) => directory.identify(&identity, broker)?,
            None => directory.check_unused()?,
        }
        Ok(directory)
    }

    fn identify(&mut self, identity: &Properties, broker: BrokerId) -> Result<(), DirectoryError> {
        let file = self.path.join(IDENTITY_FILE);
        if identity.contains_key(FORMAT_KEY) {
            let version = field(identity, FORMAT_KEY, &file)?;
            if version > FORMAT_VERSION {
                return Err(StorageError::NewerFormat { path: file, version }.into());
            }
            self.format_version = Some(version);
        } else if !identity.contains_key("node.id")
            || self.has_kafkas_files()?
            || self.has_logs()?
        {
            // Only one that `kafka-storage.sh format` has just made is taken.
            return Err(DirectoryError::WrittenByKafka(self.path.clone()));
        }
        self.check_owner("broker", BrokerId(field(identity, "node.id", &file)?), broker)?;
        if self.format_version.is_some() || identity.contains_key("directory.id") {
            self.id = field(identity, "directory.id", &file)?;
        }
        self.cluster = Some(field(identity, "cluster.id", &file)?);
        Ok(())
    }

    fn check_unused(&self) -> Result<(), DirectoryError> {
        match (self.has_kafkas_files()?, self.has_logs()?) {
            (true, _) => Err(DirectoryError::WrittenByKafka(self.path.clone())),
            (_, true) => Err(DirectoryError::Unidentified(self.path.clone())),
            _ => Ok(()),
        }
    }

    fn has_kafkas_files(&self) -> Result<bool, StorageError> {
        Ok(entries(&self.path)?.iter().any(|(name, _)| KAFKA_FILES.contains(&name.as_str())))
    }

    fn has_logs(&self) -> Result<bool, StorageError> {
        for (_, entry) in entries(&self.path)?.iter().filter(|it| LogName::parse(&it.0).is_some()) {
            if fs::is_dir(entry.path()) && is_log(&entry.path())? {
                return Ok(true);
            }
        }
        Ok(false)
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

    /// No earlier run has used it.
    pub fn is_new(&self) -> bool {
        self.format_version.is_none()
    }

    pub fn check_cluster(&self, cluster: ClusterId) -> Result<(), DirectoryError> {
        self.check_owner("cluster", self.cluster.unwrap_or(cluster), cluster)
    }

    /// Gives an unused directory to this broker, and one of an earlier format this format.
    pub fn claim(
        &self,
        disk: &Disk,
        cluster: ClusterId,
        broker: BrokerId,
    ) -> Result<(), StorageError> {
        let identity = format!(
            "version=1\n{FORMAT_KEY}={FORMAT_VERSION}\ncluster.id={cluster}\nnode.id={broker}\n\
             directory.id={}\n",
            self.id
        );
        let write = || disk.replace(&self.path.join(IDENTITY_FILE), identity.as_bytes());
        match self.format_version {
            Some(FORMAT_VERSION) => Ok(()),
            // On a full disk it can wait. But a release that knows no journals would ignore them.
            Some(_) => if_there_is_room(write())
                .map(|written| written.unwrap_or_else(|| disk.forbid_journals(&self.path))),
            None => write().and_then(|()| disk.sync(&self.path.join(".."))),
        }
    }

    pub fn run_state(&self) -> Result<RunState, StorageError> {
        let stored = read_properties(&self.path.join(RUN_STATE_FILE))?.unwrap_or_default();
        let epoch = stored.get("broker.epoch").map(|text| text.parse().map(BrokerEpoch));
        let Ok(epoch) = epoch.unwrap_or(Ok(BrokerEpoch::NONE)) else {
            return Ok(RunState::Suspect);
        };
        Ok(match (stored.get("state").map(String::as_str), stored.get("boot.id").cloned()) {
            (Some("stopped"), _) => RunState::Stopped { epoch },
            (Some("running"), Some(boot_id)) => RunState::Running { epoch, boot_id },
            _ => RunState::Suspect,
        })
    }

    /// Durably records `state`. Removing the file means `Suspect`, which needs no free space.
    pub fn record(&self, disk: &Disk, state: &RunState) -> Result<(), StorageError> {
        let path = self.path.join(RUN_STATE_FILE);
        let write = |epoch, rest: &str| {
            disk.replace(&path, format!("broker.epoch={epoch}\n{rest}\n").as_bytes())
        };
        match state {
            RunState::Stopped { epoch } => {
                disk.manifest_of(&self.path).map_or(Ok(()), |manifest| manifest.sync(disk))?;
                write(epoch, "state=stopped")
            }
            RunState::Running { epoch, boot_id } => {
                write(epoch, &format!("state=running\nboot.id={boot_id}"))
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
    // Java puts a backslash before the signs in a cluster id, and no value has one of its own.
    let text = String::from_utf8_lossy(&contents).replace('\\', "");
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
