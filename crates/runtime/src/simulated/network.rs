//! TCP between hosts. A connection delivers in order or not at all, so a link that drops packets
//! holds them until it heals, as retransmission does.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Buf, Bytes};

use super::control::sleep;
use super::host::{Host, Process};
use super::{clock, one_in, trace};
use crate::FileRange;

/// What may be sent and not yet read, in each direction.
const WINDOW_BYTES: usize = 64 << 10;
const RETRANSMISSION: Duration = Duration::from_millis(200);

/// One direction between two hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Link {
    #[default]
    Up,
    /// Each packet takes up to this long.
    Slow(Duration),
    Silent,
    /// New connections are refused, as by a firewall, and those that exist go on.
    Refusing,
    /// Large packets are dropped, as on a path with too small an MTU, and heartbeats pass.
    Narrow,
}

enum Packet {
    /// With the range of a file that the bytes are still shared with.
    Data(Bytes, Option<FileRange>),
    Finish,
    Reset,
}

/// The two ends of a connection have ids that differ in the lowest bit. The caller's is even.
#[derive(Clone, Copy, Debug)]
pub(super) struct EndpointId(usize);

/// Dropping it closes its end of the connection.
#[derive(Debug)]
pub(super) struct Endpoint(EndpointId);

struct EndpointState {
    process: Process,
    /// The first is on its way, with a timer for its arrival.
    unsent: VecDeque<Packet>,
    is_sending: bool,
    unread: VecDeque<Bytes>,
    /// Sent by this end, and not yet read by the other.
    window_bytes: usize,
    waiting: Vec<Waker>,
    has_peer_finished: bool,
    is_reset: bool,
    is_closed: bool,
}

struct Port {
    process: Process,
    backlog: VecDeque<EndpointId>,
    waiting: Option<Waker>,
}

#[derive(Default)]
struct Network {
    links: BTreeMap<(Host, Host), Link>,
    ports: BTreeMap<(Host, u16), Port>,
    endpoints: Vec<EndpointState>,
}

thread_local! {
    static NETWORK: RefCell<Network> = RefCell::default();
}

pub fn set_link(from: Host, to: Host, link: Link) {
    NETWORK.with_borrow_mut(|network| network.links.insert((from, to), link));
}

fn link(from: Host, to: Host) -> Link {
    let set = NETWORK.with_borrow(|network| network.links.get(&(from, to)).copied());
    if from.has_power() && to.has_power() { set.unwrap_or_default() } else { Link::Silent }
}

pub fn is_reachable(from: Host, to: Host) -> bool {
    link(from, to) != Link::Silent
}

fn latency(from: Host, to: Host) -> Duration {
    match link(from, to) {
        Link::Slow(longest) => longest.mul_f64(fastrand::f64()),
        _ => clock::random_delay(if one_in(100) { 0..10_000 } else { 30..400 }),
    }
}

fn endpoints(is_wanted: impl Fn(Process) -> bool) -> Vec<EndpointId> {
    NETWORK.with_borrow(|network| {
        let all = network.endpoints.iter().enumerate();
        all.filter(|it| is_wanted(it.1.process)).map(|it| EndpointId(it.0)).collect()
    })
}

pub fn connections_opened(host: Host) -> usize {
    endpoints(|process| process.host() == host).iter().filter(|end| end.0.is_multiple_of(2)).count()
}

/// Both ends of each of the host's connections learn at once that it is broken.
pub fn reset_connections(host: Host) {
    for end in endpoints(|process| process.host() == host) {
        [end, end.peer()].into_iter().for_each(|end| end.arrive(Packet::Reset));
    }
}

pub(super) fn close_sockets(process: Process) {
    NETWORK.with_borrow_mut(|network| network.ports.retain(|_, port| port.process != process));
    endpoints(|owner| owner == process).into_iter().for_each(EndpointId::close);
}

/// A peer finds out only when it sends, and the host is back to answer with a reset.
pub(super) fn forget_connections(host: Host) {
    for end in endpoints(|process| process.host() == host) {
        end.with(|end| end.unsent.clear());
    }
}

