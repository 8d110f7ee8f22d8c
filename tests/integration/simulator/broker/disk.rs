//! What outlives a broker's process, and the ways to lose it. Mirrors `server::directories`.

use std::collections::BTreeMap;
use std::mem;

use kring::server::shutdown_of;
use kring_log::RunState;
use kring_rules::replication::{Found, RecoveredDirectory, RecoveredLog, RecoveryReport};
use kring_wire::ids::{BrokerId, DirectoryId, LogEnd};
use uuid::Uuid;

use super::log::Log;
use super::replica::Replica;
use crate::simulator::checkers::Observation;
use crate::simulator::environment::Environment;
use crate::simulator::scenario::partition_id;

/// What happens to a disk while no process runs.
#[derive(Clone, Copy, Debug)]
pub enum Damage {
    /// What was not synced may be gone, and the kernel has a new boot id.
    PowerCut,
    /// A new disk, with a new directory id.
    Wipe,
    /// One partition's folder is gone.
    MissingLog(i32),
    /// One log has lost its second half.
    ShortLog(i32),
    /// The directory is put back as it was when the broker last started.
    Restore,
}

pub struct Disk {
    pub directory: DirectoryId,
    pub run_state: RunState,
    pub replicas: BTreeMap<i32, Replica>,
    /// What it says while no process writes to it.
    manifest: Option<Manifest>,
    backup: Option<Backup>,
    broker: BrokerId,
    boots: u32,
}

type Backup = (RunState, BTreeMap<i32, Log>, Option<Manifest>);

/// Each log's end, unless a reboot has made that unknown.
type Manifest = BTreeMap<i32, Option<LogEnd>>;

impl Disk {
    pub fn new(env: &mut Environment, broker: BrokerId) -> Self {
        Self {
            directory: DirectoryId(Uuid::from_u128(env.token().into())),
            run_state: RunState::Suspect,
            replicas: BTreeMap::new(),
            manifest: Some(Manifest::new()),
            backup: None,
            broker,
            boots: 0,
        }
    }

    pub fn boot_id(&self) -> String {
        self.boots.to_string()
    }

    pub fn begin_run(&mut self) -> RecoveryReport {
        let last_run = mem::replace(&mut self.run_state, RunState::Suspect);
        let logs = || self.replicas.iter().map(|(&index, replica)| (index, replica.log.clone()));
        let backup = (last_run.clone(), logs().collect(), self.manifest.clone());
        let has_backup = self.backup.replace(backup).is_some();
        let describe = |(&index, &written): (&i32, &Option<LogEnd>)| {
            let found = self.replicas.get(&index).map_or(Found::Missing, |replica| {
                let end = replica.log.log_end();
                Found::Open { end, lost_data: written.is_some_and(|it| end.offset < it.offset) }
            });
            RecoveredLog { partition: partition_id(index), written, found }
        };
        let directory = RecoveredDirectory {
            id: self.directory,
            last_run: last_run.epoch(),
            lists_every_log: has_backup,
            logs: self.manifest.iter().flatten().map(describe).collect(),
        };
        let shutdown = shutdown_of(&last_run, &self.boot_id());
        RecoveryReport { shutdown, has_forgotten_store: false, directories: vec![directory] }
    }

    /// The controller has heard of all losses, so the manifest follows the logs again.
    pub fn resume_manifest(&mut self) {
        self.manifest = None;
    }

    fn ends(&self) -> Manifest {
        self.replicas.iter().map(|(&index, it)| (index, Some(it.log.log_end()))).collect()
    }

    /// The process is gone, and a write in flight has happened in part.
    pub fn abandon(&mut self, env: &mut Environment) {
        for (&index, replica) in &mut self.replicas {
            let mut log = mem::take(&mut replica.log);
            log.truncate(env.rng.usize(log.written..=log.records.len()));
            log.reopen();
            *replica = Replica::new(index, log);
        }
        self.manifest = self.manifest.take().or_else(|| Some(self.ends()));
    }

    pub fn suffer(&mut self, env: &mut Environment, damage: Damage) {
        let indexes: Vec<_> = self.replicas.keys().copied().collect();
        match damage {
            Damage::PowerCut => {
                self.boots += 1;
                indexes.into_iter().for_each(|index| self.lose_unsynced(env, index));
                if !matches!(self.run_state, RunState::Stopped { .. }) {
                    self.manifest.iter_mut().flatten().for_each(|(_, end)| *end = None);
                    // The kernel may have written the manifest back.
                    let stale = self.replicas.values_mut().filter(|_| env.rng.bool());
                    stale.for_each(|it| it.log.committed = it.log.high_watermark);
                }
            }
            Damage::Wipe => {
                indexes.into_iter().for_each(|index| self.lose(env, index, |_| 0));
                *self = Self::new(env, self.broker);
            }
            Damage::MissingLog(index) => {
                self.lose(env, index, |_| 0);
                self.replicas.remove(&index);
            }
            Damage::ShortLog(index) => self.lose(env, index, |log| log.written / 2),
            Damage::Restore => self.restore(env),
        }
    }

    /// A copy of the present run would pass for it, which only the other replicas could refute.
    fn restore(&mut self, env: &mut Environment) {
        let is_earlier = |(state, ..): &Backup| state.epoch() != self.run_state.epoch();
        let Some((run_state, logs, manifest)) = self.backup.clone().filter(is_earlier) else {
            return;
        };
        for index in self.replicas.keys().copied().collect::<Vec<_>>() {
            let older = logs.get(&index).map_or(&[][..], |log| &log.records);
            let shared =
                |log: &Log| log.records.iter().zip(older).take_while(|(a, b)| a == b).count();
            self.lose(env, index, shared);
        }
        let replica = |(index, log)| (index, Replica::new(index, log));
        (self.run_state, self.replicas) = (run_state, logs.into_iter().map(replica).collect());
        self.manifest = manifest;
    }

    /// An I/O error under a running process. Nobody can read the log until the next start.
    pub fn fail(&mut self, env: &mut Environment, partition: i32) {
        let Some(replica) = self.replicas.get_mut(&partition) else { return };
        replica.stand_down();
        let records = replica.log.records.iter().map(|record| record.id).collect();
        env.observe(Observation::Lost { broker: self.broker, partition, records });
        self.lose_unsynced(env, partition);
    }

    fn lose_unsynced(&mut self, env: &mut Environment, partition: i32) {
        let spared = [0, 0, 1, 4, usize::MAX][env.rng.usize(..5)];
        self.lose(env, partition, |log| log.synced.saturating_add(spared).min(log.written));
        self.replicas.entry(partition).and_modify(|replica| replica.log.sync());
    }

    fn lose(&mut self, env: &mut Environment, partition: i32, kept: impl Fn(&Log) -> usize) {
        let Some(Replica { log, .. }) = self.replicas.get_mut(&partition) else { return };
        let records: Vec<_> = log.truncate(kept(log)).iter().map(|record| record.id).collect();
        if !records.is_empty() {
            env.observe(Observation::Lost { broker: self.broker, partition, records });
        }
    }
}
