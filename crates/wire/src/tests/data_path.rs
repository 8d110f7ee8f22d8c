//! Holds the readers and writers of Produce and Fetch against `kafka-protocol`.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};
use uuid::Uuid;

use super::framing::without_prefix;
use super::samples;
use crate::ids::Offset;
use crate::*;

const PRODUCE_VERSIONS: RangeInclusive<i16> = 3..=13;
const FETCH_VERSIONS: RangeInclusive<i16> = 4..=18;

fn named(name: &StrBytes, id: Uuid) -> NamedTopic {
    NamedTopic { name: name.clone(), id }
}

fn head(version: i16) -> RequestHead {
    RequestHead { api_key: 0, version, correlation_id: 5 }
}

/// The library reads a known tagged field whatever its length says, so it may make something else
/// of a damaged request that has such fields.
fn agrees<R: Request, T: Debug + PartialEq>(
    versions: RangeInclusive<i16>,
    has_known_tags: fn(i16) -> bool,
    read: fn(&Bytes, i16) -> Result<T, DecodeError>,
    expect: fn(StrBytes, R, i16) -> T,
) {
    let (rng, mut accepted, mut refused) = (&mut Rng::with_seed(1), 0, 0);
    for version in versions {
        let by_library = |frame: &Bytes| {
            let (header, request) = decode_request::<R>(frame.clone(), version).ok()?;
            Some(expect(header.client_id.unwrap_or_default(), request, version))
        };
        for _ in 0..40 {
            let request: R = samples::message(rng, version);
            let sound = without_prefix(encode_request(5, version, "tester", &request).unwrap());
            assert_eq!(read(&sound, version).ok(), Some(by_library(&sound).unwrap()));
            for _ in 0..30 {
                let damaged = Bytes::from(samples::damage(rng, &sound));
                let outcome = read(&damaged, version).ok();
                *(if outcome.is_some() { &mut accepted } else { &mut refused }) += 1;
                // The guard takes a very large tag for a count.
                let is_guarded = decode_request::<R>(damaged.clone(), version)
                    .is_err_and(|error| matches!(error, DecodeError::TooLong));
                if !(has_known_tags(version) || is_guarded) {
                    assert_eq!(outcome, by_library(&damaged), "version {version}: {damaged:?}");
                }
            }
        }
    }
    assert!(accepted > 1000 && refused > 1000, "{accepted} and {refused}");
}

#[test]
fn a_produce_is_read_as_the_library_reads_it() {
    let read = |frame: &Bytes, version| {
        let (mut topics, mut partitions) = (Vec::new(), Vec::new());
        let fields = read_produce(frame, version, &mut topics, &mut partitions)?;
        Ok((fields, topics, partitions))
    };
    agrees(
        PRODUCE_VERSIONS,
        |_| false,
        read,
        |client_id, request: ProduceRequest, _| {
            let ProduceRequest { acks, timeout_ms, topic_data, .. } = request;
            let transactional_id = request.transactional_id.map(|id| id.0);
            let topics =
                topic_data.iter().map(|it| (named(&it.name, it.topic_id), it.partition_data.len()));
            let partitions = topic_data.iter().flat_map(|topic| &topic.partition_data);
            let partitions =
                partitions.map(|it| (it.index, it.records.clone().unwrap_or_default()));
            let fields = ProduceFields { client_id, transactional_id, acks, timeout_ms };
            (fields, topics.collect(), partitions.collect())
        },
    );
}