pub(super) async fn connect(address: SocketAddr) -> io::Result<Endpoint> {
    let caller = Process::current();
    let (from, to) = (caller.host(), Host::at(address.ip()).ok_or(ErrorKind::HostUnreachable)?);
    sleep(latency(from, to) + latency(to, from)).await;
    while !(is_reachable(from, to) && is_reachable(to, from)) {
        sleep(Duration::from_secs(1)).await;
    }
    let is_refused = link(from, to) == Link::Refusing;
    NETWORK.with_borrow_mut(|network| {
        let port = network.ports.get_mut(&(to, address.port())).filter(|_| !is_refused);
        let (port, id) = (port.ok_or(ErrorKind::ConnectionRefused)?, network.endpoints.len());
        network.endpoints.extend([caller, port.process].map(EndpointState::new));
        port.backlog.push_back(EndpointId(id + 1));
        port.waiting.take().into_iter().for_each(Waker::wake);
        Ok(Endpoint(EndpointId(id)))
    })
}

pub(super) struct Listener(Host, u16);

impl Listener {
    pub fn bind(number: u16) -> io::Result<Self> {
        let (process, host) = (Process::current(), Host::current());
        NETWORK.with_borrow_mut(|network| {
            if network.ports.contains_key(&(host, number)) {
                return Err(ErrorKind::AddrInUse.into());
            }
            let port = Port { process, backlog: VecDeque::new(), waiting: None };
            network.ports.insert((host, number), port);
            Ok(Self(host, number))
        })
    }

    pub fn address(&self) -> SocketAddr {
        SocketAddr::new(self.0.address(), self.1)
    }

