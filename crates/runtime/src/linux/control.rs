//! Tasks, timers and sockets of the control thread, which is off the data path.

use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};
pub use tokio::net::TcpStream as Stream;
pub use tokio::task::AbortHandle;
use tokio::task::{JoinSet, LocalSet};
pub use tokio::time::error::Elapsed;
pub use tokio::time::{sleep, timeout};

use super::Thread;
use crate::ListenOptions;

/// Makes this thread a control thread until `main` ends. Blocking calls under way are left behind.
pub fn block_on<F: Future>(main: F) -> io::Result<F::Output> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().thread_keep_alive(Duration::MAX).build()?;
    // tokio panics if it has no thread for blocking calls when the host allows no more.
    drop(runtime.spawn_blocking(|| ()));
    let output = LocalSet::new().block_on(&runtime, main);
    runtime.shutdown_background();
    Ok(output)
}

pub fn spawn(task: impl Future<Output = ()> + 'static) {
    tokio::task::spawn_local(task);
}

pub async fn sleep_until(deadline: Instant) {
    tokio::time::sleep_until(deadline.into()).await;
}

/// Starts `job` at once, on a thread for which it need not queue.
pub fn run_blocking<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
    job: F,
) -> impl Future<Output = T> + use<T, F> {
    let running = tokio::task::spawn_blocking(job);
    async move { running.await.expect("a blocking call runs to its end") }
}

/// Waits for an executor that has been told to end. `None` if it has panicked.
pub async fn join<T>(thread: Thread<T>) -> Option<io::Result<T>> {
    thread.join().ok()
}

/// Tasks that end when it is dropped.
pub struct TaskSet<T>(JoinSet<T>);

impl<T> Default for TaskSet<T> {
    fn default() -> Self {
        Self(JoinSet::new())
    }
}

impl<T: 'static> TaskSet<T> {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn spawn(&mut self, task: impl Future<Output = T> + 'static) -> AbortHandle {
        self.0.spawn_local(task)
    }

    /// The output of the next task that runs to its end, or `None` if no task is left.
    pub async fn join_next(&mut self) -> Option<T> {
        loop {
            match self.0.join_next().await? {
                Ok(output) => return Some(output),
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                Err(_) => {}
            }
        }
    }

    /// Aborts all tasks, and waits until they are gone.
    pub async fn shutdown(&mut self) {
        self.0.shutdown().await;
    }
}

pub async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    Ok(tokio::net::lookup_host((host, port)).await?.collect())
}

/// What is undelivered when the stream is dropped never arrives, so an abandoned request cannot
/// come after the one that took its place.
pub async fn connect(address: SocketAddr) -> io::Result<Stream> {
    let stream = Stream::connect(address).await?;
    stream.set_nodelay(true)?;
    stream.set_zero_linger()?;
    Ok(stream)
}

pub struct Listener(pub(super) tokio::net::TcpListener);

impl Listener {
    /// IPv6's unspecified address takes IPv4 too.
    pub fn bind(address: SocketAddr, options: ListenOptions) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        if address.ip() == Ipv6Addr::UNSPECIFIED {
            socket.set_only_v6(false)?;
        }
        if let Some(bytes) = options.send_buffer_bytes {
            socket.set_send_buffer_size(bytes)?;
        }
        if let Some(bytes) = options.receive_buffer_bytes {
            socket.set_recv_buffer_size(bytes)?;
        }
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(options.backlog)?;
        tokio::net::TcpListener::from_std(socket.into()).map(Self)
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    pub async fn accept(&self) -> io::Result<(Stream, SocketAddr)> {
        self.0.accept().await
    }
}
