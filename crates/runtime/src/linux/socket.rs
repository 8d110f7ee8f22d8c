//! A TCP socket, plain or with TLS, that is read and written with non-blocking calls.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell, RefMut};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use rustix::net::{self, RecvFlags};
use smallvec::SmallVec;
use socket2::{Domain, Type};

use super::batching::{Early, SMALL_BYTES, Stream};
use super::tls::{self, Tls};
use super::watch::Watch;
use super::{File, Pool, yield_if_needed};

/// One whole TLS record.
const LEAST_CIPHERTEXT_BYTES: usize = 17 << 10;

pub struct Socket {
    stream: Rc<Stream>,
    readable: Watch,
    /// The last read emptied the socket, so trying again before it is readable is a wasted call.
    drained: Cell<bool>,
    /// The stream's end may come with its last bytes, and then has no event of its own.
    is_ending: Cell<bool>,
    sent_bytes: Cell<u64>,
    farewell: Cell<Farewell>,
    tls: RefCell<Option<Box<Tls>>>,
}

/// A connection that belongs to no shard.
pub struct Detached {
    stream: TcpStream,
    early: Option<Early>,
    tls: Option<Box<Tls>>,
}

impl From<TcpStream> for Detached {
    fn from(stream: TcpStream) -> Self {
        Self { stream, early: None, tls: None }
    }
}

/// What dropping a socket does to its connection.
#[derive(Clone, Copy)]
enum Farewell {
    Finish,
    Reset,
    LeaveOpen,
}

impl Socket {
    pub fn adopt(connection: impl Into<Detached>) -> io::Result<Self> {
        let Detached { stream, early, tls } = connection.into();
        let socket = Self::new(stream.into(), Farewell::Finish)?;
        socket.stream.early.replace(early.map(|early| Early { is_all: false, ..early }));
        socket.tls.replace(tls);
        Ok(socket)
    }

