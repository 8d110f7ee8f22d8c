//! One pipelined connection to a broker, on io_uring.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use kring_client::sasl::Login;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::transport::Transport;
use super::{check, sasl, text};
use crate::input::clients::Network;

const READ_BYTES: usize = 16 << 10;
/// Small requests that wait together share a write of up to this size. A send costs the kernel more
/// than all else that the generator does for one.
const SHARED_WRITE_BYTES: usize = 16 << 10;
/// The first reply lists versions. Anything larger comes from another kind of server.
const MAX_FIRST_REPLY_BYTES: usize = 64 << 10;

/// The newest version of each request whose fields are filled in here.
fn newest(api: ApiKey) -> i16 {
    match api {
        ApiKey::Fetch => 16,
        ApiKey::Produce | ApiKey::Metadata => 12,
        ApiKey::JoinGroup | ApiKey::OffsetCommit => 9,
        ApiKey::CreateTopics | ApiKey::ListOffsets | ApiKey::OffsetFetch => 7,
        ApiKey::DeleteTopics | ApiKey::EndTxn | ApiKey::SyncGroup => 5,
        ApiKey::DescribeConfigs
        | ApiKey::Heartbeat
        | ApiKey::InitProducerId
        | ApiKey::OffsetForLeaderEpoch => 4,
        ApiKey::AddPartitionsToTxn | ApiKey::ApiVersions | ApiKey::FindCoordinator => 3,
        ApiKey::DeleteGroups
        | ApiKey::ElectLeaders
        | ApiKey::LeaveGroup
        | ApiKey::SaslAuthenticate
        | ApiKey::ShareAcknowledge
        | ApiKey::ShareFetch => 2,
        ApiKey::ConsumerGroupHeartbeat
        | ApiKey::IncrementalAlterConfigs
        | ApiKey::SaslHandshake
        | ApiKey::ShareGroupHeartbeat => 1,
        _ => 0,
    }
}

/// The broker lacks a request, so trying again is pointless.
#[derive(Debug)]
pub struct Unsupported(ApiKey);

impl std::fmt::Display for Unsupported {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "the broker serves no version of {:?} that this tool speaks", self.0)
    }
}

impl std::error::Error for Unsupported {}

/// Closes when dropped. Callers bound how many requests they have in flight.
pub struct Connection {
    socket: Rc<Socket>,
    outbox: mpsc::UnboundedSender<Outgoing>,
}

struct Outgoing {
    frame: Vec<u8>,
    /// Is told when the socket has taken it.
    written: Option<oneshot::Sender<()>>,
    reply: Option<oneshot::Sender<Bytes>>,
}

pub(super) struct Socket {
    transport: Transport,
    client_id: StrBytes,
    versions: OnceCell<Vec<ApiVersion>>,
    next_correlation: Cell<i32>,
    /// In the order in which their requests were written.
    waiting: RefCell<VecDeque<oneshot::Sender<Bytes>>>,
    /// Why it was closed.
    closed: RefCell<Option<String>>,
}

/// A login, and when to do it again.
type Renewal = Option<(Arc<Login>, Instant)>;

impl Connection {
    pub async fn open(address: &str, network: &Network) -> Result<Self> {
        let patience = network.connect_timeout;
        let opened = timeout(patience, Self::greet(address, network)).await;
        let opened = opened.unwrap_or_else(|_| Err(anyhow!("no answer within {patience:?}")));
        opened.with_context(|| format!("cannot reach a broker at {address}"))
    }

    async fn greet(address: &str, network: &Network) -> Result<Self> {
        let socket = Rc::new(Socket {
            transport: Transport::open(address, network).await?,
            client_id: text(&network.client_id),
            versions: OnceCell::new(),
            next_correlation: Cell::new(0),
            waiting: RefCell::default(),
            closed: RefCell::default(),
        });
        let (outbox, outgoing) = mpsc::unbounded_channel();
        let connection = Self { socket: socket.clone(), outbox };
        tokio_uring::spawn(socket.clone().read_replies());
        let reply = socket.exchange_version(&ApiVersionsRequest::default(), 0).await;
        let guess = match network.security.tls {
            Some(_) => {
                "it does not speak Kafka's protocol over TLS, or it wants a client certificate"
            }
            None => "it does not speak Kafka's protocol in plain text",
        };
        let reply = reply.map_err(|error| socket.transport.explain(error, guess))?;
        check(reply.error_code)?;
        socket.versions.get_or_init(|| reply.api_keys);
        let renewal = socket.log_in(network.security.login.clone()).await?;
        tokio_uring::spawn(socket.write_requests(outgoing, renewal));
        Ok(connection)
    }

