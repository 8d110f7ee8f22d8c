//! `group.protocol=consumer`: the coordinator assigns, and only moved partitions stop.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Error, Result};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use tokio::time::sleep;
use uuid::Uuid;

use super::group::Group;
use crate::kafka::{check, millis, text};

const LEAVING_EPOCH: i32 = -1;
/// A static member keeps its partitions until its session ends.
const PAUSING_EPOCH: i32 = -2;

impl Group<'_> {
    pub(super) async fn take_part_incrementally(&self) -> Error {
        self.member_id.replace(text(&Uuid::new_v4().simple().to_string()));
        let mut target = Vec::new();
        loop {
            let Err(error) = self.keep_beating(&mut target).await;
            if let Some(ResponseError::FencedMemberEpoch | ResponseError::UnknownMemberId) =
                error.downcast_ref()
            {
                target.clear();
                self.release_except(&[]).await;
                self.generation.set(0);
            } else if let Err(error) = self.endure(error).await {
                return error;
            }
        }
    }

    pub(super) async fn leave_incrementally(&self) -> Result<()> {
        let epoch = if self.instance.is_some() { PAUSING_EPOCH } else { LEAVING_EPOCH };
        Ok(check(self.call(&self.heartbeat().with_member_epoch(epoch)).await?.error_code)?)
    }

    async fn keep_beating(&self, target: &mut Vec<usize>) -> Result<Infallible> {
        loop {
            let held: Vec<usize> = self.reader.positions().into_keys().collect();
            let reply = self.call(&self.full_heartbeat(&held)).await?;
            check(reply.error_code)?;
            self.generation.set(reply.member_epoch);
            if let Some(assignment) = reply.assignment {
                *target = self.valid(
                    assignment.topic_partitions.into_iter().flat_map(|topic| topic.partitions),
                );
                target.sort_unstable();
            }
            if *target != held {
                self.release_except(target).await;
            }
            self.acquire(target).await?;
            // A change is acknowledged at once, because another member waits for it.
            if *target == held {
                sleep(Duration::from_millis(reply.heartbeat_interval_ms.max(1) as u64)).await;
            }
        }
    }

    fn heartbeat(&self) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(self.member_id.borrow().clone())
            .with_member_epoch(self.generation.get())
            .with_instance_id(self.instance.clone())
    }

    fn full_heartbeat(&self, held: &[usize]) -> ConsumerGroupHeartbeatRequest {
        let owned = TopicPartitions::default()
            .with_topic_id(self.context.cluster.view().topics[self.member.topic].id)
            .with_partitions(held.iter().map(|partition| *partition as i32).collect());
        self.heartbeat()
            .with_rebalance_timeout_ms(millis(self.settings.rebalance_timeout))
            .with_subscribed_topic_names(Some(vec![self.topic.name.clone()]))
            .with_rack_id(self.settings.rack.as_deref().map(text))
            .with_server_assignor(self.settings.remote_assignor.as_deref().map(text))
            .with_topic_partitions(Some(Vec::from_iter((!held.is_empty()).then_some(owned))))
    }
}
