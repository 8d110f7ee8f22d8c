//! ElectLeaders.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};
use kring_rules::link::{Command, Election};
use kring_rules::metadata::{Image, PartitionState};

use super::forwarding::{bounded_name, error_fields, forward};
use crate::api::{Context, Handler};

impl Handler for ElectLeadersRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, context: &Context) -> ElectLeadersResponse {
        let election = match self.election_type {
            0 => Election::Preferred,
            1 => Election::Unclean,
            _ => {
                let code = ResponseError::InvalidRequest.code();
                return ElectLeadersResponse::default().with_error_code(code);
            }
        };
        let everywhere = self.topic_partitions.is_none();
        let topics =
            self.topic_partitions.unwrap_or_else(|| in_need(&context.shard.image(), election));
        let items = topics.iter().flat_map(|wanted| {
            let topic = bounded_name(&wanted.topic);
            let elect =
                move |&partition| Command::Elect { topic: topic.clone(), partition, election };
            wanted.partitions.iter().map(elect).map(Ok)
        });
        let outcomes = forward(context, items.collect(), false, Some(self.timeout_ms)).await;

        let mut fields = outcomes.iter().map(error_fields);
        let results = topics.into_iter().map(|wanted| {
            let results = (wanted.partitions.into_iter().zip(&mut fields))
                .filter(|(_, (code, _))| {
                    !everywhere || *code != ResponseError::ElectionNotNeeded.code()
                })
                .map(|(partition, (code, message))| {
                    PartitionResult::default()
                        .with_partition_id(partition)
                        .with_error_code(code)
                        .with_error_message(message)
                });
            ReplicaElectionResult::default()
                .with_partition_result(results.collect())
                .with_topic(wanted.topic)
        });
        ElectLeadersResponse::default().with_replica_election_results(results.collect())
    }
}

fn in_need(image: &Image, election: Election) -> Vec<TopicPartitions> {
    let needs = |state: &PartitionState| match election {
        Election::Preferred => state.leader != state.replicas.first().copied(),
        Election::Unclean => state.leader.is_none(),
    };
    let topics = image.topics.values().map(|topic| {
        let needy = (0..).zip(&topic.partitions).filter(|(_, state)| needs(state));
        TopicPartitions::default()
            .with_topic(TopicName(topic.name.to_string().into()))
            .with_partitions(needy.map(|(index, _)| index).collect())
    });
    topics.collect()
}
