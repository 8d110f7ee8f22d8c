//! OffsetDelete, and the tombstones of offsets.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_request::OffsetDeleteRequestTopic;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::commit::RECORD_OVERHEAD_BYTES;
use super::record::Committed;
use crate::groups::answer::{Outcome, code_of};
use crate::groups::coordinator::{GroupCoordinator, Step};
use crate::groups::key::Subject;
use crate::groups::name::Name;
use crate::groups::settings::MAX_BATCH_BYTES;

impl GroupCoordinator {
    pub fn delete_offsets(
        &mut self,
        request: &OffsetDeleteRequest,
        step: &mut Step,
    ) -> Outcome<OffsetDeleteResponse> {
        let group = request.group_id.as_str();
        if !self.exists(group) || self.is_share(group) {
            return Err(ResponseError::GroupIdNotFound);
        }
        if self.classic.get(group).is_some_and(|it| !it.is_empty() && !it.is_of_consumers()) {
            return Err(ResponseError::NonEmptyGroup);
        }
        let sizes =
            request.topics.iter().map(|it| it.partitions.len() * tombstone_bytes(group, &it.name));
        if sizes.sum::<usize>() > MAX_BATCH_BYTES {
            return Err(ResponseError::InvalidRequest);
        }
        let subscribed = self.subscribed_topics(group);
        let topics = request.topics.iter().map(|topic| {
            let in_use = subscribed.as_ref().is_none_or(|all| all.contains(topic.name.as_str()));
            self.delete_topic_offsets(group, topic, in_use, step)
        });
        Ok(OffsetDeleteResponse::default().with_topics(topics.collect()))
    }

    fn delete_topic_offsets(
        &mut self,
        group: &str,
        topic: &OffsetDeleteRequestTopic,
        in_use: bool,
        step: &mut Step,
    ) -> OffsetDeleteResponseTopic {
        let name = topic.name.as_str();
        let mut delete = |partition| {
            if self.image.topic_named(name).and_then(|it| it.partition(partition)).is_none() {
                return Err(ResponseError::UnknownTopicOrPartition);
            }
            if in_use {
                return Err(ResponseError::GroupSubscribedToTopic);
            }
            if self.store.offsets.of(group).is_some_and(|offsets| {
                offsets.committed.get(name, partition).is_some()
                    || offsets.is_pending(name, partition)
            }) {
                self.log(group, Subject::Offset { topic: name, partition }, None, step);
            }
            Ok(())
        };
        let partitions = topic.partitions.iter().map(|partition| {
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code_of(delete(partition.partition_index)))
        });
        OffsetDeleteResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    }

    /// `None` when it cannot be told.
    pub(super) fn subscribed_topics(&self, group: &str) -> Option<BTreeSet<Name>> {
        match self.classic.get(group) {
            Some(classic) => classic.subscribed_topics(),
            None => Some(self.store.consumer.get(group)?.subscribed_topics().cloned().collect()),
        }
    }

    /// Logs a tombstone for each partition of which `doomed` holds for every offset, pending or not.
    /// Returns false if the step's batch is full, and some are left for another step.
    pub(in crate::groups) fn remove_offsets(
        &mut self,
        group: &str,
        doomed: impl Fn(&Self, &str, i32, &Committed) -> bool,
        step: &mut Step,
    ) -> bool {
        let Some(offsets) = self.store.offsets.of(group) else { return true };
        let mut keys: BTreeSet<(Name, i32)> = (offsets.all())
            .filter(|&(topic, partition, committed)| doomed(self, topic, partition, committed))
            .map(|(topic, partition, _)| (topic.clone(), partition))
            .collect();
        if keys.is_empty() {
            return true;
        }
        for (topic, partition, committed) in offsets.all() {
            if !doomed(self, topic, partition, committed) {
                keys.remove(&(topic.clone(), partition));
            }
        }
        let logged = step.records.iter().map(|record| record.key.len() + RECORD_OVERHEAD_BYTES);
        let mut bytes: usize = logged.sum();
        for (topic, partition) in keys {
            bytes += tombstone_bytes(group, &topic);
            if bytes > MAX_BATCH_BYTES {
                return false;
            }
            self.log(group, Subject::Offset { topic: &topic, partition }, None, step);
        }
        true
    }
}

fn tombstone_bytes(group: &str, topic: &str) -> usize {
    group.len() + topic.len() + RECORD_OVERHEAD_BYTES
}
