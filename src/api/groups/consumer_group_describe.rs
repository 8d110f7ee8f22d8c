//! ConsumerGroupDescribe.

use std::ops::RangeInclusive;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};

use super::{ALL_OPERATIONS, distinct, named};
use crate::api::{Context, Handler};

impl Handler for ConsumerGroupDescribeRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, context: &Context) -> ConsumerGroupDescribeResponse {
        let groups = distinct(self.group_ids, Clone::clone).map(async |id| {
            let wanted = id.clone();
            let outcome = async {
                context
                    .shard
                    .with_group(named(&id)?, move |groups, _| groups.describe_consumer(&wanted))
                    .await
            };
            let mut group = outcome.await.unwrap_or_else(|error| refusal(error, &id));
            if self.include_authorized_operations && group.error_code == 0 {
                group.authorized_operations = ALL_OPERATIONS;
            }
            group.with_group_id(id)
        });
        ConsumerGroupDescribeResponse::default().with_groups(join_all(groups).await)
    }
}

fn refusal(error: ResponseError, id: &str) -> DescribedGroup {
    let is_missing = error == ResponseError::GroupIdNotFound;
    DescribedGroup::default()
        .with_error_code(error.code())
        .with_error_message(is_missing.then(|| format!("Group {id:.4096} not found.").into()))
}
