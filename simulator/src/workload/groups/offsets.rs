//! Commits a group's offsets for the plain topic, and reads them back.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, OffsetFetchRequest};
use kafka_protocol::protocol::StrBytes;

use crate::workload::client::{Client, Coordinator, Outcome, outcome};
use crate::workload::history::{LastCommits, Transaction};
use crate::workload::topics::Topic;
use crate::workload::{checkers, one_in};

pub struct Member {
    pub group: &'static str,
    pub id: StrBytes,
    /// Under the classic protocol, the generation.
    pub epoch: i32,
}

pub fn group_id(group: &'static str) -> GroupId {
    StrBytes::from_static_str(group).into()
}

impl Member {
    /// One who has not joined, and may commit only for a group without members.
    pub fn outside(group: &'static str) -> Self {
        Self { group, id: StrBytes::default(), epoch: -1 }
    }

    /// Commits for one partition, and now and then checks the offsets of all.
    pub async fn commit(&self, client: &mut Client, index: i32) -> Outcome<()> {
        let earlier = client.history().last_commits(self.group);
        let offset = client.history().add_commit(self.group, index, None);
        let partition = OffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset as i64);
        let topic = OffsetCommitRequestTopic::default()
            .with_name(Topic::Plain.wire_name())
            .with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default()
            .with_group_id(group_id(self.group))
            .with_member_id(self.id.clone())
            .with_generation_id_or_member_epoch(self.epoch)
            .with_topics(vec![topic]);
        let coordinator = Coordinator::Group(self.group);
        client
            .coordinate(coordinator, 9, &request, |it| it.topics[0].partitions[0].error_code)
            .await?;
        client.history().on_commit_acknowledged(offset);
        if one_in(2) { verify(client, self.group, &earlier).await } else { Ok(()) }
    }
}

/// Checks that the coordinator has the `earlier` commits. A deposed one may answer without them, so
/// the caller must know that this one came after them: for instance because it has since taken a write.
pub async fn verify(
    client: &mut Client,
    group: &'static str,
    earlier: &LastCommits,
) -> Outcome<()> {
    let last_index = earlier.keys().copied().fold(Topic::Plain.initial_partitions() - 1, i32::max);
    let topic = OffsetFetchRequestTopic::default()
        .with_name(Topic::Plain.wire_name())
        .with_partition_indexes((0..=last_index).collect());
    let request = OffsetFetchRequest::default()
        .with_group_id(group_id(group))
        .with_topics(Some(vec![topic]))
        .with_require_stable(true);
    let response =
        client.coordinate(Coordinator::Group(group), 7, &request, |it| it.error_code).await?;
    let (mut history, answers) = (client.history(), &response.topics[0].partitions);
    for answer in answers.iter().filter(|answer| answer.error_code == 0) {
        let (index, offset) =
            (answer.partition_index, usize::try_from(answer.committed_offset).ok());
        if let Some(offset) = offset {
            checkers::groups::no_offset_invented(&history, group, index, offset);
            if let Some(transaction) = history.commits[offset].transaction {
                history.on_transaction_end(transaction, Transaction::Committed, "its offset");
            }
        }
        if let Some(&last) = earlier.get(&index) {
            history.check(|history| checkers::groups::commits_are_kept(history, last, offset));
        }
    }
    answers.iter().try_for_each(|answer| outcome(answer.error_code))
}
