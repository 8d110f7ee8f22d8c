//! Commits a group's offsets, at the times at which the OpenMessaging Benchmark would.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use tokio::time::sleep;

use super::group::Group;
use super::polls::Offsets;
use crate::input::clients::PollCommits;
use crate::kafka::check;

/// The most requests that Java's consumer has in flight on a connection.
const MAX_IN_FLIGHT: usize = 100;

/// How many commits of polls may be in flight. As many more may wait.
pub fn window(commits: PollCommits) -> usize {
    if commits.linger.is_some() { 1 } else { MAX_IN_FLIGHT }
}

impl Group<'_> {
    pub async fn keep_committing(&self) {
        tokio::join!(self.commit_periodically(), self.commit_polls());
    }

    async fn commit_periodically(&self) {
        let Some(interval) = self.settings.auto_commit_interval else { return };
        loop {
            sleep(interval.max(Duration::from_millis(1))).await;
            self.commit(self.reader.positions()).await;
        }
    }

    async fn commit_polls(&self) {
        let Some(commits) = self.settings.poll_commits else { return };
        let commit = async |offsets| {
            self.commit(offsets).await;
            if let Some(linger) = commits.linger.filter(|linger| !linger.is_zero()) {
                sleep(linger).await;
            }
        };
        let polls = stream::repeat(()).then(|()| self.reader.next_poll());
        polls.for_each_concurrent(window(commits), commit).await;
    }

    /// A commit that fails only leads to records being read again, which is counted.
    pub(super) async fn commit(&self, positions: Offsets) {
        if positions.is_empty() {
            return;
        }
        let partition = |(partition, offset): (usize, i64)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition as i32)
                .with_committed_offset(offset)
        };
        let topic = OffsetCommitRequestTopic::default().with_name(self.topic.name.clone());
        let request = OffsetCommitRequest::default()
            .with_group_id(self.id.clone())
            .with_generation_id_or_member_epoch(self.generation.get())
            .with_member_id(self.member_id.borrow().clone())
            .with_group_instance_id(self.instance.clone())
            .with_topics(vec![
                topic.with_partitions(positions.into_iter().map(partition).collect()),
            ]);
        let committed = self.call(&request).await.and_then(|reply| {
            Ok(reply
                .topics
                .iter()
                .flat_map(|topic| &topic.partitions)
                .try_for_each(|answer| check(answer.error_code))?)
        });
        if let Err(error) = committed {
            self.context.note(format!("commit: {error:#}"));
            self.endure(error).await.ok();
        }
    }
}
