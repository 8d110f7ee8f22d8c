//! The APIs of share groups (KIP-932).

mod alter_offsets;
mod delete_offsets;
mod describe_offsets;
mod parts;
mod share_acknowledge;
mod share_fetch;
mod share_group_describe;
mod share_group_heartbeat;
mod states;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::{Api, access};

pub(super) const APIS: &[Api] = &[
    Api::of::<ShareGroupHeartbeatRequest>(),
    Api::of::<ShareGroupDescribeRequest>(),
    share_fetch::API,
    Api::of::<ShareAcknowledgeRequest>(),
    Api::of::<DescribeShareGroupOffsetsRequest>(),
    Api::of::<AlterShareGroupOffsetsRequest>(),
    Api::of::<DeleteShareGroupOffsetsRequest>(),
    Api::of::<InitializeShareGroupStateRequest>(),
    Api::of::<ReadShareGroupStateRequest>(),
    Api::of::<WriteShareGroupStateRequest>(),
    Api::of::<DeleteShareGroupStateRequest>(),
    Api::of::<ReadShareGroupStateSummaryRequest>(),
];

/// Kafka's words, which its tools print.
fn message_of(error: ResponseError) -> Option<StrBytes> {
    match error {
        ResponseError::UnknownTopicOrPartition => {
            Some("This server does not host this topic-partition.".into())
        }
        _ => access::message_of(error),
    }
}
