//! A transactional producer that speaks on the wire, one request at a time.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, DescribeTransactionsRequest, EndTxnRequest,
    InitProducerIdRequest, TransactionalId, TxnOffsetCommitRequest,
};
use kafka_protocol::protocol::Request;

use crate::harness::{
    Batch, Client, Coordinator, Topic, eventually, eventually_ok, is_kafka, text, unique,
};

pub type Answer = Result<(), ResponseError>;

/// Longer than any test, so that only a test that asks for it sees a timeout.
const TIMEOUT_MS: i32 = 600_000;

pub fn answer(error_code: i16) -> Answer {
    error_code.err().map_or(Ok(()), Err)
}

/// Asserts how a write to a partition outside the transaction is refused. Kafka verifies several
/// writes in one call, and words all refusals for the version of the first, which may be another
/// test's. A refused write leaves nothing behind, so it is sent until it is verified alone.
#[track_caller]
pub fn assert_unverified<T>(expected: ResponseError, write: impl Fn() -> Result<T, ResponseError>) {
    let refusal = eventually_ok("the refusal is this version's", || match write().err() {
        Some(it @ (InvalidTxnState | TransactionAbortable)) if it != expected && is_kafka() => {
            Err(it)
        }
        refusal => Ok(refusal),
    });
    assert_eq!(refusal, Some(expected));
}

/// Fails with the errors on which a real client sends its request again.
pub fn is_final(error_code: i16) -> Answer {
    match error_code.err() {
        Some(
            error @ (ConcurrentTransactions
            | CoordinatorLoadInProgress
            | CoordinatorNotAvailable
            | NotCoordinator
            | NotEnoughReplicas
            | NotLeaderOrFollower),
        ) => Err(error),
        _ => Ok(()),
    }
}

#[derive(Clone)]
pub struct Producer {
    pub client: Client,
    pub transactional_id: String,
    pub id: i64,
    pub epoch: i16,
    pub timeout_ms: i32,
}

impl Producer {
    /// Not initialized.
    pub fn named(client: &Client, transactional_id: &str) -> Self {
        let (client, transactional_id) = (client.clone(), transactional_id.to_owned());
        Self { client, transactional_id, id: -1, epoch: -1, timeout_ms: TIMEOUT_MS }
    }

    pub fn start(client: &Client) -> Self {
        Self::named(client, &unique("transaction")).successor()
    }

    /// A new instance of the application, which fences this one.
    pub fn successor(&self) -> Self {
        let mut successor = Self { id: -1, epoch: -1, ..self.clone() };
        successor.initialize(5).unwrap();
        successor
    }

    pub fn wire_id(&self) -> TransactionalId {
        text(&self.transactional_id).into()
    }

    /// Calls the transaction coordinator until its answer is final.
    pub fn call<R: Request>(
        &self,
        version: i16,
        request: &R,
        error_code: impl Fn(&R::Response) -> i16,
    ) -> R::Response {
        self.call_at(
            (Coordinator::Transaction, &self.transactional_id),
            version,
            request,
            error_code,
        )
    }

    fn call_at<R: Request>(
        &self,
        (kind, key): (Coordinator, &str),
        version: i16,
        request: &R,
        error_code: impl Fn(&R::Response) -> i16,
    ) -> R::Response {
        eventually_ok("the coordinator answers", || {
            let reply = self.client.coordinator(kind, key).call(version, request);
            is_final(error_code(&reply)).map(|()| reply)
        })
    }

    pub fn initialize_request(&self) -> InitProducerIdRequest {
        InitProducerIdRequest::default()
            .with_transactional_id(Some(self.wire_id()))
            .with_transaction_timeout_ms(self.timeout_ms)
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
    }

    pub fn initialize(&mut self, version: i16) -> Answer {
        let reply = self.call(version, &self.initialize_request(), |reply| reply.error_code);
        answer(reply.error_code)?;
        (self.id, self.epoch) = (reply.producer_id.0, reply.producer_epoch);
        Ok(())
    }

