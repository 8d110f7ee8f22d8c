//! A transactional producer. It commits, aborts, lets transactions time out, and is fenced.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest,
    TransactionalId, TxnOffsetCommitRequest,
};
use kafka_protocol::protocol::{Request, StrBytes};
use kring_runtime::{clock, control, simulation};

use super::client::{Client, Coordinator, Outcome, is_retriable, retry};
use super::groups::offsets;
use super::history::{Transaction, TransactionId};
use super::records::{Author, Batch, Identity};
use super::topics::{Partition, Topic};
use super::{milliseconds, one_in, paths, producer};

const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(2);
/// How long one request is repeated. It outlasts a failover.
const RETRY_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Classic,
    /// KIP-890, under which the brokers add the partitions.
    EpochPerTransaction,
}

struct Producer {
    client: Client,
    protocol: Protocol,
    identity: Identity,
    sequences: BTreeMap<Partition, i32>,
}

impl Protocol {
    /// Also the name of the group whose offsets the producer commits.
    pub fn transactional_id(self) -> &'static str {
        match self {
            Self::Classic => "classic-producer",
            Self::EpochPerTransaction => "epoch-producer",
        }
    }

    fn wire_id(self) -> TransactionalId {
        StrBytes::from_static_str(self.transactional_id()).into()
    }

    fn coordinator(self) -> Coordinator {
        Coordinator::Transaction(self.transactional_id())
    }

    fn version(self, classic: i16) -> i16 {
        classic + i16::from(self == Self::EpochPerTransaction)
    }
}

pub async fn run(client: Client, protocol: Protocol) {
    let writing = client.shared.writing.clone();
    let mut producer =
        Producer { client, protocol, identity: Identity::NONE, sequences: BTreeMap::new() };
    let mut is_ready = false;
    loop {
        control::sleep(milliseconds(50..500)).await;
        let _writing = writing.read().await;
        is_ready = if is_ready {
            let unanswered = producer.client.unanswered;
            let has_ended = producer.transact().await.is_ok();
            // The classic protocol would take a late request for one of the next transaction,
            // unless a new epoch fences it.
            let may_come_late = producer.client.unanswered > unanswered;
            has_ended && !(protocol == Protocol::Classic && may_come_late)
        } else {
            producer.renew_epoch().await.is_ok()
        };
    }
}

/// Gets a new epoch, which ends the open transaction. Without a `former` one it fences all others.
pub async fn initialize(
    client: &mut Client,
    protocol: Protocol,
    former: Identity,
) -> Outcome<Identity> {
    let request = InitProducerIdRequest::default()
        .with_transactional_id(Some(protocol.wire_id()))
        .with_transaction_timeout_ms(TRANSACTION_TIMEOUT.as_millis() as i32)
        .with_producer_id(former.id.into())
        .with_producer_epoch(former.epoch);
    let response =
        client.coordinate(protocol.coordinator(), 5, &request, |it| it.error_code).await?;
    let (id, epoch, name) =
        (response.producer_id.0, response.producer_epoch, protocol.transactional_id());
    simulation::trace(format_args!("{name} is producer {id} in epoch {epoch}"));
    client.history().on_producer_id(id, Some(name));
    Ok(Identity { id, epoch })
}

impl Producer {
    async fn renew_epoch(&mut self) -> Outcome<()> {
        let (client, protocol, former) = (&mut self.client, self.protocol, self.identity);
        let renewed = retry(deadline(), async || initialize(client, protocol, former).await).await;
        if renewed.is_err_and(|error| !is_retriable(error)) {
            self.identity = Identity::NONE;
        }
        renewed.map(|identity| self.assume(identity))
    }

    fn assume(&mut self, identity: Identity) {
        self.identity = identity;
        self.sequences.clear();
    }

    /// Succeeds if the transaction has ended, and the next one can begin.
    async fn transact(&mut self) -> Outcome<()> {
        let transaction = self.client.history().begin_transaction();
        for _ in 0..fastrand::usize(1..=3) {
            self.write(transaction).await?;
        }
        let commit = if one_in(2) { Some(self.send_offset(transaction).await?) } else { None };
        match fastrand::u8(..30) {
            0..2 => return self.outlive_successor(transaction).await,
            2..8 => return self.end(transaction, Transaction::Aborted).await,
            8 => control::sleep(TRANSACTION_TIMEOUT - milliseconds(0..200)).await,
            _ => {}
        }
        {
            let state = &mut self.client.history().transactions[transaction];
            // A reader may have seen already that the coordinator has aborted it.
            if *state == Transaction::Open {
                *state = Transaction::InDoubt;
            }
        }
        self.end(transaction, Transaction::Committed).await?;
        if let Some(offset) = commit {
            self.client.history().on_commit_acknowledged(offset);
            simulation::reached(match self.protocol {
                Protocol::Classic => paths::CLASSIC_TRANSACTION,
                Protocol::EpochPerTransaction => paths::EPOCH_TRANSACTION,
            });
        }
        Ok(())
    }

