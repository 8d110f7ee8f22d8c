//! Creates the run's topics, and deletes those and no others.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::{BrokerId, TopicName};

use crate::kafka::admin::LATEST;
use crate::kafka::cluster::Cluster;
use crate::kafka::text;
use crate::plan::{Plan, Topic};

/// Kafka refuses a request that makes more than about 10,000 partitions.
const PARTITIONS_PER_REQUEST: usize = 5000;

/// The topics that the cluster says this run created.
#[derive(Default)]
pub struct Created(RefCell<Vec<TopicName>>);

impl Created {
    pub async fn create(
        &self,
        cluster: &Cluster,
        plan: &Plan,
        replicas: usize,
        config: &BTreeMap<String, String>,
    ) -> Result<()> {
        let brokers: Vec<i32> = cluster.view().brokers.keys().copied().collect();
        let topics = plan
            .topics
            .iter()
            .map(|topic| describe(topic, replicas, &brokers, config))
            .collect::<Result<Vec<_>>>()?;
        let largest = plan.topics.iter().map(|topic| topic.shapes.len()).max().unwrap_or(1);
        for chunk in topics.chunks((PARTITIONS_PER_REQUEST / largest).max(1)) {
            cluster.persist(async || self.create_missing(cluster, chunk).await).await?;
        }
        Ok(())
    }

    async fn create_missing(&self, cluster: &Cluster, topics: &[CreatableTopic]) -> Result<()> {
        let missing: Vec<_> =
            topics.iter().filter(|topic| !self.0.borrow().contains(&topic.name)).cloned().collect();
        let mut outcome = Ok(());
        for (name, answer) in cluster.create_topics(&missing).await? {
            match answer {
                // A timeout says that the topic is stored but not yet served.
                Err(error) if error.downcast_ref() != Some(&ResponseError::RequestTimedOut) => {
                    outcome =
                        Err(error.context(format!("the cluster refused the topic {}", name.0)));
                }
                _ => self
                    .0
                    .borrow_mut()
                    .extend(missing.iter().any(|topic| topic.name == name).then_some(name)),
            }
        }
        outcome
    }

    pub async fn delete(&self, cluster: &Cluster) -> Result<()> {
        let names = self.0.take();
        if names.is_empty() {
            return Ok(());
        }
        cluster.persist(async || cluster.delete_topics(&names).await).await
    }
}

/// Waits until every leader answers for its partitions.
pub async fn await_leaders(cluster: &Cluster, plan: &Plan) -> Result<()> {
    for (index, topic) in plan.topics.iter().enumerate() {
        let partitions = Vec::from_iter(0..topic.shapes.len());
        cluster.persist(async || cluster.offsets(index, &partitions, LATEST).await).await?;
    }
    Ok(())
}

fn describe(
    topic: &Topic,
    replicas: usize,
    brokers: &[i32],
    config: &BTreeMap<String, String>,
) -> Result<CreatableTopic> {
    let setting = |(key, value): (&String, &String)| {
        CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
    };
    let described = CreatableTopic::default()
        .with_name(topic.name.clone())
        .with_configs(config.iter().map(setting).collect());
    let count = brokers.len();
    if topic.shapes.iter().all(|shape| shape.replicas.is_empty()) {
        ensure!(
            replicas <= count,
            "a replication factor of {replicas} needs as many brokers, and the cluster has \
             {count}; pass --replication-factor"
        );
        return Ok(described
            .with_num_partitions(topic.shapes.len() as i32)
            .with_replication_factor(replicas as i16));
    }
    let mut assignments = Vec::new();
    for (partition, shape) in topic.shapes.iter().enumerate() {
        let ids: Option<_> =
            shape.replicas.iter().map(|rank| brokers.get(*rank).copied().map(BrokerId)).collect();
        let ids = ids.with_context(|| {
            format!("the workload places replicas on more brokers than this cluster's {count}")
        })?;
        assignments.push(
            CreatableReplicaAssignment::default()
                .with_partition_index(partition as i32)
                .with_broker_ids(ids),
        );
    }
    Ok(described.with_num_partitions(-1).with_replication_factor(-1).with_assignments(assignments))
}
