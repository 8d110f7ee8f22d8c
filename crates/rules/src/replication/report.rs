//! What a starting broker has found on its disks. The controller draws the conclusions.

use kring_wire::ids::{BrokerEpoch, DirectoryId, LogEnd, PartitionId};
use serde::{Deserialize, Serialize};

/// How a run ended, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Shutdown {
    Clean,
    /// The kernel lived on, and has all that was written.
    Killed,
    /// What was not synced may be gone.
    Lossy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecoveryReport {
    /// The worst that any directory says of the last run.
    pub shutdown: Shutdown,
    /// It has run before, but has no record of the store: the operator has accepted an older one.
    pub has_forgotten_store: bool,
    /// Those that are online.
    pub directories: Vec<RecoveredDirectory>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecoveredDirectory {
    pub id: DirectoryId,
    /// The broker epoch of the last run that used it, unless that is forgotten.
    pub last_run: Option<BrokerEpoch>,
    /// It had a manifest, so a log that is not listed was never made here.
    pub lists_every_log: bool,
    pub logs: Vec<RecoveredLog>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecoveredLog {
    pub partition: PartitionId,
    /// By the manifest.
    pub written: Option<LogEnd>,
    pub found: Found,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Found {
    Missing,
    Unreadable,
    Open { end: LogEnd, lost_data: bool },
}

impl RecoveryReport {
    pub fn may_have_lost_data(&self) -> bool {
        self.logs().any(|(_, log)| !log.is_whole_after(self.shutdown))
    }

    pub fn logs(&self) -> impl Iterator<Item = (&RecoveredDirectory, &RecoveredLog)> {
        self.directories
            .iter()
            .flat_map(|directory| directory.logs.iter().map(move |log| (directory, log)))
    }
}

impl RecoveredLog {
    /// Whether it has all that its directory's last run wrote, which ended in `shutdown`.
    pub fn is_whole_after(&self, shutdown: Shutdown) -> bool {
        let has_known_end = match shutdown {
            Shutdown::Clean => true,
            Shutdown::Killed => self.written.is_some(),
            Shutdown::Lossy => false,
        };
        has_known_end && matches!(self.found, Found::Open { lost_data: false, .. })
    }

    pub fn end(&self) -> Option<LogEnd> {
        let Found::Open { end, .. } = self.found else { return None };
        Some(end)
    }
}
