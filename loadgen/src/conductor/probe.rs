//! Proves that every replica follows its leader. A new partition has a full ISR long before that.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};

use crate::clock;
use crate::input::clients::Codec;
use crate::kafka::admin::is_passing;
use crate::kafka::batch::{Builder, Identity};
use crate::kafka::cluster::Cluster;
use crate::kafka::{check, millis};

const PATIENCE: Duration = Duration::from_secs(30);
const ACKS_ALL: i16 = -1;

/// Returns when every partition has acknowledged a record with an empty value on all its replicas.
pub async fn probe(cluster: &Cluster) -> Result<()> {
    let topics = cluster.view().topics.len();
    for topic in 0..topics {
        loop {
            match cluster.persist(async || write_to_each(cluster, topic).await).await {
                Err(error) if is_passing(&error) => {}
                outcome => break outcome.context("the cluster refused the probe")?,
            }
        }
    }
    Ok(())
}

async fn write_to_each(cluster: &Cluster, topic: usize) -> Result<()> {
    let now = clock::unix_millis(SystemTime::now()) as i64;
    let mut builder = Builder::new(now, 0);
    builder.push(now, Some(b"probe"), [&[], &[]], usize::MAX);
    let batch = builder.finish(Codec::None, Identity::NONE);
    let topic = cluster.view().topics[topic].clone();
    let mut by_leader: BTreeMap<i32, Vec<PartitionProduceData>> = BTreeMap::new();
    for (partition, index) in topic.partitions.iter().zip(0..) {
        let data =
            PartitionProduceData::default().with_index(index).with_records(Some(batch.clone()));
        by_leader
            .entry(partition.leader.context("a partition has no leader")?)
            .or_default()
            .push(data);
    }
    for (leader, partitions) in by_leader {
        let data = TopicProduceData::default()
            .with_name(topic.name.clone())
            .with_partition_data(partitions);
        let request = ProduceRequest::default()
            .with_acks(ACKS_ALL)
            .with_timeout_ms(millis(PATIENCE))
            .with_topic_data(vec![data]);
        let reply = cluster.ask(leader, &request, 2 * PATIENCE).await?;
        let mut answers = reply.responses.iter().flat_map(|topic| &topic.partition_responses);
        answers.try_for_each(|answer| check(answer.error_code))?;
    }
    Ok(())
}
