//! Outbound Kafka calls, one at a time, over any stream of frames.

use std::io;

use bytes::Bytes;
use kafka_protocol::protocol::Request;
use kring_wire::{DecodeError, EncodeError, decode_response, encode_request};

use crate::login::{LoginError, Renewal};

/// Kafka's default for `socket.request.max.bytes`, and twice its default for `fetch.max.bytes`.
pub const MAX_REPLY_BYTES: usize = 100 << 20;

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
    #[error("the login cannot be renewed: {0}")]
    Renewal(Box<LoginError>),
}

pub struct Connection<S> {
    stream: S,
    client_id: String,
    correlation_id: i32,
    /// Whether a call has started and not succeeded, which may have left half a frame on the stream.
    unfinished: bool,
    pub(crate) renewal: Option<Box<Renewal>>,
}

impl<S: Stream> Connection<S> {
    pub fn new(stream: S, client_id: impl Into<String>) -> Self {
        Self {
            stream,
            client_id: client_id.into(),
            correlation_id: 0,
            unfinished: false,
            renewal: None,
        }
    }

    /// For frames that are not Kafka's.
    pub fn stream(&mut self) -> &mut S {
        &mut self.stream
    }

    pub fn into_stream(self) -> S {
        self.stream
    }

    /// Sends `request` and waits for its reply. Once a call has been dropped, or has failed for any
    /// reason but encoding, all later ones fail: connect again.
    pub async fn call<R: Request>(
        &mut self,
        version: i16,
        request: &R,
    ) -> Result<R::Response, CallError> {
        self.renew_login().await?;
        self.exchange(version, request).await
    }

    pub(crate) async fn exchange<R: Request>(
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
        let reply = self.stream.receive(MAX_REPLY_BYTES).await?;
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};
    use kring_wire::{decode_request, encode_response};

    use super::*;

    /// Answers a heartbeat with its generation as the throttle time, after `tamper` has had its turn.
    struct Peer {
        reply: Option<Bytes>,
        tamper: fn(Vec<u8>) -> Option<Vec<u8>>,
    }

    impl Stream for Peer {
        async fn send(&mut self, frame: Bytes) -> io::Result<()> {
            let (header, request) =
                decode_request::<HeartbeatRequest>(frame.slice(4..), 4).unwrap();
            assert_eq!(header.client_id.as_deref(), Some("follower"));
            let response =
                HeartbeatResponse::default().with_throttle_time_ms(request.generation_id);
            let reply = encode_response(header.correlation_id, 4, &response).unwrap();
            self.reply = (self.tamper)(reply[4..].to_vec()).map(Bytes::from);
            Ok(())
        }

        async fn receive(&mut self, _limit: usize) -> io::Result<Bytes> {
            match self.reply.take() {
                Some(reply) => Ok(reply),
                None => std::future::pending().await,
            }
        }
    }

    fn connect(tamper: fn(Vec<u8>) -> Option<Vec<u8>>) -> Connection<Peer> {
        Connection::new(Peer { reply: None, tamper }, "follower")
    }

    fn call(connection: &mut Connection<Peer>, generation: i32) -> Option<Result<i32, CallError>> {
        let request = HeartbeatRequest::default().with_generation_id(generation);
        Some(connection.call(4, &request).now_or_never()?.map(|reply| reply.throttle_time_ms))
    }

    #[test]
    fn calls_get_their_replies_while_correlation_ids_wrap() {
        let mut connection = connect(Some);
        connection.correlation_id = i32::MAX;
        for generation in 0..3 {
            assert_eq!(call(&mut connection, generation).unwrap().unwrap(), generation);
        }
        assert_eq!(connection.correlation_id, 2);
    }

    #[test]
    fn a_foreign_or_short_reply_is_an_error() {
        let foreign = call(&mut connect(|reply| Some([&[0, 0, 0, 9], &reply[4..]].concat())), 0);
        assert!(matches!(foreign, Some(Err(CallError::Correlation { sent: 0, received: 9 }))));
        let short = call(&mut connect(|reply| Some(reply[..3].to_vec())), 0);
        assert!(matches!(short, Some(Err(CallError::Decode(_)))));
    }

    #[test]
    fn no_call_follows_an_abandoned_one() {
        let mut connection = connect(|_| None);
        assert!(call(&mut connection, 0).is_none());
        assert!(matches!(call(&mut connection, 1), Some(Err(CallError::OutOfStep))));
    }
}
