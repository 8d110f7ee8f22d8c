//! A TLS session over a non-blocking socket.

use std::io::{self, BufRead, IoSlice, Write};

use bytes::{Buf, Bytes, BytesMut};
use smallvec::SmallVec;

/// The most that is encrypted at a time, and so held for a peer that does not read.
pub const CHUNK_BYTES: usize = 256 << 10;

pub struct Tls {
    session: rustls::Connection,
    /// Received and not yet given to the session.
    pub ciphertext: BytesMut,
}

impl Tls {
    pub fn new(mut session: rustls::Connection) -> Self {
        session.set_buffer_limit(Some(CHUNK_BYTES));
        Self { session, ciphertext: BytesMut::new() }
    }

    pub fn is_handshaking(&self) -> bool {
        self.session.is_handshaking()
    }

    pub fn peer_certificate(&self) -> Option<Vec<u8>> {
        Some(self.session.peer_certificates()?.first()?.to_vec())
    }

    /// May sign and verify, which takes up to milliseconds.
    pub fn shake_hands(&mut self) -> io::Result<()> {
        while self.is_handshaking() && !self.ciphertext.is_empty() {
            self.digest()?;
        }
        Ok(())
    }

    fn digest(&mut self) -> io::Result<()> {
        let taken = self.session.read_tls(&mut &self.ciphertext[..])?;
        if taken == 0 {
            // The peer has said its last word.
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.ciphertext.advance(taken);
        if self.ciphertext.is_empty() {
            // An idle connection keeps no buffer.
            self.ciphertext = BytesMut::new();
        }
        let state = self.session.process_new_packets();
        state.map(drop).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }

    /// Appends up to `room` bytes. With none, more ciphertext is needed.
    pub fn decrypt(&mut self, buffer: &mut BytesMut, room: usize) -> io::Result<usize> {
        let mut filled = 0;
        while filled < room {
            let mut reader = self.session.reader();
            match reader.fill_buf() {
                Ok([]) if filled == 0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok([]) => break,
                Ok(plaintext) => {
                    let length = plaintext.len().min(room - filled);
                    buffer.extend_from_slice(&plaintext[..length]);
                    reader.consume(length);
                    filled += length;
                }
                Err(_) if self.ciphertext.is_empty() => break,
                Err(_) => self.digest()?,
            }
        }
        Ok(filled)
    }

    /// Returns how many bytes it took, which is at most [`CHUNK_BYTES`].
    pub fn encrypt(&mut self, buffers: &[Bytes]) -> io::Result<usize> {
        let slices = buffers.iter().take(super::File::MAX_BUFFERS).map(|it| IoSlice::new(it));
        self.session.writer().write_vectored(&slices.collect::<SmallVec<[_; 8]>>())
    }

    pub fn has_output(&self) -> bool {
        self.session.wants_write()
    }

    pub fn send(&mut self, socket: &socket2::Socket, flags: i32) -> io::Result<usize> {
        self.session.write_tls(&mut Wire { socket, flags })
    }

    /// Tells the peer that nothing was cut off, if the socket has room.
    pub fn close(&mut self, socket: &socket2::Socket) {
        self.session.send_close_notify();
        _ = self.send(socket, libc::MSG_NOSIGNAL);
    }
}

struct Wire<'a> {
    socket: &'a socket2::Socket,
    flags: i32,
}

impl Write for Wire<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.send_with_flags(bytes, self.flags)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.socket.send_vectored_with_flags(slices, self.flags)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
