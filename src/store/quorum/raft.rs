//! The types and the timing with which openraft runs here.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kring_config::Config;
use kring_rules::metadata::Endpoint;
use kring_wire::ids::{BrokerId, DirectoryId};
use openraft::SnapshotPolicy;
use openraft::impls::leader_id_std;
use openraft::type_config::alias;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::runtime::Runtime;
use super::state::{Payload, State};
use super::storage::Storage;

/// A follower that is further behind a snapshot than this is sent the snapshot.
const ENTRIES_KEPT_BEFORE_A_SNAPSHOT: u64 = 16;

openraft::declare_raft_types!(
    pub Types:
        D = Payload,
        R = bool,
        NodeId = VoterKey,
        Node = VoterNode,
        LeaderId = leader_id_std::LeaderId<u64, VoterKey>,
        AsyncRuntime = Runtime,
);

pub type Raft = openraft::Raft<Types, Handle>;
pub type Entry = alias::EntryOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Membership = alias::MembershipOf<Types>;
pub type StoredMembership = alias::StoredMembershipOf<Types>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub type Snapshot = alias::SnapshotOf<Types, Arc<State>>;
pub type Metrics = openraft::RaftMetrics<Types>;

/// What openraft holds of the storage, as its log, its state machine and their readers.
#[derive(Clone)]
pub struct Handle(pub Rc<Storage>);

/// A vote belongs to a store, not to a node. A node that has lost its store has forgotten what it
/// promised, and is a stranger until the others have given it the vote again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct VoterKey {
    pub id: BrokerId,
    pub store: Uuid,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VoterNode {
    /// By which Kafka's tools know it.
    pub directory: DirectoryId,
    /// Other nodes call the first.
    pub endpoints: Vec<Endpoint>,
}

impl fmt::Display for VoterKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} with store {}", self.id, self.store)
    }
}

/// The periods that follow from `controller.quorum.fetch.timeout.ms`.
#[derive(Clone, Copy)]
pub struct Timing {
    pub timeout: Duration,
    pub heartbeat: Duration,
    /// Nobody votes for so long after a leader's last word, and a leader that a majority has not
    /// answered for so long takes no write.
    pub lease: Duration,
    /// How long a voter holds a node's watch.
    pub watch: Duration,
    /// A node that has not watched for so long is gone.
    pub session: Duration,
}

impl Timing {
    pub fn of(config: &Config) -> Self {
        let timeout = Duration::from_millis(config.controller_quorum_fetch_timeout_ms as u64);
        let (heartbeat, lease) = (timeout / 10, timeout * 3 / 5);
        Self { timeout, heartbeat, lease, watch: timeout / 4, session: timeout * 3 }
    }

    pub fn raft_config(self) -> openraft::Config {
        let millis = |time: Duration| time.as_millis() as u64;
        openraft::Config {
            heartbeat_interval: millis(self.heartbeat),
            // These begin when the lease has ended, which is as long as the second.
            election_timeout_min: millis(self.timeout - self.lease),
            election_timeout_max: millis(self.lease),
            enable_pre_vote: Some(true),
            // A leader that can send but not hear must fall silent, or nobody could replace it.
            quorum_loss_probe_interval: Some(millis(self.timeout * 2)),
            // A voter that was restored from a backup is sent again what it had.
            allow_log_reversion: Some(true),
            backoff: Some("100ms 100ms 100ms".into()),
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: ENTRIES_KEPT_BEFORE_A_SNAPSHOT,
            ..openraft::Config::default()
        }
    }
}
