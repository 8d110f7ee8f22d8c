//! ConsumerGroupDescribe.

use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kring_wire::ids::PartitionId;

use super::records::by_topic;
use crate::groups::answer::Explained;
use crate::groups::coordinator::GroupCoordinator;
use crate::groups::name::{Name, wire};

const CLASSIC_MEMBER: i8 = 0;
const CONSUMER_MEMBER: i8 = 1;

impl GroupCoordinator {
    pub fn describe_consumer(&self, id: &str) -> Result<DescribedGroup, Explained> {
        let group = self.store.consumer.get(id).ok_or_else(|| self.not_found(id, "consumer"))?;
        let members = group.members().map(|member| {
            let (profile, target) = (member.profile, group.targets.get(member.id));
            Member::default()
                .with_member_id(member.id.wire())
                .with_instance_id(profile.instance.as_ref().map(Name::wire))
                .with_rack_id(profile.rack.as_ref().map(Name::wire))
                .with_member_epoch(member.progress.epoch)
                .with_client_id(profile.client_id.wire())
                .with_client_host(profile.client_host.wire())
                .with_subscribed_topic_names(
                    profile.topics.iter().map(|it| it.wire().into()).collect(),
                )
                .with_subscribed_topic_regex(Some(wire(
                    profile.pattern.as_deref().unwrap_or_default(),
                )))
                .with_assignment(self.describe_partitions(member.progress.assigned.keys()))
                .with_target_assignment(self.describe_partitions(target.into_iter().flatten()))
                .with_member_type(if profile.classic.is_some() {
                    CLASSIC_MEMBER
                } else {
                    CONSUMER_MEMBER
                })
        });
        Ok(DescribedGroup::default()
            .with_group_id(wire(id).into())
            .with_group_state(group.state_name().into())
            .with_group_epoch(group.epoch())
            .with_assignment_epoch(group.target_epoch())
            .with_assignor_name(self.assignor_of(group).name().into())
            .with_members(members.collect()))
    }

    fn describe_partitions<'a>(
        &self,
        partitions: impl Iterator<Item = &'a PartitionId>,
    ) -> Assignment {
        let topics = by_topic(partitions).into_iter().filter_map(|(topic, indexes)| {
            let described = TopicPartitions::default()
                .with_topic_id(topic.0)
                .with_topic_name(wire(&self.image.topics.get(&topic)?.name).into());
            Some(described.with_partitions(indexes))
        });
        Assignment::default().with_topic_partitions(topics.collect())
    }
}
