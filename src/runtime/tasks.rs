//! Wraps every task, to know when none can run and to bound how long they run between two passes
//! of the [reactor](super::reactor). A task whose queue has spent its slice is held until the next.

use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use slab::Slab;

use super::doorbell::Doorbell;

#[derive(Clone, Copy)]
pub(super) enum Queue {
    Foreground,
    Background,
}

impl Queue {
    fn slice(self) -> Duration {
        match self {
            Self::Foreground => Duration::from_micros(500),
            Self::Background => Duration::from_micros(100),
        }
    }
}

thread_local! {
    static TASKS: OnceCell<Tasks> = const { OnceCell::new() };
}

pub(super) struct Tasks {
    doorbell: Arc<Doorbell>,
    entries: RefCell<Slab<Entry>>,
    /// How many entries are queued.
    runnable: Cell<usize>,
    held: RefCell<Vec<usize>>,
    spent: [Cell<Duration>; 2],
    /// When the last poll or pass ended, and so the running task began.
    clock: Cell<Instant>,
    slice_end: Cell<Instant>,
    reactor: Cell<Option<Waker>>,
}

struct Entry {
    /// glommio's waker, from the first poll on. It never leaves this thread.
    waker: Option<Waker>,
    is_queued: bool,
}

pub(super) fn install(doorbell: Arc<Doorbell>) {
    let now = Instant::now();
    let tasks = Tasks {
        doorbell,
        entries: RefCell::default(),
        runnable: Cell::new(0),
        held: RefCell::default(),
        spent: Default::default(),
        clock: Cell::new(now),
        slice_end: Cell::new(now),
        reactor: Cell::new(None),
    };
    TASKS.with(|installed| _ = installed.get_or_init(|| tasks));
}

pub(super) fn with<T>(job: impl FnOnce(&Tasks) -> T) -> T {
    TASKS.with(|tasks| job(tasks.get().expect("tasks run on an executor")))
}

/// Counts `task` as runnable from now on, so the caller must spawn the result at once.
pub(super) fn track<F: Future>(queue: Queue, task: F) -> impl Future<Output = F::Output> {
    let registration = with(Tasks::register);
    async move {
        let (mut task, registration) = (pin!(task), registration);
        let Registration { key, waker } = &registration;
        let mut step = || task.as_mut().poll(&mut Context::from_waker(waker));
        poll_fn(|context| with(|tasks| tasks.run(*key, queue, context.waker(), &mut step))).await
    }
}

impl Tasks {
    fn register(&self) -> Registration {
        let key = self.entries.borrow_mut().insert(Entry { waker: None, is_queued: true });
        self.runnable.update(|count| count + 1);
        let waker = Arc::new(TaskWaker { doorbell: Arc::clone(&self.doorbell), key }).into();
        Registration { key, waker }
    }

    fn run<T>(
        &self,
        key: usize,
        queue: Queue,
        waker: &Waker,
        step: impl FnOnce() -> Poll<T>,
    ) -> Poll<T> {
        let was_queued = {
            let entry = &mut self.entries.borrow_mut()[key];
            entry.waker.get_or_insert_with(|| waker.clone());
            std::mem::take(&mut entry.is_queued)
        };
        let (spent, start) = (&self.spent[queue as usize], self.clock.get());
        let progress = match queue.slice().checked_sub(spent.get()) {
            Some(left) => {
                self.slice_end.set(start + left);
                let progress = step();
                self.clock.set(Instant::now());
                spent.set(spent.get() + (self.clock.get() - start));
                progress
            }
            None => {
                self.held.borrow_mut().push(key);
                Poll::Pending
            }
        };
        if was_queued {
            self.count_down();
        }
        progress
    }

    fn count_down(&self) {
        self.runnable.update(|count| count - 1);
        if self.runnable.get() == 0 {
            self.reactor.take().into_iter().for_each(Waker::wake);
        }
    }

    /// The key may be that of a task which has ended. Waking its successor does no harm.
    pub fn wake(&self, key: usize) {
        if let Some(Entry { waker: Some(waker), is_queued }) =
            self.entries.borrow_mut().get_mut(key)
            && !std::mem::replace(is_queued, true)
        {
            self.runnable.update(|count| count + 1);
            waker.wake_by_ref();
        }
    }

    /// Ready when no task can run before the reactor's next pass.
    pub fn poll_settled(&self, context: &mut Context<'_>) -> Poll<()> {
        if self.runnable.get() == 0 {
            return Poll::Ready(());
        }
        self.reactor.set(Some(context.waker().clone()));
        Poll::Pending
    }

    pub fn has_work(&self) -> bool {
        self.runnable.get() > 0 || !self.held.borrow().is_empty()
    }

    /// Queues the held tasks in their order.
    pub fn release_held(&self) {
        self.held.borrow_mut().drain(..).for_each(|key| self.wake(key));
    }

    pub fn renew_slices(&self, now: Instant) {
        self.clock.set(now);
        self.spent.iter().for_each(|spent| spent.set(Duration::ZERO));
    }

    pub fn is_slice_spent(&self) -> bool {
        Instant::now() >= self.slice_end.get()
    }

    /// Lets go of the tasks that are left, while their executor is there to drop them.
    pub fn abandon(&self) {
        let mut entries = self.entries.borrow_mut();
        let wakers: Vec<_> = entries.iter_mut().map(|(_, entry)| entry.waker.take()).collect();
        drop(entries);
        drop((wakers, self.reactor.take()));
    }
}

struct Registration {
    key: usize,
    waker: Waker,
}

impl Drop for Registration {
    fn drop(&mut self) {
        with(|tasks| {
            let entry = tasks.entries.borrow_mut().remove(self.key);
            if entry.is_queued {
                tasks.count_down();
            }
        });
    }
}

struct TaskWaker {
    doorbell: Arc<Doorbell>,
    key: usize,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let woken_here = TASKS.try_with(|tasks| {
            let own = tasks.get().filter(|tasks| Arc::ptr_eq(&tasks.doorbell, &self.doorbell));
            own.map(|tasks| tasks.wake(self.key))
        });
        if woken_here != Ok(Some(())) {
            self.doorbell.ring(self.key);
        }
    }
}
