//! AddRaftVoter and RemoveRaftVoter.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::{InconsistentClusterId, RequestTimedOut};
use kafka_protocol::messages::{
    AddRaftVoterRequest, AddRaftVoterResponse, RemoveRaftVoterRequest, RemoveRaftVoterResponse,
};
use kafka_protocol::protocol::StrBytes;
use kring_rules::link::{Outcome, QuorumRequest, Refusal, Reply};
use kring_wire::ids::{BrokerId, DirectoryId};

use crate::api::admin::forwarding::{error_fields, time_limit};
use crate::api::{Context, Handler};

/// The listeners are not read: the new voter has told the leader of them itself.
impl Handler for AddRaftVoterRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, context: &Context) -> AddRaftVoterResponse {
        let (id, directory) = (BrokerId(self.voter_id), DirectoryId(self.voter_directory_id));
        let request = QuorumRequest::AddVoter { id, directory };
        let outcome = change(context, self.cluster_id, request, Some(self.timeout_ms)).await;
        let (code, message) = error_fields(&outcome);
        AddRaftVoterResponse::default().with_error_code(code).with_error_message(message)
    }
}

impl Handler for RemoveRaftVoterRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, context: &Context) -> RemoveRaftVoterResponse {
        let (id, directory) = (BrokerId(self.voter_id), DirectoryId(self.voter_directory_id));
        let request = QuorumRequest::RemoveVoter { id, directory };
        let (code, message) = error_fields(&change(context, self.cluster_id, request, None).await);
        RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(message)
    }
}

async fn change(
    context: &Context,
    cluster: Option<StrBytes>,
    request: QuorumRequest,
    timeout_ms: Option<i32>,
) -> Outcome {
    let own = context.shard.image().cluster_id.to_string();
    if let Some(other) = cluster.filter(|named| named.as_str() != own) {
        let message = format!("The given id \"{other}\" doesn't match the cluster id \"{own}\"");
        return Err(Refusal::new(InconsistentClusterId, message));
    }
    match context.shard.control().ask_quorum(request, time_limit(timeout_ms)).await {
        Some(Reply::VotersChanged(outcome)) => outcome.map(|()| None),
        _ => Err(Refusal::new(
            RequestTimedOut,
            "No leader confirmed the change in time; it may still take effect.",
        )),
    }
}
