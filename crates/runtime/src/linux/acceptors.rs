//! Threads that accept a listener's connections. The kernel wakes one of them for each.
//!
//! A shard's ring is not used, since it would keep the port open for a while after `kill -9`.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, thread};

use rustix::net::{Shutdown, shutdown};

use super::Detached;
use super::control::Listener;

/// Dropping it closes the port.
pub struct Acceptors(Arc<Shared>);

struct Shared {
    socket: TcpListener,
    is_closed: AtomicBool,
}

impl Acceptors {
    /// `admit` returns how long its thread is to rest before the next connection.
    pub fn start(
        listener: Listener,
        threads: usize,
        admit: impl Fn(io::Result<(Detached, SocketAddr)>) -> Duration + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let socket = listener.0.into_std()?;
        socket.set_nonblocking(false)?;
        let acceptors = Self(Arc::new(Shared { socket, is_closed: AtomicBool::new(false) }));
        let admit = Arc::new(admit);
        for _ in 0..threads {
            let (shared, admit) = (Arc::clone(&acceptors.0), Arc::clone(&admit));
            thread::Builder::new().name("acceptor".into()).spawn(move || {
                while let accepted = shared.socket.accept()
                    && !shared.is_closed.load(Ordering::Acquire)
                {
                    thread::sleep(admit(accepted.map(|(stream, peer)| (stream.into(), peer))));
                }
            })?;
        }
        Ok(acceptors)
    }
}

impl Drop for Acceptors {
    fn drop(&mut self) {
        self.0.is_closed.store(true, Ordering::Release);
        // This also ends the calls that wait.
        _ = shutdown(&self.0.socket, Shutdown::Both);
    }
}
