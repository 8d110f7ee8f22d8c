//! DescribeLogDirs.

use std::collections::BTreeMap;
use std::future::ready;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashSet;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};

use crate::api::{Context, Handler};
use crate::shard::Shard;
use crate::storage::LogName;

type Topics = BTreeMap<Arc<str>, BTreeMap<i32, u64>>;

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
        context.shard.await_transit(|_| true).await;
        let sizes = services.mailboxes.call_all(|shard| ready(log_sizes(shard))).await;
        for (directory, name, size) in sizes.into_iter().flatten() {
            if asked.as_ref().is_none_or(|asked| asked.contains(&(&*name.topic, name.index))) {
                directories[directory].entry(name.topic).or_default().insert(name.index, size);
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

fn log_sizes(shard: &Shard) -> Vec<(usize, LogName, u64)> {
    let online = shard.partitions().into_iter().filter(|partition| !partition.is_offline());
    online
        .map(|it| (it.directory(), it.log().stored().name.clone(), it.log().size_bytes()))
        .collect()
}

fn describe(path: &Path, topics: Topics) -> DescribeLogDirsResult {
    let partition = |(index, size): (i32, u64)| {
        DescribeLogDirsPartition::default()
            .with_partition_index(index)
            .with_partition_size(size as i64)
    };
    let topics = topics.into_iter().map(|(name, sizes)| {
        DescribeLogDirsTopic::default()
            .with_name(TopicName(name.to_string().into()))
            .with_partitions(sizes.into_iter().map(partition).collect())
    });
    let mut result = DescribeLogDirsResult::default().with_topics(topics.collect());
    if let Ok(space) = rustix::fs::statvfs(path) {
        let bytes =
            |blocks: u64| i64::try_from(blocks.saturating_mul(space.f_frsize)).unwrap_or(i64::MAX);
        (result.total_bytes, result.usable_bytes) = (bytes(space.f_blocks), bytes(space.f_bavail));
    }
    result
}
