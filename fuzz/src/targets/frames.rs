//! Kafka's frames and those of the controller's link, without their length. The input is a frame
//! after two bytes: zeros for a request, or the API key and version that a response answers.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use fastrand::Rng;
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::Encodable;
use kring::link;
use kring_rules::link::{Call, Reply, Request, Update};
use kring_wire::ids::{BrokerEpoch, BrokerId, ClusterId, ControllerEpoch};
use kring_wire::{RequestHead, decode, read_fetch, read_produce};
use uuid::Uuid;

use super::messages::{self, Message};
use super::{coordinators, within};

const REQUEST: [u8; 2] = [0, 0];
const LINK_REPLY: [u8; 2] = [0xff, 0];
const LENGTH_BYTES: usize = 4;

pub fn check(input: &[u8]) -> bool {
    let Some((&kind, frame)) = input.split_first_chunk() else { return false };
    let (is_request, key, version) = match (kind, RequestHead::peek(frame)) {
        (LINK_REPLY, _) => return check_link(frame, link::decode_reply, link::encode_reply),
        (REQUEST, None) => return false,
        (REQUEST, Some(head)) if link::is_link_key(head.api_key) => {
            return check_link(frame, link::decode_request, link::encode_request);
        }
        (REQUEST, Some(head)) => (true, head.api_key, head.version),
        ([key, version], _) => (false, key.into(), version.into()),
    };
    messages::find(is_request, key, version)
        .is_some_and(|message| check_kafka(message, version, Bytes::copy_from_slice(frame)))
}

fn check_kafka(message: &Message, version: i16, frame: Bytes) -> bool {
    let reframed = (message.reframe)(frame.clone(), version);
    // A frame takes a shortcut through the guard in flexible versions, and its parts do not.
    let parts = take_apart(message, version, frame.clone());
    assert_eq!(reframed.is_some(), parts.is_some(), "the frame and its parts get other verdicts");
    if message.is_request {
        check_in_place(message.key, version, &frame, parts.as_ref().map(|it| &*it.1));
    }
    let Some(Some(reframed)) = reframed else { return parts.is_some() };

    let reframed = without_length(reframed);
    assert!(take_apart(message, version, reframed.clone()) == parts, "the frame has changed");
    if message.is_request {
        assert_eq!(RequestHead::peek(&reframed), RequestHead::peek(&frame));
    }
    true
}

/// The broker reads these two with code of its own, which must take what the library takes.
fn check_in_place(key: i16, version: i16, frame: &Bytes, expected_client_id: Option<&str>) {
    let client_id = match ApiKey::try_from(key) {
        Ok(ApiKey::Produce) => {
            read_produce(frame, version, &mut Vec::new(), &mut Vec::new()).map(|it| it.client_id)
        }
        Ok(ApiKey::Fetch) => {
            read_fetch(frame, version, |_, _| {}, |_, _| {}).map(|it| it.client_id)
        }
        _ => return,
    };
    // The library reads a Fetch's known tagged fields whatever their lengths say.
    if expected_client_id.is_some() && (client_id.is_ok() || key == ApiKey::Produce as i16) {
        assert_eq!(client_id.ok().as_deref(), expected_client_id);
    }
}

/// The correlation id, the client id and the body.
fn take_apart(
    message: &Message,
    version: i16,
    mut frame: Bytes,
) -> Option<(i32, String, messages::Canonical)> {
    let header_version = (message.header_version)(version);
    let (correlation_id, client_id) = if message.is_request {
        let header: RequestHeader = decode(&mut frame, header_version).ok()?;
        (header.correlation_id, header.client_id.unwrap_or_default().to_string())
    } else {
        (decode::<ResponseHeader>(&mut frame, header_version).ok()?.correlation_id, String::new())
    };
    Some((correlation_id, client_id, (message.guarded)(&mut frame, version)?))
}

/// Compares frames and not messages, which may hold a NaN.
fn check_link<M>(
    frame: &[u8],
    decode: fn(&[u8]) -> Option<(i32, M)>,
    encode: fn(i32, &M) -> Option<Bytes>,
) -> bool {
    // serde reserves at most 1 MiB for each list that is being read.
    let decoded = within((8 << 20) + 1024 * frame.len(), || decode(frame));
    let Some((correlation_id, message)) = decoded else { return false };
    let encoded = encode(correlation_id, &message).expect("what was read fits a frame");
    let (same_id, same) = decode(&without_length(encoded.clone())).expect("it is read back");
    assert_eq!(encode(same_id, &same), Some(encoded));
    true
}

fn without_length(mut frame: Bytes) -> Bytes {
    assert_eq!(frame.get_u32() as usize, frame.len(), "the frame's length is wrong");
    frame
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (mut seeds, rng) = (link_seeds(), &mut Rng::with_seed(2));
    for (message, version) in messages::all() {
        let header_version = (message.header_version)(version);
        let mut seed = Vec::new();
        if message.is_request {
            seed.extend(REQUEST);
            let header = RequestHeader::default()
                .with_request_api_key(message.key)
                .with_request_api_version(version)
                .with_client_id(Some("client".into()));
            header.encode(&mut seed, header_version).unwrap();
        } else {
            seed.extend([message.key as u8, version as u8]);
            ResponseHeader::default().encode(&mut seed, header_version).unwrap();
        }
        seed.extend((message.sample)(rng, version).unwrap());
        seeds.push(seed);
    }
    seeds
}

fn link_seeds() -> Vec<Vec<u8>> {
    let (cluster, seen) = (ClusterId::from(Uuid::max()), ControllerEpoch(1));
    let poll = Request::Poll {
        broker: BrokerId(1),
        epoch: BrokerEpoch(2),
        have: None,
        silent: Vec::new(),
    };
    let admin = Request::Admin { commands: Vec::new(), validate_only: true };
    let calls = [
        Call::Identify,
        Call::Quorum(Bytes::from_static(b"opaque")),
        Call::Operator(Request::PlanStatus),
        Call::Controller { cluster, seen, request: poll },
        Call::Controller { cluster, seen, request: admin },
    ];
    let replies = [
        Reply::Identity(Uuid::max()),
        Reply::Update(Update::Whole(Arc::new(coordinators::image()))),
        Reply::PlanRefused("a reason".into()),
    ];
    let calls = calls.iter().map(|call| (REQUEST, link::encode_request(7, call)));
    let replies = replies.iter().map(|reply| (LINK_REPLY, link::encode_reply(7, reply)));
    let seed = |(kind, frame): ([u8; 2], Option<Bytes>)| {
        [&kind[..], &frame.unwrap()[LENGTH_BYTES..]].concat()
    };
    calls.chain(replies).map(seed).collect()
}
