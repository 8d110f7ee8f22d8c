//! The requests that brokers send to the share coordinator, about one share-partition.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kafka_protocol::ResponseError::{CoordinatorLoadInProgress, NotCoordinator};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::*;
use uuid::Uuid;

use crate::conformance::steps::{Outcome, outcome};
use crate::groups::wire::Code;
use crate::harness::{Client, Connection, Coordinator, Topic, eventually, text};

/// The delivery states that are stored.
pub const AVAILABLE: i8 = 0;
pub const ACKNOWLEDGED: i8 = 2;
pub const ARCHIVED: i8 = 4;

/// First offset, last offset, delivery state and delivery count.
pub type StateBatch = (i64, i64, i8, i16);

#[derive(Debug, PartialEq, Eq)]
pub struct State {
    pub state_epoch: i32,
    pub start_offset: i64,
    pub batches: Vec<StateBatch>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub state_epoch: i32,
    pub leader_epoch: i32,
    pub start_offset: i64,
    /// How many records past the start offset are acknowledged or archived.
    pub complete: i32,
}

/// That of a share-partition without state.
pub const NO_STATE: Summary =
    Summary { state_epoch: 0, leader_epoch: 0, start_offset: -1, complete: -1 };

#[derive(Clone)]
pub struct Key {
    pub group: String,
    pub topic: Uuid,
    pub partition: i32,
}

impl Key {
    pub fn new(group: &str, topic: &Topic, partition: i32) -> Self {
        Self { group: group.to_owned(), topic: topic.id, partition }
    }

    /// As FindCoordinator takes it.
    pub fn text(&self) -> String {
        format!("{}:{}:{}", self.group, BASE64_URL_SAFE_NO_PAD.encode(self.topic), self.partition)
    }

    pub fn initialize_request(
        &self,
        state_epoch: i32,
        start_offset: i64,
    ) -> InitializeShareGroupStateRequest {
        use initialize_share_group_state_request::{InitializeStateData, PartitionData};
        let partition = PartitionData::default()
            .with_partition(self.partition)
            .with_state_epoch(state_epoch)
            .with_start_offset(start_offset);
        let topic = InitializeStateData::default().with_topic_id(self.topic);
        InitializeShareGroupStateRequest::default()
            .with_group_id(text(&self.group))
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    pub fn read_request(&self, leader_epoch: i32) -> ReadShareGroupStateRequest {
        use read_share_group_state_request::{PartitionData, ReadStateData};
        let partition =
            PartitionData::default().with_partition(self.partition).with_leader_epoch(leader_epoch);
        let topic = ReadStateData::default().with_topic_id(self.topic);
        ReadShareGroupStateRequest::default()
            .with_group_id(text(&self.group))
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    pub fn write_request(
        &self,
        summary: Summary,
        batches: &[StateBatch],
    ) -> WriteShareGroupStateRequest {
        use write_share_group_state_request::{PartitionData, WriteStateData};
        let batch = |&(first, last, state, count): &StateBatch| {
            write_share_group_state_request::StateBatch::default()
                .with_first_offset(first)
                .with_last_offset(last)
                .with_delivery_state(state)
                .with_delivery_count(count)
        };
        let partition = PartitionData::default()
            .with_partition(self.partition)
            .with_state_epoch(summary.state_epoch)
            .with_leader_epoch(summary.leader_epoch)
            .with_start_offset(summary.start_offset)
            .with_delivery_complete_count(summary.complete)
            .with_state_batches(batches.iter().map(batch).collect());
        let topic = WriteStateData::default().with_topic_id(self.topic);
        WriteShareGroupStateRequest::default()
            .with_group_id(text(&self.group))
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    pub fn delete_request(&self) -> DeleteShareGroupStateRequest {
        use delete_share_group_state_request::{DeleteStateData, PartitionData};
        let partition = PartitionData::default().with_partition(self.partition);
        let topic = DeleteStateData::default().with_topic_id(self.topic);
        DeleteShareGroupStateRequest::default()
            .with_group_id(text(&self.group))
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    pub fn summary_request(&self) -> ReadShareGroupStateSummaryRequest {
        use read_share_group_state_summary_request::{PartitionData, ReadStateSummaryData};
        let partition = PartitionData::default().with_partition(self.partition);
        let topic = ReadStateSummaryData::default().with_topic_id(self.topic);
        ReadShareGroupStateSummaryRequest::default()
            .with_group_id(text(&self.group))
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }
}

/// A share-partition's durable state, on a connection to its coordinator.
pub struct Stored {
    pub key: Key,
    pub connection: Connection,
}

impl Stored {
    /// Waits until the coordinator has loaded, and knows the partition.
    pub fn find(client: &Client, key: Key) -> Self {
        let connection = client.coordinator(Coordinator::Share, &key.text());
        let mut stored = Self { key, connection };
        eventually("the share coordinator answers", || stored.summary().is_ok());
        stored
    }

    /// For a key that the coordinator is to refuse.
    pub fn switch_to(&mut self, key: Key) {
        self.key = key;
        eventually("the share coordinator has loaded", || {
            !matches!(self.summary(), Err(CoordinatorLoadInProgress | NotCoordinator))
        });
    }

    pub fn initialize(&mut self, state_epoch: i32, start_offset: i64) -> Code {
        let request = self.key.initialize_request(state_epoch, start_offset);
        self.connection.call(0, &request).results[0].partitions[0].error_code.err()
    }

    pub fn read(&mut self, leader_epoch: i32) -> Outcome<State> {
        let reply = self.connection.call(0, &self.key.read_request(leader_epoch));
        let found = &reply.results[0].partitions[0];
        let batches = (found.state_batches.iter())
            .map(|it| (it.first_offset, it.last_offset, it.delivery_state, it.delivery_count))
            .collect();
        let (state_epoch, start_offset) = (found.state_epoch, found.start_offset);
        outcome(found.error_code, State { state_epoch, start_offset, batches })
    }

    pub fn write(&mut self, summary: Summary, batches: &[StateBatch]) -> Code {
        let request = self.key.write_request(summary, batches);
        self.connection.call(1, &request).results[0].partitions[0].error_code.err()
    }

    pub fn delete(&mut self) -> Code {
        let reply = self.connection.call(0, &self.key.delete_request());
        reply.results[0].partitions[0].error_code.err()
    }

    pub fn summary(&mut self) -> Outcome<Summary> {
        let reply = self.connection.call(1, &self.key.summary_request());
        let found = &reply.results[0].partitions[0];
        let summary = Summary {
            state_epoch: found.state_epoch,
            leader_epoch: found.leader_epoch,
            start_offset: found.start_offset,
            complete: found.delivery_complete_count,
        };
        outcome(found.error_code, summary)
    }
}
