//! A link frame is a Kafka frame: a length, a version 1 request header or a version 0 response
//! header, and then a postcard body.

use bytes::{Buf, BufMut, Bytes};
use kring_rules::link::{Call, Reply};
use serde::Serialize;

/// Far above Kafka's own keys.
const API_KEY: i16 = 30_000;
/// Rises with any change to the messages, since postcard bodies do not describe themselves.
const VERSION: i16 = 5;
const NULL_CLIENT_ID: i16 = -1;
const LENGTH_BYTES: usize = 4;
const SMALL_REQUEST_BYTES: usize = 8 << 10;
/// How postcard begins a [`Call::Controller`], a [`Call::Quorum`], and a [`Call::Operator`] with a plan.
const CONTROLLER_TAG: &[u8] = &[1];
const QUORUM_TAG: &[u8] = &[5];
const PLAN_TAGS: &[u8] = &[2, 10];

/// A registration with the most partitions that a cluster may have fits in this.
pub(super) const MAX_REQUEST_BYTES: usize = 16 << 20;
pub const MAX_REPLY_BYTES: usize = 512 << 20;

pub fn is_link_key(api_key: i16) -> bool {
    api_key == API_KEY
}

/// What a frame is, as far as its first bytes tell. A body can take fifty times its size in memory,
/// so a large one is decoded only for a sender who may send it.
#[derive(Debug, PartialEq)]
pub enum Bulk {
    Small,
    ForController,
    ForQuorum { correlation: i32 },
    Plan { correlation: i32 },
}

/// `None` for a large frame of a kind that is always small, or no link frame at all.
pub fn bulk_of(frame: &[u8]) -> Option<Bulk> {
    match split_request(frame)? {
        (_, body) if body.len() <= SMALL_REQUEST_BYTES => Some(Bulk::Small),
        (_, body) if body.starts_with(CONTROLLER_TAG) => Some(Bulk::ForController),
        (correlation, body) if body.starts_with(QUORUM_TAG) => {
            Some(Bulk::ForQuorum { correlation })
        }
        (correlation, body) => body.starts_with(PLAN_TAGS).then_some(Bulk::Plan { correlation }),
    }
}

/// Reads a frame without its length prefix into its correlation id and body.
pub fn decode_request(frame: &[u8]) -> Option<(i32, Call)> {
    let (correlation, body) = split_request(frame)?;
    Some((correlation, postcard::from_bytes(body).ok()?))
}

fn split_request(mut frame: &[u8]) -> Option<(i32, &[u8])> {
    let (key, version) = (frame.try_get_i16().ok()?, frame.try_get_i16().ok()?);
    let (correlation, client_id) = (frame.try_get_i32().ok()?, frame.try_get_i16().ok()?);
    let is_known = (key, version, client_id) == (API_KEY, VERSION, NULL_CLIENT_ID);
    (is_known && frame.len() <= MAX_REQUEST_BYTES).then_some((correlation, frame))
}

/// The whole frame, or `None` if the reply is too large.
pub fn encode_reply(correlation: i32, reply: &Reply) -> Option<Bytes> {
    let mut header = vec![0; LENGTH_BYTES];
    header.put_i32(correlation);
    seal(header, reply, MAX_REPLY_BYTES)
}

/// The whole frame, or `None` if the call is too large.
pub fn encode_request(correlation: i32, call: &Call) -> Option<Bytes> {
    let mut header = vec![0; LENGTH_BYTES];
    header.put_i16(API_KEY);
    header.put_i16(VERSION);
    header.put_i32(correlation);
    header.put_i16(NULL_CLIENT_ID);
    seal(header, call, MAX_REQUEST_BYTES)
}

pub fn decode_reply(mut frame: &[u8]) -> Option<(i32, Reply)> {
    let correlation = frame.try_get_i32().ok()?;
    Some((correlation, postcard::from_bytes(frame).ok()?))
}

fn seal(header: Vec<u8>, body: &impl Serialize, limit_bytes: usize) -> Option<Bytes> {
    let mut frame = postcard::to_extend(body, header).ok()?;
    let length = frame.len() - LENGTH_BYTES;
    if length > limit_bytes {
        return None;
    }
    frame[..LENGTH_BYTES].copy_from_slice(&u32::try_from(length).ok()?.to_be_bytes());
    Some(frame.into())
}

#[cfg(test)]
mod tests {
    use kring_rules::link::{PlanOrder, Request};
    use kring_wire::ids::{BrokerId, ClusterId, ControllerEpoch};

    use super::*;

    fn call() -> Call {
        let request = Request::ProducerIds { broker: BrokerId(7) };
        Call::Controller { cluster: ClusterId::random(), seen: ControllerEpoch(1), request }
    }

    #[test]
    fn a_request_and_its_reply_come_back_as_they_were_sent() {
        let call = call();
        let frame = encode_request(5, &call).unwrap();
        assert_eq!(decode_request(&frame[LENGTH_BYTES..]), Some((5, call)));

        let frame = encode_reply(5, &Reply::Unavailable).unwrap();
        assert_eq!(decode_reply(&frame[LENGTH_BYTES..]), Some((5, Reply::Unavailable)));
    }

    #[test]
    fn a_cut_frame_or_another_version_is_refused() {
        let mut frame = encode_request(5, &call()).unwrap()[LENGTH_BYTES..].to_vec();
        for length in 0..frame.len() {
            assert_eq!(decode_request(&frame[..length]), None);
        }
        frame[3] += 1;
        assert_eq!(decode_request(&frame), None);
    }

    #[test]
    fn only_a_plan_and_a_call_to_the_controller_or_the_quorum_may_be_large() {
        let bulk = |call: &Call, padding| {
            let frame = encode_request(5, call).unwrap();
            bulk_of(&[&frame[LENGTH_BYTES..], &vec![0; padding]].concat())
        };
        let plan = Call::Operator(Request::Plan(PlanOrder::Cancel { id: uuid::Uuid::nil() }));
        let admin = Call::Operator(Request::Admin { commands: Vec::new(), validate_only: false });
        let calls = [call(), plan, admin, Call::Identify];
        assert!(calls.iter().all(|call| bulk(call, 0) == Some(Bulk::Small)));
        let expected = [Some(Bulk::ForController), Some(Bulk::Plan { correlation: 5 }), None, None];
        assert_eq!(calls.map(|call| bulk(&call, SMALL_REQUEST_BYTES)), expected);
        let for_quorum = bulk(&Call::Quorum(Bytes::new()), SMALL_REQUEST_BYTES);
        assert_eq!(for_quorum, Some(Bulk::ForQuorum { correlation: 5 }));
    }

    #[test]
    fn a_lying_element_count_is_refused() {
        let request = Request::ProposeIsr(Vec::new());
        let call =
            Call::Controller { cluster: ClusterId::random(), seen: ControllerEpoch(1), request };
        let mut frame = encode_request(5, &call).unwrap()[LENGTH_BYTES..].to_vec();
        frame.pop();
        frame.extend([0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f]);
        assert_eq!(decode_request(&frame), None);
    }
}
