//! DescribeLogDirs.

use std::collections::BTreeMap;
use std::future::ready;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};
use kring_log::LogName;
use kring_runtime::fs;
use kring_runtime::hash::HashSet;

use crate::api::{Context, Handler};
use crate::shard::Shard;

type Topics = BTreeMap<Arc<str>, BTreeMap<i32, DescribeLogDirsPartition>>;

impl Handler for DescribeLogDirsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=4;

    async fn handle(self, context: &Context) -> DescribeLogDirsResponse {
        let view = context.shard.view();
        let asked: Option<HashSet<_>> = self.topics.as_ref().map(|topics| {
            let known = topics.iter().filter(|topic| view.topic_named(&topic.topic).is_ok());
            known
                .flat_map(|it| it.partitions.iter().map(|&index| (it.topic.as_str(), index)))
                .collect()
        });
        let services = &context.shard.services;
        let mut directories = vec![Topics::new(); services.log_directories.len()];
        context.shard.await_migration(|_| true).await;
        let logs = services.mailboxes.call_all(|shard| ready(logs_of(shard))).await;
        for (directory, name, log) in logs.into_iter().flatten() {
            if asked.as_ref().is_none_or(|asked| asked.contains(&(&*name.topic, name.index))) {
                directories[directory].entry(name.topic).or_default().insert(name.index, log);
            }
        }

        let mut response = DescribeLogDirsResponse::default();
        for (directory, topics) in services.log_directories.iter().zip(directories) {
            let path = directory.path.clone();
            let result = match directory.is_offline() {
                true => DescribeLogDirsResult::default()
                    .with_error_code(ResponseError::KafkaStorageError.code()),
                false => services.disk.run(move |_| describe(&path, topics)).await,
            };
            response.results.push(result.with_log_dir(directory.path.display().to_string().into()));
        }
        response
    }
}

/// Each log and each future log, with the place of its directory.
fn logs_of(shard: &Shard) -> Vec<(usize, LogName, DescribeLogDirsPartition)> {
    let mut logs = Vec::new();
    for partition in shard.partitions().iter().filter(|partition| !partition.is_offline()) {
        let name = partition.log().stored().name;
        let of_size = |bytes: u64| {
            DescribeLogDirsPartition::default()
                .with_partition_index(name.index)
                .with_partition_size(bytes as i64)
        };
        if let Some(future) = partition.future_replica() {
            let log = of_size(future.size_bytes).with_offset_lag(future.lag_records);
            logs.push((future.directory, name.clone(), log.with_is_future_key(true)));
        }
        let log = of_size(partition.log().size_bytes());
        logs.push((partition.directory(), name, log));
    }
    logs
}

fn describe(path: &Path, topics: Topics) -> DescribeLogDirsResult {
    let topics = topics.into_iter().map(|(name, partitions)| {
        DescribeLogDirsTopic::default()
            .with_name(TopicName(name.to_string().into()))
            .with_partitions(partitions.into_values().collect())
    });
    let mut result = DescribeLogDirsResult::default().with_topics(topics.collect());
    if let Ok(space) = fs::space(path) {
        let signed = |bytes: u64| i64::try_from(bytes).unwrap_or(i64::MAX);
        (result.total_bytes, result.usable_bytes) =
            (signed(space.total_bytes), signed(space.free_bytes));
    }
    result
}
