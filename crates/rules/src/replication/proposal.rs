//! What replicas tell the controller, and what it answers.

use kring_wire::ids::{
    BrokerEpoch, BrokerId, LeaderEpoch, LogEnd, Offset, PartitionEpoch, PartitionId,
};
use serde::{Deserialize, Serialize};

/// A leader's request for a new ISR.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IsrProposal {
    pub partition: PartitionId,
    pub leader: BrokerId,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    /// Each member with the broker epoch at which the leader saw it in sync (KIP-903).
    pub isr: Vec<(BrokerId, BrokerEpoch)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IsrAnswer {
    /// The partition epoch has moved on, through this proposal or another change. The proposal
    /// stays pending until an image brings the newer state.
    Superseded,
    /// The partition epoch is still the proposal's, and no copy of the proposal can be stored.
    Refused,
}

/// How far a broker's copy of a partition reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaPosition {
    pub partition: PartitionId,
    pub end: LogEnd,
    /// The end of what it knows to be committed.
    pub committed: Offset,
}
