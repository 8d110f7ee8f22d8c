//! One glommio executor per shard, with a latency-sensitive and a low-share task queue.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::task::Poll;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use glommio::{Latency, LocalExecutorBuilder, Placement, Shares, TaskQueueHandle};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::oneshot;

use super::reactor::Reactor;
use super::tasks::{self, Queue, Tasks};

/// glommio's preemption timer must never fire; the slices of [`tasks`] take its place.
const NEVER: Duration = Duration::from_secs(365 * 24 * 3600);
const FOREGROUND_SHARES: usize = 1000;
const BACKGROUND_SHARES: usize = 100;
/// glommio's own file API is not used, so its registered buffers are kept to the minimum.
const IO_MEMORY_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Default)]
struct Queues {
    foreground: TaskQueueHandle,
    background: TaskQueueHandle,
}

thread_local! {
    static QUEUES: Cell<Queues> = Cell::default();
}

/// Starts a thread, pinned to `cpu` if one is given, that runs the future which `main` makes.
pub fn start_executor<F: Future<Output: Send> + 'static>(
    name: String,
    cpu: Option<usize>,
    main: impl FnOnce() -> F + Send + 'static,
) -> io::Result<JoinHandle<io::Result<F::Output>>> {
    thread::Builder::new().name(name).spawn(move || {
        // The kernel sizes a thread's io_uring workers when its first ring is made, and glommio's
        // placement would read the whole CPU topology: so the rings come first, then the pinning.
        let executor = LocalExecutorBuilder::new(Placement::Unbound)
            .io_memory(IO_MEMORY_BYTES)
            .preempt_timer(NEVER)
            .make()?;
        let reactor = Reactor::install()?;
        if let Some(cpu) = cpu {
            pin_to(cpu)?;
        }
        Ok(executor.run(async move {
            let queue = |shares, latency, name| {
                glommio::executor().create_task_queue(Shares::Static(shares), latency, name)
            };
            let queues = Queues {
                foreground: queue(FOREGROUND_SHARES, Latency::Matters(NEVER), "foreground"),
                background: queue(BACKGROUND_SHARES, Latency::NotImportant, "background"),
            };
            QUEUES.set(queues);
            let output = tokio::select! {
                biased;
                output = spawn_into(Queue::Foreground, async move { main().await }) => output,
                never = reactor.run() => match never {},
            };
            tasks::with(Tasks::abandon);
            output
        }))
    })
}

fn pin_to(cpu: usize) -> io::Result<()> {
    let mut cpus = CpuSet::new();
    if cpu < CpuSet::MAX_CPU {
        cpus.set(cpu);
    }
    Ok(sched_setaffinity(None, &cpus)?)
}

/// The CPUs on which this process may run.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect())
}

pub fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

fn spawn_into<F: Future + 'static>(queue: Queue, task: F) -> glommio::Task<F::Output> {
    let handle = match queue {
        Queue::Foreground => QUEUES.get().foreground,
        Queue::Background => QUEUES.get().background,
    };
    glommio::spawn_local_into(tasks::track(queue, task), handle)
        .expect("the queue lives as long as the executor")
}

/// Starts a task in the latency-sensitive queue. It first runs after the caller has yielded.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    spawn_into(Queue::Foreground, task).detach();
}

/// Starts a task in the low-share queue. It should call [`yield_if_needed`] between slices.
pub fn spawn_background(task: impl Future<Output = ()> + 'static) {
    spawn_into(Queue::Background, task).detach();
}

/// Runs `task` in the low-share queue, and cancels it if the returned future is dropped.
pub async fn in_background<F: Future + 'static>(task: F) -> F::Output {
    let (mut sender, output) = oneshot::channel();
    spawn_background(async move {
        tokio::select! {
            biased;
            () = sender.closed() => {}
            output = task => drop(sender.send(output)),
        }
    });
    output.await.expect("a task runs for as long as its executor")
}

/// Lets other tasks run if this one has used up its time.
pub async fn yield_if_needed() {
    let mut must_yield = tasks::with(Tasks::is_slice_spent);
    poll_fn(|context| {
        if !std::mem::take(&mut must_yield) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
