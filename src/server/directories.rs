//! The broker's log directories together, and what they say about the last run.
//!
//! One that cannot be used is offline from the start, and the others serve without it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kring_config::Config;
use kring_log::{
    DirectoryError, Disk, FoundLog, LogDirectory, Manifest, Replay, RunState, StorageError,
    find_logs,
};
use kring_rules::replication::{Found, RecoveredDirectory, RecoveredLog, RecoveryReport, Shutdown};
use kring_runtime::fs;
use kring_wire::ids::{BrokerEpoch, BrokerId, ClusterId, DirectoryId, LogEnd, PartitionId};
use tracing::{error, warn};

use super::ServeError;
use crate::store::{ExpectedCluster, SequenceMark};

/// Directories that are locked, but not written to yet.
pub struct Locked {
    paths: Vec<PathBuf>,
    /// By their places in `log.dirs`.
    online: BTreeMap<usize, Arc<LogDirectory>>,
    /// The controller's, which may be one of those.
    pub metadata: Option<Arc<LogDirectory>>,
    pub expected: ExpectedCluster,
}

pub struct Directories {
    locked: Locked,
    disk: Disk,
    boot_id: String,
    last_runs: BTreeMap<usize, LastRun>,
    /// This run's broker epoch, once the controller has heard what the start found.
    epoch: Option<BrokerEpoch>,
    /// Set by a failure, after which this run never vouches for the directories again.
    has_failed: Cell<bool>,
}

/// What a directory said before this run changed it.
struct LastRun {
    /// `None` in a new directory.
    state: Option<RunState>,
    /// The last run that the controller knows has used it.
    is_current: bool,
    has_mark: bool,
    /// The logs that it had, unless it had no manifest.
    written: Option<BTreeMap<PartitionId, Option<LogEnd>>>,
    replay: Replay,
}

impl Locked {
    pub fn take(config: &Config) -> Result<Self, ServeError> {
        let absolute = |path: &PathBuf| std::path::absolute(path).unwrap_or(path.clone());
        let paths: Vec<_> =
            config.log_dirs.iter().filter(|_| config.has_broker()).map(absolute).collect();
        let metadata_path =
            config.has_controller().then(|| absolute(&config.metadata_directory().into()));
        // Those that exist go first, so that none is made when another is refused.
        let (existing, new): (Vec<_>, Vec<_>) =
            (0..paths.len()).partition(|&it| fs::exists(&paths[it]).unwrap_or(false));
        let (online, expected) = (BTreeMap::new(), ExpectedCluster::Any);
        let (mut locked, mut failures) =
            (Self { paths, online, metadata: None, expected }, Vec::new());
        for place in existing.into_iter().chain(new) {
            match LogDirectory::lock(&locked.paths[place], config.node_id) {
                Ok(directory) => drop(locked.online.insert(place, Arc::new(directory))),
                Err(DirectoryError::Storage(error))
                    if is_unusable(&error)
                        && metadata_path.as_ref() != Some(&locked.paths[place]) =>
                {
                    failures.push((place, error));
                }
                Err(refusal) => return Err(refusal.into()),
            }
        }
        if let Some(path) = metadata_path {
            let shared = locked.online.values().find(|directory| directory.path() == path).cloned();
            let lock = || LogDirectory::lock(&path, config.node_id).map(Arc::new);
            locked.metadata = Some(shared.map_or_else(lock, Ok)?);
        }
        locked.expected = locked.find_cluster(config)?;
        // A standalone broker would found a new cluster, although its store may be on that disk.
        let is_unidentified =
            !config.is_clustered() && !matches!(locked.expected, ExpectedCluster::Used(_));
        for (place, error) in failures {
            if is_unidentified {
                return Err(error.into());
            }
            locked.take_offline(place, error)?;
        }
        Ok(locked)
    }

    fn find_cluster(&self, config: &Config) -> Result<ExpectedCluster, DirectoryError> {
        let all = || self.online.values().chain(&self.metadata);
        let used = all().filter(|directory| !directory.is_new()).find_map(|it| it.cluster());
        let expected = match (used, config.cluster_id.or_else(|| all().find_map(|it| it.cluster())))
        {
            (Some(used), named) => {
                if config.cluster_id.is_some() && named != Some(used) {
                    warn!(
                        "kring.cluster.id has no effect. The directories belong to cluster {used}."
                    );
                }
                ExpectedCluster::Used(used)
            }
            (None, named) => named.map_or(ExpectedCluster::Any, ExpectedCluster::Named),
        };
        expected
            .id()
            .into_iter()
            .try_for_each(|id| all().try_for_each(|it| it.check_cluster(id)))?;
        Ok(expected)
    }

    /// The one by which Kafka's tools know the node.
    pub fn first_id(&self) -> DirectoryId {
        self.metadata.iter().chain(self.online.values()).next().expect("one is online").id()
    }

