//! ApiVersions.

use std::ops::RangeInclusive;

use bytes::Buf;
use kafka_protocol::protocol::{Decodable, Request};

use super::*;

fn request() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(text("kring-tests"))
        .with_client_software_version(text("1.0"))
}

fn advertised(reply: &ApiVersionsResponse, key: i16) -> Option<RangeInclusive<i16>> {
    let api = reply.api_keys.iter().find(|api| api.api_key == key)?;
    Some(api.min_version..=api.max_version)
}

#[test]
fn every_version_lists_the_same_apis_once_each() {
    let mut connection = target().connect();
    let first = connection.call(0, &request());
    let mut keys: Vec<_> = first.api_keys.iter().map(|api| api.api_key).collect();
    keys.sort_unstable();
    assert!(keys.is_sorted_by(|left, right| left < right), "{keys:?}");
    for version in versions::<ApiVersionsRequest>() {
        let reply = connection.call(version, &request());
        assert_eq!((reply.error_code.err(), reply.throttle_time_ms), (None, 0));
        assert_eq!(reply.api_keys, first.api_keys, "version {version}");
    }
}

#[test]
fn each_range_starts_where_kafkas_does_and_reaches_the_newest_version_tested() {
    fn row<R: Request>() -> (&'static str, (i16, i16), Option<(i16, bool)>) {
        (std::any::type_name::<R>(), (R::KEY, newest::<R>()), Some((R::VERSIONS.min, true)))
    }
    let reply = call(&request());
    let rows = [
        row::<AlterConfigsRequest>(),
        row::<AlterPartitionReassignmentsRequest>(),
        row::<AlterReplicaLogDirsRequest>(),
        row::<ApiVersionsRequest>(),
        row::<CreatePartitionsRequest>(),
        row::<CreateTopicsRequest>(),
        row::<DeleteRecordsRequest>(),
        row::<DeleteTopicsRequest>(),
        row::<DescribeClusterRequest>(),
        row::<DescribeConfigsRequest>(),
        row::<DescribeLogDirsRequest>(),
        row::<DescribeTopicPartitionsRequest>(),
        row::<ElectLeadersRequest>(),
        row::<FetchRequest>(),
        row::<IncrementalAlterConfigsRequest>(),
        row::<InitProducerIdRequest>(),
        row::<ListConfigResourcesRequest>(),
        row::<ListOffsetsRequest>(),
        row::<ListPartitionReassignmentsRequest>(),
        row::<MetadataRequest>(),
        row::<OffsetForLeaderEpochRequest>(),
        row::<UnregisterBrokerRequest>(),
    ];
    check_table(rows, |(key, newest)| {
        advertised(&reply, key).map(|range| (*range.start(), range.contains(&newest)))
    });
}

/// librdkafka up to 2.11 stops compressing when it does not see version 0.
#[test]
fn produce_is_advertised_from_version_zero() {
    assert_eq!(advertised(&call(&request()), ProduceRequest::KEY), Some(0..=13));
}

#[test]
fn no_private_api_is_advertised() {
    let reply = call(&request());
    assert!(reply.api_keys.iter().all(|api| (0..200).contains(&api.api_key)), "{reply:?}");
}

#[test]
fn a_request_that_is_too_new_gets_a_version_zero_refusal_and_may_try_again() {
    let mut connection = target().connect();
    let (mut bytes, pending) = connection.encode(4, &request());
    bytes[2..4].copy_from_slice(&999_i16.to_be_bytes());
    connection.write(&frame(&bytes));

    let mut bytes = connection.read_frame().unwrap();
    assert_eq!(bytes.get_i32(), pending.correlation_id);
    let refusal = ApiVersionsResponse::decode(&mut bytes, 0).unwrap();
    assert_eq!((refusal.error_code.err(), bytes.len()), (Some(UnsupportedVersion), 0));

    let reply = connection.call(4, &request());
    assert_eq!(reply.error_code.err(), None);
    let key = ApiVersionsRequest::KEY;
    assert_eq!(advertised(&refusal, key), advertised(&reply, key));
}

#[test]
fn the_software_name_and_version_must_be_plain() {
    let rows = [
        ("dots and hyphens inside", ("apache-kafka.java", "4.4.0-rc1"), None),
        ("an empty name", ("", "1"), Some(InvalidRequest)),
        ("an empty version", ("client", ""), Some(InvalidRequest)),
        ("a space", ("my client", "1"), Some(InvalidRequest)),
        ("a hyphen at the end", ("client", "1-"), Some(InvalidRequest)),
    ];
    check_table(rows, |(name, version)| {
        let request = request().with_client_software_name(text(name));
        call(&request.with_client_software_version(text(version))).error_code.err()
    });
}

#[test]
fn the_metadata_version_is_that_of_kafka_4_4() {
    for version in [3, 4] {
        let reply = target().connect().call(version, &request());
        let supported = reply.supported_features.iter().find(|it| it.name == *"metadata.version");
        assert_eq!(supported.map(|it| (it.min_version, it.max_version)), Some((7, 33)));
        let finalized = reply.finalized_features.iter().find(|it| it.name == *"metadata.version");
        assert_eq!(
            finalized.map(|it| (it.min_version_level, it.max_version_level)),
            Some((33, 33))
        );
    }
}