#[test]
fn a_fetch_is_read_as_the_library_reads_it() {
    let read = |frame: &Bytes, version| {
        let (mut wanted, mut forgotten) = (Vec::new(), Vec::new());
        let want = |topic: &NamedTopic, partition| wanted.push((topic.clone(), partition));
        let forget = |topic: &NamedTopic, index| forgotten.push((topic.clone(), index));
        let fields = read_fetch(frame, version, want, forget)?;
        Ok((fields, wanted, forgotten))
    };
    agrees(
        FETCH_VERSIONS,
        |version| version >= 12,
        read,
        |client_id, request: FetchRequest, version| {
            let untagged = |partition: &FetchPartition| {
                let FetchPartition { replica_directory_id, high_watermark, .. } =
                    Default::default();
                let partition = partition.clone().with_unknown_tagged_fields(Default::default());
                partition
                    .with_replica_directory_id(replica_directory_id)
                    .with_high_watermark(high_watermark)
            };
            let wanted = request.topics.iter().flat_map(|topic| {
                topic
                    .partitions
                    .iter()
                    .map(|it| (named(&topic.topic, topic.topic_id), untagged(it)))
            });
            let forgotten = request.forgotten_topics_data.iter().flat_map(|topic| {
                topic.partitions.iter().map(|&index| (named(&topic.topic, topic.topic_id), index))
            });
            let state = &request.replica_state;
            let fields = FetchFields {
                client_id,
                replica_id: if version >= 15 { state.replica_id.0 } else { request.replica_id.0 },
                max_wait_ms: request.max_wait_ms,
                min_bytes: request.min_bytes,
                max_bytes: request.max_bytes,
                isolation_level: request.isolation_level,
                session_id: request.session_id,
                session_epoch: request.session_epoch,
                rack: (version >= 11).then(|| request.rack_id.clone()),
            };
            (fields, wanted.collect(), forgotten.collect())
        },
    );
}

#[test]
fn a_request_with_too_many_fields_or_elements_is_refused() {
    let start = [0, 0, 0, 9, 0, 0, 0, 5, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0];
    let read = |rest: &[u8]| {
        read_produce(&[&start, rest].concat().into(), 9, &mut Vec::new(), &mut Vec::new()).err()
    };
    assert_eq!(read(&[0x82, 0x80, 0x08]), Some(DecodeError::TooLong));
    let tags = [&[1, 0xff, 0xff, 0x7f][..], &[0; 2 * MAX_MESSAGE_FIELDS]].concat();
    assert_eq!(read(&tags), Some(DecodeError::TooManyFields));
}

#[test]
fn a_produce_response_is_what_the_library_encodes() {
    let (rng, mut endpoints) = (&mut Rng::with_seed(1), 0);
    for version in PRODUCE_VERSIONS.flat_map(|version| [version; 40]) {
        let mut response: ProduceResponse = samples::message(rng, version);
        let mut buffer = BytesMut::from("earlier");
        let topics = response.responses.len();
        let mut writer = ProduceResponseWriter::begin(&mut buffer, head(version), topics).unwrap();
        for topic in &mut response.responses {
            topic.unknown_tagged_fields.clear();
            writer
                .begin_topic(&topic.name, topic.topic_id, topic.partition_responses.len())
                .unwrap();
            for partition in &mut topic.partition_responses {
                if rng.bool() {
                    writer.refused(partition).unwrap();
                    continue;
                }
                let (base_offset, log_start) = (Offset(rng.i64(..)), Offset(rng.i64(..)));
                let appended = Appended { base_offset, log_append_time_ms: rng.i64(..), log_start };
                *partition = PartitionProduceResponse::default()
                    .with_index(partition.index)
                    .with_base_offset(base_offset.0)
                    .with_log_append_time_ms(appended.log_append_time_ms)
                    .with_log_start_offset(log_start.0);
                writer.appended(partition.index, appended).unwrap();
            }
            writer.end_topic();
        }
        response.unknown_tagged_fields.clear();
        endpoints += response.node_endpoints.len();
        writer.finish(response.throttle_time_ms, &response.node_endpoints).unwrap();
        assert!(
            buffer[7..] == encode_response(5, version, &response).unwrap(),
            "version {version}"
        );
    }
    assert!(endpoints > 0);
}