    /// The controller's directory, unless the broker gives that its identity.
    pub fn unshared_metadata(&self) -> Option<Arc<LogDirectory>> {
        self.metadata.clone().filter(|own| self.online.values().all(|it| !Arc::ptr_eq(it, own)))
    }

    pub fn online_paths(&self) -> Vec<PathBuf> {
        self.online.keys().map(|&place| self.paths[place].clone()).collect()
    }

    fn take_offline(&mut self, place: usize, error: StorageError) -> Result<(), ServeError> {
        self.online.remove(&place);
        if self.online.is_empty() {
            return Err(ServeError::NoDirectoryLeft(error));
        }
        error!(directory = ?self.paths[place], "a log directory is offline: {error}");
        Ok(())
    }

    /// Takes the directories for a run. From here on a crash counts as a loss, until the controller
    /// has heard what they say: recovery may cut away the evidence. `registered` is the epoch of
    /// this broker's last run, by the cluster's store.
    pub fn begin_run(
        mut self,
        disk: Disk,
        cluster: ClusterId,
        broker: BrokerId,
        registered: Option<BrokerEpoch>,
    ) -> Result<Directories, ServeError> {
        self.online.values().try_for_each(|directory| directory.check_cluster(cluster))?;
        let (boot_id, mut last_runs) = (boot_id(), BTreeMap::new());
        for (place, directory) in self.online.clone() {
            let allowed = disk.allow_group_syncs(directory.path());
            let claimed = allowed.and_then(|()| directory.claim(&disk, cluster, broker));
            match claimed.and_then(|()| LastRun::take(&directory, &disk, &boot_id, registered)) {
                Ok(last_run) => drop(last_runs.insert(place, last_run)),
                Err(error) => self.take_offline(place, error)?,
            }
        }
        let (epoch, has_failed) = (None, Cell::new(false));
        Ok(Directories { locked: self, disk, boot_id, last_runs, epoch, has_failed })
    }
}

impl LastRun {
    fn take(
        directory: &LogDirectory,
        disk: &Disk,
        boot_id: &str,
        registered: Option<BrokerEpoch>,
    ) -> Result<Self, StorageError> {
        let (path, state) = (directory.path(), directory.run_state()?);
        let was_synced = shutdown_of(&state, boot_id) == Shutdown::Clean;
        let manifest = Manifest::open(disk, path, boot_id, was_synced)?.filter(|it| !it.is_new());
        let replay = Replay::read(path, shutdown_of(&state, boot_id) == Shutdown::Killed)?;
        let has_mark = SequenceMark::is_in(path);
        let is_outdated = state.epoch().is_some_and(|epoch| Some(epoch) < registered);
        // A log that was moved or deleted meanwhile may have had records that no other copy had.
        if let Some(manifest) = manifest.as_ref().filter(|_| !has_mark || is_outdated) {
            manifest.forget_assignments(disk)?;
        }
        // The state of an outdated copy vouches for nothing, and is the only sign of what it is.
        if !is_outdated {
            directory.record(disk, &RunState::Suspect)?;
        }
        Ok(Self {
            is_current: state.epoch().is_some() && !is_outdated,
            state: (!directory.is_new()).then_some(state),
            has_mark,
            written: manifest.map(|manifest| manifest.written_ends()),
            replay,
        })
    }
}

impl Directories {
    pub fn paths(&self) -> &[PathBuf] {
        &self.locked.paths
    }

    pub fn offline_places(&self) -> impl Iterator<Item = usize> {
        (0..self.paths().len()).filter(|place| !self.locked.online.contains_key(place))
    }

    pub async fn find_logs(&mut self) -> Result<Vec<FoundLog>, ServeError> {
        loop {
            let online = |place| self.locked.online.get(&place).map(|directory| directory.path());
            let paths: Vec<_> = (0..self.paths().len()).map(online).collect();
            match find_logs(&self.disk, &paths, |place| self.last_runs[&place].is_current).await {
                Err(DirectoryError::Storage(error)) => self.on_failed_start(error)?,
                outcome => {
                    return Ok(outcome?.into_iter().map(|it| self.with_journalled(it)).collect());
                }
            }
        }
    }

    fn with_journalled(&mut self, found: FoundLog) -> FoundLog {
        let last_run = self.last_runs.get_mut(&found.directory).expect("its directory is online");
        FoundLog { journalled: last_run.replay.take(found.stored.id), ..found }
    }