    pub fn is_open(&self) -> bool {
        self.socket.closed.borrow().is_none()
    }

    pub fn version<R: Request>(&self) -> Result<i16> {
        self.socket.version::<R>(i16::MAX)
    }

    /// Queues the request at once, so requests leave in the order of these calls. A reply that
    /// takes longer than `patience` closes the connection.
    pub fn call<R: Request>(
        &self,
        request: &R,
        patience: Duration,
    ) -> impl Future<Output = Result<R::Response>> + use<R> {
        self.call_up_to(i16::MAX, request, patience)
    }

    /// Sends a request that gets no reply, and resolves when the socket has taken it.
    pub fn tell<R: Request>(
        &self,
        request: &R,
        patience: Duration,
    ) -> impl Future<Output = Result<()>> + use<R> {
        let (written, receiver) = oneshot::channel();
        let queued = self
            .version::<R>()
            .and_then(|version| self.queue(request, version, Some(written), None));
        let socket = self.socket.clone();
        async move {
            queued?;
            socket.wait(receiver, patience).await
        }
    }

    /// Like `call`, in no version after `newest`.
    pub fn call_up_to<R: Request>(
        &self,
        newest: i16,
        request: &R,
        patience: Duration,
    ) -> impl Future<Output = Result<R::Response>> + use<R> {
        let queued = self.socket.version::<R>(newest).and_then(|version| {
            let (sender, receiver) = oneshot::channel();
            Ok((version, self.queue(request, version, None, Some(sender))?, receiver))
        });
        let socket = self.socket.clone();
        async move {
            let (version, correlation, receiver) = queued?;
            let reply = decode::<R>(socket.wait(receiver, patience).await?, version, correlation);
            reply.inspect_err(|error| socket.close(error))
        }
    }

    fn queue<R: Request>(
        &self,
        request: &R,
        version: i16,
        written: Option<oneshot::Sender<()>>,
        reply: Option<oneshot::Sender<Bytes>>,
    ) -> Result<i32> {
        let (correlation, frame) = self.socket.encode(request, version)?;
        self.outbox.send(Outgoing { frame, written, reply }).map_err(|_| self.socket.failure())?;
        Ok(correlation)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.socket.close("the connection was given up");
    }
}

fn decode<R: Request>(mut frame: Bytes, version: i16, correlation: i32) -> Result<R::Response> {
    let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version))?;
    ensure!(header.correlation_id == correlation, "a reply came out of order");
    R::Response::decode(&mut frame, version)
}

impl Socket {
    fn version<R: Request>(&self, at_most: i16) -> Result<i16> {
        let api = ApiKey::try_from(R::KEY).map_err(|()| anyhow!("unknown request {}", R::KEY))?;
        let mut all = self.versions.get().into_iter().flatten();
        let served = all.find(|served| served.api_key == R::KEY).ok_or(Unsupported(api))?;
        let version = served.max_version.min(newest(api)).min(at_most);
        ensure!(version >= served.min_version.max(R::VERSIONS.min), Unsupported(api));
        Ok(version)
    }

    /// Gives the correlation id and the frame.
    fn encode<R: Request>(&self, request: &R, version: i16) -> Result<(i32, Vec<u8>)> {
        ensure!(self.closed.borrow().is_none(), self.failure());
        let correlation =
            self.next_correlation.replace(self.next_correlation.get().wrapping_add(1));
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(correlation)
            .with_client_id(Some(self.client_id.clone()));
        let length =
            header.compute_size(R::header_version(version))? + request.compute_size(version)?;
        let mut frame = Vec::with_capacity(4 + length);
        frame.put_i32(length.try_into()?);
        header.encode(&mut frame, R::header_version(version))?;
        request.encode(&mut frame, version)?;
        Ok((correlation, frame))
    }

    /// Writes past the queue, so it is only for a time in which nothing else is written.
    pub(super) async fn exchange<R: Request>(&self, request: &R) -> Result<R::Response> {
        self.exchange_version(request, self.version::<R>(i16::MAX)?).await
    }

    async fn exchange_version<R: Request>(&self, request: &R, version: i16) -> Result<R::Response> {
        let ((correlation, frame), (sender, reply)) =
            (self.encode(request, version)?, oneshot::channel());
        self.waiting.borrow_mut().push_back(sender);
        if let Err(error) = self.transport.write_all(frame).await {
            self.close(error);
        }
        decode::<R>(reply.await.map_err(|_| self.failure())?, version, correlation)
    }

