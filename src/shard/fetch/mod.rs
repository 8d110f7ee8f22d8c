//! Fetches: long polls over partitions on any shard, and the sessions that make them incremental.
//!
//! A fetch runs on one shard, with a session even if the client has none. The session registers an
//! interest with each partition that it reads, and reads again only those that have reported a change.

mod interest;
mod poll;
mod session;
mod sessions;

use std::net::SocketAddr;
use std::time::Duration;

pub(super) use interest::{Interest, Watchers};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use kring_log::{AbortedTransaction, Records};
use kring_rules::acl::Access;
use kring_rules::link::Flow;
use kring_rules::replication::EpochEnd;
use kring_wire::ids::{BrokerId, LeaderEpoch, Offset, PartitionId, TopicId};
pub(super) use sessions::Sessions;

use super::{Reusable, empty_list};
use crate::metrics::Wait;

/// A request, and then its answer.
#[derive(Default)]
pub struct Fetch {
    pub reader: Reader,
    /// Tells apart the connections that have no session.
    pub peer: Option<SocketAddr>,
    /// A session serves only the caller that opened it.
    pub access: Access,
    pub session_id: i32,
    pub session_epoch: i32,
    pub names_topics_by_id: bool,
    pub wanted: Vec<Wanted>,
    pub forgotten: Vec<(TopicKey, i32)>,
    pub max_wait_ms: u64,
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub answers: Vec<PartitionAnswer>,
    /// How long it has waited for records, and for anything else.
    pub parked: Duration,
    pub wait: Option<Wait>,
}

impl Reusable for Fetch {
    fn empty(&mut self) -> usize {
        (self.reader, self.access, self.parked, self.wait) = Default::default();
        empty_list(&mut self.wanted)
            + empty_list(&mut self.forgotten)
            + empty_list(&mut self.answers)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Reader {
    pub read_committed: bool,
    /// A consumer that can be sent to a follower has one, which may be empty.
    pub rack: Option<StrBytes>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicKey {
    Name(StrBytes),
    Id(TopicId),
}

pub struct Wanted {
    pub topic: TopicKey,
    pub index: i32,
    pub position: Position,
}

/// Where a reader is in one partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    /// The epoch of the batch before `offset`.
    pub last_epoch: Option<LeaderEpoch>,
    pub max_bytes: usize,
}

pub struct PartitionAnswer {
    pub topic: TopicKey,
    pub index: i32,
    pub outcome: Result<Fetched, ResponseError>,
}

#[derive(Debug, Default)]
pub struct Fetched {
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub last_stable_offset: Offset,
    pub records: Records,
    /// Records may be read again or cut from the reply, so they are counted only when they are sent.
    pub counts_as: Option<(PartitionId, Flow)>,
    pub aborted: Vec<AbortedTransaction>,
    pub diverging: Option<EpochEnd>,
    pub preferred_replica: Option<BrokerId>,
    /// The reader may see more than `records`.
    pub(super) has_more: bool,
}
