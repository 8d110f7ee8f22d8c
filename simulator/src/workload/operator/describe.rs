//! Asks one broker about all that it has, in whatever state a fault has left that.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DescribeConfigsRequest, DescribeGroupsRequest,
    DescribeLogDirsRequest, DescribeProducersRequest, DescribeTransactionsRequest,
    ListGroupsRequest, ListTransactionsRequest,
};

use super::settings::TOPIC_RESOURCE;
use crate::workload::client::{Client, Outcome};
use crate::workload::topics::Topic;

/// Any answer will do: the broker is only to give one, and keep its assertions.
pub async fn all(client: &mut Client) -> Outcome<()> {
    let broker = client.any_broker();
    client.call(broker, 4, &DescribeLogDirsRequest::default().with_topics(None)).await?;
    producers(client, broker).await?;
    transactions(client, broker).await?;
    groups(client, broker).await?;
    let topic = DescribeConfigsResource::default()
        .with_resource_type(TOPIC_RESOURCE)
        .with_resource_name(Topic::Scratch.wire_name().0)
        .with_configuration_keys(None);
    let request = DescribeConfigsRequest::default().with_resources(vec![topic]);
    client.call(broker, 4, &request).await.map(drop)
}

async fn producers(client: &mut Client, broker: i32) -> Outcome<()> {
    let topics = Topic::ALL.map(|topic| {
        let indexes = client.partitions_of(topic).into_iter().map(|partition| partition.index);
        TopicRequest::default()
            .with_name(topic.wire_name())
            .with_partition_indexes(indexes.collect())
    });
    let request = DescribeProducersRequest::default().with_topics(topics.into());
    client.call(broker, 0, &request).await.map(drop)
}

async fn transactions(client: &mut Client, broker: i32) -> Outcome<()> {
    let listed = client.call(broker, 1, &ListTransactionsRequest::default()).await?;
    let ids = listed.transaction_states.into_iter().map(|state| state.transactional_id);
    let request = DescribeTransactionsRequest::default().with_transactional_ids(ids.collect());
    client.call(broker, 0, &request).await.map(drop)
}

async fn groups(client: &mut Client, broker: i32) -> Outcome<()> {
    let listed = client.call(broker, 5, &ListGroupsRequest::default()).await?;
    let ids: Vec<_> = listed.groups.into_iter().map(|group| group.group_id).collect();
    client.call(broker, 5, &DescribeGroupsRequest::default().with_groups(ids.clone())).await?;
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(ids);
    client.call(broker, 1, &request).await.map(drop)
}
