//! Charges a request to its client's quotas, and tells the client how long it is muted.

use kafka_protocol::messages::*;
use kring_rules::metadata::QuotaKind;

use super::Context;
use crate::security::Delay;
use crate::shard::Timers;

/// A few replies have no field for it.
pub(super) trait Throttled {
    fn set_throttle_ms(&mut self, _millis: i32) {}
}

impl Throttled for DeleteShareGroupStateResponse {}
impl Throttled for DescribeQuorumResponse {}
impl Throttled for InitializeShareGroupStateResponse {}
impl Throttled for ReadShareGroupStateResponse {}
impl Throttled for ReadShareGroupStateSummaryResponse {}
impl Throttled for SaslAuthenticateResponse {}
impl Throttled for SaslHandshakeResponse {}
impl Throttled for WriteShareGroupStateResponse {}
impl Throttled for WriteTxnMarkersResponse {}

macro_rules! throttled {
    ($($response:ty)+) => {$(
        impl Throttled for $response {
            fn set_throttle_ms(&mut self, millis: i32) {
                self.throttle_time_ms = millis;
            }
        }
    )+};
}

throttled! {
    AddOffsetsToTxnResponse AddPartitionsToTxnResponse AlterClientQuotasResponse
    AlterConfigsResponse AlterPartitionReassignmentsResponse AlterReplicaLogDirsResponse
    AlterUserScramCredentialsResponse ApiVersionsResponse ConsumerGroupDescribeResponse
    ConsumerGroupHeartbeatResponse CreateAclsResponse CreatePartitionsResponse CreateTopicsResponse
    DeleteAclsResponse DeleteGroupsResponse DeleteRecordsResponse DeleteTopicsResponse
    DescribeAclsResponse DescribeClientQuotasResponse DescribeClusterResponse
    DescribeConfigsResponse DescribeGroupsResponse DescribeLogDirsResponse DescribeProducersResponse
    DescribeTopicPartitionsResponse DescribeTransactionsResponse
    DescribeUserScramCredentialsResponse ElectLeadersResponse EndTxnResponse FindCoordinatorResponse
    HeartbeatResponse IncrementalAlterConfigsResponse InitProducerIdResponse JoinGroupResponse
    LeaveGroupResponse ListConfigResourcesResponse ListGroupsResponse ListOffsetsResponse
    ListPartitionReassignmentsResponse ListTransactionsResponse MetadataResponse
    OffsetCommitResponse OffsetDeleteResponse OffsetFetchResponse OffsetForLeaderEpochResponse
    SyncGroupResponse TxnOffsetCommitResponse UnregisterBrokerResponse
    AddRaftVoterResponse RemoveRaftVoterResponse GetTelemetrySubscriptionsResponse
    PushTelemetryResponse ShareGroupHeartbeatResponse ShareGroupDescribeResponse
    ShareAcknowledgeResponse DescribeShareGroupOffsetsResponse AlterShareGroupOffsetsResponse
    DeleteShareGroupOffsetsResponse
}

impl Context {
    /// Charges the time that the request took.
    pub(super) fn throttle(&self, response: &mut impl Throttled) {
        let tenant = &self.caller.tenant;
        if tenant.is_limited() {
            response.set_throttle_ms(self.note(tenant.charge(None, Timers::now_ms())));
        }
    }

    /// Charges bytes too, and returns the reply's `throttle_time_ms`.
    pub(super) fn throttle_bytes(&self, kind: QuotaKind, bytes: impl FnOnce() -> usize) -> i32 {
        let tenant = &self.caller.tenant;
        if !tenant.is_limited() {
            return 0;
        }
        self.note(tenant.charge(Some((kind, bytes())), Timers::now_ms()))
    }

    /// The most that a consumer's fetch may carry, or `None` if it has to wait first.
    pub(super) fn fetch_allowance(&self) -> Option<usize> {
        let tenant = &self.caller.tenant;
        if tenant.is_limited() {
            tenant.fetch_allowance(Timers::now_ms())
        } else {
            Some(usize::MAX)
        }
    }

    fn note(&self, delay: Option<Delay>) -> i32 {
        let Some(Delay { cause, millis }) = delay else { return 0 };
        self.shard.counters.quota_delays[cause as usize].add(1);
        self.shard.counters.quota_delay_ms[cause as usize].add(millis as usize);
        millis as i32
    }
}
