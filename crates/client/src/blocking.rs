//! Calls from a thread that may wait.

use std::io::{self, Read, Write};

use bytes::Bytes;
use kafka_protocol::protocol::Request;

use crate::{CallError, Connection, Stream};

/// Frames over a blocking socket, or over TLS on one.
pub struct Blocking<S>(pub S);

impl<S: Read> Blocking<S> {
    /// Fails with [`io::ErrorKind::FileTooLarge`] on a length above `limit`.
    pub fn read_frame(&mut self, limit: usize) -> io::Result<Bytes> {
        let mut length = [0; 4];
        self.0.read_exact(&mut length).map_err(in_words)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > limit {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "the reply is too large"));
        }
        let mut frame = vec![0; length];
        self.0.read_exact(&mut frame).map(|()| frame.into()).map_err(in_words)
    }
}

impl<S: Read + Write> Stream for Blocking<S> {
    async fn send(&mut self, frame: Bytes) -> io::Result<()> {
        self.0.write_all(&frame).and_then(|()| self.0.flush()).map_err(in_words)
    }

    async fn receive(&mut self, limit: usize) -> io::Result<Bytes> {
        self.read_frame(limit)
    }
}

impl<S: Read + Write> Connection<Blocking<S>> {
    /// Runs any calls on this connection to their end.
    pub fn blocking<T>(&mut self, calls: impl AsyncFnOnce(&mut Self) -> T) -> T {
        futures_lite::future::block_on(calls(self))
    }

    pub fn call_blocking<R: Request>(
        &mut self,
        version: i16,
        request: &R,
    ) -> Result<R::Response, CallError> {
        self.blocking(async |connection| connection.call(version, request).await)
    }
}

fn in_words(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::WouldBlock => io::ErrorKind::TimedOut.into(),
        io::ErrorKind::UnexpectedEof => io::Error::other(
            "it closed the connection, as it does to a client without a login or the rights",
        ),
        _ => error,
    }
}
