//! The rights that each API needs. A request that has no row here cannot be decoded, so an API
//! without one does not compile.
//!
//! | Clause | Needed on | Checked by |
//! |---|---|---|
//! | `whole` | the cluster, or the resource in this field | the dispatcher, before the handler runs |
//! | `each` | every such resource that is named or listed | the handler, with `check` or `shows` |
//! | `unless` | the cluster, in place of the others | both |

use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use kring_rules::metadata::{CLUSTER_NAME, Operation, ResourceType};

use super::refusals::Refuse;
use crate::api::Context;

pub(in crate::api) struct Rule {
    pub each: &'static [(Operation, ResourceType)],
    pub unless: &'static [Operation],
}

#[diagnostic::on_unimplemented(message = "`{Self}` has no row in src/api/access/rules.rs")]
pub(in crate::api) trait Ruled: Request + 'static {
    const RULE: &'static Rule;

    /// The reply, if the caller lacks a right that the whole request needs.
    fn refusal(&self, _context: &Context) -> Option<Self::Response> {
        None
    }
}

macro_rules! resource_name {
    ($request:ident) => {
        CLUSTER_NAME
    };
    ($request:ident, $field:ident) => {
        &$request.$field
    };
}

macro_rules! rules {
    ($($request:ident {
        $(whole: $($operation:ident $kind:ident $(($field:ident))?),+;)?
        $(each: $($each_operation:ident $each_kind:ident),+;)?
        $(unless: $waiver:ident Cluster;)?
    })*) => {$(
        impl Ruled for $request {
            const RULE: &'static Rule = &Rule {
                each: &[$($((Operation::$each_operation, ResourceType::$each_kind)),+)?],
                unless: &[$(Operation::$waiver)?],
            };

            $(fn refusal(&self, context: &Context) -> Option<Self::Response> {
                let needs: &[(Operation, ResourceType, &str)] = &[$(
                    (Operation::$operation, ResourceType::$kind, resource_name!(self $(, $field)?))
                ),+];
                first_denial(context, needs).map(|error| self.refuse(error, context.version))
            })?
        }
    )*};
}

fn first_denial(
    context: &Context,
    needs: &[(Operation, ResourceType, &str)],
) -> Option<ResponseError> {
    let mut needs = needs.iter().filter(|_| !context.is_waived());
    needs.find_map(|&(operation, kind, name)| context.require(operation, kind, name).err())
}

