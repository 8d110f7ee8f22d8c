//! A shard's sockets. They have no TLS, whose handshakes the seed could not decide.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::control::{Listener, TaskSet, sleep};
use super::network::{self, Endpoint, EndpointId};
use super::{Pool, counts, yield_if_needed};
use crate::{FileRange, Piece, SendPath};

pub struct Detached(pub(super) Endpoint);

/// One task stands for all the threads.
pub struct Acceptors {
    _task: TaskSet<()>,
}

impl Acceptors {
    pub fn start(
        listener: Listener,
        _threads: usize,
        admit: impl Fn(io::Result<(Detached, SocketAddr)>) -> Duration + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let mut _task = TaskSet::new();
        _task.spawn(async move {
            loop {
                let accepted = listener.accept().await;
                sleep(admit(accepted.map(|(stream, peer)| (Detached(stream.0), peer)))).await;
            }
        });
        Ok(Self { _task })
    }
}

/// Simulated sends need none.
#[derive(Clone)]
pub struct Pipes;

impl Pipes {
    pub fn new(_most: usize) -> Self {
        Self
    }

    pub fn close_unused(&self) {}
}

pub struct Socket {
    id: EndpointId,
    /// Absent once it is detached.
    owned: Cell<Option<Endpoint>>,
    sent_bytes: Cell<u64>,
}

impl Socket {
    pub fn adopt(connection: Detached) -> io::Result<Self> {
        Ok(Self {
            id: connection.0.id(),
            owned: Cell::new(Some(connection.0)),
            sent_bytes: Cell::new(0),
        })
    }

    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        counts::add(|counts| &mut counts.connections);
        Self::adopt(Detached(network::connect(address).await?))
    }

    pub async fn detach(&self) -> io::Result<Detached> {
        Ok(Detached(self.owned.take().ok_or(io::ErrorKind::NotConnected)?))
    }

    pub async fn secure(
        &self,
        _session: impl Into<rustls::Connection>,
        _pool: &Pool,
    ) -> io::Result<Option<Vec<u8>>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub async fn receive(&self, buffer: &mut BytesMut, limit: usize) -> io::Result<usize> {
        let room = (buffer.capacity() - buffer.len()).min(limit);
        assert!(room > 0, "a read has room for a byte");
        counts::add(|counts| &mut counts.socket_calls);
        let mut take = |bytes: &[u8]| buffer.extend_from_slice(bytes);
        match poll_fn(|context| self.id.poll_receive(context, room, &mut take)).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            received => Ok(received),
        }
    }

    /// The real one saves a system call.
    pub fn expect_silence(&self) {}

    pub fn since_last_arrival(&self) -> std::time::Duration {
        std::time::Duration::ZERO
    }

    /// The real one may still hold bytes that were sent.
    pub async fn flush(&self) {}

    pub async fn until_first_bytes(&self) {
        _ = poll_fn(|context| self.id.poll_receive(context, 0, |_| {})).await;
    }

    pub fn sent_bytes(&self) -> u64 {
        self.sent_bytes.get()
    }

    pub async fn hung_up(&self) {
        poll_fn(|context| self.id.poll_hung_up(context)).await;
    }

    pub async fn send_all(&self, buffers: &mut [Bytes], _more: bool) -> io::Result<()> {
        let mut bytes = Bytes::from(buffers.concat());
        while !bytes.is_empty() {
            let room = self.room().await?;
            counts::add(|counts| &mut counts.socket_calls);
            self.sent_bytes.update(|all| all + room.min(bytes.len()) as u64);
            self.id.send(bytes.split_to(room.min(bytes.len())), None);
        }
        Ok(())
    }

    /// As with `sendfile`, the peer gets what the file holds when the bytes arrive.
    async fn send_range(&self, mut range: FileRange) -> io::Result<()> {
        while range.length > 0 {
            let length = self.room().await?.min(range.length);
            let bytes = range.file.read_exact_at(range.position, length).await?;
            self.room().await?;
            counts::add(|counts| &mut counts.socket_calls);
            self.sent_bytes.update(|all| all + length as u64);
            self.id.send(bytes, Some(range.clone()));
            (range.position, range.length) =
                (range.position + length as u64, range.length - length);
        }
        Ok(())
    }

    async fn room(&self) -> io::Result<usize> {
        poll_fn(|context| self.id.poll_room(context)).await
    }
}

pub struct Sender {
    sent_bytes: [Cell<u64>; SendPath::ALL.len()],
}

impl Sender {
    pub fn new(_forced: Option<SendPath>, _pipes: Pipes, _all_chunks_bytes: usize) -> Self {
        Self { sent_bytes: Default::default() }
    }

    pub fn sent_bytes(&self, path: SendPath) -> u64 {
        self.sent_bytes[path as usize].get()
    }

    pub fn count(&self, path: SendPath, bytes: usize) {
        self.sent_bytes[path as usize].update(|sent| sent + bytes as u64);
    }

    pub async fn send(&self, socket: &Socket, pieces: &mut Vec<Piece>) -> io::Result<()> {
        let mut buffers = Vec::new();
        for piece in pieces.drain(..) {
            match piece {
                Piece::Framing(bytes) => buffers.push(bytes),
                Piece::Memory(bytes) => {
                    self.count(SendPath::Memory, bytes.len());
                    buffers.push(bytes);
                }
                Piece::File(range) => {
                    self.count(SendPath::Splice, range.length);
                    socket.send_all(&mut std::mem::take(&mut buffers), true).await?;
                    socket.send_range(range).await?;
                    yield_if_needed().await;
                }
            }
        }
        socket.send_all(&mut buffers, false).await
    }
}