#[test]
fn a_fetch_response_with_its_records_put_back_is_what_the_library_encodes() {
    let rng = &mut Rng::with_seed(1);
    let (mut diverging, mut leaders, mut endpoints) = (0, 0, 0);
    for version in FETCH_VERSIONS.flat_map(|version| [version; 60]) {
        let mut response: FetchResponse = samples::message(rng, version);
        let (mut buffer, mut gaps) = (BytesMut::new(), Vec::new());
        let (outcome, topics) =
            ((response.error_code, response.session_id), response.responses.len());
        let mut writer =
            FetchResponseWriter::begin(&mut buffer, head(version), outcome, topics).unwrap();
        for topic in &mut response.responses {
            topic.unknown_tagged_fields.clear();
            writer.begin_topic(&topic.topic, topic.topic_id, topic.partitions.len()).unwrap();
            for partition in &mut topic.partitions {
                let records = Bytes::from(vec![rng.u8(..); [0, 126, 127, 20_000][rng.usize(..4)]]);
                partition.records = Some(records.clone());
                partition.aborted_transactions.take_if(|_| rng.bool());
                (partition.high_watermark, partition.log_start_offset) = (rng.i64(..), rng.i64(..));
                (partition.snapshot_id, partition.unknown_tagged_fields) = Default::default();
                diverging += usize::from(partition.diverging_epoch.epoch >= 0);
                leaders += usize::from(partition.current_leader.leader_epoch >= 0);
                gaps.push((writer.partition(partition, records.len()).unwrap(), records));
            }
            writer.end_topic();
        }
        response.unknown_tagged_fields.clear();
        endpoints += response.node_endpoints.len();
        let expected = encode_response(5, version, &response).unwrap();
        let throttle_ms = |bytes| {
            assert_eq!(bytes, expected.len() - 4);
            response.throttle_time_ms
        };
        writer.finish(&response.node_endpoints, throttle_ms).unwrap();
        let mut whole = buffer.to_vec();
        for (position, records) in gaps.into_iter().rev() {
            whole.splice(position..position, records);
        }
        assert!(whole == expected, "version {version}");
    }
    assert!(diverging > 0 && leaders > 0 && endpoints > 0);
}

#[test]
fn a_share_fetch_response_with_its_records_put_back_is_what_the_library_encodes() {
    let rng = &mut Rng::with_seed(1);
    for version in [1, 2].repeat(100) {
        let mut response: ShareFetchResponse = samples::message(rng, version);
        response.unknown_tagged_fields.clear();
        response.responses.iter_mut().for_each(|topic| topic.unknown_tagged_fields.clear());
        let partitions = response.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
        let records = Vec::from_iter(partitions.map(|partition| {
            partition.unknown_tagged_fields.clear();
            partition
                .records
                .insert(vec![rng.u8(..); [0, 126, 127, 20_000][rng.usize(..4)]].into())
                .clone()
        }));
        let (mut buffer, mut gaps, sizes) =
            (BytesMut::new(), Vec::new(), records.iter().map(Bytes::len));
        crate::write_share_fetch(&mut buffer, head(version), &response, sizes, &mut gaps).unwrap();
        let mut whole = buffer.to_vec();
        for (position, records) in gaps.into_iter().zip(records).rev() {
            whole.splice(position..position, records);
        }
        assert!(whole == encode_response(5, version, &response).unwrap(), "version {version}");
    }
}

#[test]
fn a_fetch_response_that_no_frame_can_hold_is_refused() {
    let write = |lengths: [usize; 2]| {
        let mut buffer = BytesMut::new();
        let mut writer = FetchResponseWriter::begin(&mut buffer, head(12), (0, 0), 1)?;
        lengths
            .iter()
            .try_for_each(|&it| writer.partition(&PartitionData::default(), it).map(drop))?;
        writer.finish(&[], |_| 0)
    };
    assert_eq!(write([1 << 30, 1 << 30]), Err(EncodeError::TooLarge));
    assert_eq!(write([usize::MAX, 1]), Err(EncodeError::TooLarge));
}
