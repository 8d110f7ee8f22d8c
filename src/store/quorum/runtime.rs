//! openraft on the control thread's runtime, so that the simulator can replay it.

use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use kring_runtime::{clock, control};
use openraft::{AsyncRuntime, OptionalSend};
use openraft_rt_tokio::{TokioMpsc, TokioMutex, TokioOneshot, TokioWatch};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use tokio::sync::oneshot;

#[derive(Debug)]
pub struct Runtime;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RuntimeInstant(Instant);

pub struct Timeout<F> {
    work: Pin<Box<F>>,
    expiry: LocalBoxFuture<'static, ()>,
}

impl AsyncRuntime for Runtime {
    type JoinError = oneshot::error::RecvError;
    type JoinHandle<T: OptionalSend + 'static> = oneshot::Receiver<T>;
    type Sleep = LocalBoxFuture<'static, ()>;
    type Instant = RuntimeInstant;
    type TimeoutError = &'static str;
    type Timeout<R, F: Future<Output = R> + OptionalSend> = Timeout<F>;
    type ThreadLocalRng = SmallRng;
    type Mpsc = TokioMpsc;
    type Watch = TokioWatch;
    type Oneshot = TokioOneshot;
    type Mutex<T: OptionalSend + 'static> = TokioMutex<T>;

    fn spawn<F: Future<Output: 'static> + 'static>(task: F) -> oneshot::Receiver<F::Output> {
        let (sender, output) = oneshot::channel();
        control::spawn(async { drop(sender.send(task.await)) });
        output
    }

    fn sleep(time: Duration) -> Self::Sleep {
        Box::pin(control::sleep(time))
    }

    fn sleep_until(deadline: RuntimeInstant) -> Self::Sleep {
        Box::pin(control::sleep_until(deadline.0))
    }

    fn timeout<R, F: Future<Output = R>>(time: Duration, work: F) -> Timeout<F> {
        Timeout { work: Box::pin(work), expiry: Self::sleep(time) }
    }

    fn timeout_at<R, F: Future<Output = R>>(deadline: RuntimeInstant, work: F) -> Timeout<F> {
        Timeout { work: Box::pin(work), expiry: Self::sleep_until(deadline) }
    }

    /// A panic ends the process.
    fn is_panic(_: &Self::JoinError) -> bool {
        false
    }

    fn thread_rng() -> SmallRng {
        SmallRng::seed_from_u64(fastrand::u64(..))
    }

    fn new(_threads: usize) -> Self {
        Self
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, main: F) -> T {
        control::block_on(main).expect("a control thread can be made")
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, &'static str>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match self.work.as_mut().poll(context) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => self.expiry.as_mut().poll(context).map(|()| Err("the time is up")),
        }
    }
}

impl openraft::Instant for RuntimeInstant {
    fn now() -> Self {
        Self(clock::now())
    }

    fn checked_add(&self, time: Duration) -> Option<Self> {
        self.0.checked_add(time).map(Self)
    }

    fn checked_sub(&self, time: Duration) -> Option<Self> {
        self.0.checked_sub(time).map(Self)
    }
}

impl Add<Duration> for RuntimeInstant {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0 + time)
    }
}

impl AddAssign<Duration> for RuntimeInstant {
    fn add_assign(&mut self, time: Duration) {
        self.0 += time;
    }
}

impl Sub<Duration> for RuntimeInstant {
    type Output = Self;

    fn sub(self, time: Duration) -> Self {
        Self(self.0 - time)
    }
}

impl SubAssign<Duration> for RuntimeInstant {
    fn sub_assign(&mut self, time: Duration) {
        self.0 -= time;
    }
}

impl Sub for RuntimeInstant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0 - earlier.0
    }
}
