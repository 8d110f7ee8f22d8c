//! ListPartitionReassignments, answered from this broker's image.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse, TopicName,
};
use kring_rules::metadata::Topic;
use kring_wire::ids::BrokerId;

use crate::api::{Context, Handler};

impl Handler for ListPartitionReassignmentsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, context: &Context) -> ListPartitionReassignmentsResponse {
        let image = context.shard.image();
        let topics = match &self.topics {
            None => image.topics.values().filter_map(|topic| ongoing(topic, |_| true)).collect(),
            Some(topics) => {
                let mut wanted = BTreeMap::<&str, BTreeSet<i32>>::new();
                for topic in topics {
                    wanted.entry(&topic.name).or_default().extend(&topic.partition_indexes);
                }
                let listed = wanted.into_iter().filter_map(|(name, indexes)| {
                    ongoing(image.topic_named(name)?, |index| indexes.contains(&index))
                });
                listed.collect()
            }
        };
        ListPartitionReassignmentsResponse::default().with_error_message(None).with_topics(topics)
    }
}

fn ongoing(topic: &Topic, wanted: impl Fn(i32) -> bool) -> Option<OngoingTopicReassignment> {
    let wire = |ids: &[BrokerId]| ids.iter().map(|id| id.0.into()).collect();
    let partitions: Vec<_> = ((0..).zip(&topic.partitions))
        .filter(|(index, state)| state.is_moving() && wanted(*index))
        .map(|(index, state)| {
            OngoingPartitionReassignment::default()
                .with_partition_index(index)
                .with_replicas(wire(&state.replicas))
                .with_adding_replicas(wire(&state.adding))
                .with_removing_replicas(wire(&state.removing))
        })
        .collect();
    (!partitions.is_empty()).then(|| {
        OngoingTopicReassignment::default()
            .with_name(TopicName(topic.name.to_string().into()))
            .with_partitions(partitions)
    })
}
