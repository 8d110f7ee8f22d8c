//! Wraps every task's waker, to know when no task can run and to take wake-ups from other threads.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use slab::Slab;

use super::doorbell::Doorbell;

thread_local! {
    static TASKS: OnceCell<Tasks> = const { OnceCell::new() };
}

pub(super) struct Tasks {
    doorbell: Arc<Doorbell>,
    entries: RefCell<Slab<Entry>>,
    /// How many entries are queued.
    runnable: Cell<usize>,
    reactor: Cell<Option<Waker>>,
}

struct Entry {
    /// glommio's waker, from the first poll on. It never leaves this thread.
    waker: Option<Waker>,
    is_queued: bool,
}

pub(super) fn install(doorbell: Arc<Doorbell>) {
    let (entries, runnable, reactor) = Default::default();
    let tasks = Tasks { doorbell, entries, runnable, reactor };
    TASKS.with(|installed| _ = installed.get_or_init(|| tasks));
}

pub(super) fn with<T>(job: impl FnOnce(&Tasks) -> T) -> T {
    TASKS.with(|tasks| job(tasks.get().expect("tasks run on an executor")))
}

impl Tasks {
    /// Counts a task as runnable from now on, so the caller must spawn it at once.
    pub fn register(&self) -> Registration {
        let key = self.entries.borrow_mut().insert(Entry { waker: None, is_queued: true });
        self.runnable.update(|count| count + 1);
        let waker = Arc::new(TaskWaker { doorbell: Arc::clone(&self.doorbell), key }).into();
        Registration { key, waker }
    }

    /// Runs one step of a task that glommio polls with `context`.
    pub fn run<T>(
        &self,
        task: &Registration,
        context: &Context<'_>,
        step: impl FnOnce(&mut Context<'_>) -> T,
    ) -> T {
        let was_queued = {
            let entry = &mut self.entries.borrow_mut()[task.key];
            entry.waker.get_or_insert_with(|| context.waker().clone());
            std::mem::take(&mut entry.is_queued)
        };
        let progress = step(&mut Context::from_waker(&task.waker));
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
        self.runnable.get() > 0
    }

    /// Lets go of the tasks that are left, while their executor is there to drop them.
    pub fn abandon(&self) {
        let mut entries = self.entries.borrow_mut();
        let wakers: Vec<_> = entries.iter_mut().map(|(_, entry)| entry.waker.take()).collect();
        drop(entries);
        drop((wakers, self.reactor.take()));
    }
}

pub(super) struct Registration {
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