    /// Goes on with a transaction that a successor has fenced, and then becomes that successor.
    async fn outlive_successor(&mut self, transaction: TransactionId) -> Outcome<()> {
        let (client, protocol) = (&mut Client::new(&self.client.shared), self.protocol);
        let successor =
            retry(deadline(), async || initialize(client, protocol, Identity::NONE).await).await?;
        self.client.history().on_transaction_end(transaction, Transaction::Aborted, "a successor");
        // Both are to be refused, and the checkers object if either takes effect.
        let _ = self.write(transaction).await;
        let _ = self.end(transaction, Transaction::Committed).await;
        simulation::reached(paths::FENCED);
        self.assume(successor);
        Ok(())
    }

    async fn write(&mut self, transaction: TransactionId) -> Outcome<()> {
        self.client.refresh().await;
        let partition = self.client.any_partition_of(Topic::Transactional)?;
        if self.protocol == Protocol::Classic {
            self.add_partition(partition).await?;
        }
        let sequence = self.sequences.entry(partition).or_default();
        let (identity, transaction) = (Some(self.identity), Some(transaction));
        let author = Author { identity, sequence: *sequence, transaction };
        let batch = Batch::random(&mut self.client.history(), partition, author);
        *sequence += batch.records.len() as i32;
        let request = producer::request(&self.client, [&batch])
            .with_transactional_id(Some(self.protocol.wire_id()));
        let (client, version) = (&mut self.client, self.protocol.version(11));
        let base_offset = retry(deadline(), async || {
            client.refresh().await;
            let leader = client.leadership(partition)?.leader;
            let response = client.call(leader, version, &request).await?;
            let answer = producer::answer(&response, partition).expect("a batch is answered");
            answer.inspect_err(|_| client.expire_metadata())
        });
        let base_offset = base_offset.await?;
        self.client.history().on_acknowledged(partition, base_offset, &batch.records);
        Ok(())
    }

    async fn add_partition(&mut self, partition: Partition) -> Outcome<()> {
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(partition.topic.wire_name())
            .with_partitions(vec![partition.index]);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.protocol.wire_id())
            .with_v3_and_below_producer_id(self.identity.id.into())
            .with_v3_and_below_producer_epoch(self.identity.epoch)
            .with_v3_and_below_topics(vec![topic]);
        let added = self.insist(self.protocol.coordinator(), 3, &request, |response| {
            response.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        });
        added.await.map(drop)
    }

    /// Returns the offset, which counts as committed when the transaction does.
    async fn send_offset(&mut self, transaction: TransactionId) -> Outcome<usize> {
        let group = self.protocol.transactional_id();
        if self.protocol == Protocol::Classic {
            self.add_group(group).await?;
        }
        let index = fastrand::i32(0..Topic::Plain.initial_partitions());
        let earlier = self.client.history().last_commits(group);
        let offset = self.client.history().add_commit(group, index, Some(transaction));
        let partition = TxnOffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset as i64);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(Topic::Plain.wire_name())
            .with_partitions(vec![partition]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.protocol.wire_id())
            .with_producer_id(self.identity.id.into())
            .with_producer_epoch(self.identity.epoch)
            .with_group_id(offsets::group_id(group))
            .with_topics(vec![topic]);
        self.insist(Coordinator::Group(group), self.protocol.version(4), &request, |response| {
            response.topics[0].partitions[0].error_code
        })
        .await?;
        // The offset that is pending makes this fail, after the others have been checked.
        let _ = offsets::verify(&mut self.client, group, &earlier).await;
        Ok(offset)
    }

    async fn add_group(&mut self, group: &'static str) -> Outcome<()> {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.protocol.wire_id())
            .with_producer_id(self.identity.id.into())
            .with_producer_epoch(self.identity.epoch)
            .with_group_id(offsets::group_id(group));
        self.insist(self.protocol.coordinator(), 3, &request, |it| it.error_code).await.map(drop)
    }

    async fn end(&mut self, transaction: TransactionId, end: Transaction) -> Outcome<()> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.protocol.wire_id())
            .with_producer_id(self.identity.id.into())
            .with_producer_epoch(self.identity.epoch)
            .with_committed(end == Transaction::Committed);
        let (coordinator, version) = (self.protocol.coordinator(), self.protocol.version(4));
        let response = self.insist(coordinator, version, &request, |it| it.error_code).await?;
        let name = self.protocol.transactional_id();
        simulation::trace(format_args!("{name} ends transaction {transaction}: {end:?}"));
        self.client.history().on_transaction_end(transaction, end, "the answer to EndTxn");
        if self.protocol == Protocol::EpochPerTransaction {
            self.assume(Identity { id: response.producer_id.0, epoch: response.producer_epoch });
        }
        Ok(())
    }

    async fn insist<R: Request>(
        &mut self,
        coordinator: Coordinator,
        version: i16,
        request: &R,
        error_code: fn(&R::Response) -> i16,
    ) -> Outcome<R::Response> {
        let client = &mut self.client;
        retry(deadline(), async || {
            client.coordinate(coordinator, version, request, error_code).await
        })
        .await
    }
}

fn deadline() -> Instant {
    clock::now() + RETRY_TIME
}
