//! The lines that a replica's decisions leave in the broker's log.

use kring_rules::replication::Notice;
use tracing::{debug, error, info, warn};

use super::Partition;

impl Partition {
    pub(super) fn tell_operator(&self, notice: Notice) {
        let name = self.log.stored().name;
        match notice {
            Notice::Leading(epoch) => debug!(partition = %name, epoch = epoch.0, "leading"),
            Notice::Diverged { from, to } => {
                info!(partition = %name, from = from.0, to = to.0, "cutting where the leader's log differs");
            }
            Notice::OutOfRange { leaders_start } => {
                info!(partition = %name, start = leaders_start.0, "starting again at the leader's start");
            }
            Notice::CuttingCommitted { to } => {
                warn!(partition = %name, to = to.0, "cutting committed records after an unclean election");
            }
            Notice::AheadOfLeader { from, until } => error!(
                partition = %name, from = from.0, until = until.0,
                "the leader lacks committed records, so this replica keeps them and does not follow it"
            ),
            Notice::OutOfRoom => {
                let Some(failure) = self.log.failure() else { return };
                warn!(partition = %name, "refusing writes for now: {failure}");
            }
            Notice::Damaged => {
                let Some(damage) = self.log.damage() else { return };
                let is_offline = self.is_offline();
                error!(partition = %name, is_offline, "the replica needs a sound copy: {damage}");
            }
        }
    }
}
