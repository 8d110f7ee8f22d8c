//! Outbound Kafka calls, one at a time, over any stream of frames.

use std::io;

use bytes::Bytes;
use kafka_protocol::protocol::Request;

use crate::protocol::{DecodeError, EncodeError, decode_response, encode_request};

/// Kafka's default for `socket.request.max.bytes`, and twice its default for `fetch.max.bytes`.
pub const DEFAULT_REPLY_LIMIT: usize = 100 << 20;

pub trait Stream {
    /// Sends all of `frame`, which starts with its length prefix.
    fn send(&mut self, frame: Bytes) -> impl Future<Output = io::Result<()>>;

    /// Receives one frame, without its length prefix. Fails, before it allocates, if that is
    /// negative or above `limit`.
    fn receive(&mut self, limit: usize) -> impl Future<Output = io::Result<Bytes>>;
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Encode(#[from] EncodeError),
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error("request {sent} was answered with the reply to request {received}")]
    Correlation { sent: i32, received: i32 },
    #[error("an earlier call on this connection failed or was abandoned")]
    OutOfStep,
}

pub struct Connection<S> {
    stream: S,
    client_id: String,
    reply_limit: usize,
    correlation_id: i32,
    /// Whether a call has started and not succeeded, which may have left half a frame on the stream.
    unfinished: bool,
}

impl<S: Stream> Connection<S> {
    pub fn new(stream: S, client_id: impl Into<String>) -> Self {
        let (client_id, reply_limit) = (client_id.into(), DEFAULT_REPLY_LIMIT);
        Self { stream, client_id, reply_limit, correlation_id: 0, unfinished: false }
    }

    #[must_use]
    pub fn with_reply_limit(self, reply_limit: usize) -> Self {
        Self { reply_limit, ..self }
    }

    /// Sends `request` and waits for its reply. Once a call has been dropped, or has failed for any
    /// reason but encoding, all later ones fail: connect again.
    pub async fn call<R: Request>(
        &mut self,
        version: i16,
        request: &R,
    ) -> Result<R::Response, CallError> {
        if self.unfinished {
            return Err(CallError::OutOfStep);
        }
        let sent = self.correlation_id;
        let frame = encode_request(sent, version, &self.client_id, request)?;
        self.correlation_id = sent.wrapping_add(1) & i32::MAX;
        self.unfinished = true;
        self.stream.send(frame).await?;
        let reply = self.stream.receive(self.reply_limit).await?;
        // Checked first, because the reply to another request would rarely decode.
        if let Some(received) = reply.first_chunk().copied().map(i32::from_be_bytes)
            && received != sent
        {
            return Err(CallError::Correlation { sent, received });
        }
        let (_, response) = decode_response(reply, version)?;
        self.unfinished = false;
        Ok(response)
    }
}