    fn new(socket: socket2::Socket, farewell: Farewell) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        socket.set_tcp_nodelay(true)?;
        socket.set_keepalive(true)?;
        let stream = Stream::new(socket);
        Ok(Self {
            readable: Watch::for_reading(&stream),
            stream,
            drained: Cell::new(false),
            is_ending: Cell::new(false),
            sent_bytes: Cell::new(0),
            farewell: Cell::new(farewell),
            tls: RefCell::default(),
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
                while socket.stream.writable.next(socket.raw()).await == 0 {}
                socket.raw().take_error()?.map_or(Ok(socket), Err)
            }
            result => result.map(|()| socket),
        }
    }

    /// Waits until the kernel has all that was sent. Dropping the socket does not.
    pub async fn flush(&self) {
        self.stream.flushed().await;
    }

    /// Gives up the connection so that another shard can adopt it. Dropping this then leaves it open.
    pub async fn detach(&self) -> io::Result<Detached> {
        self.stream.wanted.set(0);
        self.stream.flushed().await;
        let stream = self.raw().try_clone()?.into();
        self.farewell.set(Farewell::LeaveOpen);
        Ok(Detached { stream, early: self.stream.early.take(), tls: self.tls.take() })
    }

    /// Shakes hands, with the computing on `pool`, and returns the peer's certificate. From then
    /// on all bytes are encrypted. If it fails or is dropped, the socket is of no more use.
    pub async fn secure(
        &self,
        session: impl Into<rustls::Connection>,
        pool: &Pool,
    ) -> io::Result<Option<Vec<u8>>> {
        let (mut tls, mut outcome) = (Box::new(Tls::new(session.into())), Ok(()));
        loop {
            // After a failure this sends the alert.
            while tls.has_output() {
                self.when_writable(|| tls.send(self.raw(), libc::MSG_NOSIGNAL)).await?;
            }
            outcome?;
            if !tls.is_handshaking() {
                return Ok(self.tls.borrow_mut().insert(tls).peer_certificate());
            }
            tls.ciphertext = self.receive_ciphertext(0).await?;
            (outcome, tls) = pool.run(move || (tls.shake_hands(), tls)).await;
        }
    }

    /// How long ago the kernel last got bytes for it, to within a tick of the kernel's clock.
    pub fn since_last_arrival(&self) -> Duration {
        // SAFETY: it has only integers.
        let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
        let (target, mut length) = ((&raw mut info).cast(), size_of_val(&info) as libc::socklen_t);
        let descriptor = self.raw().as_raw_fd();
        // SAFETY: the kernel writes at most `length` bytes. After a failure they are still zero.
        unsafe { libc::getsockopt(descriptor, libc::SOL_TCP, libc::TCP_INFO, target, &mut length) };
        Duration::from_millis(info.tcpi_last_data_recv.into())
    }

    pub(super) fn is_encrypted(&self) -> bool {
        self.tls.borrow().is_some()
    }

    fn tls(&self) -> RefMut<'_, Tls> {
        RefMut::map(self.tls.borrow_mut(), |tls| tls.as_deref_mut().expect("it is encrypted"))
    }

    pub(super) fn raw(&self) -> &socket2::Socket {
        &self.stream.raw
    }

    async fn until_readable(&self) {
        if self.drained.get() && !self.is_ending.get() {
            let events = self.readable.next(self.raw()).await;
            self.is_ending.set(events & (libc::POLLRDHUP | libc::POLLHUP) != 0);
            self.drained.set(false);
        }
    }

    /// Appends up to `limit` bytes to the buffer's spare capacity, which must not be empty.
    /// The end of the stream is an `UnexpectedEof` error.
    pub async fn receive(&self, buffer: &mut BytesMut, limit: usize) -> io::Result<usize> {
        let room = (buffer.capacity() - buffer.len()).min(limit);
        while self.is_encrypted() {
            let decrypted = self.tls().decrypt(buffer, room)?;
            if decrypted > 0 {
                return Ok(decrypted);
            }
            let ciphertext = self.receive_ciphertext(room).await?;
            self.tls().ciphertext = ciphertext;
            // A peer may send records without end that hold no bytes for the caller.
            yield_if_needed().await;
        }
        loop {
            if self.stream.early.borrow().is_none() {
                self.stream.wanted.set(if room <= SMALL_BYTES { room } else { 0 });
                self.until_readable().await;
                self.stream.wanted.set(0);
            }
            if let Some(received) = self.try_receive(buffer, room)? {
                return Ok(received);
            }
        }
    }

    async fn receive_ciphertext(&self, wanted: usize) -> io::Result<BytesMut> {
        let room = LEAST_CIPHERTEXT_BYTES + wanted.min(tls::CHUNK_BYTES);
        loop {
            self.until_readable().await;
            let mut buffer = BytesMut::with_capacity(room);
            if self.try_receive(&mut buffer, room)?.is_some() {
                return Ok(buffer);
            }
        }
    }

    fn try_receive(&self, buffer: &mut BytesMut, room: usize) -> io::Result<Option<usize>> {
        let outcome = match self.stream.early.take() {
            None => receive_into(self.raw(), buffer, room).map(|count| (count, count < room)),
            Some(Early { bytes, is_all }) => bytes.map(|mut bytes| {
                let count = bytes.len().min(room);
                buffer.extend_from_slice(&bytes[..count]);
                if count < bytes.len() {
                    bytes.advance(count);
                    self.stream.early.replace(Some(Early { bytes: Ok(bytes), is_all }));
                }
                (count, is_all)
            }),
        };
        match outcome {
            Ok((0, _)) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok((count, is_all)) => {
                self.drained.set(is_all);
                Ok(Some(count))
            }
            Err(error) if should_wait(&error) => {
                self.drained.set(true);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Spares the next read its first attempt, when nothing can have arrived yet.
    pub fn expect_silence(&self) {
        self.drained.set(true);
    }

    /// Of a new connection. It also resolves when the peer has gone.
    pub async fn until_first_bytes(&self) {
        self.expect_silence();
        self.until_readable().await;
    }

    /// It rises while a large send makes progress.
    pub fn sent_bytes(&self) -> u64 {
        self.sent_bytes.get()
    }

    /// Resolves when the peer has gone, unless it has sent something that is still unread.
    pub async fn hung_up(&self) {
        loop {
            self.until_readable().await;
            match self.raw().peek(&mut [MaybeUninit::uninit()]) {
                Err(error) if should_wait(&error) => self.drained.set(true),
                Ok(0) | Err(_) => return,
                // With TLS, a peer that leaves says so first.
                Ok(_) if self.is_encrypted() => return self.until_ending().await,
                Ok(_) => std::future::pending().await,
            }
        }
    }

    async fn until_ending(&self) {
        while !self.is_ending.get() {
            let events = self.readable.next(self.raw()).await;
            self.is_ending.set(events & (libc::POLLRDHUP | libc::POLLHUP) != 0);
        }
    }

    /// Sends all of `buffers`. With `more`, the kernel waits for the rest before a short packet.
    pub async fn send_all(&self, mut buffers: &mut [Bytes], more: bool) -> io::Result<()> {
        if buffers.is_empty() || (!more && !self.is_encrypted() && self.stream.send_later(buffers))
        {
            return Ok(());
        }
        let flags = libc::MSG_NOSIGNAL | if more { libc::MSG_MORE } else { 0 };
        while !buffers.is_empty() {
            let mut sent = if self.is_encrypted() {
                self.send_encrypted(buffers, flags).await?
            } else {
                self.when_writable(|| self.try_send(buffers, flags)).await?
            };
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

    fn try_send(&self, buffers: &[Bytes], flags: i32) -> io::Result<usize> {
        let slices = buffers.iter().take(File::MAX_BUFFERS).map(|it| IoSlice::new(it));
        self.raw().send_vectored_with_flags(&slices.collect::<SmallVec<[_; 64]>>(), flags)
    }

    async fn send_encrypted(&self, buffers: &[Bytes], flags: i32) -> io::Result<usize> {
        let taken = self.tls().encrypt(buffers)?;
        while self.tls().has_output() {
            self.when_writable(|| self.tls().send(self.raw(), flags)).await?;
        }
        yield_if_needed().await;
        Ok(taken)
    }

    pub(super) async fn when_writable(
        &self,
        mut attempt: impl FnMut() -> io::Result<usize>,
    ) -> io::Result<usize> {
        if self.stream.has_unsent() {
            self.stream.flushed().await;
        }
        loop {
            match attempt() {
                Err(error) if should_wait(&error) => {
                    _ = self.stream.writable.next(self.raw()).await
                }
                result => {
                    return result.inspect(|&sent| self.sent_bytes.update(|all| all + sent as u64));
                }
            }
        }
    }
}

/// Appends up to `room` bytes, for which the buffer has capacity.
pub(super) fn receive_into(
    socket: &socket2::Socket,
    buffer: &mut BytesMut,
    room: usize,
) -> io::Result<usize> {
    let (_, received) =
        net::recv(socket, &mut buffer.spare_capacity_mut()[..room], RecvFlags::empty())?;
    // SAFETY: the kernel has initialised that many bytes of the spare capacity.
    unsafe { buffer.set_len(buffer.len() + received) };
    Ok(received)
}

pub(super) fn should_wait(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.stream.wanted.set(0);
        self.stream.hurry();
        // A registered poll keeps the socket open past `close`, and the peer must not wait for it.
        match self.farewell.get() {
            Farewell::Finish => {
                self.tls.take().into_iter().for_each(|mut tls| tls.close(self.raw()));
                _ = self.raw().shutdown(Shutdown::Both);
            }
            Farewell::Reset => _ = net::connect_unspec(self.raw()),
            Farewell::LeaveOpen => {}
        }
    }
}
