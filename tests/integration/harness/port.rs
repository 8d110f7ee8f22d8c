//! Loopback ports that stay reserved while their server is down.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixDatagram};

use socket2::{Domain, Socket, Type};

/// Above the defaults of Kafka, ZooKeeper and kring.
const LOWEST: u16 = 10_000;

/// A port outside the ephemeral range that no other test, in any process, gets until it is dropped.
pub struct Port {
    number: u16,
    /// An abstract socket named after the port: a lock that the kernel frees, with no file behind.
    _lock: UnixDatagram,
}

impl Port {
    pub fn reserve() -> Self {
        let range = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap();
        let ends: Vec<u16> = range.split_whitespace().map(|end| end.parse().unwrap()).collect();
        std::iter::repeat_with(|| fastrand::u16(LOWEST..))
            .take(100_000)
            .filter(|number| !(ends[0]..=ends[1]).contains(number))
            .find_map(Self::take)
            .expect("a free port outside net.ipv4.ip_local_port_range")
    }

    fn take(number: u16) -> Option<Self> {
        let name =
            unix::SocketAddr::from_abstract_name(format!("kring-test-port-{number}")).ok()?;
        let port = Self { number, _lock: UnixDatagram::bind_addr(&name).ok()? };
        // The probe never listens, so a copy of it in a child being forked blocks nobody.
        let probe = Socket::new(Domain::IPV4, Type::STREAM, None).ok()?;
        probe.set_reuse_address(true).ok()?;
        probe.bind(&port.socket_address().into()).ok()?;
        Some(port)
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        self.socket_address().to_string()
    }

    fn socket_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }
}
