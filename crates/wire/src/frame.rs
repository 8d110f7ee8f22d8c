//! Requests and responses as frames. Encoding adds the length prefix; decoding expects it removed.

use std::fmt::Display;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use super::guard::{DecodeError, decode_versioned};

pub(super) const PREFIX_BYTES: usize = 4;
const FLEXIBLE_REQUEST_HEADER: i16 = 2;
const FLEXIBLE_RESPONSE_HEADER: i16 = 1;
const NO_TAGGED_FIELDS: u8 = 0;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum EncodeError {
    #[error("cannot encode the message: {0}")]
    Invalid(String),
    #[error("the message is larger than the 2 GiB that a frame can hold")]
    TooLarge,
}

impl EncodeError {
    pub(super) fn invalid(reason: impl Display) -> Self {
        Self::Invalid(reason.to_string())
    }
}

/// The fields that every version of every request starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHead {
    pub api_key: i16,
    pub version: i16,
    pub correlation_id: i32,
}

impl RequestHead {
    pub fn peek(frame: &[u8]) -> Option<Self> {
        let [key_high, key_low, version_high, version_low, id @ ..] = *frame.first_chunk::<8>()?;
        Some(Self {
            api_key: i16::from_be_bytes([key_high, key_low]),
            version: i16::from_be_bytes([version_high, version_low]),
            correlation_id: i32::from_be_bytes(id),
        })
    }
}

/// Ignores bytes after the request, as Kafka does.
pub fn decode_request<R: Request>(
    mut frame: Bytes,
    version: i16,
) -> Result<(RequestHeader, R), DecodeError> {
    let header_version = R::header_version(version);
    // No version of a header has an `i32` count.
    let header = decode_versioned(&mut frame, header_version, true)?;
    let flexible = header_version >= FLEXIBLE_REQUEST_HEADER;
    Ok((header, decode_versioned(&mut frame, version, flexible)?))
}

pub fn decode_response<M: Decodable + HeaderVersion>(
    mut frame: Bytes,
    version: i16,
) -> Result<(ResponseHeader, M), DecodeError> {
    let header_version = M::header_version(version);
    let header = decode_versioned(&mut frame, header_version, true)?;
    let flexible = header_version >= FLEXIBLE_RESPONSE_HEADER;
    Ok((header, decode_versioned(&mut frame, version, flexible)?))
}

pub fn encode_request<R: Request>(
    correlation_id: i32,
    version: i16,
    client_id: &str,
    request: &R,
) -> Result<Bytes, EncodeError> {
    let id_length = i16::try_from(client_id.len())
        .map_err(|_| EncodeError::invalid("the client id is longer than 32767 bytes"))?;
    let flexible = R::header_version(version) >= FLEXIBLE_REQUEST_HEADER;
    let header_bytes = 10 + client_id.len() + usize::from(flexible);
    let body_bytes = request.compute_size(version).map_err(EncodeError::invalid)?;
    let mut frame = start(header_bytes + body_bytes);
    frame.put_i16(R::KEY);
    frame.put_i16(version);
    frame.put_i32(correlation_id);
    frame.put_i16(id_length);
    frame.put_slice(client_id.as_bytes());
    frame.extend(flexible.then_some(NO_TAGGED_FIELDS));
    request.encode(&mut frame, version).map_err(EncodeError::invalid)?;
    finish(frame)
}

pub fn encode_response<M: Encodable + HeaderVersion>(
    correlation_id: i32,
    version: i16,
    response: &M,
) -> Result<Bytes, EncodeError> {
    let body_bytes = response.compute_size(version).map_err(EncodeError::invalid)?;
    let flexible = M::header_version(version) >= FLEXIBLE_RESPONSE_HEADER;
    let mut frame = start(4 + usize::from(flexible) + body_bytes);
    frame.put_i32(correlation_id);
    frame.extend(flexible.then_some(NO_TAGGED_FIELDS));
    response.encode(&mut frame, version).map_err(EncodeError::invalid)?;
    finish(frame)
}

fn start(capacity: usize) -> Vec<u8> {
    let mut frame = Vec::with_capacity(PREFIX_BYTES + capacity);
    frame.put_bytes(0, PREFIX_BYTES);
    frame
}

fn finish(mut frame: Vec<u8>) -> Result<Bytes, EncodeError> {
    let length = i32::try_from(frame.len() - PREFIX_BYTES).map_err(|_| EncodeError::TooLarge)?;
    frame[..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
    Ok(frame.into())
}
