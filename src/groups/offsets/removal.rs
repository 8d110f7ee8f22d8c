//! Offsets that are deleted, that expire, or whose topic is gone.

use std::collections::BTreeSet;
use std::ops::Bound;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_request::OffsetDeleteRequestTopic;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::record::Committed;
use crate::groups::answer::{Outcome, code_of};
use crate::groups::coordinator::{GroupCoordinator, Step, Timer};
use crate::groups::key::Subject;
use crate::groups::name::Name;

/// A sweep shares its shard with the data path, so it pauses after about this many offsets.
const SLICE: usize = 1000;

impl GroupCoordinator {
    pub fn delete_offsets(
        &mut self,
        request: &OffsetDeleteRequest,
        step: &mut Step,
    ) -> Outcome<OffsetDeleteResponse> {
        let group = request.group_id.as_str();
        if !self.exists(group) {
            return Err(ResponseError::GroupIdNotFound);
        }
        if self.classic.get(group).is_some_and(|it| !it.is_empty() && !it.is_of_consumers()) {
            return Err(ResponseError::NonEmptyGroup);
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
    fn subscribed_topics(&self, group: &str) -> Option<BTreeSet<Name>> {
        match self.classic.get(group) {
            Some(classic) => classic.subscribed_topics(),
            None => Some(self.store.consumer.get(group)?.subscribed_topics().cloned().collect()),
        }
    }

    /// Logs a tombstone for each partition of which `doomed` holds for every offset, pending or not.
    pub(in crate::groups) fn remove_offsets(
        &mut self,
        group: &str,
        doomed: impl Fn(&Self, &str, i32, &Committed) -> bool,
        step: &mut Step,
    ) {
        let Some(offsets) = self.store.offsets.of(group) else { return };
        let mut keys: BTreeSet<(Name, i32)> = (offsets.all())
            .filter(|&(topic, partition, committed)| doomed(self, topic, partition, committed))
            .map(|(topic, partition, _)| (topic.clone(), partition))
            .collect();
        if keys.is_empty() {
            return;
        }
        for (topic, partition, committed) in offsets.all() {
            if !doomed(self, topic, partition, committed) {
                keys.remove(&(topic.clone(), partition));
            }
        }
        for (topic, partition) in keys {
            self.log(group, Subject::Offset { topic: &topic, partition }, None, step);
        }
    }

    pub(in crate::groups) fn start_sweep(&mut self, step: &mut Step) {
        self.swept_to = None;
        step.schedule(Timer::Sweep, 0);
    }

    pub(in crate::groups) fn sweep(&mut self, step: &mut Step) {
        let mut visited = 0;
        while visited < SLICE {
            self.swept_to = self.next_to_sweep();
            let Some(group) = self.swept_to.clone() else {
                return step.schedule(Timer::Sweep, self.settings.retention_check_interval_ms);
            };
            visited += self.store.offsets.of(&group).map_or(1, |offsets| offsets.all().count());
            self.sweep_group(&group, step);
        }
        step.schedule(Timer::Sweep, 1);
    }

    fn next_to_sweep(&self) -> Option<Name> {
        let rest =
            (self.swept_to.as_ref().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let classic = self.classic.range::<Name, _>(rest).next().map(|(id, _)| id);
        let consumer = self.store.consumer.range::<Name, _>(rest).next().map(|(id, _)| id);
        classic.into_iter().chain(consumer).min().cloned()
    }

    fn sweep_group(&mut self, group: &str, step: &mut Step) {
        let classic = self.classic.get(group);
        let rebalancing = classic.is_some_and(|classic| classic.is_rebalancing());
        let empty_since_ms = classic.and_then(|classic| classic.empty_since_ms());
        let subscribed = self.subscribed_topics(group).filter(|_| !rebalancing);
        let now_ms = step.now_ms;
        let doomed = |this: &Self, topic: &str, partition, committed: &Committed| {
            let idle_since_ms = empty_since_ms.unwrap_or(i64::MIN).max(committed.committed_at_ms);
            let retained_to_ms = idle_since_ms.saturating_add(this.settings.offsets_retention_ms);
            let pending =
                || this.store.offsets.of(group).is_some_and(|it| it.is_pending(topic, partition));
            let expired = now_ms >= committed.expires_at_ms.unwrap_or(retained_to_ms)
                && subscribed.as_ref().is_some_and(|topics| !topics.contains(topic))
                && !pending();
            expired || !this.topic_exists(committed)
        };
        self.remove_offsets(group, doomed, step);
        if !rebalancing && self.is_empty(group) && self.store.offsets.of(group).is_none() {
            self.dissolve(group, step);
        }
    }
}
