//! ShareGroupDescribe.

use std::ops::RangeInclusive;

use futures_util::future::join_all;
use kafka_protocol::messages::share_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{ShareGroupDescribeRequest, ShareGroupDescribeResponse};
use kring_rules::groups::Explained;
use kring_rules::metadata::ResourceType::Group;

use crate::api::groups::{check_assigned, distinct, named};
use crate::api::{Context, Handler};

impl Handler for ShareGroupDescribeRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=1;

    async fn handle(self, context: &Context) -> ShareGroupDescribeResponse {
        let groups = distinct(self.group_ids, Clone::clone).map(async |id| {
            let described = describe(context, &id).await.map(|group| {
                group.with_authorized_operations(context.operations(
                    self.include_authorized_operations,
                    Group,
                    &id,
                ))
            });
            let group = described.unwrap_or_else(|refusal| {
                DescribedGroup::default()
                    .with_error_code(refusal.0.code())
                    .with_error_message(refusal.message())
            });
            group.with_group_id(id)
        });
        ShareGroupDescribeResponse::default().with_groups(join_all(groups).await)
    }
}

async fn describe(context: &Context, id: &str) -> Result<DescribedGroup, Explained> {
    context.check(Group, id)?;
    let wanted = id.to_owned();
    let group = context
        .coordinators()
        .in_group(named(id)?, move |groups, _| groups.describe_share(&wanted))
        .await??;
    let topics = group.members.iter().flat_map(|member| &member.assignment.topic_partitions);
    check_assigned(context, topics.map(|topic| topic.topic_name.as_str()))?;
    Ok(group)
}
