//! Kafka's admin calls for reassignments and elections.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    self, AlterPartitionReassignmentsRequest, ElectLeadersRequest,
    ListPartitionReassignmentsRequest, MetadataRequest, TopicName,
};
use kring_rules::balancer::steps::PartitionName;
use kring_wire::ids::BrokerId;

use super::Fallible;
use crate::cli::balance::admin::{Admin, check};

const TIMEOUT_MS: i32 = 20_000;

pub struct PartitionInfo {
    pub live: BTreeSet<BrokerId>,
    pub replicas: BTreeMap<PartitionName, Vec<BrokerId>>,
}

/// The replicas that each reassignment aims at.
pub fn reassignments(admin: &mut Admin) -> Fallible<BTreeMap<PartitionName, Vec<BrokerId>>> {
    let request = ListPartitionReassignmentsRequest::default().with_timeout_ms(TIMEOUT_MS);
    let reply = admin.call(&request.with_topics(None))?;
    check("list reassignments", reply.error_code, &reply.error_message)?;
    let partitions = reply.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| {
            let (mut target, removing) = (ids(&it.replicas), ids(&it.removing_replicas));
            target.retain(|id| !removing.contains(id));
            (name(&topic.name, it.partition_index), target)
        })
    });
    Ok(partitions.collect())
}

/// Of these partitions' topics.
pub fn placement<'a>(
    admin: &mut Admin,
    partitions: impl Iterator<Item = &'a PartitionName>,
) -> Fallible<PartitionInfo> {
    let topics: BTreeSet<_> = partitions.map(topic_of).collect();
    let topics = topics.into_iter().map(|it| MetadataRequestTopic::default().with_name(Some(it)));
    let request = MetadataRequest::default().with_topics(Some(topics.collect()));
    let reply = admin.call(&request.with_allow_auto_topic_creation(false))?;
    let replicas = reply.topics.iter().flat_map(|topic| {
        topic.partitions.iter().filter_map(|it| {
            Some((name(topic.name.as_ref()?, it.partition_index), ids(&it.replica_nodes)))
        })
    });
    let live = reply.brokers.iter().map(|broker| BrokerId(broker.node_id.0)).collect();
    Ok(PartitionInfo { live, replicas: replicas.collect() })
}

/// Without a target, cancels the partition's reassignment.
pub fn reassign(
    admin: &mut Admin,
    name: &PartitionName,
    target: Option<&[BrokerId]>,
) -> Fallible<()> {
    let target = target.map(|ids| ids.iter().map(|id| messages::BrokerId(id.0)).collect());
    let partition =
        ReassignablePartition::default().with_partition_index(name.index).with_replicas(target);
    let topic =
        ReassignableTopic::default().with_name(topic_of(name)).with_partitions(vec![partition]);
    let request = AlterPartitionReassignmentsRequest::default().with_timeout_ms(TIMEOUT_MS);
    let reply = admin.call(&request.with_topics(vec![topic]))?;
    let what = format!("reassign {name}");
    check(&what, reply.error_code, &reply.error_message)?;
    let mut answers = reply.responses.iter().flat_map(|topic| &topic.partitions);
    answers.try_for_each(|it| check(&what, it.error_code, &it.error_message))
}

/// Whether the first replica leads now.
pub fn elect_preferred(admin: &mut Admin, name: &PartitionName) -> Fallible<bool> {
    let wanted =
        TopicPartitions::default().with_topic(topic_of(name)).with_partitions(vec![name.index]);
    let request = ElectLeadersRequest::default().with_timeout_ms(TIMEOUT_MS);
    let reply = admin.call(&request.with_topic_partitions(Some(vec![wanted])))?;
    let what = format!("elect the leader of {name}");
    check(&what, reply.error_code, &None)?;
    for answer in reply.replica_election_results.iter().flat_map(|it| &it.partition_result) {
        match ResponseError::try_from_code(answer.error_code) {
            Some(ResponseError::ElectionNotNeeded) => {}
            Some(ResponseError::PreferredLeaderNotAvailable) => return Ok(false),
            _ => check(&what, answer.error_code, &answer.error_message)?,
        }
    }
    Ok(true)
}

fn topic_of(name: &PartitionName) -> TopicName {
    TopicName(name.topic.clone().into())
}

fn name(topic: &TopicName, index: i32) -> PartitionName {
    PartitionName { topic: topic.to_string(), index }
}

fn ids(brokers: &[messages::BrokerId]) -> Vec<BrokerId> {
    brokers.iter().map(|id| BrokerId(id.0)).collect()
}