    pub fn poll_accept(&self, context: &Context<'_>) -> Poll<(Endpoint, SocketAddr)> {
        let accepted = NETWORK.with_borrow_mut(|network| {
            let port = network.ports.get_mut(&(self.0, self.1))?;
            port.waiting = Some(context.waker().clone());
            port.backlog.pop_front()
        });
        accepted.map_or(Poll::Pending, |id| {
            let peer = SocketAddr::new(id.peer().host().address(), (id.0 / 2) as u16);
            Poll::Ready((Endpoint(id), peer))
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let port = NETWORK.with_borrow_mut(|network| network.ports.remove(&(self.0, self.1)));
        port.into_iter().flat_map(|port| port.backlog).for_each(EndpointId::close);
    }
}

impl Endpoint {
    pub fn id(&self) -> EndpointId {
        self.0
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl EndpointState {
    fn new(process: Process) -> Self {
        Self {
            process,
            unsent: VecDeque::new(),
            is_sending: false,
            unread: VecDeque::new(),
            window_bytes: 0,
            waiting: Vec::new(),
            has_peer_finished: false,
            is_reset: false,
            is_closed: false,
        }
    }

    fn wait<T>(&mut self, context: &Context<'_>) -> Poll<T> {
        if !self.waiting.iter().any(|waker| waker.will_wake(context.waker())) {
            self.waiting.push(context.waker().clone());
        }
        Poll::Pending
    }

    fn wake(&mut self) {
        self.waiting.drain(..).for_each(Waker::wake);
    }
}

/// What a process calls.
impl EndpointId {
    /// Passes up to `limit` bytes to `take`, and returns their count. None come after the end.
    pub fn poll_receive(
        self,
        context: &Context<'_>,
        limit: usize,
        mut take: impl FnMut(&[u8]),
    ) -> Poll<io::Result<usize>> {
        let mut count = 0;
        let outcome = self.with(|end| {
            while let Some(bytes) = end.unread.front_mut().filter(|_| count < limit) {
                let length = bytes.len().min(limit - count);
                take(&bytes[..length]);
                bytes.advance(length);
                end.unread.pop_front_if(|bytes| bytes.is_empty());
                count += length;
            }
            match count {
                0 if end.is_reset => Poll::Ready(Err(ErrorKind::ConnectionReset.into())),
                0 if !end.has_peer_finished => end.wait(context),
                count => Poll::Ready(Ok(count)),
            }
        });
        self.peer().with(|peer| {
            if count > 0 && peer.window_bytes >= WINDOW_BYTES {
                peer.wake();
            }
            peer.window_bytes -= count;
        });
        outcome
    }

    /// Ready when the peer has gone, and has left nothing to read.
    pub fn poll_hung_up(self, context: &Context<'_>) -> Poll<()> {
        self.with(|end| match end.unread.is_empty() && (end.has_peer_finished || end.is_reset) {
            true => Poll::Ready(()),
            false => end.wait(context),
        })
    }

    /// How many bytes may be sent now.
    pub fn poll_room(self, context: &Context<'_>) -> Poll<io::Result<usize>> {
        self.with(|end| match WINDOW_BYTES - end.window_bytes {
            _ if end.is_reset || end.is_closed => Poll::Ready(Err(ErrorKind::BrokenPipe.into())),
            0 => end.wait(context),
            room => Poll::Ready(Ok(room)),
        })
    }

    pub fn send(self, mut bytes: Bytes, source: Option<FileRange>) {
        trace::digest(&bytes);
        self.with(|end| end.window_bytes += bytes.len());
        if source.is_none() && bytes.len() > 1 && one_in(20) {
            self.queue(Packet::Data(bytes.split_to(fastrand::usize(1..bytes.len())), None));
        }
        self.queue(Packet::Data(bytes, source));
    }

    /// A caller's end is reset, as its real one has no linger time. An accepted one sends the rest.
    fn close(self) {
        if self.with(|end| std::mem::replace(&mut end.is_closed, true)) {
            return;
        }
        if self.0.is_multiple_of(2) {
            self.with(|end| end.unsent.truncate(usize::from(one_in(2))));
            return self.queue(Packet::Reset);
        }
        self.queue(Packet::Finish);
    }
}

/// What the kernels do.
impl EndpointId {
    fn with<T>(self, job: impl FnOnce(&mut EndpointState) -> T) -> T {
        NETWORK.with_borrow_mut(|network| job(&mut network.endpoints[self.0]))
    }

    fn peer(self) -> Self {
        Self(self.0 ^ 1)
    }

    fn host(self) -> Host {
        self.with(|end| end.process).host()
    }

    fn queue(self, packet: Packet) {
        self.with(|end| end.unsent.push_back(packet));
        if !self.with(|end| std::mem::replace(&mut end.is_sending, true)) {
            clock::after(latency(self.host(), self.peer().host()), move || self.transmit());
        }
    }

    fn transmit(self) {
        let (from, to) = (self.host(), self.peer().host());
        let link = link(from, to);
        let passes = |packet: &mut Packet| match (link, packet) {
            (Link::Narrow, Packet::Data(bytes, _)) => bytes.len() < 150,
            (link, _) => link != Link::Silent,
        };
        let mut pause = RETRANSMISSION;
        while let Some(packet) = self.with(|end| end.unsent.pop_front_if(passes)) {
            self.peer().arrive(packet);
            if one_in(4) {
                pause = latency(from, to);
                break;
            }
        }
        // An end that was reset by its own process sends nothing twice.
        self.with(|end| {
            let gives_up = pause == RETRANSMISSION && end.is_closed && self.0.is_multiple_of(2);
            end.unsent.retain(|_| !gives_up);
            end.is_sending = !end.unsent.is_empty();
        });
        if self.with(|end| end.is_sending) {
            clock::after(pause, move || self.transmit());
        }
    }

    fn arrive(self, packet: Packet) {
        let is_gone = self.with(|end| end.is_closed || end.is_reset);
        match packet {
            Packet::Data(..) if is_gone => return self.queue(Packet::Reset),
            Packet::Data(bytes, source) => {
                let bytes = source.map_or(bytes.clone(), |it| it.file.overlay(it.position, &bytes));
                self.with(|end| end.unread.push_back(bytes));
            }
            Packet::Finish => self.with(|end| end.has_peer_finished = true),
            Packet::Reset => self.with(|end| {
                end.is_reset = true;
                end.unsent.clear();
            }),
        }
        self.with(EndpointState::wake);
    }
}
