use bytes::{Buf, Bytes};
use fastrand::Rng;
use kafka_protocol::messages::*;

use super::samples;
use crate::*;

pub fn without_prefix(mut frame: Bytes) -> Bytes {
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
