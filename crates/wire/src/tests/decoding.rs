use std::fmt::Debug;
use std::str::Utf8Error;

use allocation_counter::measure;
use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, Request};

use super::samples;
use crate::guard::decode_versioned;
use crate::*;

const STATED_LIMIT: u64 = 256 << 20;

fn encoded(message: &impl Encodable, version: i16) -> Bytes {
    let mut bytes = Vec::new();
    message.encode(&mut bytes, version).unwrap();
    bytes.into()
}

/// Whatever the guard lets through must be what the bare decoder makes of the same bytes, unless
/// it has mended a string.
fn withstands_damage<M>(flexible_header: i16)
where
    M: Message + Encodable + Decodable + HeaderVersion + PartialEq + Debug,
{
    let rng = &mut Rng::with_seed(1);
    for version in M::VERSIONS.min..=M::VERSIONS.max {
        let flexible = M::header_version(version) >= flexible_header;
        for round in 0..4 {
            let decode =
                |bytes: &mut Bytes| decode_versioned::<M>(bytes, version, flexible && round > 0);
            let message: M = samples::message(rng, version);
            let sound = encoded(&message, version);
            assert_eq!(decode(&mut sound.clone()), Ok(message));
            for _ in 0..25 {
                let once = samples::damage(rng, &sound);
                let mut bytes =
                    Bytes::from(if rng.bool() { samples::damage(rng, &once) } else { once });
                let (mut rest, mut outcome) = (bytes.clone(), None);
                let peak = measure(|| outcome = decode(&mut rest).ok()).bytes_max;
                assert!(peak < STATED_LIMIT / 2, "{peak} bytes for version {version}: {bytes:?}");
                if let Some(message) = outcome {
                    match M::decode(&mut bytes, version) {
                        Ok(bare) => assert_eq!(encoded(&message, version), encoded(&bare, version)),
                        Err(error) if error.is::<Utf8Error>() => continue,
                        Err(error) => panic!("{error}"),
                    }
                }
                assert_eq!(rest, bytes);
            }
        }
    }
}

fn api_withstands_damage<R>()
where
    R: Request<Response: PartialEq + Debug> + PartialEq + Debug,
{
    withstands_damage::<R>(2);
    withstands_damage::<R::Response>(1);
}

#[test]
fn damaged_data_messages_decode_faithfully_or_fail_within_the_limit() {
    api_withstands_damage::<ProduceRequest>();
    api_withstands_damage::<FetchRequest>();
    api_withstands_damage::<ListOffsetsRequest>();
    api_withstands_damage::<MetadataRequest>();
    api_withstands_damage::<ApiVersionsRequest>();
    api_withstands_damage::<OffsetForLeaderEpochRequest>();
}

#[test]
fn damaged_coordinator_messages_decode_faithfully_or_fail_within_the_limit() {
    api_withstands_damage::<JoinGroupRequest>();
    api_withstands_damage::<SyncGroupRequest>();
    api_withstands_damage::<OffsetCommitRequest>();
    api_withstands_damage::<OffsetFetchRequest>();
    api_withstands_damage::<ConsumerGroupHeartbeatRequest>();
    api_withstands_damage::<ShareFetchRequest>();
    api_withstands_damage::<WriteShareGroupStateRequest>();
    api_withstands_damage::<AddPartitionsToTxnRequest>();
    api_withstands_damage::<WriteTxnMarkersRequest>();
}

#[test]
fn damaged_admin_messages_decode_faithfully_or_fail_within_the_limit() {
    api_withstands_damage::<CreateTopicsRequest>();
    api_withstands_damage::<DeleteTopicsRequest>();
    api_withstands_damage::<DescribeConfigsRequest>();
    api_withstands_damage::<DescribeTopicPartitionsRequest>();
    api_withstands_damage::<AlterConfigsRequest>();
    api_withstands_damage::<IncrementalAlterConfigsRequest>();
    api_withstands_damage::<AlterPartitionReassignmentsRequest>();
}

#[test]
fn a_lying_count_reserves_nothing() {
    let padded = |count: &[u8]| Bytes::from([count, &vec![0; 1 << 20]].concat());
    for (version, mut body) in [
        (1, Bytes::from_static(&[0x7f, 0xff, 0xff, 0xff])),
        (9, Bytes::from_static(&[0xff, 0xff, 0xff, 0xff, 0x0f])),
        (1, padded(&[0, 8, 0, 0])),
        (9, padded(&[0x80, 0x80, 0x20])),
    ] {
        let used = measure(|| {
            assert_eq!(decode::<MetadataRequest>(&mut body, version), Err(DecodeError::TooLong));
        });
        assert!(used.bytes_max < 64 << 10, "{used:?}");
    }
}

