//! Unpinned threads for work that would stall a shard. A pool has as many as its work needs.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, thread};

use tokio::sync::oneshot;

const IDLE_THREAD_LIFETIME: Duration = Duration::from_secs(10);

type Job = Box<dyn FnOnce() + Send>;

/// Its queue holds at most one job per waiting task. The threads end with the last clone.
#[derive(Clone)]
pub struct Pool(Arc<Handle>);

struct Handle(Arc<Shared>);

struct Shared {
    name: String,
    most_threads: usize,
    state: Mutex<State>,
    posted: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    threads: usize,
    busy: usize,
    is_closed: bool,
}

impl Pool {
    /// Call it from an unpinned thread, because the workers inherit its CPUs. At a `niceness` of 10,
    /// a thread gets about a tenth of the time of a shard that wants the same CPU.
    pub fn start(name: &str, most_threads: usize, niceness: i32) -> io::Result<Self> {
        let state = Mutex::new(State { threads: 1, ..State::default() });
        let shared =
            Arc::new(Shared { name: name.into(), most_threads, state, posted: Condvar::new() });
        shared.spawn(niceness).map(|()| Self(Arc::new(Handle(shared))))
    }

    /// Queues `job` at once. It runs to its end even if the future is dropped.
    pub fn run<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &self,
        job: F,
    ) -> impl Future<Output = T> + use<T, F> {
        let (Handle(shared), (sender, result)) = (&*self.0, oneshot::channel());
        let mut state = shared.state();
        state.jobs.push_back(Box::new(move || drop(sender.send(job()))));
        let is_awaited = state.jobs.len() <= state.threads - state.busy;
        drop(state);
        if is_awaited {
            shared.posted.notify_one();
        }
        async move { result.await.expect("a worker finishes its job") }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.state().is_closed = true;
        self.0.posted.notify_all();
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn spawn(self: &Arc<Self>, added_niceness: i32) -> io::Result<()> {
        let shared = Arc::clone(self);
        let work = move || {
            // On Linux this is a thread's own. A sandbox that forbids it costs only latency.
            _ = rustix::process::nice(added_niceness);
            while let Some(job) = shared.next_job() {
                shared.keep_one_idle();
                job();
                shared.state().busy -= 1;
            }
        };
        thread::Builder::new().name(self.name.clone()).spawn(work).map(drop)
    }

    /// Gives nothing when the thread is to end.
    fn next_job(&self) -> Option<Job> {
        let mut state = self.state();
        loop {
            let has_nothing = |state: &mut State| state.jobs.is_empty() && !state.is_closed;
            let waited = self.posted.wait_timeout_while(state, IDLE_THREAD_LIFETIME, has_nothing);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            if let Some(job) = state.jobs.pop_front() {
                state.busy += 1;
                return Some(job);
            }
            if state.is_closed || state.threads > state.busy + 1 {
                state.threads -= 1;
                return None;
            }
        }
    }

    /// Workers start each other, so no shard waits for that, and none passes its one CPU on. If the
    /// host allows no more threads, jobs wait for those that there are.
    fn keep_one_idle(self: &Arc<Self>) {
        let mut state = self.state();
        if state.threads == state.busy && state.threads < self.most_threads {
            state.threads += 1;
            drop(state);
            if self.spawn(0).is_err() {
                self.state().threads -= 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Barrier;

    use futures_util::future::join_all;

    use super::*;
    use crate::control::block_on;

    #[test]
    fn it_grows_with_its_work_up_to_its_limit() {
        let (pool, together) = (Pool::start("test", 5, 0).unwrap(), Arc::new(Barrier::new(5)));
        assert_eq!(pool.0.0.state().threads, 1);
        let jobs = (0..50).map(|_| {
            let together = Arc::clone(&together);
            pool.run(move || (together.wait(), thread::current().id()).1)
        });
        assert_eq!(HashSet::<_>::from_iter(block_on(join_all(jobs)).unwrap()).len(), 5);
    }
}
