//! A follower's side of a fetch session: what the leader has been told, and how to tell it more.

use std::collections::BTreeMap;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{
    FetchPartition, FetchTopic, ForgottenTopic, ReplicaState,
};
use kring_runtime::hash::HashMap;
use kring_wire::ids::{BrokerEpoch, LeaderEpoch, PartitionId};

use crate::shard::{Position, View};

/// The first with topic ids and the follower's broker epoch.
pub const FETCH_VERSION: i16 = 15;

#[derive(Default)]
pub struct Exchange {
    session_id: i32,
    session_epoch: i32,
    told: HashMap<PartitionId, Position>,
}

impl Exchange {
    /// Without a session, every fetch lists every partition.
    pub fn needs_everything(&self) -> bool {
        self.session_id == 0
    }

    pub fn position_of(&self, id: PartitionId) -> Option<Position> {
        self.told.get(&id).copied()
    }

    pub fn is_empty(&self) -> bool {
        self.told.is_empty()
    }

    /// `changes` has `None` for a partition that is not to be fetched now.
    pub fn request(
        &mut self,
        view: &View,
        changes: BTreeMap<PartitionId, Option<Position>>,
    ) -> FetchRequest {
        if self.needs_everything() {
            self.told.clear();
        }
        let config = &view.config;
        let replica = ReplicaState::default()
            .with_replica_id(config.node_id.0.into())
            .with_replica_epoch(view.own_epoch.unwrap_or(BrokerEpoch::NONE).0);
        let mut request = FetchRequest::default()
            .with_replica_state(replica)
            .with_max_wait_ms(config.replica_fetch_wait_max_ms)
            .with_min_bytes(config.replica_fetch_min_bytes)
            .with_max_bytes(config.replica_fetch_response_max_bytes)
            .with_session_id(self.session_id)
            .with_session_epoch(self.session_epoch);
        for (id, position) in changes {
            match position {
                Some(position) if self.told.insert(id, position) != Some(position) => {
                    add(&mut request.topics, id, position);
                }
                None if self.told.remove(&id).is_some() => {
                    let forgotten = ForgottenTopic::default().with_topic_id(id.topic.0);
                    request.forgotten_topics_data.push(forgotten.with_partitions(vec![id.index]));
                }
                _ => {}
            }
        }
        request
    }

    pub fn on_reply(&mut self, session_id: i32) {
        self.session_id = session_id;
        self.session_epoch = match session_id {
            0 => 0,
            _ => self.session_epoch.checked_add(1).unwrap_or(1),
        };
    }
}

fn add(topics: &mut Vec<FetchTopic>, id: PartitionId, position: Position) {
    let epoch = |epoch: Option<LeaderEpoch>| epoch.unwrap_or(LeaderEpoch::NONE).0;
    let partition = FetchPartition::default()
        .with_partition(id.index)
        .with_current_leader_epoch(epoch(position.leader_epoch))
        .with_fetch_offset(position.offset.0)
        .with_last_fetched_epoch(epoch(position.last_epoch))
        .with_log_start_offset(position.log_start.0)
        .with_partition_max_bytes(position.max_bytes as i32);
    match topics.last_mut().filter(|topic| topic.topic_id == id.topic.0) {
        Some(topic) => topic.partitions.push(partition),
        None => topics
            .push(FetchTopic::default().with_topic_id(id.topic.0).with_partitions(vec![partition])),
    }
}
