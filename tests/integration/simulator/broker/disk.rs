//! What outlives a broker's process, and the ways to lose it. Mirrors `server::directories`.

use std::collections::BTreeMap;
use std::mem;

use kring::ids::{BrokerId, DirectoryId};
use kring::storage::RunState;
use uuid::Uuid;

use super::log::Log;
use super::replica::Replica;
use crate::simulator::checkers::Observation;
use crate::simulator::environment::Environment;

/// What happens to a disk while no process runs.
#[derive(Clone, Copy, Debug)]
pub enum Damage {
    /// What was not synced may be gone, and the kernel has a new boot id.
    PowerCut,
    /// A new disk, with a new directory id.
    Wipe,
    /// One partition's folder is gone.
    MissingLog(i32),
    /// One log no longer reaches its checkpoint.
    ShortLog(i32),
}

pub struct Disk {
    pub directory: DirectoryId,
    pub run_state: RunState,
    pub replicas: BTreeMap<i32, Replica>,
    broker: BrokerId,
    boots: u32,
    has_short_log: bool,
}

impl Disk {
    pub fn new(env: &mut Environment, broker: BrokerId) -> Self {
        Self {
            directory: DirectoryId(Uuid::from_u128(env.token().into())),
            run_state: RunState::Suspect,
            replicas: BTreeMap::new(),
            broker,
            boots: 0,
            has_short_log: false,
        }
    }

    pub fn boot_id(&self) -> String {
        self.boots.to_string()
    }

    /// Returns whether the last run lost nothing. Recovery cuts away the evidence of a loss.
    pub fn begin_run(&mut self) -> bool {
        let last_run = mem::replace(&mut self.run_state, RunState::Suspect);
        !mem::take(&mut self.has_short_log) && last_run.lost_nothing(&self.boot_id())
    }

    /// The process is gone, and a write in flight has happened in part.
    pub fn abandon(&mut self, env: &mut Environment) {
        for (&index, replica) in &mut self.replicas {
            let mut log = mem::take(&mut replica.log);
            log.truncate(env.rng.usize(log.written..=log.records.len()));
            log.reopen();
            *replica = Replica::new(index, log);
        }
    }

    pub fn suffer(&mut self, env: &mut Environment, damage: Damage) {
        let indexes: Vec<_> = self.replicas.keys().copied().collect();
        match damage {
            Damage::PowerCut => {
                self.boots += 1;
                indexes.into_iter().for_each(|index| self.lose_unsynced(env, index));
            }
            Damage::Wipe => {
                indexes.into_iter().for_each(|index| self.lose(env, index, |_| 0));
                *self = Self::new(env, self.broker);
            }
            Damage::MissingLog(index) => {
                self.lose(env, index, |_| 0);
                self.replicas.remove(&index);
            }
            Damage::ShortLog(index) => {
                self.has_short_log |= self.replicas.get(&index).is_some_and(|it| it.log.synced > 0);
                self.lose(
                    env,
                    index,
                    |log| if log.synced > 0 { log.synced / 2 } else { log.written },
                );
            }
        }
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
