//! What Kafka's tools ask of the quorum, through the controller.

use kring_wire::ids::{BrokerId, DirectoryId};
use serde::{Deserialize, Serialize};

use crate::metadata::Endpoint;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum QuorumRequest {
    Describe,
    AddVoter { id: BrokerId, directory: DirectoryId },
    RemoveVoter { id: BrokerId, directory: DirectoryId },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuorumStatus {
    pub leader: BrokerId,
    pub term: u64,
    pub high_watermark: i64,
    pub voters: Vec<QuorumReplica>,
    /// The other nodes that watch the leader.
    pub observers: Vec<QuorumReplica>,
}

/// What is not known is -1. Times count from 1970.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuorumReplica {
    pub id: BrokerId,
    pub directory: DirectoryId,
    /// Its controller listeners.
    pub endpoints: Vec<Endpoint>,
    pub log_end: i64,
    pub fetched_ms: i64,
    pub caught_up_ms: i64,
}
