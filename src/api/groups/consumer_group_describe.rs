//! ConsumerGroupDescribe.

use std::ops::RangeInclusive;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};
use kring_rules::metadata::ResourceType::{Group, Topic};

use super::{distinct, named};
use crate::api::{Context, Handler};

impl Handler for ConsumerGroupDescribeRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, context: &Context) -> ConsumerGroupDescribeResponse {
        let groups = distinct(self.group_ids, Clone::clone).map(async |id| {
            let wanted = id.clone();
            let outcome = async {
                context.check(Group, &id)?;
                let group = context
                    .coordinators()
                    .with_group(named(&id)?, move |groups, _| groups.describe_consumer(&wanted))
                    .await?;
                check_topics(&group, context).map(|()| group)
            };
            let mut group = outcome.await.unwrap_or_else(|error| refusal(error, &id));
            let is_asked = self.include_authorized_operations && group.error_code == 0;
            group.authorized_operations = context.operations(is_asked, Group, &id);
            group.with_group_id(id)
        });
        ConsumerGroupDescribeResponse::default().with_groups(join_all(groups).await)
    }
}

fn check_topics(group: &DescribedGroup, context: &Context) -> Result<(), ResponseError> {
    let assignments = group.members.iter().flat_map(|it| [&it.assignment, &it.target_assignment]);
    let mut topics = assignments.flat_map(|assignment| &assignment.topic_partitions);
    topics.try_for_each(|topic| context.check(Topic, &topic.topic_name))
}

fn refusal(error: ResponseError, id: &str) -> DescribedGroup {
    let message = match error {
        ResponseError::GroupIdNotFound => Some(format!("Group {id:.4096} not found.").into()),
        ResponseError::TopicAuthorizationFailed => {
            Some("The group has topics that the client may not describe.".into())
        }
        _ => None,
    };
    DescribedGroup::default().with_error_code(error.code()).with_error_message(message)
}
