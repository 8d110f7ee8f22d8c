//! The calling end of a link, on the control thread.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};

use super::frame::{self, MAX_REPLY_BYTES, MAX_REQUEST_BYTES};
use super::{Call, Reply};
use crate::metadata::Endpoint;

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    /// The host is up, and nothing listens on the port.
    #[error("the connection was refused")]
    Refused,
    #[error("the request is larger than {MAX_REQUEST_BYTES} bytes")]
    TooLarge,
    #[error("no reply came in time")]
    Silent,
    #[error("the reply is malformed")]
    Malformed,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Carries one call at a time. Drop it after an error or an abandoned call.
pub struct Connection {
    stream: TcpStream,
    correlation: i32,
}

impl Connection {
    /// Tries every address of the host, and reports a refusal if any refused and none accepted.
    pub async fn open(endpoint: &Endpoint) -> Result<Self, LinkError> {
        let mut failure = LinkError::Io(io::ErrorKind::AddrNotAvailable.into());
        for resolved in lookup_host((endpoint.host.as_str(), endpoint.port)).await? {
            match TcpStream::connect(resolved).await {
                Ok(stream) => {
                    stream.set_nodelay(true)?;
                    // An abandoned call must not be delivered after the one that took its place.
                    stream.set_zero_linger()?;
                    return Ok(Self { stream, correlation: 0 });
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                    failure = LinkError::Refused;
                }
                Err(error) if !matches!(failure, LinkError::Refused) => failure = error.into(),
                Err(_) => {}
            }
        }
        Err(failure)
    }

    pub async fn call(&mut self, call: &Call) -> Result<Reply, LinkError> {
        self.correlation = self.correlation.wrapping_add(1);
        let request = frame::encode_request(self.correlation, call).ok_or(LinkError::TooLarge)?;
        self.stream.write_all(&request).await?;

        let length = self.stream.read_u32().await?;
        if length as usize > MAX_REPLY_BYTES {
            return Err(LinkError::Malformed);
        }
        // The buffer grows with the bytes that arrive, not with the length that is claimed.
        let mut reply = Vec::new();
        (&mut self.stream).take(length.into()).read_to_end(&mut reply).await?;
        match frame::decode_reply(&reply) {
            Some((correlation, reply)) if correlation == self.correlation => Ok(reply),
            _ => Err(LinkError::Malformed),
        }
    }

    /// Waits until the peer ends this idle connection.
    pub async fn broken(mut self) {
        // Bytes that nobody asked for end it as well as an error does.
        let _ = self.stream.read_u8().await;
    }
}
