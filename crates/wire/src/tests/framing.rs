use bytes::{Buf, Bytes};
use fastrand::Rng;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Message};

use super::samples;
use crate::*;

fn without_prefix(mut frame: Bytes) -> Bytes {
    assert_eq!(frame.get_i32() as usize, frame.len());
    frame
}

#[test]
fn frames_round_trip_with_plain_and_flexible_headers() {
    let rng = &mut Rng::with_seed(1);
    for version in [0, 8, 9, 13] {
        let request: MetadataRequest = samples::message(rng, version);
        let frame = without_prefix(encode_request(-7, version, "tester", &request).unwrap());
        let head = RequestHead { api_key: 3, version, correlation_id: -7 };
        assert_eq!(RequestHead::peek(&frame), Some(head));
        assert_eq!(RequestHead::peek(&frame[..7]), None);
        for length in 0..frame.len() {
            assert!(decode_request::<MetadataRequest>(frame.slice(..length), version).is_err());
        }
        let (header, decoded) = decode_request::<MetadataRequest>(frame, version).unwrap();
        assert_eq!((header.client_id.as_deref(), decoded), (Some("tester"), request));

        let response: MetadataResponse = samples::message(rng, version);
        let frame = without_prefix(encode_response(-7, version, &response).unwrap());
        let (header, decoded) = decode_response::<MetadataResponse>(frame, version).unwrap();
        assert_eq!((header.correlation_id, decoded), (-7, response));
    }
}

fn partitions(response: &mut FetchResponse) -> impl Iterator<Item = &mut PartitionData> {
    response.responses.iter_mut().flat_map(|topic| &mut topic.partitions)
}

#[test]
fn a_fetch_frame_with_its_records_put_back_is_what_the_library_encodes() {
    let rng = &mut Rng::with_seed(1);
    let (mut diverging, mut leaders, mut endpoints) = (0, 0, 0);
    for version in FetchResponse::VERSIONS.min..=FetchResponse::VERSIONS.max {
        for _ in 0..60 {
            let mut response: FetchResponse = samples::message(rng, version);
            let mut records = Vec::new();
            for partition in partitions(&mut response) {
                records.push(Bytes::from(vec![rng.u8(..); [0, 126, 127, 20_000][rng.usize(..4)]]));
                partition.records = records.last().cloned();
                partition.aborted_transactions.take_if(|_| rng.bool());
                (partition.high_watermark, partition.log_start_offset) = (rng.i64(..), rng.i64(..));
                diverging += usize::from(partition.diverging_epoch.epoch >= 0);
                leaders += usize::from(partition.current_leader.leader_epoch >= 0);
            }
            endpoints += response.node_endpoints.len();

            let lengths: Vec<_> = records.iter().map(Bytes::len).collect();
            let (frame, positions) =
                encode_fetch_response(5, version, &response, &lengths).unwrap();
            let mut whole = frame.to_vec();
            for (&position, records) in positions.iter().zip(&records).rev() {
                whole = [&whole[..position], records, &whole[position..]].concat();
            }
            assert!(whole == encode_response(5, version, &response).unwrap(), "version {version}");

            let mut whole = without_prefix(whole.into());
            let header = ResponseHeader::decode(&mut whole, FetchResponse::header_version(version));
            assert_eq!(header.unwrap().correlation_id, 5);
        }
    }
    assert!(diverging > 0 && leaders > 0 && endpoints > 0);
}

#[test]
fn a_fetch_frame_that_cannot_be_right_is_refused() {
    let topic =
        FetchableTopicResponse::default().with_partitions(vec![PartitionData::default(); 2]);
    let response = FetchResponse::default().with_responses(vec![topic]);
    let encode = |version, lengths: &[usize]| encode_fetch_response(0, version, &response, lengths);
    assert!(matches!(encode(12, &[0]), Err(EncodeError::Invalid(_))));
    assert!(matches!(encode(3, &[0, 0]), Err(EncodeError::Invalid(_))));
    assert_eq!(encode(12, &[1 << 30, 1 << 30]), Err(EncodeError::TooLarge));
    assert_eq!(encode(4, &[usize::MAX, 1]), Err(EncodeError::TooLarge));
}
