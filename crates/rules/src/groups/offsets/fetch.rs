//! OffsetFetch.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};
use kring_wire::ids::PartitionId;

use super::record::Committed;
use super::table::GroupOffsets;
use crate::groups::answer::Outcome;
use crate::groups::coordinator::GroupCoordinator;
use crate::groups::name::wire;

impl GroupCoordinator {
    /// Each group and topic, with the offsets that are in force.
    pub fn commits(
        &self,
    ) -> impl Iterator<Item = (&str, &str, impl ExactSizeIterator<Item = (PartitionId, i64)>)> {
        self.store.offsets.in_force().map(|(group, topic, partitions)| {
            let offsets = partitions.iter().map(|(&index, committed)| {
                (PartitionId { topic: committed.topic, index }, committed.offset)
            });
            (&**group, &**topic, offsets)
        })
    }

    /// With `require_stable`, an offset that an open transaction may replace is an error.
    pub fn fetch(
        &self,
        request: &OffsetFetchRequestGroup,
        require_stable: bool,
    ) -> Outcome<Vec<OffsetFetchResponseTopics>> {
        self.admit_fetch(request)?;
        let offsets = self.store.offsets.of(&request.group_id);
        let answer = |name: TopicName, indexes: &[i32]| {
            let partitions = (indexes.iter())
                .map(|&index| self.fetch_partition(offsets, &name, index, require_stable))
                .collect();
            OffsetFetchResponseTopics::default().with_name(name).with_partitions(partitions)
        };
        if let Some(topics) = &request.topics {
            // A partition is answered once, so what is stored bounds the reply.
            let mut seen = BTreeSet::new();
            let topics = topics.iter().map(|topic| {
                let indexes = topic.partition_indexes.iter().copied();
                let indexes = indexes.filter(|&index| seen.insert((&topic.name, index)));
                answer(topic.name.clone(), &Vec::from_iter(indexes))
            });
            return Ok(topics.collect());
        }
        let topics = offsets.into_iter().flat_map(|offsets| offsets.committed.topics());
        let topics = topics.filter_map(|(name, partitions)| {
            let live = partitions.iter().filter(|(_, committed)| self.topic_exists(committed));
            let indexes: Vec<i32> = live.map(|(&index, _)| index).collect();
            (!indexes.is_empty()).then(|| answer(name.wire().into(), &indexes))
        });
        Ok(topics.collect())
    }

    fn admit_fetch(&self, request: &OffsetFetchRequestGroup) -> Outcome<()> {
        let Some(group) = self.store.consumer.get(request.group_id.as_str()) else { return Ok(()) };
        let member = request.member_id.as_deref();
        if member.is_none() && request.member_epoch < 0 {
            return Ok(());
        }
        match member.and_then(|member| group.member(member)) {
            None => Err(ResponseError::UnknownMemberId),
            Some(member) if member.progress.epoch == request.member_epoch => Ok(()),
            Some(member) if member.profile.classic.is_some() => {
                Err(ResponseError::IllegalGeneration)
            }
            Some(_) => Err(ResponseError::StaleMemberEpoch),
        }
    }

    fn fetch_partition(
        &self,
        offsets: Option<&GroupOffsets>,
        topic: &str,
        index: i32,
        require_stable: bool,
    ) -> OffsetFetchResponsePartitions {
        let none = OffsetFetchResponsePartitions::default()
            .with_partition_index(index)
            .with_committed_offset(-1);
        let Some(offsets) = offsets else { return none };
        if require_stable && offsets.is_pending(topic, index) {
            return none.with_error_code(ResponseError::UnstableOffsetCommit.code());
        }
        match offsets.committed.get(topic, index) {
            Some(committed) if self.topic_exists(committed) => none
                .with_committed_offset(committed.offset)
                .with_committed_leader_epoch(committed.leader_epoch)
                .with_metadata(Some(wire(&committed.metadata))),
            _ => none,
        }
    }

    /// A deleted topic's offsets are hidden at once, and removed a little later.
    pub(super) fn topic_exists(&self, committed: &Committed) -> bool {
        self.image.topics.contains_key(&committed.topic)
    }
}
