//! Requests that name one thing, for the cases to adjust.

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_topic_partitions_request::TopicRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};

use super::*;

pub fn metadata(name: &str) -> MetadataRequest {
    let topic = MetadataRequestTopic::default().with_name(Some(text(name).into()));
    MetadataRequest::default().with_topics(Some(vec![topic]))
}

pub fn describe_partitions(name: &str) -> DescribeTopicPartitionsRequest {
    let topic = TopicRequest::default().with_name(text(name).into());
    DescribeTopicPartitionsRequest::default().with_topics(vec![topic])
}

pub fn create_topic(name: &str) -> CreateTopicsRequest {
    let topic = CreatableTopic::default()
        .with_name(text(name).into())
        .with_num_partitions(1)
        .with_replication_factor(1);
    CreateTopicsRequest::default().with_topics(vec![topic])
}

pub fn delete_topic(name: &str, version: i16) -> DeleteTopicsRequest {
    let (request, name) =
        (DeleteTopicsRequest::default().with_timeout_ms(60_000), text(name).into());
    match version {
        ..6 => request.with_topic_names(vec![name]),
        _ => request.with_topics(vec![DeleteTopicState::default().with_name(Some(name))]),
    }
}

pub fn delete_offsets(group: &Group, topic: &Topic) -> OffsetDeleteRequest {
    let topic = OffsetDeleteRequestTopic::default()
        .with_name(topic.wire_name())
        .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
    OffsetDeleteRequest::default().with_group_id(group.id.clone()).with_topics(vec![topic])
}

pub fn commit_in_transaction(
    producer: &Producer,
    group: &Group,
    topic: &Topic,
) -> TxnOffsetCommitRequest {
    let topic = TxnOffsetCommitRequestTopic::default()
        .with_name(topic.wire_name())
        .with_partitions(vec![TxnOffsetCommitRequestPartition::default()]);
    TxnOffsetCommitRequest::default()
        .with_transactional_id(producer.wire_id())
        .with_producer_id(producer.id.into())
        .with_producer_epoch(producer.epoch)
        .with_group_id(group.id.clone())
        .with_topics(vec![topic])
}

pub fn add_partitions(producer: &Producer, topics: &[&Topic]) -> AddPartitionsToTxnRequest {
    let added = |topic: &&Topic| crate::transactions::producer::added_topic(topic, &[0]);
    AddPartitionsToTxnRequest::default()
        .with_v3_and_below_transactional_id(producer.wire_id())
        .with_v3_and_below_producer_id(producer.id.into())
        .with_v3_and_below_producer_epoch(producer.epoch)
        .with_v3_and_below_topics(topics.iter().map(added).collect())
}
