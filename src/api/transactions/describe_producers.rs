//! DescribeProducers: what a replica, leading or not, remembers of producers.

use std::ops::RangeInclusive;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};
use kring_rules::metadata::{ResourceType, check_topic_name};
use kring_rules::transactions::Partitions;
use kring_wire::ids::Offset;

use crate::api::{Context, Handler, code_of};
use crate::shard::Partition;

impl Handler for DescribeProducersRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, context: &Context) -> DescribeProducersResponse {
        // A partition that is named twice is described once, which bounds the reply.
        let mut wanted = Partitions::default();
        for topic in &self.topics {
            wanted
                .extend(topic.partition_indexes.iter().map(|&index| (topic.name.as_str(), index)));
        }
        let view = context.shard.view();
        let requests = wanted.iter().map(|(topic, index)| {
            check_topic_name(topic).or(Err(ResponseError::InvalidTopicException))?;
            context.check(ResourceType::Topic, topic)?;
            Ok((view.partition_named(topic, index)?, ()))
        });
        let mut outcomes =
            context.shard.with_partitions(requests.collect(), describe).await.into_iter();
        let topics = wanted.to_wire(|name, indexes| {
            let partitions = indexes.into_iter().zip(&mut outcomes).map(|(index, outcome)| {
                PartitionResponse::default()
                    .with_partition_index(index)
                    .with_error_code(code_of(&outcome))
                    .with_active_producers(outcome.unwrap_or_default())
            });
            TopicResponse::default().with_name(name).with_partitions(partitions.collect())
        });
        DescribeProducersResponse::default().with_topics(topics)
    }
}

async fn describe(partition: Rc<Partition>, (): ()) -> Result<Vec<ProducerState>, ResponseError> {
    let producers = partition.log().producers();
    let states = producers.iter().map(|(id, producer)| {
        ProducerState::default()
            .with_producer_id(id.0.into())
            .with_producer_epoch(producer.epoch.0.into())
            .with_last_sequence(producer.last_sequence())
            .with_last_timestamp(producer.last_timestamp)
            .with_coordinator_epoch(producer.coordinator_epoch)
            .with_current_txn_start_offset(producer.open_transaction.unwrap_or(Offset::NONE).0)
    });
    Ok(states.collect())
}
