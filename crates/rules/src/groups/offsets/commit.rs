//! OffsetCommit and TxnOffsetCommit.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::txn_offset_commit_request::TxnOffsetCommitRequestTopic;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};
use kring_wire::ids::{PartitionId, ProducerEpoch, ProducerId};

use super::record::Committed;
use crate::coordinator::fields::MAX_STRING_BYTES;
use crate::groups::answer::{Outcome, code_of};
use crate::groups::classic::{Claim, ClassicGroup};
use crate::groups::coordinator::{GroupCoordinator, Step};
use crate::groups::key::Subject;
use crate::groups::settings::MAX_BATCH_BYTES;

/// The first version that members of the consumer protocol may use.
const MEMBER_EPOCH_VERSION: i16 = 9;
/// What a record takes beside its group id, topic name and metadata.
pub(super) const RECORD_OVERHEAD_BYTES: usize = 80;

#[derive(Clone, Copy)]
enum Origin {
    Plain { version: i16 },
    Transaction,
}

impl GroupCoordinator {
    pub fn commit(
        &mut self,
        version: i16,
        request: &OffsetCommitRequest,
        step: &mut Step,
    ) -> OffsetCommitResponse {
        let topics = self.commit_topics(Origin::Plain { version }, request, step);
        OffsetCommitResponse::default().with_topics(topics)
    }

    /// The offsets stay pending until the transaction's marker is replayed.
    pub fn commit_in_transaction(
        &mut self,
        request: &TxnOffsetCommitRequest,
        step: &mut Step,
    ) -> TxnOffsetCommitResponse {
        let plain = OffsetCommitRequest::default()
            .with_group_id(request.group_id.clone())
            .with_member_id(request.member_id.clone())
            .with_group_instance_id(request.group_instance_id.clone())
            .with_generation_id_or_member_epoch(request.generation_id_or_member_epoch)
            .with_topics(request.topics.iter().map(plain_topic).collect());
        let producer = ProducerId(request.producer_id.0);
        step.transaction = Some((producer, ProducerEpoch(request.producer_epoch)));
        let topics = self.commit_topics(Origin::Transaction, &plain, step);
        TxnOffsetCommitResponse::default()
            .with_topics(topics.into_iter().map(transactional_topic).collect())
    }

    fn commit_topics(
        &mut self,
        origin: Origin,
        request: &OffsetCommitRequest,
        step: &mut Step,
    ) -> Vec<OffsetCommitResponseTopic> {
        let admitted = self.admit_commit(origin, request, step);
        let commit_topic = |topic: &OffsetCommitRequestTopic| {
            let known = self.image.topic_named(&topic.name).map(|it| (it.id, it.partitions.len()));
            let partitions = topic.partitions.iter().map(|partition| {
                let index = partition.partition_index;
                let outcome = match known {
                    Some((id, count))
                        if usize::try_from(index).is_ok_and(|index| index < count) =>
                    {
                        let id = PartitionId { topic: id, index };
                        admitted.and_then(|()| self.log_offset(request, topic, id, partition, step))
                    }
                    _ => Err(ResponseError::UnknownTopicOrPartition),
                };
                OffsetCommitResponsePartition::default()
                    .with_partition_index(index)
                    .with_error_code(code_of(outcome))
            });
            OffsetCommitResponseTopic::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        };
        let topics = request.topics.iter().map(commit_topic).collect();
        let group = request.group_id.as_str();
        if !step.records.is_empty()
            && !self.exists(group)
            && let Ok(id) = self.admit_group(group)
        {
            self.classic.insert(id.clone(), ClassicGroup::new(id));
        }
        topics
    }

    fn admit_commit(
        &self,
        origin: Origin,
        request: &OffsetCommitRequest,
        step: &mut Step,
    ) -> Outcome<()> {
        if batch_bytes(request) > MAX_BATCH_BYTES {
            return Err(ResponseError::InvalidCommitOffsetSize);
        }
        if !step.can_commit {
            return Err(ResponseError::CoordinatorNotAvailable);
        }
        let claim = Claim {
            member: &request.member_id,
            instance: request.group_instance_id.as_deref(),
            generation: request.generation_id_or_member_epoch,
        };
        let group = request.group_id.as_str();
        self.refuse_share(group)?;
        // Old producers say nothing about the member, and their transactions are fenced by epoch.
        if matches!(origin, Origin::Transaction) && claim.is_anonymous() {
            return self.admit_group(group).map(drop);
        }
        if let Some(classic) = self.classic.get(group) {
            return classic.admit_commit(claim, matches!(origin, Origin::Transaction), step);
        }
        if self.store.consumer.contains_key(group) {
            return self.admit_consumer_commit(origin, claim, request);
        }
        match origin {
            _ if claim.generation < 0 => self.admit_group(group).map(drop),
            Origin::Plain { version: MEMBER_EPOCH_VERSION.. } => {
                Err(ResponseError::GroupIdNotFound)
            }
            _ => Err(ResponseError::IllegalGeneration),
        }
    }

