//! Guarded decoding. The input is a byte of flags, an API key, a version, and a message.

use bytes::Bytes;
use fastrand::Rng;
use kring_wire::MAX_ARRAY_ELEMENTS;

use super::messages;

const IS_REQUEST: u8 = 1;
/// With these flags zeros follow the message, so that a number above the limit for counts can be a
/// true length. Such inputs are slow, so one value in a hundred stands for them.
const PADDED: u8 = 0xa4;
const PADDING_BYTES: usize = MAX_ARRAY_ELEMENTS + 1024;

pub fn check(input: &[u8]) -> bool {
    let &[flags, key, version, ref body @ ..] = input else { return false };
    let version = version.into();
    let Some(message) = messages::find(flags & IS_REQUEST != 0, key.into(), version) else {
        return false;
    };
    let padding = vec![0; if flags & !IS_REQUEST == PADDED { PADDING_BYTES } else { 0 }];
    let mut sent = Bytes::from([body, &padding].concat());

    let mut rest = sent.clone();
    let Some(decoded) = (message.guarded)(&mut rest, version) else {
        assert_eq!(rest.len(), sent.len(), "an error must consume nothing");
        return false;
    };
    if let Some(bare) = (message.bare)(&mut sent, version) {
        assert!(bare == decoded, "the guard has changed the message");
        assert_eq!(rest.len(), sent.len(), "the guard ends the message elsewhere");
    }

    if let Some(encoded) = &decoded {
        let mut again = Bytes::from(encoded.clone());
        let read_back = (message.guarded)(&mut again, version);
        assert!(read_back == Some(decoded) && again.is_empty(), "it does not survive a round trip");
    }
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (mut seeds, rng) = (Vec::new(), &mut Rng::with_seed(1));
    for (message, version) in messages::all() {
        let head = [message.is_request.into(), message.key as u8, version as u8];
        seeds.push([&head[..], &(message.sample)(rng, version).unwrap()].concat());
    }
    // SaslAuthenticate with a long token, whose length is an `i32` and then a varint.
    seeds.push(vec![PADDED | IS_REQUEST, 36, 1, 0, 2, 0, 9]);
    seeds.push(vec![PADDED | IS_REQUEST, 36, 2, 0x89, 0x80, 0x08]);
    seeds
}
