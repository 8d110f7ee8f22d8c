//! ListOffsets.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use kring_log::TimestampedOffset;
use kring_rules::metadata::ResourceType;
use kring_runtime::hash::HashMap;
use kring_wire::ids::LeaderEpoch;

use crate::api::{Context, Handler};
use crate::shard::{OffsetQuery, Visibility};

const FIRST_VERSION_WITH_EPOCHS: i16 = 4;
const FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE: i16 = 5;
const CONSUMER: i32 = -1;
const READ_COMMITTED: i8 = 1;

impl Handler for ListOffsetsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=10;

    async fn handle(self, context: &Context) -> ListOffsetsResponse {
        let visibility = match (self.replica_id.0, self.isolation_level) {
            (CONSUMER, READ_COMMITTED) => Visibility::Stable,
            (CONSUMER, _) => Visibility::Committed,
            _ => Visibility::Everything,
        };
        let asked = || {
            self.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)))
        };
        let view = context.shard.view();
        let id_of = |(topic, partition): (&ListOffsetsTopic, &ListOffsetsPartition)| {
            view.partition_named(&topic.name, partition.partition_index)
        };
        let mut mentions = HashMap::<_, usize>::default();
        asked().flat_map(id_of).for_each(|id| *mentions.entry(id).or_default() += 1);

        let request = |(topic, partition): (&ListOffsetsTopic, &ListOffsetsPartition)| {
            if partition.timestamp == OffsetQuery::COMPACTED_TIMESTAMP
                && context.caller.broker.get().is_some()
            {
                let asked = (OffsetQuery::Compacted, Visibility::Everything, None);
                return Ok((id_of((topic, partition))?, asked));
            }
            context.check(ResourceType::Topic, &topic.name)?;
            let id = id_of((topic, partition))?;
            if mentions[&id] > 1 {
                return Err(ResponseError::InvalidRequest);
            }
            let epoch = LeaderEpoch::from_wire(partition.current_leader_epoch);
            Ok((id, (query(partition.timestamp, context.version)?, visibility, epoch)))
        };
        let found = context.shard.with_partitions(
            asked().map(request).collect(),
            |partition, asked| async move {
                let (query, visibility, epoch) = asked;
                partition.find_offset(query, visibility, epoch).await
            },
        );

        let mut found = found.await.into_iter();
        let topics = self.topics.iter().map(|topic| {
            let answers = topic.partitions.iter().zip(&mut found);
            let answers =
                answers.map(|(asked, found)| answer(asked.partition_index, found, context.version));
            ListOffsetsTopicResponse::default()
                .with_name(topic.name.clone())
                .with_partitions(answers.collect())
        });
        ListOffsetsResponse::default().with_topics(topics.collect())
    }
}

fn query(timestamp: i64, version: i16) -> Result<OffsetQuery, ResponseError> {
    match (timestamp, version) {
        (0.., _) => Ok(OffsetQuery::Time(timestamp)),
        (-1, _) => Ok(OffsetQuery::Latest),
        // -4 asks for the earliest local offset, and every record here is local.
        (-2, _) | (-4, 8..) => Ok(OffsetQuery::Earliest),
        (-3, 7..) => Ok(OffsetQuery::MaxTimestamp),
        (-5, 9..) => Ok(OffsetQuery::Absent),
        _ => Err(ResponseError::UnsupportedVersion),
    }
}

fn answer(
    index: i32,
    found: Result<Option<TimestampedOffset>, ResponseError>,
    version: i16,
) -> ListOffsetsPartitionResponse {
    let answer = ListOffsetsPartitionResponse::default().with_partition_index(index);
    match found {
        Ok(Some(found)) => {
            answer.with_offset(found.offset.0).with_timestamp(found.timestamp).with_leader_epoch(
                if version >= FIRST_VERSION_WITH_EPOCHS { found.leader_epoch.0 } else { -1 },
            )
        }
        Ok(None) => answer,
        Err(ResponseError::OffsetNotAvailable)
            if version < FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE =>
        {
            answer.with_error_code(ResponseError::LeaderNotAvailable.code())
        }
        Err(error) => answer.with_error_code(error.code()),
    }
}