    async fn log_in(&self, login: Option<Arc<Login>>) -> Result<Renewal> {
        let Some(login) = login else { return Ok(None) };
        Ok(sasl::log_in(self, &login).await?.map(|due| (login, due)))
    }

    async fn wait<T>(&self, receiver: oneshot::Receiver<T>, patience: Duration) -> Result<T> {
        let outcome = timeout(patience, receiver).await;
        let outcome = outcome.inspect_err(|_| self.close(format!("no reply within {patience:?}")));
        outcome.ok().and_then(Result::ok).ok_or_else(|| self.failure())
    }

    fn failure(&self) -> anyhow::Error {
        anyhow!(self.closed.borrow().clone().unwrap_or_default())
    }

    fn close(&self, reason: impl ToString) {
        self.closed.borrow_mut().get_or_insert_with(|| reason.to_string());
        self.waiting.borrow_mut().clear();
        self.transport.shut_down();
    }

    /// As in Java, a login is renewed just before a request.
    async fn write_requests(
        self: Rc<Self>,
        mut outgoing: mpsc::UnboundedReceiver<Outgoing>,
        mut renewal: Renewal,
    ) {
        let mut left_over = None;
        loop {
            let first = if left_over.is_some() { left_over.take() } else { outgoing.recv().await };
            let Some(Outgoing { frame: mut bytes, written, reply }) = first else { return };
            if let Some((login, _)) = renewal.take_if(|(_, due)| *due <= Instant::now()) {
                match self.log_in(Some(login)).await {
                    Ok(next) => renewal = next,
                    Err(error) => self.close(format!("{error:#}")),
                }
            }
            if self.closed.borrow().is_some() {
                return;
            }
            let mut senders = Vec::from_iter(written);
            self.waiting.borrow_mut().extend(reply);
            while let Ok(next) = outgoing.try_recv() {
                if bytes.len() + next.frame.len() > SHARED_WRITE_BYTES {
                    left_over = Some(next);
                    break;
                }
                bytes.extend_from_slice(&next.frame);
                senders.extend(next.written);
                self.waiting.borrow_mut().extend(next.reply);
            }
            if let Err(error) = self.transport.write_all(bytes).await {
                return self.close(error);
            }
            for written in senders {
                written.send(()).ok();
            }
        }
    }

    async fn read_replies(self: Rc<Self>) {
        let Err(error) = self.read_until_error().await;
        self.close(error);
    }

    async fn read_until_error(&self) -> Result<std::convert::Infallible> {
        let (mut buffer, mut limit) = (BytesMut::new(), MAX_FIRST_REPLY_BYTES);
        loop {
            buffer = self.fill(buffer, 4).await?;
            let length = buffer.get_u32() as usize;
            ensure!((4..=limit).contains(&length), "a reply claims {length} bytes");
            buffer = self.fill(buffer, length).await?;
            let waiter = self.waiting.borrow_mut().pop_front().context("a reply came unasked")?;
            // The caller may have stopped waiting.
            waiter.send(buffer.split_to(length).freeze()).ok();
            limit = i32::MAX as usize;
        }
    }

    async fn fill(&self, mut buffer: BytesMut, wanted: usize) -> Result<BytesMut> {
        if buffer.capacity() < wanted.max(READ_BYTES / 16) {
            let mut larger = BytesMut::with_capacity(wanted + READ_BYTES);
            larger.extend_from_slice(&buffer);
            buffer = larger;
        }
        while buffer.len() < wanted {
            let missing = wanted - buffer.len();
            buffer = self.transport.read(buffer, missing).await?;
        }
        Ok(buffer)
    }
}

/// Makes this thread's runtime.
pub fn runtime() -> Result<tokio_uring::Runtime> {
    // Without this flag, which Linux has since 5.19, every reply interrupts the thread.
    let mut cooperative = tokio_uring::builder();
    cooperative.uring_builder(tokio_uring::uring_builder().setup_coop_taskrun());
    let runtime = tokio_uring::Runtime::new(&cooperative);
    runtime.or_else(|_| tokio_uring::Runtime::new(&tokio_uring::builder())).map_err(|error| {
        let cause = match error.kind() {
            io::ErrorKind::PermissionDenied => {
                "the sysctl kernel.io_uring_disabled or a container's seccomp profile blocks it"
            }
            io::ErrorKind::OutOfMemory => "the limit on locked memory (ulimit -l) is too low",
            io::ErrorKind::Unsupported => "the kernel lacks it, or a seccomp profile hides it",
            _ => "check the limit on open files (ulimit -n)",
        };
        anyhow!("io_uring is not available: {error}; {cause}")
    })
}
