//! DeleteShareGroupOffsets: an empty group forgets some of its topics.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic as Topic;
use kafka_protocol::messages::{DeleteShareGroupOffsetsRequest, DeleteShareGroupOffsetsResponse};
use kring_rules::groups::Explained;
use kring_rules::metadata::ResourceType;
use kring_wire::ids::TopicId;

use super::message_of;
use crate::api::groups::named;
use crate::api::{Context, Handler};

impl Handler for DeleteShareGroupOffsetsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, context: &Context) -> DeleteShareGroupOffsetsResponse {
        let view = context.shard.view();
        let found = Vec::from_iter(self.topics.iter().map(|asked| {
            context.check(ResourceType::Topic, &asked.topic_name)?;
            view.topic_named(&asked.topic_name).map(|it| it.topic.id)
        }));
        let response = DeleteShareGroupOffsetsResponse::default();
        let deleted = match delete(
            context,
            &self.group_id,
            found.iter().flatten().copied().collect(),
        )
        .await
        {
            Ok(deleted) => deleted,
            Err(refusal) => {
                return response
                    .with_error_code(refusal.0.code())
                    .with_error_message(refusal.message());
            }
        };
        let topics = self.topics.into_iter().zip(found).map(|(asked, found)| {
            let topic = Topic::default().with_topic_name(asked.topic_name);
            match found {
                Ok(id) if deleted.binary_search(&id).is_ok() => topic.with_topic_id(id.0),
                Ok(_) => topic
                    .with_error_code(ResponseError::UnknownTopicOrPartition.code())
                    .with_error_message(Some("There is no offset information to delete.".into())),
                Err(error) => {
                    topic.with_error_code(error.code()).with_error_message(message_of(error))
                }
            }
        });
        response.with_responses(topics.collect())
    }
}

/// Gives those that had offsets.
async fn delete(
    context: &Context,
    group: &str,
    topics: BTreeSet<TopicId>,
) -> Result<Vec<TopicId>, Explained> {
    let id = named(group)?.to_owned();
    context
        .coordinators()
        .change_group(group, move |groups, step| groups.begin_offset_deletion(&id, topics, step))
        .await
}
