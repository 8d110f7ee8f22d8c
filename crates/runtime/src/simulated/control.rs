//! Tasks, timers and sockets of a control thread.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;

use super::clock::{self, Action, Timer};
use super::network::{self, Endpoint};
use super::scheduler::{self, TaskId};
use super::{Thread, executor, look_up};
use crate::ListenOptions;

/// A simulated process is given its control thread by `Host::start`, and must not block it.
pub fn block_on<F: Future>(_main: F) -> io::Result<F::Output> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn spawn(task: impl Future<Output = ()> + 'static) {
    executor::spawn(task);
}

/// It is polled by one task only.
pub struct Sleep {
    due: Duration,
    timer: Option<Timer>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let left = self.due.saturating_sub(clock::elapsed());
        if left.is_zero() {
            return Poll::Ready(());
        }
        self.timer.get_or_insert_with(|| clock::set(left, Action::Wake(context.waker().clone())));
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.timer.into_iter().for_each(clock::cancel);
    }
}

pub fn sleep(time: Duration) -> Sleep {
    Sleep { due: clock::elapsed().saturating_add(time), timer: None }
}

pub fn sleep_until(deadline: Instant) -> Sleep {
    sleep(clock::until(deadline))
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("deadline has elapsed")]
pub struct Elapsed(());

pub fn timeout<F: Future>(
    time: Duration,
    work: F,
) -> impl Future<Output = Result<F::Output, Elapsed>> {
    let expiry = sleep(time);
    async move {
        tokio::select! {
            biased;
            output = work => Ok(output),
            () = expiry => Err(Elapsed(())),
        }
    }
}

pub fn run_blocking<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
    job: F,
) -> impl Future<Output = T> + use<T, F> {
    let (sender, output) = oneshot::channel();
    let worker = scheduler::Thread::current().process.worker();
    scheduler::spawn(worker.foreground, async { drop(sender.send(executor::work(job).await)) });
    async move { output.await.expect("a blocking call runs to its end") }
}

pub async fn join<T>(thread: Thread<T>) -> Option<io::Result<T>> {
    thread.0.await.ok().map(Ok)
}

#[derive(Clone, Debug)]
pub struct AbortHandle(TaskId);

impl AbortHandle {
    pub fn abort(&self) {
        scheduler::abort(self.0);
    }
}

pub struct TaskSet<T> {
    tasks: Vec<TaskId>,
    outputs: FuturesUnordered<oneshot::Receiver<T>>,
}

impl<T> Default for TaskSet<T> {
    fn default() -> Self {
        Self { tasks: Vec::new(), outputs: FuturesUnordered::new() }
    }
}

impl<T: 'static> TaskSet<T> {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn spawn(&mut self, task: impl Future<Output = T> + 'static) -> AbortHandle {
        let (sender, output) = oneshot::channel();
        let queue = scheduler::Thread::current().foreground;
        let id = scheduler::spawn(queue, async { drop(sender.send(task.await)) });
        self.tasks.push(id);
        self.outputs.push(output);
        AbortHandle(id)
    }

    pub async fn join_next(&mut self) -> Option<T> {
        loop {
            if let Ok(output) = self.outputs.next().await? {
                return Some(output);
            }
        }
    }

    pub async fn shutdown(&mut self) {
        self.tasks.drain(..).for_each(scheduler::abort);
        while self.join_next().await.is_some() {}
    }
}

impl<T> Drop for TaskSet<T> {
    fn drop(&mut self) {
        self.tasks.drain(..).for_each(scheduler::abort);
    }
}

pub async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    look_up(host, port)
}

pub async fn connect(address: SocketAddr) -> io::Result<Stream> {
    network::connect(address).await.map(Stream)
}

#[derive(Debug)]
pub struct Stream(pub(super) Endpoint);

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.0
            .id()
            .poll_receive(context, buffer.remaining(), |it| buffer.put_slice(it))
            .map_ok(drop)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let length = ready!(self.0.id().poll_room(context))?.min(bytes.len());
        self.0.id().send(bytes[..length].to_vec().into(), None);
        Poll::Ready(Ok(length))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// The stream ends when it is dropped.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

pub struct Listener(network::Listener);

impl Listener {
    pub fn bind(address: SocketAddr, _options: ListenOptions) -> io::Result<Self> {
        network::Listener::bind(address.port()).map(Self)
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        Ok(self.0.address())
    }

    pub async fn accept(&self) -> io::Result<(Stream, SocketAddr)> {
        let (endpoint, peer) = poll_fn(|context| self.0.poll_accept(context)).await;
        Ok((Stream(endpoint), peer))
    }
}
