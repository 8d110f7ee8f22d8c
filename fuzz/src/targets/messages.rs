//! The messages that a broker decodes, each with its type erased.

use std::ops::RangeInclusive;
use std::str::Utf8Error;

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use kring_wire::{decode, decode_request, decode_response, encode_request, encode_response};

use super::{samples, within};

/// What `MAX_MESSAGE_FIELDS` promises.
const MAX_DECODED_BYTES: usize = 256 << 20;

/// Stands for a decoded message: it is encoded again, if it can be.
pub type Canonical = Option<Vec<u8>>;

pub struct Message {
    pub key: i16,
    pub is_request: bool,
    pub versions: RangeInclusive<i16>,
    pub header_version: fn(i16) -> i16,
    pub sample: fn(&mut Rng, i16) -> Canonical,
    pub guarded: fn(&mut Bytes, i16) -> Option<Canonical>,
    /// The library's decoder, for what the guard has taken. Nothing if a string is not UTF-8.
    pub bare: fn(&mut Bytes, i16) -> Option<Canonical>,
    /// Decodes a frame, and makes a frame of the result if it can.
    pub reframe: fn(Bytes, i16) -> Option<Option<Bytes>>,
}

pub static REQUESTS: &[Message] = &[
    request::<ProduceRequest>(),
    request::<FetchRequest>(),
    request::<ListOffsetsRequest>(),
    request::<MetadataRequest>(),
    request::<OffsetCommitRequest>(),
    request::<OffsetFetchRequest>(),
    request::<FindCoordinatorRequest>(),
    request::<JoinGroupRequest>(),
    request::<HeartbeatRequest>(),
    request::<LeaveGroupRequest>(),
    request::<SyncGroupRequest>(),
    request::<DescribeGroupsRequest>(),
    request::<ListGroupsRequest>(),
    request::<SaslHandshakeRequest>(),
    request::<ApiVersionsRequest>(),
    request::<CreateTopicsRequest>(),
    request::<DeleteTopicsRequest>(),
    request::<DeleteRecordsRequest>(),
    request::<InitProducerIdRequest>(),
    request::<OffsetForLeaderEpochRequest>(),
    request::<AddPartitionsToTxnRequest>(),
    request::<AddOffsetsToTxnRequest>(),
    request::<EndTxnRequest>(),
    request::<WriteTxnMarkersRequest>(),
    request::<TxnOffsetCommitRequest>(),
    request::<DescribeAclsRequest>(),
    request::<CreateAclsRequest>(),
    request::<DeleteAclsRequest>(),
    request::<DescribeConfigsRequest>(),
    request::<AlterConfigsRequest>(),
    request::<AlterReplicaLogDirsRequest>(),
    request::<DescribeLogDirsRequest>(),
    request::<SaslAuthenticateRequest>(),
    request::<CreatePartitionsRequest>(),
    request::<DeleteGroupsRequest>(),
    request::<ElectLeadersRequest>(),
    request::<IncrementalAlterConfigsRequest>(),
    request::<AlterPartitionReassignmentsRequest>(),
    request::<ListPartitionReassignmentsRequest>(),
    request::<OffsetDeleteRequest>(),
    request::<DescribeClientQuotasRequest>(),
    request::<AlterClientQuotasRequest>(),
    request::<DescribeUserScramCredentialsRequest>(),
    request::<AlterUserScramCredentialsRequest>(),
    request::<DescribeClusterRequest>(),
    request::<DescribeProducersRequest>(),
    request::<UnregisterBrokerRequest>(),
    request::<DescribeTransactionsRequest>(),
    request::<ListTransactionsRequest>(),
    request::<ConsumerGroupHeartbeatRequest>(),
    request::<ConsumerGroupDescribeRequest>(),
    request::<ListConfigResourcesRequest>(),
    request::<DescribeTopicPartitionsRequest>(),
    request::<DescribeQuorumRequest>(),
    request::<AddRaftVoterRequest>(),
    request::<RemoveRaftVoterRequest>(),
    request::<GetTelemetrySubscriptionsRequest>(),
    request::<PushTelemetryRequest>(),
    request::<ShareGroupHeartbeatRequest>(),
    request::<ShareGroupDescribeRequest>(),
    request::<ShareFetchRequest>(),
    request::<ShareAcknowledgeRequest>(),
    request::<DescribeShareGroupOffsetsRequest>(),
    request::<AlterShareGroupOffsetsRequest>(),
    request::<DeleteShareGroupOffsetsRequest>(),
    request::<InitializeShareGroupStateRequest>(),
    request::<ReadShareGroupStateRequest>(),
    request::<WriteShareGroupStateRequest>(),
    request::<DeleteShareGroupStateRequest>(),
    request::<ReadShareGroupStateSummaryRequest>(),
];

/// Those that one broker reads from another.
static RESPONSES: &[Message] = &[
    response::<FetchRequest>(),
    response::<ApiVersionsRequest>(),
    response::<OffsetForLeaderEpochRequest>(),
    response::<AddPartitionsToTxnRequest>(),
    response::<WriteTxnMarkersRequest>(),
    response::<InitializeShareGroupStateRequest>(),
    response::<ReadShareGroupStateRequest>(),
    response::<WriteShareGroupStateRequest>(),
    response::<DeleteShareGroupStateRequest>(),
    response::<ReadShareGroupStateSummaryRequest>(),
];

/// Every message in each of its versions.
pub fn all() -> impl Iterator<Item = (&'static Message, i16)> {
    let messages = REQUESTS.iter().chain(RESPONSES);
    messages.flat_map(|message| message.versions.clone().map(move |version| (message, version)))
}

pub fn find(is_request: bool, key: i16, version: i16) -> Option<&'static Message> {
    let messages = if is_request { REQUESTS } else { RESPONSES };
    messages.iter().find(|message| message.key == key && message.versions.contains(&version))
}

const fn request<R: Request>() -> Message {
    message::<R>(R::KEY, true, |frame, version| {
        let (header, body) =
            within(MAX_DECODED_BYTES, || decode_request::<R>(frame, version)).ok()?;
        let client_id = header.client_id.unwrap_or_default();
        Some(encode_request(header.correlation_id, version, &client_id, &body).ok())
    })
}

const fn response<R: Request>() -> Message {
    message::<R::Response>(R::KEY, false, |frame, version| {
        let (header, body) =
            within(MAX_DECODED_BYTES, || decode_response::<R::Response>(frame, version)).ok()?;
        Some(encode_response(header.correlation_id, version, &body).ok())
    })
}

const fn message<M: kafka_protocol::protocol::Message + Encodable + Decodable + HeaderVersion>(
    key: i16,
    is_request: bool,
    reframe: fn(Bytes, i16) -> Option<Option<Bytes>>,
) -> Message {
    Message {
        key,
        is_request,
        versions: M::VERSIONS.min..=M::VERSIONS.max,
        header_version: M::header_version,
        sample: |rng, version| canonical(&samples::message::<M>(rng, version), version),
        guarded: |bytes, version| {
            let message = within(MAX_DECODED_BYTES, || decode::<M>(bytes, version)).ok()?;
            Some(canonical(&message, version))
        },
        bare: |bytes, version| match M::decode(bytes, version) {
            Ok(message) => Some(canonical(&message, version)),
            Err(error) if error.is::<Utf8Error>() => None,
            Err(error) => panic!("the guard has done more than mend strings: {error}"),
        },
        reframe,
    }
}

fn canonical(message: &impl Encodable, version: i16) -> Canonical {
    let mut bytes = Vec::new();
    message.encode(&mut bytes, version).ok().map(|()| bytes)
}
