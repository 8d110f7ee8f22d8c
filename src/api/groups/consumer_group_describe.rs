//! ConsumerGroupDescribe.

use std::ops::RangeInclusive;

use futures_util::future::join_all;
use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};
use kring_rules::groups::Explained;
use kring_rules::metadata::ResourceType::Group;

use super::{check_assigned, distinct, named};
use crate::api::{Context, Handler};

impl Handler for ConsumerGroupDescribeRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, context: &Context) -> ConsumerGroupDescribeResponse {
        let groups = distinct(self.group_ids, Clone::clone).map(async |id| {
            let mut group = describe(context, &id).await.unwrap_or_else(|refusal| {
                DescribedGroup::default()
                    .with_error_code(refusal.0.code())
                    .with_error_message(refusal.message())
            });
            let is_asked = self.include_authorized_operations && group.error_code == 0;
            group.authorized_operations = context.operations(is_asked, Group, &id);
            group.with_group_id(id)
        });
        ConsumerGroupDescribeResponse::default().with_groups(join_all(groups).await)
    }
}

async fn describe(context: &Context, id: &str) -> Result<DescribedGroup, Explained> {
    context.check(Group, id)?;
    let wanted = id.to_owned();
    let group = context
        .coordinators()
        .in_group(named(id)?, move |groups, _| groups.describe_consumer(&wanted))
        .await??;
    let assignments = group.members.iter().flat_map(|it| [&it.assignment, &it.target_assignment]);
    let topics = assignments.flat_map(|assignment| &assignment.topic_partitions);
    check_assigned(context, topics.map(|topic| topic.topic_name.as_str()))?;
    Ok(group)
}
