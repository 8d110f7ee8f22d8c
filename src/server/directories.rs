//! The broker's log directories together, and what they say about the last run.

use std::cell::Cell;
use std::fs;
use std::sync::Arc;

use tracing::warn;

use crate::config::Config;
use crate::ids::{BrokerId, ClusterId, DirectoryId};
use crate::storage::{
    DirectoryError, Disk, FoundLog, LogDirectory, RunState, StorageError, find_logs,
};

/// Stands in for the kernel's boot id, so that a test can stage a reboot.
const BOOT_ID_VARIABLE: &str = "KRING_BOOT_ID";

pub struct Directories {
    all: Arc<Vec<LogDirectory>>,
    disk: Disk,
    boot_id: String,
    /// Set by a failure, after which this run never vouches for the directories again.
    has_failed: Cell<bool>,
}

/// Directories that are locked, but not written to yet.
pub struct Locked(Vec<LogDirectory>);

impl Locked {
    pub fn take(config: &Config) -> Result<Self, DirectoryError> {
        // Those that exist go first, so that none is made when another is refused.
        let (existing, new): (Vec<_>, Vec<_>) =
            config.log_dirs.iter().enumerate().partition(|it| it.1.exists());
        let lock = |(place, path): (usize, &std::path::PathBuf)| {
            Ok((
                place,
                LogDirectory::lock(
                    &std::path::absolute(path).unwrap_or(path.clone()),
                    config.node_id,
                )?,
            ))
        };
        let mut locked = existing
            .into_iter()
            .chain(new)
            .map(lock)
            .collect::<Result<Vec<_>, DirectoryError>>()?;
        locked.sort_by_key(|&(place, _)| place);
        let locked = Self(locked.into_iter().map(|(_, directory)| directory).collect());
        if let Some(cluster) = locked.cluster() {
            locked.0.iter().try_for_each(|directory| directory.check_cluster(cluster))?;
        }
        Ok(locked)
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.0.iter().find_map(LogDirectory::cluster)
    }

    pub fn claim(
        mut self,
        disk: Disk,
        cluster: ClusterId,
        broker: BrokerId,
    ) -> Result<Directories, DirectoryError> {
        self.0.iter_mut().try_for_each(|directory| directory.claim(&disk, cluster, broker))?;
        Ok(Directories {
            all: Arc::new(self.0),
            disk,
            boot_id: boot_id(),
            has_failed: Cell::new(false),
        })
    }
}

impl Directories {
    pub fn iter(&self) -> impl Iterator<Item = &LogDirectory> {
        self.all.iter()
    }

    pub fn ids(&self) -> Vec<DirectoryId> {
        self.iter().map(LogDirectory::id).collect()
    }

    /// Returns whether the last run lost nothing. From here on a crash counts as a loss, until the
    /// controller has heard this answer: recovery may cut away the evidence.
    pub fn begin_run(&self) -> Result<bool, StorageError> {
        let mut lost_nothing = true;
        for directory in self.iter() {
            lost_nothing &= directory.run_state()?.lost_nothing(&self.boot_id);
            directory.record(&self.disk, &RunState::Suspect)?;
        }
        Ok(lost_nothing)
    }

    pub fn find_logs(&self) -> Result<Vec<FoundLog>, DirectoryError> {
        find_logs(&self.disk, &self.iter().map(LogDirectory::path).collect::<Vec<_>>())
    }

    pub async fn record_running(&self) {
        self.record(RunState::Running { boot_id: self.boot_id.clone() }).await;
    }

    pub async fn record_stopped(&self) {
        self.record(RunState::Stopped).await;
    }

    /// It goes to the healthy directories too, since the failed one may take no write.
    pub async fn record_failure(&self) {
        self.has_failed.set(true);
        self.record(RunState::Suspect).await;
    }

    /// A state that cannot be stored leaves an earlier one, which promises no more.
    async fn record(&self, state: RunState) {
        let state = if self.has_failed.get() { RunState::Suspect } else { state };
        let all = Arc::clone(&self.all);
        let record_all = move |disk: &Disk| {
            for error in all.iter().filter_map(|directory| directory.record(disk, &state).err()) {
                warn!("cannot record the broker's state: {error}");
            }
        };
        self.disk.run(record_all).await;
    }
}

/// Without one from the kernel, every start counts as one after a reboot.
fn boot_id() -> String {
    std::env::var(BOOT_ID_VARIABLE)
        .ok()
        .or_else(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").ok())
        .map_or_else(|| uuid::Uuid::new_v4().to_string(), |id| id.trim().to_owned())
}
