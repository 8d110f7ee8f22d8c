//! The verdict on the replicas of a broker that has started again.
//!
//! A replica keeps its place only if it can show that it has lost nothing. One that is known to
//! have lost records gets a [`Loss`] too, and then leads only if the operator accepts that.

use std::collections::BTreeMap;

use kring_wire::ids::{BrokerEpoch, BrokerId, LeaderEpoch, LogEnd, Offset, PartitionId};
use tracing::warn;

use super::draft::Draft;
use super::partition::Edit;
use crate::metadata::{Broker, Loss, LossKind};
use crate::replication::{Found, RecoveredDirectory, RecoveredLog, RecoveryReport, Shutdown};

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Whole,
    Unproven,
    Lost(LossKind, Option<LogEnd>),
}

/// A broker's report, beside what the controller knows of its last run.
struct Restart<'a> {
    broker: BrokerId,
    /// As that run's directories have it. `None` if the broker is not known.
    last_run: Option<BrokerEpoch>,
    shutdown: Shutdown,
    /// All directories of that run are here, as it left them, and list their logs.
    lists_every_log: bool,
    logs: BTreeMap<PartitionId, (&'a RecoveredDirectory, &'a RecoveredLog)>,
}

impl Draft<'_> {
    pub fn judge_replicas(&mut self, broker: BrokerId, report: &RecoveryReport) {
        let restart = Restart::new(broker, self.image.brokers.get(&broker), report);
        let mut distrusted = 0;
        for id in self.partitions_where(|state| state.replicas.contains(&broker)) {
            self.edit(id, |edit| distrusted += usize::from(restart.apply(edit)));
        }
        if distrusted > 0 {
            warn!(
                %broker, replicas = distrusted,
                "a broker may have lost records: its replicas no longer count as complete, \
                 and lead only where no other is"
            );
        }
    }
}

impl<'a> Restart<'a> {
    fn new(broker: BrokerId, stored: Option<&Broker>, report: &'a RecoveryReport) -> Self {
        // A copy that was made while the broker ran looks as if it had been killed.
        let is_hot_copy =
            stored.is_some_and(|it| it.stopping) && report.shutdown != Shutdown::Clean;
        let mut restart = Self {
            broker,
            last_run: stored.map(Broker::epoch_in_directories),
            shutdown: if is_hot_copy { Shutdown::Lossy } else { report.shutdown },
            lists_every_log: false,
            logs: report.logs().map(|found| (found.1.partition, found)).collect(),
        };
        let lists_its_logs = |id| {
            let mut here = report.directories.iter().filter(|directory| directory.id == id);
            here.any(|directory| directory.lists_every_log && !restart.is_outdated(directory))
        };
        let former = stored.map_or(&[][..], |stored| &stored.directories);
        restart.lists_every_log = !report.has_forgotten_store
            && !former.is_empty()
            && former.iter().copied().all(lists_its_logs);
        restart
    }

    /// Says whether the replica has lost its place.
    fn apply(&self, edit: &mut Edit) -> bool {
        let (broker, verdict) = (self.broker, self.judge(edit.id));
        edit.state.offline.retain(|replica| *replica != broker);
        if edit.state.leader == Some(broker) {
            edit.raise_leader_epoch();
        }
        let was_never_led =
            edit.state.leader.is_none() && edit.state.leader_epoch <= LeaderEpoch(0);
        let loss = match edit.state.loss_of(broker) {
            Some(&earlier) => self.review(edit.id, earlier),
            None if was_never_led => None,
            None => self.loss_by(verdict),
        };
        edit.set_loss(broker, loss);
        let is_distrusted = verdict != Verdict::Whole && edit.distrust(broker);
        edit.state.last_known.extend(is_distrusted.then_some(broker));
        is_distrusted
    }

    fn judge(&self, id: PartitionId) -> Verdict {
        let Some(&(directory, log)) = self.logs.get(&id) else {
            return match self.lists_every_log {
                true => Verdict::Unproven,
                false => Verdict::Lost(LossKind::Missing, None),
            };
        };
        let is_outdated = self.is_outdated(directory);
        let is_successor = self.last_run.is_some() && directory.last_run == self.last_run;
        let written = log.written.filter(|_| !is_outdated);
        match log.found {
            Found::Missing if written.is_some_and(|it| it.offset == Offset(0)) => Verdict::Unproven,
            Found::Missing => Verdict::Lost(LossKind::Missing, written),
            Found::Unreadable => Verdict::Lost(LossKind::Unreadable, written),
            Found::Open { .. } if is_outdated || is_short(log) => {
                Verdict::Lost(LossKind::Short, written)
            }
            Found::Open { .. } if is_successor && log.is_whole_after(self.shutdown) => {
                Verdict::Whole
            }
            Found::Open { .. } => Verdict::Unproven,
        }
    }

    fn is_outdated(&self, directory: &RecoveredDirectory) -> bool {
        directory.last_run.is_some() && directory.last_run < self.last_run
    }

    fn loss_by(&self, verdict: Verdict) -> Option<Loss> {
        let Verdict::Lost(kind, written) = verdict else { return None };
        let last_run = self.last_run.unwrap_or(BrokerEpoch::NONE);
        Some(Loss { broker: self.broker, kind, last_run, written })
    }

    /// What is left of an earlier loss. The operator may have put the log back.
    fn review(&self, id: PartitionId, loss: Loss) -> Option<Loss> {
        let Some(&(directory, log)) = self.logs.get(&id) else { return Some(loss) };
        let is_back = |end| match (loss.written, loss.kind) {
            (Some(written), _) => end >= written,
            (None, LossKind::Short) => directory.last_run == Some(loss.last_run),
            // The broker has put no log of its own there.
            (None, _) => directory.last_run.is_none_or(|run| run >= loss.last_run),
        };
        match log.found {
            Found::Missing => Some(loss),
            Found::Unreadable => Some(Loss { kind: LossKind::Unreadable, ..loss }),
            Found::Open { end, .. } if is_back(end) && !is_short(log) => None,
            Found::Open { .. } => Some(Loss { kind: LossKind::Short, ..loss }),
        }
    }
}

fn is_short(log: &RecoveredLog) -> bool {
    log.end().zip(log.written).is_some_and(|(end, written)| end.offset < written.offset)
}