    /// Each partition's answer, in the order of `partitions`.
    pub fn add_all(&self, version: i16, partitions: &[(&Topic, i32)]) -> Vec<Answer> {
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.wire_id())
            .with_v3_and_below_producer_id(self.id.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(
                partitions.iter().map(|&(topic, index)| added_topic(topic, &[index])).collect(),
            );
        let reply = self.call(version, &request, |reply| {
            reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        });
        let find = |&(topic, index): &(&Topic, i32)| {
            let topics = reply.results_by_topic_v3_and_below.iter();
            let named = topics.filter(|result| result.name == topic.wire_name());
            let mut results = named.flat_map(|result| &result.results_by_partition);
            answer(
                results
                    .find(|result| result.partition_index == index)
                    .unwrap()
                    .partition_error_code,
            )
        };
        partitions.iter().map(find).collect()
    }

    pub fn add(&self, topic: &Topic, partition: i32) -> Answer {
        self.add_all(3, &[(topic, partition)])[0]
    }

    /// Returns the batch's first offset. From version 12 on this adds the partition too.
    pub fn produce(
        &self,
        version: i16,
        (topic, partition): (&Topic, i32),
        sequence: i32,
        batch: Batch,
    ) -> Result<i64, ResponseError> {
        let batch = batch.by(self.id, self.epoch, sequence).in_transaction();
        let request = topic
            .produce_request(partition, batch.encode())
            .with_transactional_id(Some(self.wire_id()));
        let reply = eventually_ok("the leader answers", || {
            let mut reply = self.client.leader(topic, partition).call(version, &request);
            let reply = reply.responses.remove(0).partition_responses.remove(0);
            is_final(reply.error_code).map(|()| reply)
        });
        answer(reply.error_code).map(|()| reply.base_offset)
    }

    /// The first write of a transaction to a partition, with an epoch per transaction.
    #[track_caller]
    pub fn write(&self, topic: &Topic, partition: i32, batch: Batch) -> i64 {
        self.produce(12, (topic, partition), 0, batch).unwrap()
    }

    pub fn add_offsets(&self, version: i16, group: &str) -> Answer {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.wire_id())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(text(group).into());
        answer(self.call(version, &request, |reply| reply.error_code).error_code)
    }

    /// Commits for partition 0. From version 5 on this adds the group too.
    pub fn commit_offset(&self, version: i16, group: &str, topic: &Topic, offset: i64) -> Answer {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(topic.wire_name())
            .with_partitions(vec![partition]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.wire_id())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(text(group).into())
            .with_topics(vec![topic]);
        let reply = self.call_at((Coordinator::Group, group), version, &request, |reply| {
            reply.topics[0].partitions[0].error_code
        });
        answer(reply.topics[0].partitions[0].error_code)
    }

    /// From version 5 on, the producer takes the new epoch from the reply.
    pub fn end(&mut self, version: i16, committed: bool) -> Answer {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.wire_id())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(committed);
        let reply = self.call(version, &request, |reply| reply.error_code);
        answer(reply.error_code)?;
        if version >= 5 {
            (self.id, self.epoch) = (reply.producer_id.0, reply.producer_epoch);
        }
        Ok(())
    }

    /// Ends the transaction, and waits until its markers are written.
    #[track_caller]
    pub fn finish(&mut self, version: i16, committed: bool) {
        self.end(version, committed).unwrap();
        self.wait_for(if committed { "CompleteCommit" } else { "CompleteAbort" });
    }

    pub fn describe(&self) -> TransactionState {
        let request =
            DescribeTransactionsRequest::default().with_transactional_ids(vec![self.wire_id()]);
        self.call(0, &request, |reply| reply.transaction_states[0].error_code)
            .transaction_states
            .remove(0)
    }

    #[track_caller]
    pub fn wait_for(&self, state: &str) {
        eventually(state, || &*self.describe().transaction_state == state);
    }
}

pub fn added_topic(topic: &Topic, partitions: &[i32]) -> AddPartitionsToTxnTopic {
    AddPartitionsToTxnTopic::default()
        .with_name(topic.wire_name())
        .with_partitions(partitions.to_vec())
}
