//! A TCP socket that is read and written with non-blocking calls, and awaited through the executor.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use smallvec::SmallVec;
use socket2::{Domain, Type};

use super::File;
use super::watch::Watch;

pub struct Socket {
    stream: socket2::Socket,
    readable: Watch,
    writable: Watch,
    /// The last read emptied the socket, so trying again before it is readable is a wasted call.
    drained: Cell<bool>,
    /// The stream's end may come with its last bytes, and then has no event of its own.
    is_ending: Cell<bool>,
    farewell: Cell<Farewell>,
}

/// What dropping a socket does to its connection.
#[derive(Clone, Copy)]
enum Farewell {
    Finish,
    Reset,
    LeaveOpen,
}

impl Socket {
    pub fn adopt(stream: TcpStream) -> io::Result<Self> {
        Self::new(stream.into(), Farewell::Finish)
    }

    fn new(socket: socket2::Socket, farewell: Farewell) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        socket.set_tcp_nodelay(true)?;
        socket.set_keepalive(true)?;
        Ok(Self {
            stream: socket,
            readable: Watch::new(libc::POLLIN | libc::POLLRDHUP),
            writable: Watch::new(libc::POLLOUT),
            drained: Cell::new(false),
            is_ending: Cell::new(false),
            farewell: Cell::new(farewell),
        })
    }

    /// What is undelivered when this is dropped never arrives. Otherwise the kernel would send an
    /// abandoned request for minutes, and it could arrive long after the one that took its place.
    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        let domain = Domain::for_address(address);
        let socket = Self::new(socket2::Socket::new(domain, Type::STREAM, None)?, Farewell::Reset)?;
        // The same holds if the process is killed.
        socket.raw().set_linger(Some(Duration::ZERO))?;
        match socket.raw().connect(&address.into()) {
            Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => {
                while socket.next_events(&socket.writable).await == 0 {}
                socket.raw().take_error()?.map_or(Ok(socket), Err)
            }
            result => result.map(|()| socket),
        }
    }

    /// Gives up the connection so that another shard can adopt it. Dropping this then leaves it open.
    pub fn detach(&self) -> io::Result<TcpStream> {
        let stream = self.raw().try_clone()?.into();
        self.farewell.set(Farewell::LeaveOpen);
        Ok(stream)
    }

    pub(super) fn raw(&self) -> &socket2::Socket {
        &self.stream
    }

    async fn next_events(&self, watch: &Watch) -> i16 {
        poll_fn(|context| watch.poll(self.stream.as_fd(), context)).await
    }

    async fn until_readable(&self) {
        if self.drained.get() && !self.is_ending.get() {
            let events = self.next_events(&self.readable).await;
            self.is_ending.set(events & (libc::POLLRDHUP | libc::POLLHUP) != 0);
            self.drained.set(false);
        }
    }

    /// Appends up to `limit` bytes to the buffer's spare capacity, which must not be empty.
    /// The end of the stream is an `UnexpectedEof` error.
    pub async fn receive(&self, buffer: &mut BytesMut, limit: usize) -> io::Result<usize> {
        loop {
            self.until_readable().await;
            let spare = buffer.spare_capacity_mut();
            let room = spare.len().min(limit);
            match self.raw().recv(&mut spare[..room]) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(received) => {
                    self.drained.set(received < room);
                    // SAFETY: the kernel has initialised that many bytes of the spare capacity.
                    unsafe { buffer.set_len(buffer.len() + received) };
                    return Ok(received);
                }
                Err(error) if should_wait(&error) => self.drained.set(true),
                Err(error) => return Err(error),
            }
        }
    }

    /// Spares the next read its first attempt, when nothing can have arrived yet.
    pub fn expect_silence(&self) {
        self.drained.set(true);
    }

    /// Resolves when the peer has gone, unless it has sent something that is still unread.
    pub async fn hung_up(&self) {
        loop {
            self.until_readable().await;
            match self.raw().peek(&mut [MaybeUninit::uninit()]) {
                Err(error) if should_wait(&error) => self.drained.set(true),
                Ok(0) | Err(_) => return,
                Ok(_) => std::future::pending().await,
            }
        }
    }

    /// Sends all of `buffers`. With `more`, the kernel waits for the rest before a short packet.
    pub async fn send_all(&self, mut buffers: &mut [Bytes], more: bool) -> io::Result<()> {
        let flags = libc::MSG_NOSIGNAL | if more { libc::MSG_MORE } else { 0 };
        while !buffers.is_empty() {
            let mut sent = self
                .when_writable(|| {
                    let slices = buffers.iter().take(File::MAX_BUFFERS);
                    let slices: SmallVec<[_; 8]> = slices.map(|it| IoSlice::new(it)).collect();
                    self.raw().send_vectored_with_flags(&slices, flags)
                })
                .await?;
            while let Some(first) = buffers.first_mut() {
                if sent < first.len() {
                    first.advance(sent);
                    break;
                }
                sent -= first.len();
                buffers = &mut buffers[1..];
            }
        }
        Ok(())
    }

    pub(super) async fn when_writable(
        &self,
        mut attempt: impl FnMut() -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match attempt() {
                Err(error) if should_wait(&error) => _ = self.next_events(&self.writable).await,
                result => return result,
            }
        }
    }
}

fn should_wait(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

impl Drop for Socket {
    fn drop(&mut self) {
        // A registered poll keeps the socket open past `close`, and the peer must not wait for it.
        match self.farewell.get() {
            Farewell::Finish => _ = self.raw().shutdown(Shutdown::Both),
            Farewell::Reset => _ = rustix::net::connect_unspec(self.raw()),
            Farewell::LeaveOpen => {}
        }
    }
}
