//! Where each reply has its error codes, so that they can be counted.

use kafka_protocol::messages::*;

pub(super) trait ErrorCodes {
    /// Those that are 0 too.
    fn visit_codes(&self, visit: impl FnMut(i16));
}

/// A name with braces is a list, and one without is a code.
macro_rules! visit_fields {
    ($visit:ident, $owner:ident,) => {};
    ($visit:ident, $owner:ident, $list:ident { $($inner:tt)+ } $($rest:tt)*) => {
        for item in &$owner.$list {
            visit_fields!($visit, item, $($inner)+);
        }
        visit_fields!($visit, $owner, $($rest)*);
    };
    ($visit:ident, $owner:ident, $code:ident $($rest:tt)*) => {
        $visit($owner.$code);
        visit_fields!($visit, $owner, $($rest)*);
    };
}

macro_rules! error_codes {
    ($($response:ident { $($fields:tt)+ })+) => {$(
        impl ErrorCodes for $response {
            fn visit_codes(&self, mut visit: impl FnMut(i16)) {
                visit_fields!(visit, self, $($fields)+);
            }
        }
    )+};
}

error_codes! {
    AddOffsetsToTxnResponse { error_code }
    AddPartitionsToTxnResponse {
        error_code
        results_by_transaction { topic_results { results_by_partition { partition_error_code } } }
        results_by_topic_v3_and_below { results_by_partition { partition_error_code } }
    }
    AddRaftVoterResponse { error_code }
    AlterClientQuotasResponse { entries { error_code } }
    AlterConfigsResponse { responses { error_code } }
    AlterPartitionReassignmentsResponse { error_code responses { partitions { error_code } } }
    AlterReplicaLogDirsResponse { results { partitions { error_code } } }
    AlterShareGroupOffsetsResponse { error_code responses { partitions { error_code } } }
    AlterUserScramCredentialsResponse { results { error_code } }
    ApiVersionsResponse { error_code }
    ConsumerGroupDescribeResponse { groups { error_code } }
    ConsumerGroupHeartbeatResponse { error_code }
    CreateAclsResponse { results { error_code } }
    CreatePartitionsResponse { results { error_code } }
    CreateTopicsResponse { topics { error_code } }
    DeleteAclsResponse { filter_results { error_code matching_acls { error_code } } }
    DeleteGroupsResponse { results { error_code } }
    DeleteRecordsResponse { topics { partitions { error_code } } }
    DeleteShareGroupOffsetsResponse { error_code responses { error_code } }
    DeleteShareGroupStateResponse { results { partitions { error_code } } }
    DeleteTopicsResponse { responses { error_code } }
    DescribeAclsResponse { error_code }
    DescribeClientQuotasResponse { error_code }
    DescribeClusterResponse { error_code }
    DescribeConfigsResponse { results { error_code } }
    DescribeGroupsResponse { groups { error_code } }
    DescribeLogDirsResponse { error_code results { error_code } }
    DescribeProducersResponse { topics { partitions { error_code } } }
    DescribeQuorumResponse { error_code topics { partitions { error_code } } }
    DescribeShareGroupOffsetsResponse { groups { error_code topics { partitions { error_code } } } }
    DescribeTopicPartitionsResponse { topics { error_code partitions { error_code } } }
    DescribeTransactionsResponse { transaction_states { error_code } }
    DescribeUserScramCredentialsResponse { error_code results { error_code } }
    ElectLeadersResponse { error_code replica_election_results { partition_result { error_code } } }
    EndTxnResponse { error_code }
    FindCoordinatorResponse { error_code coordinators { error_code } }
    GetTelemetrySubscriptionsResponse { error_code }
    HeartbeatResponse { error_code }
    IncrementalAlterConfigsResponse { responses { error_code } }
    InitializeShareGroupStateResponse { results { partitions { error_code } } }
    InitProducerIdResponse { error_code }
    JoinGroupResponse { error_code }
    LeaveGroupResponse { error_code members { error_code } }
    ListConfigResourcesResponse { error_code }
    ListGroupsResponse { error_code }
    ListOffsetsResponse { topics { partitions { error_code } } }
    ListPartitionReassignmentsResponse { error_code }
    ListTransactionsResponse { error_code }
    MetadataResponse { error_code topics { error_code partitions { error_code } } }
    OffsetCommitResponse { topics { partitions { error_code } } }
    OffsetDeleteResponse { error_code topics { partitions { error_code } } }
    OffsetFetchResponse {
        error_code
        topics { partitions { error_code } }
        groups { error_code topics { partitions { error_code } } }
    }
    OffsetForLeaderEpochResponse { topics { partitions { error_code } } }
    PushTelemetryResponse { error_code }
    ReadShareGroupStateResponse { results { partitions { error_code } } }
    ReadShareGroupStateSummaryResponse { results { partitions { error_code } } }
    RemoveRaftVoterResponse { error_code }
    SaslAuthenticateResponse { error_code }
    SaslHandshakeResponse { error_code }
    ShareAcknowledgeResponse { error_code responses { partitions { error_code } } }
    ShareFetchResponse { error_code responses { partitions { error_code acknowledge_error_code } } }
    ShareGroupDescribeResponse { groups { error_code } }
    ShareGroupHeartbeatResponse { error_code }
    SyncGroupResponse { error_code }
    TxnOffsetCommitResponse { topics { partitions { error_code } } }
    UnregisterBrokerResponse { error_code }
    WriteShareGroupStateResponse { results { partitions { error_code } } }
    WriteTxnMarkersResponse { markers { topics { partitions { error_code } } } }
}
