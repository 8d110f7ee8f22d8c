//! What the frames of a voter's file hold. The types are kring's own, so that a new openraft
//! changes no format.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use openraft::EntryPayload;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::file;
use super::raft::{
    Entry, LogId, Membership, Snapshot, SnapshotMeta, StoredMembership, Vote, VoterKey, VoterNode,
};
use super::state::{Payload, State};
use crate::store::StoreError;

#[derive(Serialize, Deserialize)]
pub enum Record {
    /// The first of a file.
    Store(Uuid),
    Vote {
        term: u64,
        candidate: VoterKey,
        is_committed: bool,
    },
    Entry(Position, Body),
    Truncate {
        from: u64,
    },
    /// It stands for all entries up to `last`.
    Snapshot {
        last: Position,
        voters: (Position, Voters),
        state: Arc<State>,
    },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Position {
    term: u64,
    index: u64,
}

#[derive(Serialize, Deserialize)]
pub enum Body {
    Blank,
    Command(Payload),
    Voters(Voters),
}

#[derive(Serialize, Deserialize)]
pub struct Voters {
    /// Two while the voters change.
    sets: Vec<BTreeSet<VoterKey>>,
    nodes: BTreeMap<VoterKey, VoterNode>,
}

/// All that a voter must not forget.
#[derive(Default)]
pub struct Contents {
    pub store: Uuid,
    pub vote: Option<Vote>,
    pub snapshot: Option<Snapshot>,
    pub entries: BTreeMap<u64, Entry>,
}

impl Contents {
    /// Also gives where the sound part of the file ends.
    pub fn read(path: &Path, bytes: &[u8]) -> Result<(Self, usize), StoreError> {
        let damage = |reason| StoreError::Damaged { place: path.display().to_string(), reason };
        let (mut contents, (bodies, end)) = (Self::default(), file::read(path, bytes)?);
        for body in bodies.into_iter().filter(|body| !body.is_empty()) {
            let records: Vec<_> =
                postcard::from_bytes(body).map_err(|it| damage(it.to_string()))?;
            records.into_iter().try_for_each(|record| contents.replay(record)).map_err(damage)?;
        }
        Ok((contents, end))
    }

    fn replay(&mut self, record: Record) -> Result<(), String> {
        match record {
            Record::Store(store) => self.store = store,
            Record::Vote { term, candidate, is_committed } => {
                self.vote = Some(Vote { committed: is_committed, ..Vote::new(term, candidate) });
            }
            Record::Entry(Position { index, .. }, _) if index < self.first_index() => {}
            Record::Entry(position, body) => {
                let next = self.entries.last_key_value().map(|(index, _)| index + 1);
                if position.index != next.unwrap_or(self.first_index()) {
                    return Err(format!("entry {} is out of order", position.index));
                }
                let payload = match body {
                    Body::Blank => EntryPayload::Blank,
                    Body::Command(payload) => EntryPayload::Normal(payload),
                    Body::Voters(voters) => EntryPayload::Membership(voters.try_into()?),
                };
                self.entries.insert(position.index, Entry { log_id: position.into(), payload });
            }
            Record::Truncate { from } => drop(self.entries.split_off(&from)),
            Record::Snapshot { last, voters: (since, voters), state } => {
                let last_membership = StoredMembership::new(Some(since.into()), voters.try_into()?);
                let meta = SnapshotMeta { last_log_id: Some(last.into()), last_membership };
                self.snapshot = Some(Snapshot { meta, snapshot: state });
                self.entries = self.entries.split_off(&self.first_index());
            }
        }
        Ok(())
    }

    pub fn snapshot_end(&self) -> Option<LogId> {
        self.snapshot.as_ref()?.meta.last_log_id
    }

    /// The first that the snapshot lacks.
    pub fn first_index(&self) -> u64 {
        self.snapshot_end().map_or(0, |last| last.index + 1)
    }

    /// Those of a new file.
    pub fn records(&self) -> Vec<Record> {
        let entries = self.entries.range(self.first_index()..).map(|(_, entry)| entry.into());
        let (vote, snapshot) =
            (self.vote.map(Record::from), self.snapshot.as_ref().map(Record::from));
        [Record::Store(self.store)].into_iter().chain(vote).chain(snapshot).chain(entries).collect()
    }
}

pub fn encode(records: &[Record]) -> Vec<u8> {
    postcard::to_stdvec(records).expect("every list has a length")
}

impl From<Vote> for Record {
    fn from(Vote { leader_id, committed }: Vote) -> Self {
        Self::Vote { term: leader_id.term, candidate: leader_id.voted_for, is_committed: committed }
    }
}

impl From<&Entry> for Record {
    fn from(entry: &Entry) -> Self {
        let body = match &entry.payload {
            EntryPayload::Blank => Body::Blank,
            EntryPayload::Normal(payload) => Body::Command(payload.clone()),
            EntryPayload::Membership(membership) => Body::Voters(membership.into()),
        };
        Self::Entry(entry.log_id.into(), body)
    }
}

impl From<&Snapshot> for Record {
    fn from(Snapshot { meta, snapshot }: &Snapshot) -> Self {
        let position = |id: Option<LogId>| id.expect("a quorum begins with a snapshot").into();
        let membership = &meta.last_membership;
        let voters = (position(*membership.log_id()), membership.membership().into());
        Self::Snapshot { last: position(meta.last_log_id), voters, state: snapshot.clone() }
    }
}

impl From<LogId> for Position {
    fn from(id: LogId) -> Self {
        Self { term: id.leader_id.term, index: id.index }
    }
}

impl From<Position> for LogId {
    fn from(Position { term, index }: Position) -> Self {
        Self::new_term_index(term, index)
    }
}

impl From<&Membership> for Voters {
    fn from(membership: &Membership) -> Self {
        let nodes = membership.nodes().map(|(key, node)| (*key, node.clone())).collect();
        Self { sets: membership.get_joint_config().clone(), nodes }
    }
}

impl TryFrom<Voters> for Membership {
    type Error = String;

    fn try_from(Voters { sets, nodes }: Voters) -> Result<Self, String> {
        Self::new(sets, nodes).map_err(|error| error.to_string())
    }
}