    /// Call it once the logs are open.
    pub fn finish_replays(
        &mut self,
        is_open: impl Fn(PartitionId) -> bool,
    ) -> Result<(), ServeError> {
        let finish = |last_run: &mut LastRun| {
            let is_listed = |id| last_run.written.as_ref().is_none_or(|it| it.contains_key(&id));
            // A crash after a move's commit leaves the log listed in its former directory too.
            let is_missing = |id| is_listed(id) && !(last_run.is_current && is_open(id));
            std::mem::take(&mut last_run.replay).finish(&self.disk, is_missing).err()
        };
        let errors: Vec<_> = self.last_runs.values_mut().filter_map(finish).collect();
        errors.into_iter().try_for_each(|error| self.on_failed_start(error))
    }

    /// Goes on without the directory that an error is about, unless the start cannot.
    pub fn on_failed_start(&mut self, error: StorageError) -> Result<(), ServeError> {
        let holds = |path: &Path| error.path().is_some_and(|failed| failed.starts_with(path));
        let holders = self.locked.paths.iter().enumerate().filter(|(_, path)| holds(path));
        match holders.max_by_key(|(_, path)| path.as_os_str().len()) {
            Some((place, _)) if error.is_disk_failure() => match self.last_runs.remove(&place) {
                Some(_) => self.locked.take_offline(place, error),
                None => Ok(()),
            },
            _ => Err(error.into()),
        }
    }

    /// `found` has the logs that the shards have opened, each with its directory.
    pub fn report(&self, found: &BTreeMap<PartitionId, (usize, Found)>) -> RecoveryReport {
        let describe = |(&place, last_run): (&usize, &LastRun)| {
            let written = last_run.written.iter().flatten();
            let missing = written.filter(|(id, _)| !found.contains_key(id));
            let present = found.iter().filter(|(_, log)| log.0 == place);
            let logs = (missing.map(|(&id, _)| (id, Found::Missing)))
                .chain(present.map(|(&id, log)| (id, log.1)));
            let written = |id| *last_run.written.as_ref()?.get(&id)?;
            RecoveredDirectory {
                id: self.locked.online[&place].id(),
                last_run: last_run.state.as_ref().and_then(RunState::epoch),
                lists_every_log: last_run.written.is_some(),
                logs: logs
                    .map(|(id, found)| RecoveredLog { partition: id, written: written(id), found })
                    .collect(),
            }
        };
        let states = self.last_runs.values().filter_map(|last_run| last_run.state.as_ref());
        let has_mark = self.last_runs.values().any(|last_run| last_run.has_mark);
        RecoveryReport {
            shutdown: states
                .map(|it| shutdown_of(it, &self.boot_id))
                .max()
                .unwrap_or(Shutdown::Lossy),
            has_forgotten_store: !has_mark && self.last_runs.values().any(|it| it.state.is_some()),
            directories: self.last_runs.iter().map(describe).collect(),
        }
    }

    /// Call it once the controller has stored its verdict on the report.
    pub async fn record_running(&mut self, epoch: BrokerEpoch) {
        self.last_runs.clear();
        let manifests = self.locked.paths.iter().filter_map(|path| self.disk.manifest_of(path));
        manifests.for_each(|manifest| manifest.remove_unclaimed());
        self.epoch = Some(epoch);
        self.record(RunState::Running { epoch, boot_id: self.boot_id.clone() }).await;
    }

    /// Does nothing for a run of which the controller may know more than the directories.
    pub async fn record_stopped(&self) {
        if let Some(epoch) = self.epoch {
            self.record(RunState::Stopped { epoch }).await;
        }
    }

    /// It goes to the healthy directories too, since the failed one may take no write.
    pub async fn record_failure(&self) {
        self.has_failed.set(true);
        self.record(RunState::Suspect).await;
    }

    async fn record(&self, state: RunState) {
        let state = if self.has_failed.get() { RunState::Suspect } else { state };
        let online = self.locked.online.clone();
        let record_all = move |disk: &Disk| {
            for directory in online.values() {
                if let Err(error) = directory.record(disk, &state) {
                    warn!("cannot record the broker's state: {error}");
                    // An earlier run's state would make the directory look like an outdated copy.
                    _ = directory.record(disk, &RunState::Suspect);
                }
            }
        };
        self.disk.run(record_all).await;
    }
}

/// How the run ended that has left `state`, as seen under the kernel boot `current_boot_id`.
pub fn shutdown_of(state: &RunState, current_boot_id: &str) -> Shutdown {
    match state {
        RunState::Stopped { .. } => Shutdown::Clean,
        RunState::Running { boot_id, .. } if boot_id == current_boot_id => Shutdown::Killed,
        RunState::Running { .. } | RunState::Suspect => Shutdown::Lossy,
    }
}

/// A later format is no fault of the disk, and must not be started on.
fn is_unusable(error: &StorageError) -> bool {
    !matches!(error, StorageError::NewerFormat { .. })
}

/// Without one from the kernel, every start counts as one after a reboot.
fn boot_id() -> String {
    kring_runtime::boot_id().unwrap_or_else(|| uuid::Uuid::new_v4().to_string())
}