    fn admit_consumer_commit(
        &self,
        origin: Origin,
        claim: Claim,
        request: &OffsetCommitRequest,
    ) -> Outcome<()> {
        let group = self.consumer_group(&request.group_id);
        if claim.generation < 0 && group.is_empty() {
            return Ok(());
        }
        let member = group.member(claim.member).ok_or(ResponseError::UnknownMemberId)?;
        let is_classic = member.profile.classic.is_some();
        if !is_classic && matches!(origin, Origin::Plain { version: ..MEMBER_EPOCH_VERSION }) {
            return Err(ResponseError::UnsupportedVersion);
        }
        if claim.generation == member.progress.epoch {
            return Ok(());
        }
        // A commit may cross the heartbeat that raises the member's epoch. It is still sound if
        // the member has held each of its partitions ever since (KIP-1251).
        let held = |topic: &OffsetCommitRequestTopic| {
            let Some(known) = self.image.topic_named(&topic.name) else { return true };
            topic.partitions.iter().all(|partition| {
                let id = PartitionId { topic: known.id, index: partition.partition_index };
                member.progress.held_since(id).is_some_and(|epoch| epoch <= claim.generation)
            })
        };
        match origin {
            _ if is_classic => Err(ResponseError::IllegalGeneration),
            _ if claim.generation < member.progress.epoch && request.topics.iter().all(held) => {
                Ok(())
            }
            Origin::Plain { .. } => Err(ResponseError::StaleMemberEpoch),
            Origin::Transaction => Err(ResponseError::IllegalGeneration),
        }
    }

    fn log_offset(
        &mut self,
        request: &OffsetCommitRequest,
        topic: &OffsetCommitRequestTopic,
        id: PartitionId,
        partition: &OffsetCommitRequestPartition,
        step: &mut Step,
    ) -> Outcome<()> {
        let metadata = partition.committed_metadata.as_deref().unwrap_or_default();
        // The setting speaks of bytes, but Kafka counts Java's characters.
        if metadata.len() > MAX_STRING_BYTES
            || metadata.encode_utf16().count() > self.settings.max_offset_metadata
        {
            return Err(ResponseError::OffsetMetadataTooLarge);
        }
        let retention_ms = Some(request.retention_time_ms).filter(|&time| time != -1);
        let committed = Committed {
            offset: partition.committed_offset,
            leader_epoch: partition.committed_leader_epoch,
            metadata: metadata.into(),
            committed_at_ms: step.now_ms,
            expires_at_ms: retention_ms.map(|time| step.now_ms.saturating_add(time)),
            topic: id.topic,
            position: step.base_offset + step.records.len() as i64,
        };
        let subject = Subject::Offset { topic: &topic.name, partition: id.index };
        self.log(&request.group_id, subject, Some(committed.write()), step);
        Ok(())
    }
}

fn batch_bytes(request: &OffsetCommitRequest) -> usize {
    let records = request.topics.iter().flat_map(|topic| {
        let key = request.group_id.len() + topic.name.len() + RECORD_OVERHEAD_BYTES;
        let partitions = topic.partitions.iter();
        partitions.map(move |each| key + each.committed_metadata.as_deref().map_or(0, str::len))
    });
    records.fold(0, usize::saturating_add)
}

fn plain_topic(topic: &TxnOffsetCommitRequestTopic) -> OffsetCommitRequestTopic {
    let partitions = topic.partitions.iter().map(|partition| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_committed_metadata(partition.committed_metadata.clone())
    });
    OffsetCommitRequestTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(partitions.collect())
}

fn transactional_topic(topic: OffsetCommitResponseTopic) -> TxnOffsetCommitResponseTopic {
    let partitions = topic.partitions.iter().map(|partition| {
        TxnOffsetCommitResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_error_code(partition.error_code)
    });
    TxnOffsetCommitResponseTopic::default()
        .with_partitions(partitions.collect())
        .with_name(topic.name)
}