#[test]
fn an_array_may_be_exactly_as_long_as_the_limit() {
    for version in [0, 2] {
        let outcome = |length| {
            let request =
                DeleteGroupsRequest::default().with_groups_names(vec![GroupId::default(); length]);
            decode::<DeleteGroupsRequest>(&mut encoded(&request, version), version)
                .map(|request| request.groups_names.len())
        };
        assert_eq!(outcome(MAX_ARRAY_ELEMENTS), Ok(MAX_ARRAY_ELEMENTS));
        assert_eq!(outcome(MAX_ARRAY_ELEMENTS + 1), Err(DecodeError::TooLong));
    }
}

#[test]
fn nested_arrays_and_unknown_tags_count_towards_one_limit() {
    // The densest use of memory there is: each tag costs a tree node, for three bytes.
    let partition = PartitionProduceData::default().with_unknown_tagged_field(0, Bytes::new());
    let topic = TopicProduceData::default().with_partition_data(vec![partition; 1_000]);
    let topics = encoded(&topic, 9).repeat(300);
    let mut body = Bytes::from([&[0; 7][..], &[0xad, 0x02], &topics, &[0]].concat());
    let used = measure(|| {
        assert_eq!(decode::<ProduceRequest>(&mut body, 9), Err(DecodeError::TooManyFields));
    });
    assert!(used.bytes_max < STATED_LIMIT / 2, "{used:?}");
}

/// Checks that `message` comes back whole, and returns the number of passes that it took. Each pass
/// allocates what the bare decoder does, and the guard itself less than that.
fn passes<M: Request + PartialEq + Debug>(message: &M, version: i16) -> u64 {
    let mut bytes = encoded(message, version);
    let mut again = bytes.clone();
    let flexible = M::header_version(version) >= 2;
    let bare = measure(|| drop(M::decode(&mut again, version).unwrap()));
    let guarded = measure(|| {
        assert!(decode_versioned::<M>(&mut bytes, version, flexible).unwrap() == *message);
    });
    guarded.count_total / bare.count_total
}

fn produce(timeout_ms: i32) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_records(Some(vec![7; 300_000].into()));
    let topic = TopicProduceData::default().with_partition_data(vec![partition; 2]);
    ProduceRequest::default().with_timeout_ms(timeout_ms).with_topic_data(vec![topic])
}

#[test]
fn large_records_and_flexible_versions_take_one_pass() {
    for version in 3..=13 {
        assert_eq!(passes(&produce(30_000), version), 1);
    }
    let tagged = produce(i32::MAX).with_unknown_tagged_field(10_000, vec![1; 200_000].into());
    assert_eq!(passes(&tagged, 9), 1);
}

#[test]
fn large_fields_of_old_versions_keep_their_values() {
    assert_eq!(passes(&produce(i32::MAX), 7), 2);
    // Small enough to be the length of what follows.
    assert_eq!(passes(&produce(200_000), 7), 3);

    let partition = FetchPartition::default().with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default().with_partitions(vec![partition; 3]);
    let fetch = FetchRequest::default().with_max_bytes(50 << 20).with_topics(vec![topic]);
    assert_eq!((passes(&fetch, 11), passes(&fetch, 12)), (2, 1));
}

#[test]
fn records_are_not_copied() {
    let frame = encode_request(1, 9, "", &produce(0)).unwrap().slice(4..);
    let used = measure(|| drop(decode_request::<ProduceRequest>(frame, 9).unwrap()));
    assert_eq!(used.count_total, 2, "one allocation for each array");
}

/// Encodes `message` with the byte ff in place of each `~`, and decodes it.
fn with_bad_bytes<M: Request>(message: &M, version: i16) -> Result<M, DecodeError> {
    let spoilt = encoded(message, version).into_iter().map(|it| if it == b'~' { 0xff } else { it });
    decode(&mut spoilt.collect(), version)
}

#[test]
fn strings_are_mended_and_bytes_are_not() {
    let request = |name: &str, records: u8| {
        let records = Some(vec![records; 300_000].into());
        let topic = TopicProduceData::default()
            .with_name(TopicName(name.to_owned().into()))
            .with_partition_data(vec![PartitionProduceData::default().with_records(records)]);
        let id = TransactionalId(name.to_owned().into());
        produce(200_000).with_transactional_id(Some(id)).with_topic_data(vec![topic; 3])
    };
    for version in 3..=12 {
        let mended = with_bad_bytes(&request("a~", b'~'), version).unwrap();
        assert!(mended == request("a\u{fffd}", 0xff), "version {version}");
    }
}

#[test]
fn mended_strings_are_limited_singly_and_together() {
    let outcome = |count, length| {
        let names = vec![GroupId("~".repeat(length).into()); count];
        with_bad_bytes(&DeleteGroupsRequest::default().with_groups_names(names), 0).map(drop)
    };
    assert_eq!(outcome(512, 10_922), Ok(()));
    assert_eq!(outcome(1, 10_923), Err(DecodeError::TooMuchToMend));
    assert_eq!(outcome(513, 10_922), Err(DecodeError::TooMuchToMend));
}
