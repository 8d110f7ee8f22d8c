//! The replies to requests that are refused as a whole. Where a reply has no error of its own,
//! each of its items has it.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_client_quotas_response::{EntityData, EntryData};
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::DeleteAclsFilterResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::DescribeUserScramCredentialsResult;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarkerTopic;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};

pub(in crate::api) trait Refuse: Request {
    fn refuse(&self, error: ResponseError, version: i16) -> Self::Response;
}

/// Kafka's words for a denial, which its tools print.
pub(in crate::api) fn message_of(error: ResponseError) -> Option<StrBytes> {
    Some(StrBytes::from_static_str(match error {
        ResponseError::TopicAuthorizationFailed => "Topic authorization failed.",
        ResponseError::GroupAuthorizationFailed => "Group authorization failed.",
        ResponseError::ClusterAuthorizationFailed => "Cluster authorization failed.",
        _ => return None,
    }))
}

/// For replies that need nothing but the error, and perhaps its message.
macro_rules! refuse_plainly {
    ($($request:ident $(and $with_message:ident)?,)*) => {$(
        impl Refuse for $request {
            fn refuse(&self, error: ResponseError, _: i16) -> Self::Response {
                Self::Response::default().with_error_code(error.code())
                    $(.$with_message(message_of(error)))?
            }
        }
    )*};
}

refuse_plainly! {
    AddOffsetsToTxnRequest,
    AddRaftVoterRequest and with_error_message,
    AlterShareGroupOffsetsRequest and with_error_message,
    ConsumerGroupHeartbeatRequest,
    DeleteShareGroupOffsetsRequest and with_error_message,
    DescribeAclsRequest and with_error_message,
    DescribeClientQuotasRequest and with_error_message,
    DescribeQuorumRequest and with_error_message,
    EndTxnRequest,
    HeartbeatRequest,
    LeaveGroupRequest,
    ListConfigResourcesRequest,
    ListPartitionReassignmentsRequest and with_error_message,
    OffsetDeleteRequest,
    RemoveRaftVoterRequest and with_error_message,
    ShareGroupHeartbeatRequest,
    SyncGroupRequest,
    UnregisterBrokerRequest and with_error_message,
}

impl Refuse for DescribeLogDirsRequest {
    fn refuse(&self, error: ResponseError, version: i16) -> DescribeLogDirsResponse {
        const FIRST_VERSION_WITH_ERROR: i16 = 3;
        let code = if version >= FIRST_VERSION_WITH_ERROR { error.code() } else { 0 };
        DescribeLogDirsResponse::default().with_error_code(code)
    }
}

impl Refuse for AlterReplicaLogDirsRequest {
    fn refuse(&self, error: ResponseError, _: i16) -> AlterReplicaLogDirsResponse {
        let result = AlterReplicaLogDirPartitionResult::default().with_error_code(error.code());
        let topics = self.dirs.iter().flat_map(|directory| &directory.topics).map(|topic| {
            let results =
                topic.partitions.iter().map(|&it| result.clone().with_partition_index(it));
            AlterReplicaLogDirTopicResult::default()
                .with_topic_name(topic.name.clone())
                .with_partitions(results.collect())
        });
        AlterReplicaLogDirsResponse::default().with_results(topics.collect())
    }
}

impl Refuse for ElectLeadersRequest {
    fn refuse(&self, error: ResponseError, version: i16) -> ElectLeadersResponse {
        const FIRST_VERSION_WITH_ERROR: i16 = 1;
        let result = PartitionResult::default()
            .with_error_code(error.code())
            .with_error_message(message_of(error));
        let topics = self.topic_partitions.iter().flatten().map(|topic| {
            let results = topic.partitions.iter().map(|&it| result.clone().with_partition_id(it));
            ReplicaElectionResult::default()
                .with_topic(topic.topic.clone())
                .with_partition_result(results.collect())
        });
        ElectLeadersResponse::default()
            .with_error_code(if version >= FIRST_VERSION_WITH_ERROR { error.code() } else { 0 })
            .with_replica_election_results(topics.collect())
    }
}

