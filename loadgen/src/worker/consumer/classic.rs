//! The classic group protocol: every rebalance stops every member.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Error, Result};
use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable};
use tokio::time::sleep;

use super::group::Group;
use crate::input::clients::Assignor;
use crate::kafka::{check, millis, text};

/// Beyond the rebalance timeout, for which the coordinator may hold a join.
const JOIN_MARGIN: Duration = Duration::from_secs(5);

impl Group<'_> {
    pub(super) async fn take_part_classically(&self) -> Error {
        loop {
            let Err(error) = self.live_one_generation().await;
            self.release_except(&[]).await;
            match error.downcast_ref() {
                Some(
                    ResponseError::RebalanceInProgress
                    | ResponseError::IllegalGeneration
                    | ResponseError::MemberIdRequired,
                ) => {}
                Some(ResponseError::UnknownMemberId) => drop(self.member_id.take()),
                _ => {
                    if let Err(error) = self.endure(error).await {
                        return error;
                    }
                }
            }
        }
    }

    pub(super) async fn leave_classically(&self) -> Result<()> {
        let request = LeaveGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(self.member_id.take());
        Ok(check(self.call(&request).await?.error_code)?)
    }

    async fn live_one_generation(&self) -> Result<Infallible> {
        let joined = self.join().await?;
        self.acquire(&self.sync(joined).await?).await?;
        let heartbeat = HeartbeatRequest::default()
            .with_group_id(self.id.clone())
            .with_generation_id(self.generation.get())
            .with_member_id(self.member_id.borrow().clone());
        loop {
            sleep(self.settings.heartbeat_interval).await;
            while let Err(error) =
                self.call(&heartbeat).await.and_then(|reply| Ok(check(reply.error_code)?))
            {
                self.endure(error).await?;
            }
        }
    }

    async fn join(&self) -> Result<JoinGroupResponse> {
        let name = match self.settings.assignor {
            Assignor::Range => "range",
            Assignor::RoundRobin => "roundrobin",
        };
        let subscription = embed(
            &ConsumerProtocolSubscription::default().with_topics(vec![self.topic.name.0.clone()]),
        )?;
        let request = JoinGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_session_timeout_ms(millis(self.settings.session_timeout))
            .with_rebalance_timeout_ms(millis(self.settings.rebalance_timeout))
            .with_member_id(self.member_id.borrow().clone())
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![
                JoinGroupRequestProtocol::default()
                    .with_name(text(name))
                    .with_metadata(subscription),
            ]);
        let reply =
            self.call_within(&request, self.settings.rebalance_timeout + JOIN_MARGIN).await?;
        if let Ok(()) | Err(ResponseError::MemberIdRequired) = check(reply.error_code) {
            self.member_id.replace(reply.member_id.clone());
        }
        check(reply.error_code)?;
        self.generation.set(reply.generation_id);
        Ok(reply)
    }

    /// Only the group's leader is told the members, and so only it makes assignments.
    async fn sync(&self, mut joined: JoinGroupResponse) -> Result<Vec<usize>> {
        joined.members.sort_by(|one, other| one.member_id.cmp(&other.member_id));
        let mut assignments = Vec::new();
        for (rank, member) in joined.members.iter().enumerate() {
            let partitions =
                share(self.settings.assignor, rank, joined.members.len(), self.topic.shapes.len());
            let topic = TopicPartition::default()
                .with_topic(self.topic.name.clone())
                .with_partitions(partitions);
            let assignment = embed(
                &ConsumerProtocolAssignment::default().with_assigned_partitions(vec![topic]),
            )?;
            assignments.push(
                SyncGroupRequestAssignment::default()
                    .with_member_id(member.member_id.clone())
                    .with_assignment(assignment),
            );
        }
        let request = SyncGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_generation_id(joined.generation_id)
            .with_member_id(joined.member_id)
            .with_protocol_type(Some(text("consumer")))
            .with_protocol_name(joined.protocol_name)
            .with_assignments(assignments);
        let mut reply = self.call(&request).await?;
        check(reply.error_code)?;
        // Every later version begins like version 0.
        reply.assignment.try_get_i16()?;
        let topics =
            ConsumerProtocolAssignment::decode(&mut reply.assignment, 0)?.assigned_partitions;
        Ok(self.valid(topics.into_iter().flat_map(|topic| topic.partitions)))
    }
}

fn embed(message: &impl Encodable) -> Result<Bytes> {
    let mut bytes = Vec::new();
    bytes.put_i16(0);
    message.encode(&mut bytes, 0)?;
    Ok(bytes.into())
}

fn share(assignor: Assignor, rank: usize, members: usize, partitions: usize) -> Vec<i32> {
    let first =
        |rank: usize| (rank * (partitions / members) + rank.min(partitions % members)) as i32;
    match assignor {
        Assignor::Range => (first(rank)..first(rank + 1)).collect(),
        Assignor::RoundRobin => (rank as i32..partitions as i32).step_by(members).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_partition_goes_to_one_member() {
        assert_eq!(
            [0, 1, 2].map(|rank| share(Assignor::Range, rank, 3, 5)),
            [vec![0, 1], vec![2, 3], vec![4]]
        );
        assert_eq!(
            [0, 1, 2].map(|rank| share(Assignor::RoundRobin, rank, 3, 2)),
            [vec![0], vec![1], vec![]]
        );
    }
}
