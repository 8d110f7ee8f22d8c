//! What is known of a replica that has lost records, until it is back in the ISR.

use kring_wire::ids::{BrokerEpoch, BrokerId, LogEnd};
use serde::{Deserialize, Serialize};

use super::PartitionState;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub broker: BrokerId,
    pub kind: LossKind,
    /// The last run that had the log whole. Its log directory may yet come back.
    pub last_run: BrokerEpoch,
    /// How far the log reached, if that is known and no leader has taken over since.
    pub written: Option<LogEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LossKind {
    /// Its broker makes no new log until there is a leader, so that the old one can be put back.
    Missing,
    Unreadable,
    /// It has a log that lacks records.
    Short,
}

impl PartitionState {
    pub fn loss_of(&self, broker: BrokerId) -> Option<&Loss> {
        self.losses.iter().find(|loss| loss.broker == broker)
    }

    pub fn is_missing_on(&self, broker: BrokerId) -> bool {
        self.loss_of(broker).is_some_and(|loss| loss.kind == LossKind::Missing)
    }
}