impl Refuse for AlterPartitionReassignmentsRequest {
    fn refuse(&self, error: ResponseError, _: i16) -> AlterPartitionReassignmentsResponse {
        let result = ReassignablePartitionResponse::default()
            .with_error_code(error.code())
            .with_error_message(message_of(error));
        let topics = self.topics.iter().map(|topic| {
            let indexes = topic.partitions.iter().map(|partition| partition.partition_index);
            ReassignableTopicResponse::default().with_name(topic.name.clone()).with_partitions(
                indexes.map(|it| result.clone().with_partition_index(it)).collect(),
            )
        });
        AlterPartitionReassignmentsResponse::default()
            .with_error_code(error.code())
            .with_error_message(message_of(error))
            .with_responses(topics.collect())
    }
}

impl Refuse for WriteTxnMarkersRequest {
    fn refuse(&self, error: ResponseError, _: i16) -> WriteTxnMarkersResponse {
        let result = WritableTxnMarkerPartitionResult::default().with_error_code(error.code());
        let refuse_topic = |topic: &WritableTxnMarkerTopic| {
            let indexes = topic.partition_indexes.iter();
            WritableTxnMarkerTopicResult::default().with_name(topic.name.clone()).with_partitions(
                indexes.map(|&it| result.clone().with_partition_index(it)).collect(),
            )
        };
        let markers = self.markers.iter().map(|marker| {
            WritableTxnMarkerResult::default()
                .with_producer_id(marker.producer_id)
                .with_topics(marker.topics.iter().map(refuse_topic).collect())
        });
        WriteTxnMarkersResponse::default().with_markers(markers.collect())
    }
}

impl Refuse for CreateAclsRequest {
    fn refuse(&self, error: ResponseError, _: i16) -> CreateAclsResponse {
        let result = AclCreationResult::default()
            .with_error_code(error.code())
            .with_error_message(message_of(error));
        CreateAclsResponse::default().with_results(vec![result; self.creations.len()])
    }
}

impl Refuse for DeleteAclsRequest {
    fn refuse(&self, error: ResponseError, _: i16) -> DeleteAclsResponse {
        let result = DeleteAclsFilterResult::default()
            .with_error_code(error.code())
            .with_error_message(message_of(error));
        DeleteAclsResponse::default().with_filter_results(vec![result; self.filters.len()])
    }
}

impl Refuse for DescribeUserScramCredentialsRequest {
    fn refuse(&self, error: ResponseError, _: i16) -> DescribeUserScramCredentialsResponse {
        let results = self.users.iter().flatten().map(|user| {
            DescribeUserScramCredentialsResult::default()
                .with_user(user.name.clone())
                .with_error_code(error.code())
                .with_error_message(message_of(error))
        });
        DescribeUserScramCredentialsResponse::default()
            .with_error_code(error.code())
            .with_error_message(message_of(error))
            .with_results(results.collect())
    }
}

impl Refuse for AlterUserScramCredentialsRequest {
    fn refuse(&self, error: ResponseError, _: i16) -> AlterUserScramCredentialsResponse {
        let deleted = self.deletions.iter().map(|it| &it.name);
        let users: BTreeSet<_> = deleted.chain(self.upsertions.iter().map(|it| &it.name)).collect();
        let results = users.into_iter().map(|user| {
            AlterUserScramCredentialsResult::default()
                .with_user(user.clone())
                .with_error_code(error.code())
                .with_error_message(message_of(error))
        });
        AlterUserScramCredentialsResponse::default().with_results(results.collect())
    }
}

impl Refuse for AlterClientQuotasRequest {
    fn refuse(&self, error: ResponseError, _: i16) -> AlterClientQuotasResponse {
        let entries = self.entries.iter().map(|entry| {
            let entity = entry.entity.iter().map(|part| {
                EntityData::default()
                    .with_entity_type(part.entity_type.clone())
                    .with_entity_name(part.entity_name.clone())
            });
            EntryData::default()
                .with_entity(entity.collect())
                .with_error_code(error.code())
                .with_error_message(message_of(error))
        });
        AlterClientQuotasResponse::default().with_entries(entries.collect())
    }
}
