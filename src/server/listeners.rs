//! Binds each port once, and hands accepted connections to the shard that has the fewest.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use kring_config::Config;
use kring_rules::metadata::Endpoint;
use kring_runtime::{Acceptors, ListenOptions, control, look_up};
use tracing::{info, warn};

use super::ServeError;
use super::connection::{Arrival, Standing};
use super::connection_limits::{Audience, ConnectionLimits};
use crate::api::Caller;
use crate::shard::{Mailboxes, Timers};

/// Without descriptors `accept` fails at once, and would spin.
pub const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
const REFUSAL_WARNING_MS: u64 = 10_000;

pub struct Listener {
    socket: control::Listener,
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
) -> Result<(control::Listener, SocketAddr), ServeError> {
    let options = ListenOptions {
        backlog: config.socket_listen_backlog_size,
        send_buffer_bytes: config.socket_send_buffer_bytes,
        receive_buffer_bytes: config.socket_receive_buffer_bytes,
    };
    let listen = |address| {
        let socket = control::Listener::bind(address, options)?;
        socket.address().map(|address| (socket, address))
    };
    let bound = if host.is_empty() {
        listen((Ipv6Addr::UNSPECIFIED, port).into())
            .or_else(|_| listen((Ipv4Addr::UNSPECIFIED, port).into()))
    } else {
        // Like the JVM, prefer IPv4 for a name that has both.
        let addresses =
            look_up(host, port).map(|all| all.into_iter().min_by_key(SocketAddr::is_ipv6));
        addresses.and_then(|address| listen(address.ok_or(io::ErrorKind::AddrNotAvailable)?))
    };
    bound.map_err(|cause| ServeError::Listen { purpose, address: format!("{host}:{port}"), cause })
}

impl Listener {
    pub fn start(
        self,
        config: &Config,
        threads: usize,
        mailboxes: Mailboxes,
        limits: ConnectionLimits,
    ) -> io::Result<Acceptors> {
        let Self { socket, advertised: Endpoint { listener: name, host, port } } = self;
        info!(listener = name, address = %socket.address()?, advertised = %format_args!("{host}:{port}"), "listening");
        let audience = match name == config.inter_broker_listener_name {
            true if config.listeners.len() > 1 => Audience::Brokers,
            true => Audience::Both,
            false => Audience::Clients,
        };
        let quiet_until_ms = AtomicU64::new(0);
        Acceptors::start(socket, threads, move |accepted| {
            let Ok((stream, peer)) =
                accepted.inspect_err(|error| warn!(listener = name, "cannot accept: {error}"))
            else {
                return ACCEPT_BACKOFF;
            };
            let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
            match limits.take(peer.ip(), audience) {
                Ok(permit) => {
                    let (shard, caller) = (permit.shard(), Caller::new(name.as_str().into(), peer));
                    let (standing, unread) = (Standing::New, Default::default());
                    let arrival = Arrival { stream, standing, caller, permit, unread };
                    mailboxes.post(shard, |shard| arrival.serve_on(shard));
                }
                Err(full) if Timers::now_ms() >= quiet_until_ms.load(Ordering::Relaxed) => {
                    quiet_until_ms
                        .store(Timers::deadline_in(REFUSAL_WARNING_MS), Ordering::Relaxed);
                    warn!(listener = name, %peer, "refusing connections: {full}");
                }
                Err(_) => {}
            }
            if audience == Audience::Brokers { Duration::ZERO } else { limits.pace() }
        })
    }
}
