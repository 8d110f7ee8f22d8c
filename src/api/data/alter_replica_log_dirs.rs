//! AlterReplicaLogDirs.

use std::collections::BTreeMap;
use std::future::ready;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::{
    AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse, TopicName,
};
use kring_config::Config;
use kring_log::LogName;
use kring_rules::metadata::check_topic_name;
use kring_runtime as runtime;

use crate::api::{Context, Handler, code_of};
use crate::shard::Services;

/// A place in `log.dirs`, or why nothing can go there.
type Destination = Result<usize, ResponseError>;

impl Handler for AlterReplicaLogDirsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=2;

    async fn handle(self, context: &Context) -> AlterReplicaLogDirsResponse {
        let (services, view) = (&context.shard.services, &context.shard.view());
        let topics = destinations(self, services, &view.config);
        let requests = topics.iter().flat_map(|(name, partitions)| {
            partitions.iter().map(move |(&index, &destination)| {
                let directory = destination?;
                Ok((view.partition_named(name, index)?, directory))
            })
        });
        let outcomes = context
            .shard
            .with_partitions(requests.collect(), |partition, to| ready(partition.move_to(to)));

        let mut outcomes = outcomes.await.into_iter();
        let mut response = AlterReplicaLogDirsResponse::default();
        for (name, partitions) in topics {
            let topic = check_topic_name(&name).ok().map(|()| name.as_str().into());
            let mut result = AlterReplicaLogDirTopicResult::default().with_topic_name(name);
            for ((index, destination), outcome) in partitions.into_iter().zip(&mut outcomes) {
                if let (Some(topic), Ok(directory)) = (topic.clone(), destination) {
                    note_preference(services, LogName { topic, index }, directory, outcome);
                }
                let outcome = outcome.map_err(|error| match error {
                    ResponseError::NotLeaderOrFollower => ResponseError::ReplicaNotAvailable,
                    other => other,
                });
                result.partitions.push(
                    AlterReplicaLogDirPartitionResult::default()
                        .with_partition_index(index)
                        .with_error_code(code_of(&outcome)),
                );
                runtime::yield_if_needed().await;
            }
            response.results.push(result);
        }
        response
    }
}

/// A partition that is named twice goes to the later directory.
fn destinations(
    request: AlterReplicaLogDirsRequest,
    services: &Services,
    config: &Config,
) -> BTreeMap<TopicName, BTreeMap<i32, Destination>> {
    let (mut topics, known) = (BTreeMap::<_, BTreeMap<_, _>>::new(), &services.log_directories);
    for wanted in request.dirs {
        let place = known.iter().position(|it| it.path.as_os_str() == wanted.path.as_str());
        let destination = match place {
            None => Err(ResponseError::LogDirNotFound),
            Some(place) if known[place].is_offline() => Err(ResponseError::KafkaStorageError),
            Some(place) if config.is_cordoned(place) => {
                Err(ResponseError::InvalidReplicaAssignment)
            }
            Some(place) => Ok(place),
        };
        for topic in wanted.topics.into_iter().filter(|topic| !topic.partitions.is_empty()) {
            let partitions = topic.partitions.into_iter().map(|index| (index, destination));
            topics.entry(topic.name).or_default().extend(partitions);
        }
    }
    topics
}

/// A replica that is not here is refused, but is made in that directory if it comes later.
fn note_preference(
    services: &Services,
    name: LogName,
    directory: usize,
    outcome: Result<(), ResponseError>,
) {
    match outcome {
        Err(ResponseError::NotLeaderOrFollower | ResponseError::UnknownTopicOrPartition) => {
            services.preferred_directories.set(name, directory);
        }
        _ => _ = services.preferred_directories.take(&name),
    }
}
