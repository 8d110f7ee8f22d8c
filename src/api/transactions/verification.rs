//! Before a transaction's first write to a partition, its leader has the coordinator verify that the
//! partition belongs to the transaction, or add it. A write outside of one would never get a marker.

use std::rc::Rc;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::AddPartitionsToTxnRequest;
use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::add_partitions_to_txn_response::AddPartitionsToTxnResult;
use kafka_protocol::protocol::StrBytes;
use kring_rules::transactions::{self, Partitions, Producer};
use kring_runtime::hash::HashMap;
use kring_wire::BatchHeader;
use kring_wire::ids::PartitionId;

use super::add_partitions_to_txn::{self, FIRST_VERSION_FOR_BROKERS};
use crate::api::Context;
use crate::shard::{Guard, Partition};

const CALL_TIMEOUT_MS: u64 = 5000;
const FIRST_PRODUCE_VERSION_WITH_ABORTABLE: i16 = 11;
const FIRST_PRODUCE_VERSION_THAT_ADDS: i16 = 12;

/// The guard that an append needs, or none if the transaction is open in that partition.
pub type Clearance = Result<Option<Guard>, ResponseError>;

pub(super) struct Verification<'a> {
    pub context: &'a Context,
    pub transactional_id: &'a str,
    pub producer: Producer,
    /// The client leaves it to the broker to add partitions (KIP-890).
    pub adds: bool,
    pub knows_abortable: bool,
    /// What tells this client to send its request again.
    pub retry: ResponseError,
}

/// One outcome for each batch of a Produce request.
pub async fn verify_produce(
    context: &Context,
    transactional_id: Option<&str>,
    batches: &[(PartitionId, BatchHeader)],
) -> Vec<Clearance> {
    let Some(transactional_id) = transactional_id else {
        return vec![Err(TransactionalIdAuthorizationFailed); batches.len()];
    };
    let producer_of =
        |batch: &BatchHeader| Producer { id: batch.producer_id, epoch: batch.producer_epoch };
    let transactional = batches.iter().filter(|(_, batch)| batch.is_transactional());
    let producer =
        transactional.clone().next().map_or(Producer::NONE, |(_, batch)| producer_of(batch));
    if transactional.clone().any(|(_, batch)| producer_of(batch) != producer) {
        return vec![Err(InvalidProducerIdMapping); batches.len()];
    }
    let verification = Verification {
        context,
        transactional_id,
        producer,
        adds: context.version >= FIRST_PRODUCE_VERSION_THAT_ADDS,
        knows_abortable: context.version >= FIRST_PRODUCE_VERSION_WITH_ABORTABLE,
        retry: NotEnoughReplicas,
    };
    let partitions: Vec<_> = transactional.map(|&(id, _)| id).collect();
    let mut clearances = verification.run(&partitions).await.into_iter();
    let of_batch =
        |(_, batch): &(_, BatchHeader)| batch.is_transactional().then(|| clearances.next())?;
    batches.iter().map(of_batch).map(|clearance| clearance.unwrap_or(Ok(None))).collect()
}

