//! The bytes that processes send and receive over TCP. `/proc` has their sockets, but only the
//! kernel's socket diagnostics, which `ss` uses too, have each socket's counters.

use std::collections::BTreeMap;
use std::io;

use foldhash::HashMap;
use procfs::process::{FDTarget, Process};
use rustix::buffer::spare_capacity;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

// From linux/netlink.h, linux/inet_diag.h and linux/tcp.h.
const HEADER_BYTES: usize = 16;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const DUMP_REQUEST: u16 = 0x301;
const TCP: u8 = 6;
const ESTABLISHED: u32 = 1 << 1;
const REQUEST_BYTES: usize = HEADER_BYTES + 56;
const INODE: usize = HEADER_BYTES + 68;
const ATTRIBUTES: usize = HEADER_BYTES + 72;
const INFO: u16 = 2;
const BYTES_ACKED: usize = 120;
const BYTES_RECEIVED: usize = 128;

/// By inode: the process, if it is one of those asked about, and the bytes so far.
#[derive(Default)]
pub struct Sockets(HashMap<u64, (Option<u32>, u64)>);

impl Sockets {
    /// The bytes of each process since the last call, without those of sockets that have closed.
    pub fn take_traffic(&mut self, processes: &[u32]) -> io::Result<BTreeMap<u32, u64>> {
        let counters = [dump(AddressFamily::INET)?, dump(AddressFamily::INET6).unwrap_or_default()];
        let counters = counters.concat();
        // A broker may have many thousands of files open.
        let has_new = counters.iter().any(|(inode, _)| !self.0.contains_key(inode));
        let owners: HashMap<u64, u32> = (processes.iter().filter(|_| has_new))
            .flat_map(|&process| sockets_of(process).map(move |inode| (inode, process)))
            .collect();
        let before = std::mem::take(&mut self.0);
        let mut traffic: BTreeMap<u32, u64> = processes.iter().map(|&id| (id, 0)).collect();
        for (inode, bytes) in counters {
            let (owner, counted) = before.get(&inode).copied().unwrap_or_default();
            let owner = owners.get(&inode).copied().or(owner);
            if let Some(sum) = owner.and_then(|owner| traffic.get_mut(&owner)) {
                *sum += bytes.saturating_sub(counted);
            }
            self.0.insert(inode, (owner, bytes));
        }
        Ok(traffic)
    }
}

fn sockets_of(process: u32) -> impl Iterator<Item = u64> {
    let files = Process::new(process as i32).and_then(|process| process.fd());
    files.into_iter().flatten().flatten().filter_map(|file| match file.target {
        FDTarget::Socket(inode) => Some(inode),
        _ => None,
    })
}

/// The inode of each open connection, with its bytes in both directions.
fn dump(family: AddressFamily) -> io::Result<Vec<(u64, u64)>> {
    let (kind, protocol) = (SocketType::DGRAM, Some(netlink::SOCK_DIAG));
    let socket = net::socket_with(AddressFamily::NETLINK, kind, SocketFlags::CLOEXEC, protocol)?;
    let mut request = (REQUEST_BYTES as u32).to_ne_bytes().to_vec();
    request.extend([SOCK_DIAG_BY_FAMILY, DUMP_REQUEST].map(u16::to_ne_bytes).concat());
    request.resize(HEADER_BYTES, 0);
    request.extend([family.as_raw() as u8, TCP, 1 << (INFO - 1), 0]);
    request.extend(ESTABLISHED.to_ne_bytes());
    request.resize(REQUEST_BYTES, 0);
    net::send(&socket, &request, SendFlags::empty())?;

    let (mut counters, mut reply) = (Vec::new(), Vec::with_capacity(32 << 10));
    loop {
        reply.clear();
        net::recv(&socket, spare_capacity(&mut reply), RecvFlags::empty())?;
        for message in items(&reply, |rest| Some(u32::from_ne_bytes(field(rest, 0)?) as usize)) {
            if field(message, 4).map(u16::from_ne_bytes) != Some(SOCK_DIAG_BY_FAMILY) {
                return Ok(counters);
            }
            counters.extend(counter_in(message));
        }
    }
}

fn counter_in(message: &[u8]) -> Option<(u64, u64)> {
    let length = |rest: &[u8]| Some(u16::from_ne_bytes(field(rest, 0)?).into());
    let mut attributes = items(message.get(ATTRIBUTES..)?, length);
    let info = &attributes.find(|it| field(it, 2).map(u16::from_ne_bytes) == Some(INFO))?[4..];
    let bytes = |at| field(info, at).map(u64::from_ne_bytes);
    let inode = u32::from_ne_bytes(field(message, INODE)?);
    Some((inode.into(), bytes(BYTES_ACKED)? + bytes(BYTES_RECEIVED)?))
}

/// Each begins with its length, and is padded to four bytes.
fn items(mut rest: &[u8], length: fn(&[u8]) -> Option<usize>) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let item = rest.get(..length(rest)?).filter(|item| !item.is_empty())?;
        rest = rest.get(item.len().next_multiple_of(4)..).unwrap_or_default();
        Some(item)
    })
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_connection_counts_at_both_of_its_ends() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        let (mut sockets, me) = (Sockets::default(), std::process::id());
        sockets.take_traffic(&[me]).unwrap();
        client.write_all(&[0; 1000]).unwrap();
        server.read_exact(&mut [0; 1000]).unwrap();
        server.write_all(&[0]).unwrap();
        client.read_exact(&mut [0]).unwrap();
        // The last byte may not be acknowledged yet.
        assert!((2001..=2002).contains(&sockets.take_traffic(&[me]).unwrap()[&me]));
    }
}
