//! AlterShareGroupOffsets: an empty group starts again at the given offsets.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_share_group_offsets_response::{
    AlterShareGroupOffsetsResponsePartition as Partition,
    AlterShareGroupOffsetsResponseTopic as Topic,
};
use kafka_protocol::messages::{AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse};
use kring_rules::groups::Explained;
use kring_rules::metadata::ResourceType;
use kring_wire::ids::{Offset, PartitionId};

use super::message_of;
use crate::api::groups::named;
use crate::api::{Context, Handler, code_of};

impl Handler for AlterShareGroupOffsetsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, context: &Context) -> AlterShareGroupOffsetsResponse {
        let view = context.shard.view();
        let find = |topic: &str, index| {
            context.check(ResourceType::Topic, topic)?;
            view.partition_named(topic, index)
        };
        let starts = self.topics.iter().flat_map(|topic| {
            let partitions = topic.partitions.iter();
            partitions.flat_map(|it| {
                find(&topic.topic_name, it.partition_index).map(|id| (id, Offset(it.start_offset)))
            })
        });
        let response = AlterShareGroupOffsetsResponse::default();
        if let Err(refusal) = reset(context, &self.group_id, starts.collect()).await {
            return response
                .with_error_code(refusal.0.code())
                .with_error_message(refusal.message());
        }

        let topics = self.topics.iter().map(|topic| {
            let name = &topic.topic_name;
            let partitions = topic.partitions.iter().map(|it| {
                let outcome = find(name, it.partition_index);
                Partition::default()
                    .with_partition_index(it.partition_index)
                    .with_error_code(code_of(&outcome))
                    .with_error_message(outcome.err().and_then(message_of))
            });
            let id = find(name, 0).map(|id| id.topic.0).unwrap_or_default();
            Topic::default()
                .with_topic_name(name.clone())
                .with_topic_id(id)
                .with_partitions(partitions.collect())
        });
        response.with_responses(topics.collect())
    }
}

async fn reset(
    context: &Context,
    group: &str,
    starts: BTreeMap<PartitionId, Offset>,
) -> Result<(), Explained> {
    let id = named(group)?.to_owned();
    context
        .coordinators()
        .change_group(group, move |groups, step| groups.begin_reset(&id, &starts, step))
        .await
}