impl Verification<'_> {
    pub async fn run(&self, partitions: &[PartitionId]) -> Vec<Clearance> {
        let clearances = self.attempt(partitions).await;
        // An addition waits for the markers of the transaction before, and they void the guards.
        if self.adds && self.is_any_void(partitions, &clearances).await {
            return self.attempt(partitions).await;
        }
        clearances
    }

    async fn attempt(&self, partitions: &[PartitionId]) -> Vec<Clearance> {
        let shard = &self.context.shard;
        let requests = partitions.iter().map(|&id| Ok((id, self.producer))).collect();
        let mut clearances = shard.with_partitions(requests, begin).await;
        let unverified: Vec<_> = guarded(partitions, &clearances).map(|(id, _)| id).collect();
        let is_wanted = self.adds || shard.view().config.transaction_partition_verification_enable;
        if unverified.is_empty() || !is_wanted {
            return clearances;
        }
        let answers = self.ask_coordinator(&unverified).await;
        for (id, clearance) in partitions.iter().zip(&mut clearances) {
            if let Ok(Some(_)) = clearance
                && let Some(error) = answers.get(id).copied().unwrap_or(Some(self.retry))
            {
                *clearance = Err(self.for_client(error));
            }
        }
        clearances
    }

    async fn is_any_void(&self, partitions: &[PartitionId], clearances: &[Clearance]) -> bool {
        let requests: Vec<_> = guarded(partitions, clearances)
            .map(|(id, guard)| Ok((id, (self.producer, guard))))
            .collect();
        !requests.is_empty()
            && self
                .context
                .shard
                .with_partitions(requests, check)
                .await
                .contains(&Err(InvalidTxnState))
    }

    /// The error, if any, of each partition for which the coordinator has answered.
    async fn ask_coordinator(
        &self,
        partitions: &[PartitionId],
    ) -> HashMap<PartitionId, Option<ResponseError>> {
        let view = self.context.shard.view();
        let name = |id: &PartitionId| Some((&*view.topic(id.topic).ok()?.topic.name, id.index));
        let topics =
            partitions.iter().filter_map(name).collect::<Partitions>().to_wire(|name, indexes| {
                AddPartitionsToTxnTopic::default().with_name(name).with_partitions(indexes)
            });
        let request = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(StrBytes::from(self.transactional_id.to_owned()).into())
            .with_producer_id(self.producer.id.0.into())
            .with_producer_epoch(self.producer.epoch.0)
            .with_verify_only(!self.adds)
            .with_topics(topics);
        let mut answers = HashMap::default();
        for topic in self.call(request).await.map_or(Vec::new(), |result| result.topic_results) {
            answers.extend(topic.results_by_partition.iter().filter_map(|result| {
                let id = view.partition_named(&topic.name, result.partition_index).ok()?;
                Some((id, result.partition_error_code.err()))
            }));
        }
        answers
    }

    async fn call(
        &self,
        transaction: AddPartitionsToTxnTransaction,
    ) -> Option<AddPartitionsToTxnResult> {
        let (shard, version) = (&self.context.shard, FIRST_VERSION_FOR_BROKERS);
        let coordinator =
            shard.coordinators().place_of(transactions::TOPIC, self.transactional_id)?.1?;
        if coordinator == shard.broker() {
            return Some(add_partitions_to_txn::add(self.context, version, transaction).await);
        }
        let request = AddPartitionsToTxnRequest::default().with_transactions(vec![transaction]);
        let response = shard.call_broker(coordinator, version, &request, CALL_TIMEOUT_MS).await;
        response.ok()?.results_by_transaction.pop()
    }

    /// The client thinks that it is talking to a partition, not to the transaction's coordinator.
    fn for_client(&self, error: ResponseError) -> ResponseError {
        match error {
            ProducerFenced => InvalidProducerEpoch,
            TransactionAbortable if !self.knows_abortable => InvalidTxnState,
            ConcurrentTransactions if !self.adds => self.retry,
            NotCoordinator | CoordinatorNotAvailable | CoordinatorLoadInProgress => self.retry,
            // The coordinator has not heard of the topic yet.
            UnknownTopicOrPartition | OperationNotAttempted => self.retry,
            error => error,
        }
    }
}

async fn begin(partition: Rc<Partition>, producer: Producer) -> Clearance {
    partition.begin_verification(producer.id, producer.epoch)
}

async fn check(
    partition: Rc<Partition>,
    (producer, guard): (Producer, Guard),
) -> Result<(), ResponseError> {
    partition.check_transaction(producer.id, producer.epoch, Some(guard))
}

fn guarded<'a>(
    partitions: &'a [PartitionId],
    clearances: &'a [Clearance],
) -> impl Iterator<Item = (PartitionId, Guard)> + 'a {
    partitions.iter().zip(clearances).filter_map(|(&id, clearance)| Some((id, clearance.ok()??)))
}
