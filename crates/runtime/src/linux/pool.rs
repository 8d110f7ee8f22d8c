//! Unpinned threads for work that would stall a shard.

use std::sync::{Arc, Mutex, mpsc};
use std::{io, thread};

use tokio::sync::oneshot;

/// Such a thread gets about a tenth of the time of a shard that wants the same CPU.
const BACKGROUND_NICENESS: i32 = 10;
const NICENESS_PER_HALVING: i32 = 3;

type Job = Box<dyn FnOnce() + Send>;

/// Its queue holds at most one job per waiting task. The threads end with the last clone.
#[derive(Clone)]
pub struct Pool {
    jobs: mpsc::Sender<Job>,
}

impl Pool {
    /// Call it from an unpinned thread, because the workers inherit its CPUs.
    pub fn start(name: &str, threads: usize) -> io::Result<Self> {
        Self::start_with(name, threads, 0)
    }

    /// For work that comes in bursts, in which its many threads would crowd out a shard.
    /// Together they get what one background thread would.
    pub fn start_in_background(name: &str, threads: usize) -> io::Result<Self> {
        let halvings = threads.ilog2() as i32;
        Self::start_with(name, threads, BACKGROUND_NICENESS + NICENESS_PER_HALVING * halvings)
    }

    fn start_with(name: &str, threads: usize, niceness: i32) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let queue = Arc::new(Mutex::new(queue));
        for index in 0..threads {
            let queue = Arc::clone(&queue);
            let next = move || queue.lock().ok()?.recv().ok();
            thread::Builder::new().name(format!("{name}-{index}")).spawn(move || {
                // On Linux this is a thread's own. A sandbox that forbids it costs only latency.
                _ = rustix::process::nice(niceness);
                std::iter::from_fn(next).for_each(|job| job());
            })?;
        }
        Ok(Self { jobs })
    }

    /// Queues `job` at once. It runs to its end even if the future is dropped.
    pub fn run<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &self,
        job: F,
    ) -> impl Future<Output = T> + use<T, F> {
        let (sender, result) = oneshot::channel();
        let job = Box::new(move || drop(sender.send(job())));
        self.jobs.send(job).expect("the workers outlive the pool");
        async move { result.await.expect("a worker finishes its job") }
    }
}
