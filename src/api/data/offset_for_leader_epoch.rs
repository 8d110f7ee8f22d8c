//! OffsetForLeaderEpoch, by which a consumer finds out whether the log was cut under it.

use std::ops::RangeInclusive;

use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use kring_rules::metadata::ResourceType;
use kring_wire::ids::{LeaderEpoch, Offset};

use crate::api::{Context, Handler, code_of};

impl Handler for OffsetForLeaderEpochRequest {
    const VERSIONS: RangeInclusive<i16> = 2..=4;

    async fn handle(self, context: &Context) -> OffsetForLeaderEpochResponse {
        let view = &context.shard.view();
        let requests = self.topics.iter().flat_map(|topic| {
            let permit = context.check(ResourceType::Topic, &topic.topic);
            topic.partitions.iter().map(move |partition| {
                permit?;
                let epochs = [partition.leader_epoch, partition.current_leader_epoch]
                    .map(LeaderEpoch::from_wire);
                Ok((view.partition_named(&topic.topic, partition.partition)?, epochs))
            })
        });
        let ends = context.shard.with_partitions(
            requests.collect(),
            |partition, [asked, current]| async move {
                partition.find_end_of_epoch(asked, current).await
            },
        );

        let mut ends = ends.await.into_iter();
        let topics = self.topics.iter().map(|topic| {
            let results = topic.partitions.iter().zip(&mut ends).map(|(partition, end)| {
                let (epoch, offset) =
                    end.ok().flatten().unwrap_or((LeaderEpoch::NONE, Offset::NONE));
                EpochEndOffset::default()
                    .with_partition(partition.partition)
                    .with_error_code(code_of(&end))
                    .with_leader_epoch(epoch.0)
                    .with_end_offset(offset.0)
            });
            OffsetForLeaderTopicResult::default()
                .with_topic(topic.topic.clone())
                .with_partitions(results.collect())
        });
        OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
    }
}
