//! AlterPartitionReassignments.

use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
};
use kring_rules::link::Command;

use super::forwarding::{bounded_name, broker_ids, error_fields, forward};
use crate::api::{Context, Handler};

impl Handler for AlterPartitionReassignmentsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, context: &Context) -> AlterPartitionReassignmentsResponse {
        let may_resize = self.allow_replication_factor_change;
        let items = self.topics.iter().flat_map(|topic| {
            let name = bounded_name(&topic.name);
            topic.partitions.iter().map(move |partition| {
                Ok(Command::Move {
                    topic: name.clone(),
                    partition: partition.partition_index,
                    target: partition.replicas.as_deref().map(broker_ids),
                    may_resize,
                })
            })
        });
        let outcomes = forward(context, items.collect(), false, Some(self.timeout_ms)).await;

        let mut fields = outcomes.iter().map(error_fields);
        let results = self.topics.into_iter().map(|topic| {
            let results = topic.partitions.iter().zip(&mut fields);
            let results = results.map(|(partition, (code, message))| {
                ReassignablePartitionResponse::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(code)
                    .with_error_message(message)
            });
            ReassignableTopicResponse::default()
                .with_partitions(results.collect())
                .with_name(topic.name)
        });
        AlterPartitionReassignmentsResponse::default()
            .with_allow_replication_factor_change(may_resize)
            .with_error_message(None)
            .with_responses(results.collect())
    }
}
