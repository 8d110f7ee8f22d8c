//! The calling end of a link, on the control thread.

use std::io;

use bytes::Bytes;
use kring_client::{self as client, LoginError, Stream};
use kring_config::ClientSecurity;
use kring_rules::link::{BrokerToken, Call, Reply};
use kring_rules::metadata::Endpoint;
use kring_rules::replication::StreamRequest;
use kring_runtime::control;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_rustls::TlsConnector;

use super::frame::{self, MAX_REPLY_BYTES, MAX_REQUEST_BYTES};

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
    /// The peer lives, and trying again will not help.
    #[error("{0}")]
    Denied(String),
    #[error("the peer has another cluster secret")]
    OtherSecret,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Carries one call at a time. Drop it after an error or an abandoned call.
pub struct Connection {
    client: client::Connection<Frames>,
    correlation: i32,
}

impl Connection {
    pub async fn open(endpoint: &Endpoint, security: &ClientSecurity) -> Result<Self, LinkError> {
        let stream = connect(endpoint).await?;
        let stream: Box<dyn Transport> = match security.tls(&endpoint.host)? {
            None => Box::new(stream),
            Some((config, host)) => match TlsConnector::from(config).connect(host, stream).await {
                Ok(stream) => Box::new(stream),
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    return Err(LinkError::Denied(error.to_string()));
                }
                Err(error) => return Err(error.into()),
            },
        };
        let mut client = client::Connection::new(Frames(stream), "kring-link");
        match client.log_in(security.login.as_ref()).await {
            Ok(()) => Ok(Self { client, correlation: 0 }),
            Err(LoginError::Call(error)) => Err(io::Error::other(error).into()),
            Err(LoginError::NoToken(error)) => Err(io::Error::other(error).into()),
            Err(denial) => Err(LinkError::Denied(denial.to_string())),
        }
    }

    pub async fn call(&mut self, call: &Call) -> Result<Reply, LinkError> {
        self.client.renew_login().await.map_err(io::Error::other)?;
        self.correlation = self.correlation.wrapping_add(1);
        exchange(self.client.stream(), self.correlation, call).await
    }

    pub async fn authenticate(&mut self, token: BrokerToken) -> Result<(), LinkError> {
        authenticate(self.client.stream(), token).await
    }

    /// Waits until the peer ends this idle connection.
    pub async fn broken(mut self) {
        // Bytes that nobody asked for end it as well as an error does.
        let _ = self.client.stream().0.read_u8().await;
    }
}

/// Shows the peer which broker this is, for as long as the stream lasts.
pub async fn authenticate(stream: &mut impl Stream, token: BrokerToken) -> Result<(), LinkError> {
    match exchange(stream, 0, &Call::Authenticate(token)).await? {
        Reply::Authenticated => Ok(()),
        _ => Err(LinkError::OtherSecret),
    }
}

/// Makes a broker's connection a replication stream.
pub async fn replicate(stream: &mut impl Stream, request: StreamRequest) -> Result<(), LinkError> {
    match exchange(stream, 0, &Call::Replicate(request)).await? {
        Reply::Replicating => Ok(()),
        _ => Err(LinkError::Malformed),
    }
}

async fn exchange(
    stream: &mut impl Stream,
    correlation: i32,
    call: &Call,
) -> Result<Reply, LinkError> {
    stream.send(frame::encode_request(correlation, call).ok_or(LinkError::TooLarge)?).await?;
    match frame::decode_reply(&stream.receive(MAX_REPLY_BYTES).await?) {
        Some((answered, reply)) if answered == correlation => Ok(reply),
        _ => Err(LinkError::Malformed),
    }
}

/// Tries every address of the host, and reports a refusal if any refused and none accepted.
async fn connect(endpoint: &Endpoint) -> Result<control::Stream, LinkError> {
    let mut failure = LinkError::Io(io::ErrorKind::AddrNotAvailable.into());
    for resolved in control::resolve(&endpoint.host, endpoint.port).await? {
        match control::connect(resolved).await {
            Ok(stream) => return Ok(stream),
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                failure = LinkError::Refused;
            }
            Err(error) if !matches!(failure, LinkError::Refused) => failure = error.into(),
            Err(_) => {}
        }
    }
    Err(failure)
}

trait Transport: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Transport for T {}

/// Kafka's frames on a stream of bytes.
pub struct Frames(Box<dyn Transport>);

impl Frames {
    pub fn new(stream: impl AsyncRead + AsyncWrite + Unpin + 'static) -> Self {
        Self(Box::new(stream))
    }
}

impl Stream for Frames {
    async fn send(&mut self, frame: Bytes) -> io::Result<()> {
        self.0.write_all(&frame).await?;
        self.0.flush().await
    }

    async fn receive(&mut self, limit: usize) -> io::Result<Bytes> {
        let length = self.0.read_u32().await?;
        if length as usize > limit {
            return Err(io::Error::other(format!("a reply of {length} bytes is above {limit}")));
        }
        // The buffer grows with the bytes that arrive, not with the length that is claimed.
        let mut reply = Vec::new();
        (&mut self.0).take(length.into()).read_to_end(&mut reply).await?;
        Ok(reply.into())
    }
}
