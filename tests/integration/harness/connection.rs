//! One blocking connection that pipelines requests, sends any bytes, and judges every reply.
//!
//! Requests are encoded as `kring_client` encodes them. Replies are not decoded its way, because it
//! passes over trailing bytes and mends bad strings, and a test must see both.

use std::io::{self, ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::net::TcpStream;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, ResponseHeader};
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};
use kring_wire::encode_request;

use super::{PATIENCE, text};

const LENGTH_BYTES: usize = 4;

pub struct Connection {
    /// For shaping traffic in ways that the methods do not offer.
    pub stream: TcpStream,
    /// Sent with every request; `kring-tests` at first.
    pub client_id: String,
    last_correlation_id: i32,
}

/// A request whose reply has not been read.
pub struct Pending<R> {
    pub correlation_id: i32,
    version: i16,
    request: PhantomData<R>,
}

impl Connection {
    #[track_caller]
    pub fn open(address: &str) -> Self {
        Self::try_open(address).unwrap()
    }

    pub fn try_open(address: &str) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        let connection = Self { stream, client_id: "kring-tests".into(), last_correlation_id: 0 };
        connection.set_timeout(PATIENCE);
        Ok(connection)
    }

    /// Limits how long one read or write may take; [`PATIENCE`] at first.
    pub fn set_timeout(&self, limit: Duration) {
        self.stream.set_read_timeout(Some(limit)).unwrap();
        self.stream.set_write_timeout(Some(limit)).unwrap();
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let pending = self.send(version, request);
        self.receive(pending)
    }

    /// For a broker that may die. A malformed reply still panics.
    pub fn try_call<R: Request>(&mut self, version: i16, request: &R) -> io::Result<R::Response> {
        let pending = self.try_send(version, request)?;
        self.try_receive(pending)
    }

    /// Sends without waiting, to pipeline requests or to park one.
    #[track_caller]
    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> Pending<R> {
        self.try_send(version, request).unwrap()
    }

    pub fn try_send<R: Request>(&mut self, version: i16, request: &R) -> io::Result<Pending<R>> {
        let (bytes, pending) = self.encode(version, request);
        self.stream.write_all(&frame(&bytes))?;
        Ok(pending)
    }

    /// The header and the body of a request, without the length in front.
    pub fn encode<R: Request>(&mut self, version: i16, request: &R) -> (Vec<u8>, Pending<R>) {
        self.last_correlation_id += 1;
        let correlation_id = self.last_correlation_id;
        let framed = encode_request(correlation_id, version, &self.client_id, request).unwrap();
        (framed[LENGTH_BYTES..].to_vec(), Pending { correlation_id, version, request: PhantomData })
    }

    /// Reads the next reply, which must be the one to `pending`, with no byte to spare.
    #[track_caller]
    pub fn receive<R: Request>(&mut self, pending: Pending<R>) -> R::Response {
        let (key, version) = (R::KEY, pending.version);
        match self.try_receive(pending) {
            Ok(reply) => reply,
            Err(error) => panic!("no reply to API {key} in version {version}: {error}"),
        }
    }

    pub fn try_receive<R: Request>(&mut self, pending: Pending<R>) -> io::Result<R::Response> {
        let mut bytes = self.read_frame()?;
        let header_version = R::Response::header_version(pending.version);
        let header = ResponseHeader::decode(&mut bytes, header_version).unwrap();
        assert_eq!(header.correlation_id, pending.correlation_id, "a reply is out of order");
        let reply = R::Response::decode(&mut bytes, pending.version).unwrap();
        assert!(bytes.is_empty(), "{} bytes trail the reply to API {}", bytes.len(), R::KEY);
        Ok(reply)
    }

    /// Writes bytes as they are. See [`frame`].
    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).unwrap();
    }

    /// Closes this direction only, so replies can still be read.
    pub fn finish_sending(&self) {
        self.stream.shutdown(std::net::Shutdown::Write).unwrap();
    }

    /// The next reply, without the length in front.
    pub fn read_frame(&mut self) -> io::Result<Bytes> {
        let mut length = [0; LENGTH_BYTES];
        self.stream.read_exact(&mut length)?;
        let mut bytes = vec![0; usize::try_from(i32::from_be_bytes(length)).unwrap()];
        self.stream.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }

    /// Waits for the broker's next move: true if it closes, false if it sends or stays silent.
    pub fn gets_closed(&mut self) -> bool {
        match self.stream.peek(&mut [0]) {
            Ok(count) => count == 0,
            Err(error) => error.kind() == ErrorKind::ConnectionReset,
        }
    }

    /// Whether nothing arrives for this long. A slow machine can only make this more often true.
    pub fn is_silent_for(&mut self, duration: Duration) -> bool {
        let usual = self.stream.read_timeout().unwrap();
        self.stream.set_read_timeout(Some(duration)).unwrap();
        let outcome = self.stream.peek(&mut [0]);
        self.stream.set_read_timeout(usual).unwrap();
        outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// Asks this broker about the brokers and these topics, creating none.
    pub fn try_metadata(&mut self, topics: &[&str]) -> io::Result<MetadataResponse> {
        let named = |name| MetadataRequestTopic::default().with_name(Some(text(name).into()));
        let request = MetadataRequest::default()
            .with_topics(Some(topics.iter().copied().map(named).collect()))
            .with_allow_auto_topic_creation(false);
        self.try_call(12, &request)
    }
}

/// Puts the length in front.
pub fn frame(bytes: &[u8]) -> Vec<u8> {
    let mut framed = Vec::with_capacity(LENGTH_BYTES + bytes.len());
    framed.put_i32(bytes.len().try_into().unwrap());
    framed.put_slice(bytes);
    framed
}

/// Every version of a request that Kafka 4.4 has, less those that `docs/differences.md` lists.
pub fn versions<R: Request>() -> RangeInclusive<i16> {
    use kafka_protocol::messages::ApiKey::*;
    let one_behind = [
        AddRaftVoter,
        ApiVersions,
        DeleteGroups,
        DescribeLogDirs,
        ListOffsets,
        OffsetCommit,
        OffsetFetch,
        TxnOffsetCommit,
        WriteTxnMarkers,
    ];
    R::VERSIONS.min
        ..=R::VERSIONS.max - i16::from(one_behind.iter().any(|&key| key as i16 == R::KEY))
}
