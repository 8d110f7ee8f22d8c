//! The APIs that describe and change the quorum. Any node forwards them to its leader.

mod describe_quorum;
mod voters;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    AddRaftVoterRequest, DescribeQuorumRequest, RemoveRaftVoterRequest,
};
use kring_rules::link::{QuorumRequest, QuorumStatus, Reply};

use super::admin::forwarding::DEFAULT_TIMEOUT;
use super::{Api, Context};

pub(super) const APIS: &[Api] = &[
    Api::of::<DescribeQuorumRequest>(),
    Api::of::<AddRaftVoterRequest>(),
    Api::of::<RemoveRaftVoterRequest>(),
];

pub(super) async fn status(context: &Context) -> Result<QuorumStatus, ResponseError> {
    // Less than a client waits, so that it hears why.
    match context.shard.control().ask_quorum(QuorumRequest::Describe, DEFAULT_TIMEOUT / 3).await {
        Some(Reply::QuorumStatus(status)) => Ok(*status),
        _ => Err(ResponseError::RequestTimedOut),
    }
}
