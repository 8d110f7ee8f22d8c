//! A socket on io_uring, with or without TLS.

use std::cell::{Cell, RefCell};
use std::io::{self, BufRead, Write};
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Error, Result, ensure};
use bytes::BytesMut;
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig, ClientConnection};
use tokio::net::TcpSocket;
use tokio_uring::buf::BoundedBuf;
use tokio_uring::net::TcpStream;

use crate::input::clients::Network;

const CLOSED: &str = "the broker closed the connection";
/// A connection's buffer of encrypted bytes grows with its replies, within these sizes.
const LEAST_SEALED_BYTES: usize = 4 << 10;
const MOST_SEALED_BYTES: usize = 256 << 10;

/// One read and one write may be under way at a time.
pub struct Transport {
    stream: TcpStream,
    tls: Option<Tls>,
}

struct Tls {
    session: RefCell<ClientConnection>,
    /// Lent to the ring during a read.
    sealed: Cell<Vec<u8>>,
}

impl Transport {
    pub async fn open(address: &str, network: &Network) -> Result<Self> {
        let tls = network.security.tls.as_ref().map(|config| Tls::new(config, address));
        let transport = Self { tls: tls.transpose()?, stream: connect(address, network).await? };
        if let Some(tls) = &transport.tls {
            let shaken = tls.shake_hands(&transport.stream).await;
            shaken.map_err(|error| transport.explain(error, "is this a listener with SSL?"))?;
        }
        Ok(transport)
    }

    /// Gives the fault of TLS behind `error` if there is one, and otherwise adds the `guess`.
    pub fn explain(&self, error: Error, guess: &'static str) -> Error {
        // A session that has failed repeats its error.
        let fault = |tls: &Tls| tls.session.borrow_mut().process_new_packets().err();
        let Some(fault) = self.tls.as_ref().and_then(fault) else { return error.context(guess) };
        let advice = match &fault {
            rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            ) => {
                "its certificate needs this host among its subject alternative names, unless \
                 ssl.endpoint.identification.algorithm is empty"
            }
            rustls::Error::InvalidCertificate(_) => {
                "it needs a valid certificate from an issuer in the trust store"
            }
            rustls::Error::AlertReceived(_) => {
                "it refuses the client's key store, protocols or cipher suites"
            }
            _ => guess,
        };
        Error::new(fault).context(advice)
    }

    /// Adds what arrives to `buffer`, which has room for the `missing` bytes. It may add none.
    pub async fn read(&self, mut buffer: BytesMut, missing: usize) -> Result<BytesMut> {
        if let Some(tls) = &self.tls {
            tls.receive(&self.stream, missing, &mut buffer).await?;
            return Ok(buffer);
        }
        let filled = buffer.len();
        let (read, slice) = self.stream.read(buffer.slice(filled..)).await;
        ensure!(read? > 0, CLOSED);
        Ok(slice.into_inner())
    }

    pub async fn write_all(&self, mut bytes: Vec<u8>) -> io::Result<()> {
        if let Some(tls) = &self.tls {
            bytes = tls.seal(bytes)?;
        }
        self.stream.write_all(bytes).await.0
    }

    /// Ends the read and the write in the ring.
    pub fn shut_down(&self) {
        // It fails only if the peer has already gone.
        self.stream.shutdown(Shutdown::Both).ok();
    }
}

impl Tls {
    fn new(config: &Arc<ClientConfig>, address: &str) -> Result<Self> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
            .context("TLS needs a host name or an IP address")?;
        let mut session = ClientConnection::new(config.clone(), name)?;
        // Each write is encrypted whole, and leaves before the next.
        session.set_buffer_limit(None);
        Ok(Self { session: session.into(), sealed: Cell::default() })
    }

    async fn shake_hands(&self, stream: &TcpStream) -> Result<()> {
        let mut early = BytesMut::new();
        loop {
            stream.write_all(self.seal(Vec::new())?).await.0?;
            if !self.session.borrow().is_handshaking() {
                return Ok(());
            }
            self.receive(stream, 0, &mut early).await?;
            ensure!(early.is_empty(), "a reply came unasked");
        }
    }

    /// Encrypts `bytes` into their own buffer, after whatever the session has to say itself.
    fn seal(&self, mut bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        let mut session = self.session.borrow_mut();
        session.writer().write_all(&bytes)?;
        bytes.clear();
        while session.wants_write() {
            session.write_tls(&mut bytes)?;
        }
        Ok(bytes)
    }

    async fn receive(
        &self,
        stream: &TcpStream,
        missing: usize,
        plain: &mut BytesMut,
    ) -> Result<()> {
        let mut sealed = self.sealed.take();
        sealed.clear();
        let limit = (missing + missing / 256 + LEAST_SEALED_BYTES).min(MOST_SEALED_BYTES);
        sealed.reserve_exact(limit);
        let (read, slice) = stream.read(sealed.slice(..limit)).await;
        let sealed = slice.into_inner();
        ensure!(read? > 0, CLOSED);

        let (mut session, mut unread) = (self.session.borrow_mut(), &sealed[..]);
        // After the peer's farewell the session takes nothing more.
        while !unread.is_empty() && session.read_tls(&mut unread)? > 0 {
            session.process_new_packets()?;
            let mut reader = session.reader();
            while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
                plain.extend_from_slice(chunk);
                let length = chunk.len();
                reader.consume(length);
            }
        }
        self.sealed.set(sealed);
        Ok(())
    }
}

async fn connect(address: &str, network: &Network) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("the name has no address"));
    for resolved in tokio::net::lookup_host(address).await? {
        outcome = connect_to(resolved, network).await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// Connects through tokio, because buffer sizes must be set before the handshake.
async fn connect_to(address: SocketAddr, network: &Network) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    network.send_buffer_bytes.map(|bytes| socket.set_send_buffer_size(bytes)).transpose()?;
    network.receive_buffer_bytes.map(|bytes| socket.set_recv_buffer_size(bytes)).transpose()?;
    let stream = socket.connect(address).await?.into_std()?;
    stream.set_nodelay(true)?;
    // io_uring waits for a blocking socket, and may answer EAGAIN for any other.
    stream.set_nonblocking(false)?;
    Ok(TcpStream::from_std(stream))
}
