//! One glommio executor per shard, with a latency-sensitive and a low-share task queue.

use std::cell::{Cell, OnceCell};
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures_util::FutureExt;
use glommio::{Latency, Shares, TaskQueueHandle};
use rustix::time::{ClockId, clock_gettime};

use super::reactor::Reactor;
use super::scheduler::{self, NEVER};
use super::tasks::{self, Tasks};
use super::{allowed_cpus, batching, confine_to, stand_in};
use crate::ExecutorSettings;

const FOREGROUND_SHARES: usize = 1000;
const BACKGROUND_SHARES: usize = 100;
const FOREGROUND_SLICE: Duration = Duration::from_micros(500);
const BACKGROUND_SLICE: Duration = Duration::from_micros(100);
/// The clock is read once tasks have worked through so many bytes, or through as many steps.
const BYTES_BETWEEN_LOOKS: usize = 32 << 10;
const BYTES_PER_STEP: usize = 1 << 10;
const BYTES_PER_POLL: usize = 1 << 10;

/// An executor's thread. It ends with an error if its rings cannot be made.
pub type Thread<T> = JoinHandle<io::Result<T>>;

#[derive(Clone, Copy)]
struct Queue {
    handle: TaskQueueHandle,
    /// How long its tasks run before the reactor has a pass, and the other queue a chance.
    slice: Duration,
}

struct Executor {
    reactor: Reactor,
    foreground: Queue,
    background: Queue,
    running_slice: Cell<Duration>,
    bytes_since_look: Cell<usize>,
}

thread_local! {
    static EXECUTOR: OnceCell<Executor> = const { OnceCell::new() };
}

fn with<T>(job: impl FnOnce(&Executor) -> T) -> T {
    EXECUTOR.with(|executor| job(executor.get().expect("tasks run on an executor")))
}

/// Starts a thread that runs the future which `main` makes.
pub fn start_executor<F: Future<Output: Send> + 'static>(
    name: String,
    mut settings: ExecutorSettings,
    main: impl FnOnce() -> F + Send + 'static,
) -> io::Result<Thread<F::Output>> {
    stand_in::start()?;
    if settings.worker_cpus.is_empty() {
        settings.worker_cpus = allowed_cpus()?;
    }
    thread::Builder::new().name(name).spawn(move || {
        // This comes first, since memory is taken from the NUMA node that first touches it.
        settings.cpu.map(|cpu| confine_to(&[cpu])).transpose()?;
        let (executor, reactor) = (scheduler::make()?, Reactor::install(&settings)?);
        Ok(executor.run(async move {
            EXECUTOR.with(|installed| _ = installed.get_or_init(|| Executor::new(reactor)));
            let mut main = with(|it| spawn_into(it.foreground, async move { main().await }));
            let output = poll_fn(|context| {
                let output = main.poll_unpin(context);
                if output.is_pending() {
                    with(|executor| executor.reactor.run_while_idle(context));
                }
                output
            });
            let output = output.await;
            batching::send_all();
            tasks::with(Tasks::abandon);
            output
        }))
    })
}

pub fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl Executor {
    fn new(reactor: Reactor) -> Self {
        let queue = |shares, latency, name, slice| Queue {
            handle: glommio::executor().create_task_queue(Shares::Static(shares), latency, name),
            slice,
        };
        Self {
            reactor,
            foreground: queue(
                FOREGROUND_SHARES,
                Latency::Matters(NEVER),
                "foreground",
                FOREGROUND_SLICE,
            ),
            background: queue(
                BACKGROUND_SHARES,
                Latency::NotImportant,
                "background",
                BACKGROUND_SLICE,
            ),
            running_slice: Cell::new(FOREGROUND_SLICE),
            bytes_since_look: Cell::new(0),
        }
    }

    /// Counts `bytes` of work. Once the slice is spent, every call looks at the clock.
    fn is_slice_spent(&self, bytes: usize) -> bool {
        self.bytes_since_look.update(|counted| counted.saturating_add(bytes));
        if self.bytes_since_look.get() < BYTES_BETWEEN_LOOKS {
            return false;
        }
        batching::send_all();
        let is_spent = self.reactor.since_last_pass() >= self.running_slice.get();
        if !is_spent {
            self.bytes_since_look.set(0);
        }
        is_spent
    }

    /// With no task left to run, the reactor has its pass anyway.
    fn end_slice_if_spent(&self, tasks: &Tasks) {
        let is_background = self.running_slice.get() == BACKGROUND_SLICE;
        let bytes = if is_background { BYTES_BETWEEN_LOOKS } else { BYTES_PER_POLL };
        if tasks.has_work() && self.is_slice_spent(bytes) {
            super::stalls::note_absence(super::clock::recent()..super::clock::now());
            self.reactor.pass(tasks, Some(Duration::ZERO));
            // The first poll ends the queue's turn, and the rest would only queue this task again.
            glommio::executor().yield_task_queue_now().now_or_never();
        }
    }
}

fn spawn_into<F: Future + 'static>(queue: Queue, task: F) -> glommio::Task<F::Output> {
    let registration = tasks::with(Tasks::register);
    let timed = async move {
        let mut task = pin!(task);
        let mut step = |executor: &Executor, tasks: &Tasks, context: &Context<'_>| {
            executor.running_slice.set(queue.slice);
            let progress = tasks.run(&registration, context, |context| task.as_mut().poll(context));
            executor.end_slice_if_spent(tasks);
            progress
        };
        poll_fn(|context| with(|executor| tasks::with(|tasks| step(executor, tasks, context))))
            .await
    };
    glommio::spawn_local_into(timed, queue.handle).expect("the queue lives as long as the executor")
}

/// Starts a task in the latency-sensitive queue. It first runs after the caller has yielded.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    spawn_into(with(|executor| executor.foreground), task).detach();
}

/// Starts a task in the low-share queue. It should call [`yield_if_needed`] between slices.
pub fn spawn_background(task: impl Future<Output = ()> + 'static) {
    spawn_into(with(|executor| executor.background), task).detach();
}

/// Lets other tasks run if this one has used up its time.
pub async fn yield_if_needed() {
    yield_after(BYTES_BETWEEN_LOOKS).await;
}

/// The same after a short step over so many bytes, which is not worth a look at the clock.
pub async fn yield_after(bytes: usize) {
    let mut must_yield = with(|it| it.is_slice_spent(bytes.saturating_add(BYTES_PER_STEP)));
    poll_fn(|context| {
        if !std::mem::take(&mut must_yield) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
