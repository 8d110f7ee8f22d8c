//! Moves replicas and leaderships, those of the internal topics too.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterReplicaLogDirsRequest, BrokerId, ElectLeadersRequest,
    ListPartitionReassignmentsRequest, MetadataResponse, TopicName,
};
use kring_runtime::{control, simulation};

use super::settings::{self, Resource};
use crate::workload::client::{Client, Outcome, back_off, outcome};
use crate::workload::milliseconds;
use crate::workload::topics::REPLICATION_FACTOR;

const THROTTLED_RATES: &[&str] =
    &["leader.replication.throttled.rate", "follower.replication.throttled.rate"];
const THROTTLED_REPLICAS: &[&str] =
    &["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];

pub async fn reassign(
    client: &mut Client,
    metadata: &MetadataResponse,
    is_throttled: bool,
) -> Outcome<()> {
    let (topic, partition) = any_partition(metadata)?;
    let moved = (topic.clone(), partition.partition_index);
    // A new target would cancel the move that is under way, which is another operation.
    if reassignments(client).await?.contains(&moved) {
        return Err(ReassignmentInProgress);
    }
    if is_throttled {
        throttle(client, topic).await?;
    }
    let mut brokers = client.brokers();
    fastrand::shuffle(&mut brokers);
    let target = brokers.into_iter().take(REPLICATION_FACTOR).map(BrokerId);
    set_target(client, moved, Some(target.collect())).await
}

pub async fn cancel_reassignment(client: &mut Client) -> Outcome<()> {
    let moved = fastrand::choice(reassignments(client).await?).ok_or(NoReassignmentInProgress)?;
    set_target(client, moved, None).await
}

pub async fn reassignments(client: &mut Client) -> Outcome<Vec<(TopicName, i32)>> {
    let request = ListPartitionReassignmentsRequest::default()
        .with_topics(None)
        .with_timeout_ms(client.broker_timeout_ms());
    let response = client.call_any(0, &request).await?;
    outcome(response.error_code)?;
    let moving = response.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| (topic.name.clone(), partition.partition_index))
    });
    Ok(moving.collect())
}

async fn set_target(
    client: &mut Client,
    (topic, index): (TopicName, i32),
    target: Option<Vec<BrokerId>>,
) -> Outcome<()> {
    simulation::trace(format_args!("operator: {}-{index} is to be on {target:?}", topic.0));
    let partition =
        ReassignablePartition::default().with_partition_index(index).with_replicas(target);
    let topic = ReassignableTopic::default().with_name(topic).with_partitions(vec![partition]);
    let request = AlterPartitionReassignmentsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(client.broker_timeout_ms());
    let response = client.call_any(0, &request).await?;
    outcome(response.error_code)?;
    outcome(response.responses[0].partitions[0].error_code)
}

/// The throttle is lifted again after a few seconds, or no replica of the topic could catch up.
async fn throttle(client: &mut Client, topic: &TopicName) -> Outcome<()> {
    client.shared.was_throttled.set(true);
    let mut lifter = Client::new(&client.shared);
    let everything = Some("*".to_owned());
    settings::alter(client, Resource::Topic(topic.0.clone()), THROTTLED_REPLICAS, everything)
        .await?;
    let rate = Some(fastrand::u32(500..5000).to_string());
    let throttled = settings::alter(client, Resource::AllBrokers, THROTTLED_RATES, rate).await;
    control::spawn(async move {
        control::sleep(milliseconds(1000..4000)).await;
        while lift_throttle(&mut lifter).await.is_err() {
            back_off().await;
        }
    });
    throttled
}

pub async fn lift_throttle(client: &mut Client) -> Outcome<()> {
    settings::alter(client, Resource::AllBrokers, THROTTLED_RATES, None).await
}

pub async fn elect_preferred_leaders(client: &mut Client) -> Outcome<()> {
    let request = ElectLeadersRequest::default()
        .with_topic_partitions(None)
        .with_timeout_ms(client.broker_timeout_ms());
    outcome(client.call_any(2, &request).await?.error_code)
}

pub async fn move_to_directory(client: &mut Client, metadata: &MetadataResponse) -> Outcome<()> {
    let (topic, partition) = any_partition(metadata)?;
    let broker = fastrand::choice(&partition.replica_nodes).ok_or(ReplicaNotAvailable)?.0;
    let site = client.shared.site.brokers.iter().find(|it| it.id == broker);
    let path = site.and_then(|it| fastrand::choice(&it.log_dirs)).ok_or(LogDirNotFound)?.display();
    let index = partition.partition_index;
    simulation::trace(format_args!("operator: {}-{index} is to be in {path} on {broker}", topic.0));
    let topic =
        AlterReplicaLogDirTopic::default().with_name(topic.clone()).with_partitions(vec![index]);
    let directory =
        AlterReplicaLogDir::default().with_path(path.to_string().into()).with_topics(vec![topic]);
    let request = AlterReplicaLogDirsRequest::default().with_dirs(vec![directory]);
    outcome(client.call(broker, 2, &request).await?.results[0].partitions[0].error_code)
}

fn any_partition(metadata: &MetadataResponse) -> Outcome<(&TopicName, &MetadataResponsePartition)> {
    let partitions = metadata.topics.iter().flat_map(|topic| {
        topic.partitions.iter().filter_map(|partition| Some((topic.name.as_ref()?, partition)))
    });
    fastrand::choice(partitions.collect::<Vec<_>>()).ok_or(UnknownTopicOrPartition)
}
