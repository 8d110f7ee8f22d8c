//! AddPartitionsToTxn. Producers send it up to version 3, and the leaders of partitions after that.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use kring_rules::groups;
use kring_rules::metadata::{CLUSTER_NAME, ResourceType};
use kring_rules::transactions::{Addition, Intent, Partitions, Producer, Protocol, Refusal};

use super::code_for;
use crate::api::{Context, Handler, is_internal};

const FIRST_VERSION_WITH_FENCED: i16 = 2;
pub(super) const FIRST_VERSION_FOR_BROKERS: i16 = 4;

impl Handler for AddPartitionsToTxnRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, context: &Context) -> AddPartitionsToTxnResponse {
        let mut response = AddPartitionsToTxnResponse::default();
        if context.version < FIRST_VERSION_FOR_BROKERS {
            let only = AddPartitionsToTxnTransaction::default()
                .with_transactional_id(self.v3_and_below_transactional_id)
                .with_producer_id(self.v3_and_below_producer_id)
                .with_producer_epoch(self.v3_and_below_producer_epoch)
                .with_topics(self.v3_and_below_topics);
            let result = add(context, context.version, only).await;
            response.results_by_topic_v3_and_below = result.topic_results;
        } else if let Err(error) = context.check(ResourceType::Cluster, CLUSTER_NAME) {
            return response.with_error_code(error.code());
        }
        for transaction in self.transactions {
            response.results_by_transaction.push(add(context, context.version, transaction).await);
        }
        response
    }
}

/// Adds all of the partitions or none.
pub(super) async fn add(
    context: &Context,
    version: i16,
    request: AddPartitionsToTxnTransaction,
) -> AddPartitionsToTxnResult {
    let (view, is_broker) = (context.shard.view(), version >= FIRST_VERSION_FOR_BROKERS);
    let is_closed = |topic: &str| is_internal(topic) && !(is_broker && topic == groups::TOPIC);
    // A leader that adds partitions has checked its producer's rights already.
    let permit = |kind, name: &str| if is_broker { Ok(()) } else { context.check(kind, name) };
    let id_permit = permit(ResourceType::TransactionalId, &request.transactional_id);
    let permit_topic = |topic: &str| match is_closed(topic) {
        true => Err(ResponseError::TopicAuthorizationFailed),
        false => permit(ResourceType::Topic, topic),
    };
    let names = request.topics.iter().map(|topic| topic.name.as_str());
    let permits: BTreeMap<_, _> =
        names.map(|name| (name, id_permit.and_then(|()| permit_topic(name)))).collect();
    let check =
        |topic: &str, index| permits[topic].and_then(|()| view.partition_named(topic, index));
    let mut partitions = Partitions::default();
    for topic in &request.topics {
        partitions.extend(topic.partitions.iter().map(|&index| (topic.name.as_str(), index)));
    }
    let addition = Addition {
        transactional_id: request.transactional_id.as_str().into(),
        producer: Producer::from_wire(request.producer_id.0, request.producer_epoch),
        partitions: partitions.clone(),
        intent: match is_broker {
            true if request.verify_only => Intent::Verify,
            true => Intent::Add(Protocol::EpochPerTransaction),
            false => Intent::Add(Protocol::Classic),
        },
    };
    let reply = match id_permit.is_ok()
        && partitions.iter().all(|(topic, index)| check(topic, index).is_ok())
    {
        true => context.coordinators().add_to_transaction(addition).await,
        false => Err(ResponseError::OperationNotAttempted.into()),
    };

    let answer = |topic: &str, index| {
        let outcome = check(topic, index).and_then(|_| match &reply {
            Err(Refusal::NotAdded(missing)) if !missing.contains(topic, index) => Ok(()),
            reply => reply.as_ref().map(drop).map_err(Refusal::error),
        });
        AddPartitionsToTxnPartitionResult::default()
            .with_partition_index(index)
            .with_partition_error_code(code_for(&outcome, version >= FIRST_VERSION_WITH_FENCED))
    };
    let topics = partitions.to_wire(|name, indexes| {
        let results = indexes.into_iter().map(|index| answer(&name, index)).collect();
        AddPartitionsToTxnTopicResult::default().with_name(name).with_results_by_partition(results)
    });
    AddPartitionsToTxnResult::default()
        .with_transactional_id(request.transactional_id)
        .with_topic_results(topics)
}
