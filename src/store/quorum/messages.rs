//! What nodes ask a voter, and the connection on which they do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kring_config::{Address, Config};
use kring_rules::link::{Call, Reply};
use kring_rules::metadata::{Broker, ClusterSecret, Endpoint, History, NodeOwner};
use kring_runtime::control::timeout;
use kring_wire::ids::{BrokerId, ClusterId, DirectoryId};
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest, VoteResponse};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::raft::{LogId, Types, Vote, VoterKey, VoterNode};
use super::state::{Claimant, Election};
use crate::link::{Connection, LinkError};

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// It is refused by any other store, and by one of another quorum.
    Raft {
        quorum: Uuid,
        to: VoterKey,
        message: RaftMessage,
    },
    Status,
    /// Waits a while for a view other than `have`. It shows that the node lives, too.
    Watch {
        presence: Box<Presence>,
        have: Option<View>,
    },
    // Only the leader answers the rest.
    Open,
    ReadClaim(BrokerId),
    Claim {
        id: BrokerId,
        version: Option<i32>,
        claimant: Claimant,
    },
    Release {
        id: BrokerId,
        incarnation: Uuid,
    },
}

#[derive(Serialize, Deserialize)]
pub enum RaftMessage {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    /// The parts of one transfer make a leader's vote and its snapshot.
    SnapshotPart {
        transfer: Uuid,
        offset: usize,
        bytes: Bytes,
        is_last: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Appended(Option<LogId>),
    Conflict(LogId),
    /// The voter's own, after a snapshot or in place of an append.
    Vote(Vote),
    Voted(VoteResponse<Types>),
    Status(Status),
    /// With the last index that the voter has applied.
    View(View, u64),
    Opening(Box<Opening>),
    Claim {
        owner: Option<NodeOwner>,
        version: Option<i32>,
    },
    Done,
    /// The cluster has no room for another broker id.
    Full,
    /// Ask later, or ask another.
    Unable,
}

/// What a voter says of itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct Status {
    pub key: VoterKey,
    pub node: VoterNode,
    pub vote: Option<Vote>,
    /// Absent in a store that is empty.
    pub last_log_id: Option<LogId>,
    /// How many voters it would found a quorum with.
    pub founders: usize,
    /// The cluster that its settings, its directories or its seed name.
    pub cluster: Option<ClusterId>,
    pub has_seed: bool,
    pub has_used_directories: bool,
}

/// What a node says of itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct Presence {
    pub cluster: Option<ClusterId>,
    pub quorum: Option<Uuid>,
    pub id: BrokerId,
    pub incarnation: Uuid,
    pub directory: DirectoryId,
    /// The last index of which it has heard.
    pub index: u64,
    pub controller: Option<(VoterKey, VoterNode)>,
    pub asks_for_a_vote: bool,
}

/// What a voter knows of the quorum. The election and the voters are committed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub cluster: ClusterId,
    pub quorum: Uuid,
    /// Without a controller once the voter knows that its term is over.
    pub election: Election,
    /// With the index at which they were set.
    pub voters: (u64, BTreeMap<VoterKey, VoterNode>),
    /// Set by the leader, to its term.
    pub leads: Option<u64>,
}

/// What a starting node reads.
#[derive(Serialize, Deserialize)]
pub struct Opening {
    pub view: View,
    pub secret: ClusterSecret,
    pub history: (u64, History),
    pub brokers: BTreeMap<BrokerId, Broker>,
}

/// A connection to one voter, which is made again when it is needed.
pub struct Line {
    config: Arc<Config>,
    pub endpoint: Endpoint,
    connection: Option<Connection>,
}

impl Line {
    pub fn new(config: &Arc<Config>, endpoint: Endpoint) -> Self {
        Self { config: Arc::clone(config), endpoint, connection: None }
    }

    pub async fn ask(&mut self, question: &Question, limit: Duration) -> Result<Answer, LinkError> {
        let exchange = async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => {
                    Connection::open(&self.endpoint, &self.config.current_security().controller)
                        .await?
                }
            };
            let answer = match connection.call(&Call::Quorum(encode(question))).await? {
                Reply::Quorum(bytes) => {
                    postcard::from_bytes(&bytes).or(Err(LinkError::Malformed))?
                }
                Reply::Denied(_) => return Err(LinkError::Denied(NOT_ALLOWED.into())),
                _ => return Err(LinkError::Malformed),
            };
            self.connection = Some(connection);
            Ok(answer)
        };
        timeout(limit, exchange).await.unwrap_or(Err(LinkError::Silent))
    }
}

const NOT_ALLOWED: &str = "this node's user is not among its super.users, and has no ACL for \
    ClusterAction that it knows of";

pub fn encode(message: &impl Serialize) -> Bytes {
    postcard::to_stdvec(message).expect("every list has a length").into()
}

pub fn endpoint_at(config: &Config, Address { host, port }: &Address) -> Endpoint {
    let listener = config.controller_listener_names[0].to_ascii_uppercase();
    Endpoint { listener, host: host.clone(), port: *port }
}

/// `controller.quorum.voters` outranks the store, so that all voters can move at once.
pub fn endpoint_of(config: &Config, id: BrokerId, node: &VoterNode) -> Endpoint {
    let listed = config.controller_quorum_voters.iter().find(|voter| voter.id == id);
    listed.map_or_else(|| node.endpoints[0].clone(), |voter| endpoint_at(config, &voter.address))
}
