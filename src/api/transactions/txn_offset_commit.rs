//! TxnOffsetCommit: a transactional write to the group's partition, verified like any other.

use std::ops::RangeInclusive;
use std::rc::Rc;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::txn_offset_commit_request::TxnOffsetCommitRequestTopic;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use kring_rules::groups::{self, GroupCoordinator};
use kring_rules::transactions::Producer;

use super::verification::Verification;
use crate::api::access::Refuse;
use crate::api::{Context, Handler};
use crate::shard::Host;

const FIRST_VERSION_THAT_WAITS_FOR_LOADING: i16 = 2;
const FIRST_VERSION_WITH_ABORTABLE: i16 = 4;
const FIRST_VERSION_THAT_ADDS: i16 = 5;

impl Handler for TxnOffsetCommitRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(mut self, context: &Context) -> TxnOffsetCommitResponse {
        let denied = context.withhold(&mut self.topics, |topic| &topic.name);
        let mut response = TxnOffsetCommitResponse::default();
        if denied.is_empty() || !self.topics.is_empty() {
            let outcome = commit(self.clone(), context).await;
            response = outcome.unwrap_or_else(|error| self.refuse(error, context.version));
        }
        response.topics.extend(denied.iter().map(|it| refuse_topic(it, TopicAuthorizationFailed)));
        response
    }
}

impl Refuse for TxnOffsetCommitRequest {
    fn refuse(&self, error: ResponseError, version: i16) -> TxnOffsetCommitResponse {
        let error = match error {
            NotLeaderOrFollower | UnknownTopicOrPartition | KafkaStorageError => NotCoordinator,
            CoordinatorLoadInProgress if version < FIRST_VERSION_THAT_WAITS_FOR_LOADING => {
                CoordinatorNotAvailable
            }
            error => error,
        };
        let topics = self.topics.iter().map(|topic| refuse_topic(topic, error));
        TxnOffsetCommitResponse::default().with_topics(topics.collect())
    }
}

async fn commit(
    request: TxnOffsetCommitRequest,
    context: &Context,
) -> Result<TxnOffsetCommitResponse, ResponseError> {
    let shard = &context.shard;
    let (index, _) =
        shard.coordinators().place_of(groups::TOPIC, &request.group_id).ok_or(NotCoordinator)?;
    let partition = shard.view().partition_named(groups::TOPIC, index)?;
    let producer = Producer::from_wire(request.producer_id.0, request.producer_epoch);
    if producer.id.0 < 0 || producer.epoch.0 < 0 {
        return Err(InvalidProducerIdMapping);
    }
    let verification = Verification {
        context,
        transactional_id: &request.transactional_id,
        producer,
        adds: context.version >= FIRST_VERSION_THAT_ADDS,
        knows_abortable: context.version >= FIRST_VERSION_WITH_ABORTABLE,
        retry: CoordinatorLoadInProgress,
    };
    let guard = verification.run(&[partition]).await.remove(0)?;

    let write = async move |host: Rc<Host<GroupCoordinator>>| {
        // The step runs before anything else can, so no marker gets between it and this check.
        host.partition()?.check_transaction(producer.id, producer.epoch, guard)?;
        let answer = host.ask(|groups, ticket, step| {
            let response = groups.commit_in_transaction(&request, step);
            step.reply(ticket, Ok(response.into()));
        });
        answer.await??.try_into()
    };
    shard.coordinators().with_host(index, write).await
}

fn refuse_topic(
    topic: &TxnOffsetCommitRequestTopic,
    error: ResponseError,
) -> TxnOffsetCommitResponseTopic {
    let partitions = topic.partitions.iter().map(|partition| {
        TxnOffsetCommitResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_error_code(error.code())
    });
    TxnOffsetCommitResponseTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(partitions.collect())
}
