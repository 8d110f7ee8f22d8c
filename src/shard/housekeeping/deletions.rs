//! When compaction may remove tombstones and transaction markers.
//!
//! A new replica can copy the front of its log from one leader, and the rest from the next. If the
//! first still had a value whose tombstone the second has removed, that value would be back for
//! good. So a replica keeps its deletions until every other has compacted as far as it has.

use futures_util::future::join_all;
use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::protocol::StrBytes;
use kring_wire::ids::{BrokerId, Offset};

use crate::shard::{OffsetQuery, Partition, Shard};

const LIST_OFFSETS_VERSION: i16 = 7;
const TIMEOUT_MS: u64 = 2000;

/// A replica that does not answer counts as one that has not.
pub(super) async fn have_others_compacted(shard: &Shard, partition: &Partition) -> bool {
    let (image, own) = (shard.image(), partition.log().compacted_until());
    let Some(state) = image.partition(partition.id()) else { return false };
    let others = state.replicas.iter().filter(|&&replica| replica != shard.broker());
    let offsets = join_all(others.map(|&other| compacted_until(shard, partition, other))).await;
    offsets.into_iter().all(|offset| offset >= Some(own))
}

async fn compacted_until(shard: &Shard, partition: &Partition, broker: BrokerId) -> Option<Offset> {
    let name = partition.log().stored().name;
    let asked = ListOffsetsPartition::default()
        .with_partition_index(partition.id().index)
        .with_timestamp(OffsetQuery::COMPACTED_TIMESTAMP);
    let topic = ListOffsetsTopic::default()
        .with_name(StrBytes::from(name.topic.to_string()).into())
        .with_partitions(vec![asked]);
    let request = ListOffsetsRequest::default().with_topics(vec![topic]);
    let response =
        shard.call_broker(broker, LIST_OFFSETS_VERSION, &request, TIMEOUT_MS).await.ok()?;
    let answer = response.topics.first()?.partitions.first()?;
    (answer.error_code == 0).then_some(Offset(answer.offset))
}
