//! The classic group protocol: a rebalance stops every member, unless the assignor is cooperative.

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

use super::assignor::Claim;
use super::group::Group;
use crate::input::clients::Assignor;
use crate::kafka::{check, millis, text};

/// Beyond the rebalance timeout, for which the coordinator may hold a join.
const JOIN_MARGIN: Duration = Duration::from_secs(5);
/// Of the subscription, which has the rack from this one on.
const EMBEDDED_VERSION: i16 = 3;

impl Group<'_> {
    pub(super) async fn take_part_classically(&self) -> Error {
        let mut claim = Claim { generation: -1, partitions: Vec::new() };
        loop {
            let Err(error) = self.live_one_generation(&mut claim).await;
            let is_out = matches!(
                error.downcast_ref(),
                Some(ResponseError::IllegalGeneration | ResponseError::UnknownMemberId)
            );
            if is_out {
                claim.partitions.clear();
            }
            match self.settings.assignor == Assignor::CooperativeSticky && !is_out {
                true => self.report(None),
                false => self.release_except(&[]).await,
            }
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

    /// As in Java, a static member just goes, and keeps its partitions until its session ends.
    pub(super) async fn leave_classically(&self) -> Result<()> {
        if self.instance.is_some() {
            return Ok(());
        }
        let request = LeaveGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(self.member_id.take());
        Ok(check(self.call(&request).await?.error_code)?)
    }

    async fn live_one_generation(&self, claim: &mut Claim) -> Result<Infallible> {
        let assigned = self.sync(self.join(claim).await?).await?;
        let partitions = assigned.iter().map(|partition| *partition as i32).collect();
        *claim = Claim { generation: self.generation.get(), partitions };
        let gives_up = self.reader.positions().keys().any(|held| !assigned.contains(held));
        if gives_up {
            self.release_except(&assigned).await;
        }
        self.acquire(&assigned).await?;
        if gives_up {
            // What it gave up gets its new owner in the next round.
            return Err(ResponseError::RebalanceInProgress.into());
        }
        let heartbeat = HeartbeatRequest::default()
            .with_group_id(self.id.clone())
            .with_generation_id(self.generation.get())
            .with_group_instance_id(self.instance.clone())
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

    async fn join(&self, claim: &Claim) -> Result<JoinGroupResponse> {
        let assignor = self.settings.assignor;
        let is_sticky = matches!(assignor, Assignor::Sticky | Assignor::CooperativeSticky);
        let owned = consumer_protocol_subscription::TopicPartition::default()
            .with_topic(self.topic.name.clone())
            .with_partitions(claim.partitions.clone());
        // A subscription that changes with each generation would make every join a rebalance.
        let subscription = embed(
            &ConsumerProtocolSubscription::default()
                .with_topics(vec![self.topic.name.0.clone()])
                .with_owned_partitions(Vec::from_iter(is_sticky.then_some(owned)))
                .with_generation_id(if is_sticky { claim.generation } else { -1 })
                .with_rack_id(self.settings.rack.as_deref().map(text)),
        )?;
        let request = JoinGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_session_timeout_ms(millis(self.settings.session_timeout))
            .with_rebalance_timeout_ms(millis(self.settings.rebalance_timeout))
            .with_member_id(self.member_id.borrow().clone())
            .with_group_instance_id(self.instance.clone())
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![
                JoinGroupRequestProtocol::default()
                    .with_name(text(assignor.name()))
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
        joined.members.retain(|_| !joined.skip_assignment);
        joined.members.sort_by_key(|it| (it.group_instance_id.clone(), it.member_id.clone()));
        let claims = joined.members.iter().map(|member| claim_in(member.metadata.clone()));
        let claims = claims.collect::<Result<Vec<_>>>()?;
        let shares = self.settings.assignor.assign(&claims, self.topic.shapes.len());
        let mut assignments = Vec::new();
        for (member, partitions) in joined.members.iter().zip(shares) {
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
            .with_group_instance_id(self.instance.clone())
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
    bytes.put_i16(EMBEDDED_VERSION);
    message.encode(&mut bytes, EMBEDDED_VERSION)?;
    Ok(bytes.into())
}

fn claim_in(mut metadata: Bytes) -> Result<Claim> {
    let version = metadata.try_get_i16()?.min(EMBEDDED_VERSION);
    let subscription = ConsumerProtocolSubscription::decode(&mut metadata, version)?;
    let partitions = subscription.owned_partitions.into_iter().flat_map(|it| it.partitions);
    Ok(Claim { generation: subscription.generation_id, partitions: partitions.collect() })
}
