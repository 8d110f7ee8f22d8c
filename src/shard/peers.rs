//! A shard's connections to other brokers.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::protocol::Request;
use kring_client::{Connection, Stream};
use kring_runtime::hash::HashMap;
use kring_runtime::{DescriptorSlot, Socket, look_up};
use kring_wire::ids::{BrokerEpoch, BrokerId};
use tokio::sync::Semaphore;

use super::{Shard, Timers};
use crate::link;

/// For each API. Further calls wait for their turn.
const CONNECTIONS_PER_BROKER: usize = 64;
/// A connection that was idle for longer may have been closed by the peer.
const REUSABLE_MS: u64 = 30_000;

pub(super) struct PeerStream {
    pub socket: Socket,
    _slot: DescriptorSlot,
}

impl PeerStream {
    async fn receive_exactly(&self, length: usize) -> io::Result<Bytes> {
        let mut buffer = BytesMut::with_capacity(length);
        while buffer.len() < length {
            let missing = length - buffer.len();
            self.socket.receive(&mut buffer, missing).await?;
        }
        Ok(buffer.freeze())
    }
}

impl Stream for PeerStream {
    async fn send(&mut self, frame: Bytes) -> io::Result<()> {
        self.socket.send_all(&mut [frame], false).await?;
        self.socket.expect_silence();
        Ok(())
    }

    async fn receive(&mut self, limit: usize) -> io::Result<Bytes> {
        let length = self.receive_exactly(size_of::<u32>()).await?.get_u32() as usize;
        if length > limit {
            return Err(io::Error::other(format!("a reply of {length} bytes is above {limit}")));
        }
        self.receive_exactly(length).await
    }
}

struct Idle {
    connection: Connection<PeerStream>,
    broker_epoch: BrokerEpoch,
    since_ms: u64,
}

struct Peer {
    turns: Semaphore,
    idle: RefCell<Vec<Idle>>,
}

/// By broker and API key, so that verifications that wait for markers never hold those up.
#[derive(Default)]
pub(super) struct Peers(RefCell<HashMap<(BrokerId, i16), Rc<Peer>>>);

impl Default for Peer {
    fn default() -> Self {
        Self { turns: Semaphore::new(CONNECTIONS_PER_BROKER), idle: RefCell::default() }
    }
}

impl Peer {
    fn take_idle(&self, broker_epoch: BrokerEpoch) -> Option<Connection<PeerStream>> {
        let (mut idle, now_ms) = (self.idle.borrow_mut(), Timers::now_ms());
        idle.retain(|it| it.broker_epoch == broker_epoch && now_ms < it.since_ms + REUSABLE_MS);
        idle.pop().map(|it| it.connection)
    }
}

impl Shard {
    /// Gives the descriptors of idle connections back. It never ends.
    pub(super) async fn close_idle_connections(self: Rc<Self>) {
        loop {
            self.timers.sleep(REUSABLE_MS).await;
            let is_recent = |idle: &Idle| Timers::now_ms() < idle.since_ms + REUSABLE_MS;
            self.peers
                .0
                .borrow()
                .values()
                .for_each(|peer| peer.idle.borrow_mut().retain(is_recent));
        }
    }

    /// Connects to a broker's inter-broker listener.
    pub(super) async fn connect(
        &self,
        broker: BrokerId,
        slot: DescriptorSlot,
    ) -> io::Result<Connection<PeerStream>> {
        let view = self.view();
        let listener = &view.config.inter_broker_listener_name;
        let endpoint = view.image.brokers.get(&broker).and_then(|peer| peer.endpoint(listener));
        let endpoint = endpoint.ok_or_else(|| {
            io::Error::other(format!("it is not registered with listener {listener}"))
        })?;
        let (host, port) = (endpoint.host.clone(), endpoint.port);
        let mut failure = io::Error::other(format!("{} has no address", endpoint.host));
        for address in self.services.workers.run(move || look_up(&host, port)).await? {
            match Socket::connect(address).await {
                Ok(socket) => {
                    let security = &view.config.current_security().inter_broker;
                    if let Some(session) = security.tls_session(&endpoint.host)? {
                        socket.secure(session, &self.services.handshakes).await?;
                    }
                    let client_id = format!("kring-broker-{}", self.broker());
                    let stream = PeerStream { socket, _slot: slot };
                    let mut connection = Connection::new(stream, client_id);
                    connection.log_in(security.login.as_ref()).await.map_err(io::Error::other)?;
                    let token = self.control().token(view.own_epoch.unwrap_or(BrokerEpoch::NONE));
                    link::authenticate(connection.stream(), token)
                        .await
                        .map_err(io::Error::other)?;
                    return Ok(connection);
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Makes one call to another broker, on a kept connection if one is idle.
    pub async fn call_broker<R: Request>(
        &self,
        broker: BrokerId,
        version: i16,
        request: &R,
        timeout_ms: u64,
    ) -> io::Result<R::Response> {
        let peer = Rc::clone(self.peers.0.borrow_mut().entry((broker, R::KEY)).or_default());
        let exchange = async {
            let _turn = peer.turns.acquire().await;
            let broker_epoch =
                self.image().brokers.get(&broker).map_or(BrokerEpoch::NONE, |it| it.epoch);
            let mut connection = match peer.take_idle(broker_epoch) {
                Some(connection) => connection,
                None => self.connect(broker, self.services.calls.take().await).await?,
            };
            let response = connection.call(version, request).await.map_err(io::Error::other)?;
            let since_ms = Timers::now_ms();
            if !self.services.calls.is_short() {
                peer.idle.borrow_mut().push(Idle { connection, broker_epoch, since_ms });
            }
            Ok(response)
        };
        let timed = self.timers.before(Timers::deadline_in(timeout_ms), exchange).await;
        timed.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into()))
    }
}
