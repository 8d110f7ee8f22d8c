//! Binds each port once, and hands accepted connections to the shard that has the fewest.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::time::{Duration, Instant};

use kring_config::Config;
use kring_rules::metadata::Endpoint;
use socket2::{Domain, Socket, Type};
use tracing::{info, warn};

use super::ServeError;
use super::connection::{Arrival, Standing};
use super::connection_limits::ConnectionLimits;
use crate::api::Caller;
use crate::shard::Mailboxes;

/// Without descriptors `accept` fails at once, and would spin.
pub const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
const REFUSAL_WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub struct Listener {
    socket: TcpListener,
    pub advertised: Endpoint,
}

pub fn bind_all(config: &Config) -> Result<Vec<Listener>, ServeError> {
    let pairs = config.listeners.iter().zip(&config.advertised_listeners);
    pairs
        .map(|(listener, advertised)| {
            let purpose = format!("listener {}", listener.name);
            let (socket, bound) = bind(config, &listener.host, listener.port, purpose)?;
            let port = if advertised.port == 0 { bound.port() } else { advertised.port };
            let advertised =
                Endpoint { listener: listener.name.clone(), host: advertised.host.clone(), port };
            Ok(Listener { socket, advertised })
        })
        .collect()
}

/// An empty host means every interface, with IPv6 where the host has it.
pub fn bind(
    config: &Config,
    host: &str,
    port: u16,
    purpose: String,
) -> Result<(TcpListener, SocketAddr), ServeError> {
    let listen = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        if address.ip() == Ipv6Addr::UNSPECIFIED {
            socket.set_only_v6(false)?;
        }
        config
            .socket_send_buffer_bytes
            .map(|bytes| socket.set_send_buffer_size(bytes))
            .transpose()?;
        config
            .socket_receive_buffer_bytes
            .map(|bytes| socket.set_recv_buffer_size(bytes))
            .transpose()?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(config.socket_listen_backlog_size)?;
        let socket = TcpListener::from(socket);
        socket.local_addr().map(|address| (socket, address))
    };
    let bound = if host.is_empty() {
        listen((Ipv6Addr::UNSPECIFIED, port).into())
            .or_else(|_| listen((Ipv4Addr::UNSPECIFIED, port).into()))
    } else {
        // Like the JVM, prefer IPv4 for a name that has both.
        let addresses =
            (host, port).to_socket_addrs().map(|all| all.min_by_key(SocketAddr::is_ipv6));
        addresses.and_then(|address| listen(address.ok_or(io::ErrorKind::AddrNotAvailable)?))
    };
    bound.map_err(|cause| ServeError::Listen { purpose, address: format!("{host}:{port}"), cause })
}

impl Listener {
    pub fn start(
        self,
        config: &Config,
        mailboxes: Mailboxes,
        limits: ConnectionLimits,
    ) -> io::Result<impl Future<Output = ()> + use<>> {
        let Self { socket, advertised: Endpoint { listener: name, host, port } } = self;
        info!(listener = name, address = %socket.local_addr()?, advertised = %format_args!("{host}:{port}"), "listening");
        let socket = tokio::net::TcpListener::from_std(socket)?;
        let is_for_brokers =
            config.listeners.len() > 1 && name == config.inter_broker_listener_name;
        Ok(async move {
            let mut quiet_until = Instant::now();
            loop {
                let accepted =
                    socket.accept().await.and_then(|(stream, peer)| Ok((stream.into_std()?, peer)));
                let Ok((stream, peer)) =
                    accepted.inspect_err(|error| warn!(listener = name, "cannot accept: {error}"))
                else {
                    tokio::time::sleep(ACCEPT_BACKOFF).await;
                    continue;
                };
                if !is_for_brokers {
                    limits.pace().await;
                }
                let permit = limits.take(peer.ip().to_canonical(), is_for_brokers);
                if let Err(full) = &permit
                    && Instant::now() >= quiet_until
                {
                    quiet_until = Instant::now() + REFUSAL_WARNING_INTERVAL;
                    warn!(listener = name, %peer, "refusing connections: {full}");
                }
                if let Ok(permit) = permit {
                    let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
                    let (shard, caller) = (permit.shard, Caller::new(name.as_str().into(), peer));
                    let (stream, standing) = (stream.into(), Standing::New);
                    let arrival =
                        Arrival { stream, standing, caller, permit, unread: Default::default() };
                    mailboxes.post(shard, |shard| arrival.serve_on(shard));
                }
            }
        })
    }
}
