//! Asks a broker where its replicas are, and tells it where they should be.

use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use kafka_protocol::messages::describe_log_dirs_response::DescribeLogDirsPartition;
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, DescribeLogDirsRequest};

use super::{Connection, Topic, eventually_ok, text};

impl Topic {
    pub fn move_request(&self, partition: i32, path: &str) -> AlterReplicaLogDirsRequest {
        let topic = AlterReplicaLogDirTopic::default()
            .with_name(self.wire_name())
            .with_partitions(vec![partition]);
        let directory =
            AlterReplicaLogDir::default().with_path(text(path)).with_topics(vec![topic]);
        AlterReplicaLogDirsRequest::default().with_dirs(vec![directory])
    }
}

/// Where these take or give a number, it is a place in `log.dirs`.
impl Connection {
    /// Each directory's path, and its error if it has one.
    pub fn log_dirs(&mut self) -> Vec<(String, Option<ResponseError>)> {
        let results = self.call(4, &DescribeLogDirsRequest::default()).results;
        results.iter().map(|it| (it.log_dir.to_string(), it.error_code.err())).collect()
    }

    /// A partition's log and its future log, by directory.
    pub fn logs(&mut self, topic: &Topic, index: i32) -> Vec<(usize, DescribeLogDirsPartition)> {
        let results = self.call(4, &DescribeLogDirsRequest::default().with_topics(None)).results;
        let mut logs = Vec::new();
        for (place, directory) in results.into_iter().enumerate() {
            let listed = directory.topics.into_iter().filter(|it| it.name == topic.wire_name());
            let partitions = listed.flat_map(|listed| listed.partitions);
            logs.extend(partitions.filter(|it| it.partition_index == index).map(|it| (place, it)));
        }
        logs
    }

    /// Waits until the partition has one log and no future log.
    #[track_caller]
    pub fn directory_of(&mut self, topic: &Topic, partition: i32) -> usize {
        eventually_ok("the partition is in one directory", || {
            match &self.logs(topic, partition)[..] {
                [(place, log)] if !log.is_future_key => Ok(*place),
                logs => Err(logs.to_vec()),
            }
        })
    }

    pub fn start_move(
        &mut self,
        topic: &Topic,
        partition: i32,
        to: usize,
    ) -> Result<(), ResponseError> {
        let request = topic.move_request(partition, &self.log_dirs()[to].0);
        self.call(2, &request).results[0].partitions[0].error_code.err().map_or(Ok(()), Err)
    }

    /// Moves a replica to the other of two directories, and returns that once it is there.
    #[track_caller]
    pub fn move_across(&mut self, topic: &Topic, partition: i32) -> usize {
        let to = 1 - self.directory_of(topic, partition);
        assert_eq!(self.start_move(topic, partition, to), Ok(()));
        assert_eq!(self.directory_of(topic, partition), to);
        to
    }
}