rules! {
    // Open to all.
    ApiVersionsRequest {}
    SaslHandshakeRequest {}
    SaslAuthenticateRequest {}
    GetTelemetrySubscriptionsRequest {}
    PushTelemetryRequest {}

    // The transactional id counts only if a batch is transactional.
    ProduceRequest { each: Write Topic, Write TransactionalId; }
    // A follower needs the cluster, and a consumer the topics, which its session checks at each read.
    FetchRequest { each: Read Topic, ClusterAction Cluster; }
    ListOffsetsRequest { each: Describe Topic; }
    OffsetForLeaderEpochRequest { each: Describe Topic; unless: ClusterAction Cluster; }
    DeleteRecordsRequest { each: Delete Topic; }
    DescribeLogDirsRequest { whole: Describe Cluster; }
    AlterReplicaLogDirsRequest { whole: Alter Cluster; }

    // Creating a topic by asking for it needs what CreateTopics needs.
    MetadataRequest { each: Describe Topic; }
    DescribeTopicPartitionsRequest { each: Describe Topic; }
    // A controller shows the others only to those who may alter the cluster.
    DescribeClusterRequest {}
    DescribeConfigsRequest { each: DescribeConfigs Topic, DescribeConfigs Group, DescribeConfigs Cluster; }
    ListConfigResourcesRequest { whole: DescribeConfigs Cluster; }

    CreateTopicsRequest { each: Create Topic; unless: Create Cluster; }
    DeleteTopicsRequest { each: Delete Topic; unless: Delete Cluster; }
    CreatePartitionsRequest { each: Alter Topic; }
    AlterConfigsRequest { each: AlterConfigs Topic, AlterConfigs Group, AlterConfigs Cluster; }
    IncrementalAlterConfigsRequest { each: AlterConfigs Topic, AlterConfigs Group, AlterConfigs Cluster; }
    ElectLeadersRequest { whole: Alter Cluster; }
    AlterPartitionReassignmentsRequest { whole: Alter Cluster; }
    ListPartitionReassignmentsRequest { whole: Describe Cluster; }
    UnregisterBrokerRequest { whole: Alter Cluster; }
    DescribeQuorumRequest { whole: Describe Cluster; }
    AddRaftVoterRequest { whole: Alter Cluster; }
    RemoveRaftVoterRequest { whole: Alter Cluster; }

    FindCoordinatorRequest { each: Describe Group, Describe TransactionalId, ClusterAction Cluster; }
    JoinGroupRequest { whole: Read Group(group_id); }
    SyncGroupRequest { whole: Read Group(group_id); }
    HeartbeatRequest { whole: Read Group(group_id); }
    LeaveGroupRequest { whole: Read Group(group_id); }
    ConsumerGroupHeartbeatRequest { whole: Read Group(group_id); each: Describe Topic; }
    OffsetCommitRequest { whole: Read Group(group_id); each: Read Topic; }
    OffsetFetchRequest { each: Describe Group, Describe Topic; }
    OffsetDeleteRequest { whole: Delete Group(group_id); each: Read Topic; }
    ListGroupsRequest { each: Describe Group; unless: Describe Cluster; }
    DescribeGroupsRequest { each: Describe Group; }
    ConsumerGroupDescribeRequest { each: Describe Group, Describe Topic; }
    DeleteGroupsRequest { each: Delete Group; }

    ShareGroupHeartbeatRequest { whole: Read Group(group_id); each: Describe Topic; }
    ShareGroupDescribeRequest { each: Describe Group, Describe Topic; }
    ShareFetchRequest { each: Read Group, Read Topic; }
    ShareAcknowledgeRequest { each: Read Group, Read Topic; }
    DescribeShareGroupOffsetsRequest { each: Describe Group, Describe Topic; }
    AlterShareGroupOffsetsRequest { whole: Read Group(group_id); each: Read Topic; }
    DeleteShareGroupOffsetsRequest { whole: Delete Group(group_id); each: Read Topic; }
    InitializeShareGroupStateRequest { whole: ClusterAction Cluster; }
    ReadShareGroupStateRequest { whole: ClusterAction Cluster; }
    WriteShareGroupStateRequest { whole: ClusterAction Cluster; }
    DeleteShareGroupStateRequest { whole: ClusterAction Cluster; }
    ReadShareGroupStateSummaryRequest { whole: ClusterAction Cluster; }

    // Without a transactional id it needs the cluster, or else Write on some topic.
    InitProducerIdRequest { each: Write TransactionalId, IdempotentWrite Cluster; }
    // The versions for brokers need the cluster, and those for producers the rest.
    AddPartitionsToTxnRequest { each: Write TransactionalId, Write Topic, ClusterAction Cluster; }
    AddOffsetsToTxnRequest { whole: Write TransactionalId(transactional_id), Read Group(group_id); }
    TxnOffsetCommitRequest { whole: Write TransactionalId(transactional_id), Read Group(group_id); each: Read Topic; }
    EndTxnRequest { whole: Write TransactionalId(transactional_id); }
    WriteTxnMarkersRequest { whole: ClusterAction Cluster; unless: Alter Cluster; }
    DescribeProducersRequest { each: Read Topic; }
    DescribeTransactionsRequest { each: Describe TransactionalId, Describe Topic; }
    ListTransactionsRequest { each: Describe TransactionalId; }

    DescribeAclsRequest { whole: Describe Cluster; }
    CreateAclsRequest { whole: Alter Cluster; }
    DeleteAclsRequest { whole: Alter Cluster; }
    DescribeUserScramCredentialsRequest { whole: Describe Cluster; }
    AlterUserScramCredentialsRequest { whole: Alter Cluster; }
    DescribeClientQuotasRequest { whole: DescribeConfigs Cluster; }
    AlterClientQuotasRequest { whole: AlterConfigs Cluster; }
}
