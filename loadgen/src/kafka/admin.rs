//! Administrative requests.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};

use super::cluster::{Cluster, Place};
use super::connection::Unsupported;
use super::{check, explain, millis, text};

const TIMEOUT: Duration = Duration::from_secs(30);
pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;

const TOPIC_RESOURCE: i8 = 2;
pub(super) const BROKER_RESOURCE: i8 = 4;
const GROUP_RESOURCE: i8 = 32;

/// A key and its value. `None` removes it.
pub type Setting<'a> = (&'a str, Option<&'a str>);

/// Whether the same request may succeed later.
pub fn is_passing(error: &Error) -> bool {
    !error.is::<Unsupported>()
        && !error.is::<rustls::Error>()
        && error.downcast_ref().is_none_or(is_retriable)
}

/// Java retries one more than the library knows of.
pub fn is_retriable(error: &ResponseError) -> bool {
    error.is_retriable() || *error == ResponseError::ConcurrentTransactions
}

impl Cluster {
    /// Repeats `attempt`, with fresh metadata, while its errors may pass, for a limited time.
    pub async fn persist<T>(&self, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
        let deadline = tokio::time::Instant::now() + 2 * TIMEOUT;
        loop {
            match attempt().await {
                Err(error) if is_passing(&error) && tokio::time::Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    // If this fails, so does the next attempt, with the better message.
                    self.refresh().await.ok();
                }
                outcome => return outcome,
            }
        }
    }

    async fn ask_controller<R: Request>(&self, request: &R) -> Result<R::Response> {
        let controller = self.view().controller;
        self.ask(controller, request, TIMEOUT + Duration::from_secs(1)).await
    }

    /// Gives the outcome for each topic.
    pub async fn create_topics(
        &self,
        topics: &[CreatableTopic],
    ) -> Result<Vec<(TopicName, Result<()>)>> {
        let request = CreateTopicsRequest::default()
            .with_topics(topics.to_vec())
            .with_timeout_ms(millis(TIMEOUT));
        let answers = self.ask_controller(&request).await?.topics;
        Ok(answers
            .into_iter()
            .map(|one| (one.name, explain(one.error_code, &one.error_message)))
            .collect())
    }

    pub async fn delete_topics(&self, names: &[TopicName]) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(names.to_vec())
            .with_timeout_ms(millis(TIMEOUT));
        let answers = self.ask_controller(&request).await?.responses;
        let mut present = answers
            .iter()
            .filter(|one| one.error_code != ResponseError::UnknownTopicOrPartition.code());
        present.try_for_each(|one| explain(one.error_code, &one.error_message))
    }

    /// Asks the leaders for the `EARLIEST` or `LATEST` offsets of one topic's partitions.
    pub async fn offsets(
        &self,
        topic: usize,
        partitions: &[usize],
        which: i64,
    ) -> Result<BTreeMap<usize, i64>> {
        let name = self.view().topics[topic].name.clone();
        let mut by_leader: BTreeMap<i32, Vec<ListOffsetsPartition>> = BTreeMap::new();
        for &partition in partitions {
            let leader = self.view().partition((topic, partition)).leader;
            let leader = leader
                .with_context(|| format!("partition {partition} of {} has no leader", name.0))?;
            let asked = ListOffsetsPartition::default()
                .with_partition_index(partition as i32)
                .with_timestamp(which);
            by_leader.entry(leader).or_default().push(asked);
        }
        let mut offsets = BTreeMap::new();
        for (leader, asked) in by_leader {
            let topics =
                vec![ListOffsetsTopic::default().with_name(name.clone()).with_partitions(asked)];
            let request =
                ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(topics);
            for answer in self
                .ask(leader, &request, TIMEOUT)
                .await?
                .topics
                .iter()
                .flat_map(|one| &one.partitions)
            {
                check(answer.error_code)?;
                offsets.insert(answer.partition_index as usize, answer.offset);
            }
        }
        Ok(offsets)
    }

    pub async fn reassign(&self, moves: &BTreeMap<Place, Vec<i32>>) -> Result<()> {
        let partition = |(&(topic, partition), replicas): (&Place, &Vec<i32>)| {
            let replicas = Some(replicas.iter().copied().map(BrokerId).collect());
            (
                topic,
                ReassignablePartition::default()
                    .with_partition_index(partition as i32)
                    .with_replicas(replicas),
            )
        };
        let topic = |(name, partitions)| {
            ReassignableTopic::default().with_name(name).with_partitions(partitions)
        };
        let topics = self.by_topic(moves.iter().map(partition)).map(topic).collect();
        let request = AlterPartitionReassignmentsRequest::default()
            .with_timeout_ms(millis(TIMEOUT))
            .with_topics(topics);
        let reply = self.ask_controller(&request).await?;
        explain(reply.error_code, &reply.error_message)?;
        let mut answers = reply.responses.iter().flat_map(|topic| &topic.partitions);
        answers.try_for_each(|one| explain(one.error_code, &one.error_message))
    }

    /// The topics, of anybody, that have a reassignment under way.
    pub async fn topics_in_motion(&self) -> Result<Vec<TopicName>> {
        let request = ListPartitionReassignmentsRequest::default()
            .with_timeout_ms(millis(TIMEOUT))
            .with_topics(None);
        let reply = self.ask_controller(&request).await?;
        explain(reply.error_code, &reply.error_message)?;
        Ok(reply.topics.into_iter().map(|topic| topic.name).collect())
    }

    pub async fn elect_preferred(&self, places: &[Place]) -> Result<()> {
        let topic = |(name, partitions)| {
            TopicPartitions::default().with_topic(name).with_partitions(partitions)
        };
        let topics = self
            .by_topic(places.iter().map(|&(topic, partition)| (topic, partition as i32)))
            .map(topic);
        let request = ElectLeadersRequest::default()
            .with_topic_partitions(Some(topics.collect()))
            .with_timeout_ms(millis(TIMEOUT));
        let reply = self.ask_controller(&request).await?;
        check(reply.error_code)?;
        let answers =
            reply.replica_election_results.iter().flat_map(|topic| &topic.partition_result);
        let mut needed =
            answers.filter(|one| one.error_code != ResponseError::ElectionNotNeeded.code());
        needed.try_for_each(|one| explain(one.error_code, &one.error_message))
    }

    /// `None` removes the setting.
    pub async fn set_for_broker(&self, broker: i32, key: &str, value: Option<&str>) -> Result<()> {
        self.alter(broker, BROKER_RESOURCE, text(&broker.to_string()), &[(key, value)]).await
    }

    pub async fn set_for_topic(&self, topic: usize, key: &str, value: Option<&str>) -> Result<()> {
        let (controller, name) = (self.view().controller, self.view().topics[topic].name.0.clone());
        self.alter(controller, TOPIC_RESOURCE, name, &[(key, value)]).await
    }

    pub async fn set_for_group(&self, group: &GroupId, settings: &[Setting<'_>]) -> Result<()> {
        let controller = self.view().controller;
        self.alter(controller, GROUP_RESOURCE, group.0.clone(), settings).await
    }

    pub async fn delete_group(&self, group: &GroupId) -> Result<()> {
        let found =
            self.ask_any(&FindCoordinatorRequest::default().with_key(group.0.clone())).await?;
        check(found.error_code)?;
        let request = DeleteGroupsRequest::default().with_groups_names(vec![group.clone()]);
        let answers = self.ask(found.node_id.0, &request, TIMEOUT).await?.results;
        let codes = answers.iter().map(|one| one.error_code);
        Ok(codes
            .filter(|code| *code != ResponseError::GroupIdNotFound.code())
            .try_for_each(check)?)
    }

    async fn alter(
        &self,
        broker: i32,
        kind: i8,
        name: StrBytes,
        settings: &[Setting<'_>],
    ) -> Result<()> {
        let change = |&(key, value): &Setting| {
            AlterableConfig::default()
                .with_name(text(key))
                .with_config_operation(value.is_none().into())
                .with_value(value.map(text))
        };
        let resource =
            AlterConfigsResource::default().with_resource_type(kind).with_resource_name(name);
        let request = IncrementalAlterConfigsRequest::default()
            .with_resources(vec![resource.with_configs(settings.iter().map(change).collect())]);
        let answers = self.ask(broker, &request, TIMEOUT).await?.responses;
        answers.iter().try_for_each(|one| explain(one.error_code, &one.error_message))
    }

    fn by_topic<T>(
        &self,
        items: impl Iterator<Item = (usize, T)>,
    ) -> impl Iterator<Item = (TopicName, Vec<T>)> {
        let mut topics: BTreeMap<TopicName, Vec<T>> = BTreeMap::new();
        for (topic, item) in items {
            topics.entry(self.view().topics[topic].name.clone()).or_default().push(item);
        }
        topics.into_iter()
    }
}
