//! Hosts, ports and listeners, as settings spell them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use super::field::{Field, reads_as};
use super::rule::{Kind, Rule, items};

const MAX_HOST_BYTES: usize = 255;
const MAX_LISTENER_NAME_BYTES: usize = 255;

pub const LISTENERS: Rule = Rule::Shaped {
    kind: Kind::List,
    allowed: "a list of NAME://HOST:PORT, with an IPv6 address in brackets",
    accepts: reads_as::<Vec<Listener>>,
};

pub const ADDRESS_OR_EMPTY: Rule = Rule::Shaped {
    kind: Kind::String,
    allowed: "HOST:PORT or empty",
    accepts: |text| text.is_empty() || reads_as::<Address>(text),
};

pub const ZOOKEEPER_SERVERS: Rule = Rule::Shaped {
    kind: Kind::String,
    allowed: "a list of HOST:PORT, which one /CHROOT may follow",
    accepts: |text| text.is_empty() || zookeeper_connect(text).is_some(),
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// Without brackets. Empty means every interface.
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    /// Without brackets. Empty means every interface.
    pub host: String,
    /// 0 stands for the port that the kernel picks when the listener is bound.
    pub port: u16,
}

impl Field for Address {
    fn read(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let valid = match host.split_once('%') {
            Some((address, zone)) => address.parse::<Ipv6Addr>().is_ok() && is_name(zone),
            None => host.parse::<Ipv6Addr>().is_ok() || is_name(host),
        };
        let port = port.parse().ok()?;
        (valid && host.len() <= MAX_HOST_BYTES).then(|| Self { host: host.to_owned(), port })
    }
}

impl Field for Listener {
    fn read(text: &str) -> Option<Self> {
        let (name, address) = text.split_once("://")?;
        let Address { host, port } = Address::read(address)?;
        let valid = is_name(name) && (1..=MAX_LISTENER_NAME_BYTES).contains(&name.len());
        valid.then(|| Self { name: name.to_ascii_uppercase(), host, port })
    }
}

impl Listener {
    pub(super) fn is_on_every_interface(&self) -> bool {
        self.host.is_empty() || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { host, port } if host.contains(':') => write!(formatter, "[{host}]:{port}"),
            Self { host, port } => write!(formatter, "{host}:{port}"),
        }
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = Address { host: self.host.clone(), port: self.port };
        write!(formatter, "{}://{address}", self.name)
    }
}

fn is_name(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

pub fn host_name() -> String {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    if is_name(&name) && !name.is_empty() { name } else { "localhost".to_owned() }
}

/// Splits a connect string into its servers and its chroot.
pub fn zookeeper_servers(text: &str) -> Option<(Vec<Address>, &str)> {
    let (servers, chroot) = text.split_at(text.find('/').unwrap_or(text.len()));
    let servers = items(servers).map(|server| {
        let address = Address::read(server).or_else(|| Address::read(&format!("{server}:2181")))?;
        (!address.host.is_empty() && address.port != 0).then_some(address)
    });
    Some((servers.collect::<Option<_>>()?, chroot))
}

/// Respells a connect string without blanks, and with a port for every server.
pub fn zookeeper_connect(text: &str) -> Option<String> {
    let (servers, chroot) = zookeeper_servers(text)?;
    let servers: Vec<_> = servers.iter().map(Address::to_string).collect();
    let chroot = chroot.strip_suffix('/').unwrap_or(chroot);
    // A comma here is the common slip of repeating the chroot after every server.
    let is_node = |node: &str| {
        !matches!(node, "" | "." | "..")
            && !node.contains(|character: char| character == ',' || character.is_whitespace())
    };
    let valid = !servers.is_empty() && chroot.split('/').skip(1).all(is_node);
    valid.then(|| servers.join(",") + chroot)
}
