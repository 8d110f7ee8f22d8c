//! Changes the clients' topics.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::{CreatePartitionsRequest, DeleteRecordsRequest};
use kring_runtime::simulation;

use super::settings::{self, Resource};
use crate::workload::client::{Client, Outcome, outcome};
use crate::workload::paths;
use crate::workload::topics::{self, Partition, Topic};

const MAX_PARTITIONS: usize = 3;

pub async fn change_min_insync(client: &mut Client) -> Outcome<()> {
    let topic = Topic::ALL[fastrand::usize(..Topic::ALL.len())];
    let count = fastrand::u8(2..=3).to_string();
    simulation::trace(format_args!("operator: {} is to need {count} in sync", topic.name()));
    let topic = Resource::Topic(topic.wire_name().0);
    settings::alter(client, topic, &["min.insync.replicas"], Some(count)).await
}

/// Takes any offset, so most are inside a batch.
pub async fn delete_records(client: &mut Client) -> Outcome<()> {
    let partition = client.any_partition_of(Topic::Trimmed)?;
    let leader = client.leadership(partition)?.leader;
    client.metadata(leader).await?;
    let before = client.leadership(partition)?;
    let offset = choose_start(client, partition);
    simulation::trace(format_args!("operator: {partition} is to start at {offset}"));
    let wanted =
        DeleteRecordsPartition::default().with_partition_index(partition.index).with_offset(offset);
    let topic = DeleteRecordsTopic::default()
        .with_name(partition.topic.wire_name())
        .with_partitions(vec![wanted]);
    let request = DeleteRecordsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(client.broker_timeout_ms());
    outcome(client.call(leader, 2, &request).await?.topics[0].partitions[0].error_code)?;
    // As in Kafka, the answer does not wait for a replica that is down, which may lead later.
    client.metadata(leader).await?;
    if before.is_isr_full && client.leadership(partition)? == before {
        let mut history = client.history();
        let log = history.log(partition);
        log.deletion_acknowledged = log.deletion_acknowledged.max(offset);
        simulation::reached(paths::DELETION);
    }
    Ok(())
}

fn choose_start(client: &Client, partition: Partition) -> i64 {
    let mut history = client.history();
    let log = history.log(partition);
    let offset = fastrand::i64(log.highest_start.min(log.end())..=log.end());
    log.deletion_requested = log.deletion_requested.max(offset);
    offset
}

pub async fn recreate(client: &mut Client) -> Outcome<()> {
    if let Ok(partition) = client.any_partition_of(Topic::Scratch) {
        topics::delete(client, partition.topic_id).await?;
    }
    Topic::Scratch.create(client).await
}

pub async fn add_partition(client: &mut Client) -> Outcome<()> {
    let topic = if fastrand::bool() { Topic::Plain } else { Topic::Scratch };
    let count = client.partitions_of(topic).len() + 1;
    if count > MAX_PARTITIONS {
        return Err(InvalidPartitions);
    }
    let topic = CreatePartitionsTopic::default()
        .with_name(topic.wire_name())
        .with_count(count as i32)
        .with_assignments(None);
    let request = CreatePartitionsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(client.broker_timeout_ms());
    outcome(client.call_any(3, &request).await?.results[0].error_code)
}
