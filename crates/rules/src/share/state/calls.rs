//! The five APIs of the share coordinator, which have one shape: a group, some of its partitions,
//! and a result for each.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};
use kring_wire::ids::{PartitionId, TopicId};

use super::record::Key;
use super::{ShareCoordinator, Step};
use crate::share::Refusal;

pub trait StateCall: Request + 'static {
    /// What the request says of one partition, and what the response does.
    type Part: Send + 'static;
    type Result: Send + 'static;

    fn from_parts(group: &str, parts: Vec<(PartitionId, Self::Part)>) -> Self;

    fn into_parts(self) -> (Arc<str>, Vec<(PartitionId, Self::Part)>);

    fn response(results: Vec<(PartitionId, Result<Self::Result, Refusal>)>) -> Self::Response;

    fn results(response: Self::Response)
    -> Vec<(PartitionId, Result<Self::Result, ResponseError>)>;

    fn run(
        coordinator: &mut ShareCoordinator,
        key: (Arc<str>, PartitionId),
        part: &Self::Part,
        step: &mut Step,
    ) -> Result<Self::Result, Refusal>;
}

/// Joins neighbours of one topic.
fn by_topic<T>(items: impl Iterator<Item = (TopicId, T)>) -> Vec<(TopicId, Vec<T>)> {
    let mut topics: Vec<(TopicId, Vec<T>)> = Vec::new();
    for (topic, item) in items {
        match topics.last_mut() {
            Some((last, items)) if *last == topic => items.push(item),
            _ => topics.push((topic, vec![item])),
        }
    }
    topics
}

macro_rules! state_calls {
    ($($request:ident by $method:ident: $asked:ident::$topic:ident, $answered:ident::$result:ident;)*) => {$(
        impl StateCall for $request {
            type Part = $asked::PartitionData;
            type Result = $answered::PartitionResult;

            fn from_parts(group: &str, parts: Vec<(PartitionId, Self::Part)>) -> Self {
                let parts = parts.into_iter().map(|(id, it)| (id.topic, it.with_partition(id.index)));
                let topics = by_topic(parts).into_iter().map(|(topic, parts)| {
                    $asked::$topic::default().with_topic_id(topic.0).with_partitions(parts)
                });
                let group = StrBytes::from_string(group.to_owned());
                Self::default().with_group_id(group.into()).with_topics(topics.collect())
            }

            fn into_parts(self) -> (Arc<str>, Vec<(PartitionId, Self::Part)>) {
                let parts = self.topics.into_iter().flat_map(|each| {
                    let topic = TopicId(each.topic_id);
                    let parts = each.partitions.into_iter();
                    parts.map(move |it| (PartitionId { topic, index: it.partition }, it))
                });
                (self.group_id.as_str().into(), parts.collect())
            }

            fn response(results: Vec<(PartitionId, Result<Self::Result, Refusal>)>) -> Self::Response {
                let results = results.into_iter().map(|(id, result)| {
                    let result = result.unwrap_or_else(|Refusal(error, message)| {
                        Self::Result::default()
                            .with_error_code(error.code())
                            .with_error_message(message.map(StrBytes::from_static_str))
                    });
                    (id.topic, result.with_partition(id.index))
                });
                let topics = by_topic(results).into_iter().map(|(topic, results)| {
                    $answered::$result::default().with_topic_id(topic.0).with_partitions(results)
                });
                Self::Response::default().with_results(topics.collect())
            }

            fn results(response: Self::Response) -> Vec<(PartitionId, Result<Self::Result, ResponseError>)> {
                let results = response.results.into_iter().flat_map(|each| {
                    let topic = TopicId(each.topic_id);
                    each.partitions.into_iter().map(move |it| {
                        let id = PartitionId { topic, index: it.partition };
                        (id, it.error_code.err().map_or(Ok(it), Err))
                    })
                });
                results.collect()
            }

            fn run(
                coordinator: &mut ShareCoordinator,
                (group, partition): (Arc<str>, PartitionId),
                part: &Self::Part,
                step: &mut Step,
            ) -> Result<Self::Result, Refusal> {
                coordinator.$method(&Key { partition, group }, part, step)
            }
        }
    )*};
}

state_calls! {
    InitializeShareGroupStateRequest by initialize:
        initialize_share_group_state_request::InitializeStateData,
        initialize_share_group_state_response::InitializeStateResult;
    ReadShareGroupStateRequest by read:
        read_share_group_state_request::ReadStateData,
        read_share_group_state_response::ReadStateResult;
    WriteShareGroupStateRequest by write:
        write_share_group_state_request::WriteStateData,
        write_share_group_state_response::WriteStateResult;
    ReadShareGroupStateSummaryRequest by summarize:
        read_share_group_state_summary_request::ReadStateSummaryData,
        read_share_group_state_summary_response::ReadStateSummaryResult;
    DeleteShareGroupStateRequest by delete:
        delete_share_group_state_request::DeleteStateData,
        delete_share_group_state_response::DeleteStateResult;
}
