//! DescribeQuorum.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};
use kring_rules::link::{QuorumReplica, QuorumStatus};
use kring_rules::metadata::Endpoint;

use crate::api::{Context, Handler};

const TOPIC: &str = "__cluster_metadata";
const FIRST_VERSION_WITH_NODES: i16 = 2;

impl Handler for DescribeQuorumRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, context: &Context) -> DescribeQuorumResponse {
        let has_nodes = context.version >= FIRST_VERSION_WITH_NODES;
        let status = match &self.topics[..] {
            [topic]
                if topic.topic_name.as_str() == TOPIC
                    && matches!(&topic.partitions[..], [only] if only.partition_index == 0) =>
            {
                super::status(context).await
            }
            _ => Err(ResponseError::UnknownTopicOrPartition),
        };
        let answer = match &status {
            Ok(status) => describe(status, has_nodes),
            Err(error) => PartitionData::default().with_error_code(error.code()),
        };
        let topics = self.topics.into_iter().map(|topic| {
            let indexes = topic.partitions.iter().map(|it| it.partition_index);
            let partitions = indexes.map(|index| answer.clone().with_partition_index(index));
            TopicData::default()
                .with_topic_name(topic.topic_name)
                .with_partitions(partitions.collect())
        });
        let nodes = status.iter().flat_map(|status| &status.voters).filter(|_| has_nodes).map(node);
        DescribeQuorumResponse::default().with_topics(topics.collect()).with_nodes(nodes.collect())
    }
}

fn describe(status: &QuorumStatus, has_directories: bool) -> PartitionData {
    let state = |replica: &QuorumReplica| {
        ReplicaState::default()
            .with_replica_id(replica.id.0.into())
            .with_replica_directory_id(if has_directories {
                replica.directory.0
            } else {
                uuid::Uuid::nil()
            })
            .with_log_end_offset(replica.log_end)
            .with_last_fetch_timestamp(replica.fetched_ms)
            .with_last_caught_up_timestamp(replica.caught_up_ms)
    };
    PartitionData::default()
        .with_leader_id(status.leader.0.into())
        .with_leader_epoch(status.term as i32)
        .with_high_watermark(status.high_watermark)
        .with_current_voters(status.voters.iter().map(state).collect())
        .with_observers(status.observers.iter().map(state).collect())
}

fn node(voter: &QuorumReplica) -> Node {
    let listener = |Endpoint { listener, host, port }| {
        Listener::default()
            .with_name(String::into(listener))
            .with_host(String::into(host))
            .with_port(port)
    };
    let listeners = voter.endpoints.iter().cloned().map(listener).collect();
    Node::default().with_node_id(voter.id.0.into()).with_listeners(listeners)
}
