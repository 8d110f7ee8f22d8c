//! Decides which task runs next.
//!
//! A queue runs its tasks in the order in which they were woken, as the real executors do. Between
//! queues, and so between threads, chance decides, and now and then one loses its CPU for a while.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use super::host::Process;
use super::{clock, counts, one_in, trace};

/// What one poll costs. It lets timers fire while tasks keep each other busy.
const STEP: Duration = Duration::from_micros(2);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueId(usize);

#[derive(Clone, Copy, Debug)]
pub(super) struct TaskId(usize);

/// A thread of a process. All but a shard's have one queue under both names.
#[derive(Clone, Copy)]
pub(super) struct Thread {
    pub process: Process,
    pub foreground: QueueId,
    pub background: QueueId,
}

struct Queue {
    thread: Thread,
    woken: VecDeque<TaskId>,
    steps: u32,
    is_preempted: bool,
    /// It is in `runnable`.
    is_listed: bool,
}

struct Task {
    /// Absent while it is being polled.
    future: Option<Pin<Box<dyn Future<Output = ()>>>>,
    waker: Waker,
    queue: QueueId,
    is_woken: bool,
    is_aborted: bool,
}

#[derive(Default)]
struct Scheduler {
    /// No place is used twice, so a late wake-up finds nothing.
    tasks: Vec<Option<Task>>,
    queues: Vec<Queue>,
    runnable: Vec<QueueId>,
}

thread_local! {
    static SCHEDULER: RefCell<Scheduler> = RefCell::default();
    static CORES: Cell<u32> = const { Cell::new(1) };
    static RUNNING: Cell<Option<Thread>> = const { Cell::new(None) };
}

impl Wake for TaskId {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        SCHEDULER.with_borrow_mut(|scheduler| scheduler.wake(**self));
    }
}

impl Scheduler {
    fn wake(&mut self, id: TaskId) {
        if let Some(task) = &self.tasks[id.0] {
            self.count_waking(self.queues[task.queue.0].thread);
        }
        if let Some(task) = &mut self.tasks[id.0]
            && !std::mem::replace(&mut task.is_woken, true)
        {
            let queue = task.queue;
            self.queues[queue.0].woken.push_back(id);
            self.list(queue);
        }
    }

    fn count_waking(&self, thread: Thread) {
        if thread.shard().is_some_and(|shard| Some(shard) != running_shard()) {
            counts::add(|counts| &mut counts.messages);
            if self.is_idle(thread) {
                counts::add(|counts| &mut counts.wake_ups);
            }
        }
    }

    fn is_idle(&self, thread: Thread) -> bool {
        [thread.foreground, thread.background].iter().all(|it| self.queues[it.0].woken.is_empty())
    }

    fn list(&mut self, id: QueueId) {
        let queue = &mut self.queues[id.0];
        if !std::mem::replace(&mut queue.is_listed, true) {
            self.runnable.push(id);
        }
    }

    fn choose(&mut self) -> Option<(Thread, TaskId)> {
        while let Some(place) = fastrand::choice(0..self.runnable.len()) {
            let id = self.runnable[place];
            let queue = &mut self.queues[id.0];
            if !queue.is_preempted && one_in(200) {
                queue.is_preempted = true;
                let pause = clock::random_delay(if one_in(20) { 0..30_000 } else { 0..1000 });
                clock::after(pause, move || end_preemption(id));
            }
            if !queue.is_preempted
                && queue.thread.process.is_running()
                && let Some(task) = queue.woken.pop_front()
            {
                queue.steps += 1;
                return Some((queue.thread, task));
            }
            queue.is_listed = false;
            self.runnable.swap_remove(place);
        }
        None
    }
}

fn end_preemption(queue: QueueId) {
    SCHEDULER.with_borrow_mut(|scheduler| {
        scheduler.queues[queue.0].is_preempted = false;
        scheduler.list(queue);
    });
}

impl Thread {
    pub fn start(process: Process, has_background: bool) -> Self {
        SCHEDULER.with_borrow_mut(|scheduler| {
            let (first, count) = (scheduler.queues.len(), 1 + usize::from(has_background));
            let (foreground, background) = (QueueId(first), QueueId(first + count - 1));
            let thread = Self { process, foreground, background };
            scheduler.queues.resize_with(first + count, || Queue {
                thread,
                woken: VecDeque::new(),
                steps: 0,
                is_preempted: false,
                is_listed: false,
            });
            thread
        })
    }

    pub fn current() -> Self {
        RUNNING.get().expect("a simulated task is running")
    }

    fn shard(self) -> Option<QueueId> {
        (self.foreground != self.background).then_some(self.foreground)
    }

    pub fn cpu_time(self) -> Duration {
        STEP * SCHEDULER.with_borrow(|scheduler| scheduler.queues[self.foreground.0].steps)
    }

    /// Drops the tasks that are left on it.
    pub fn end(self) {
        let is_here = |task: &Task| [self.foreground, self.background].contains(&task.queue);
        let left: Vec<_> = SCHEDULER.with_borrow(|scheduler| {
            let tasks = scheduler.tasks.iter().enumerate();
            tasks.filter(|it| it.1.as_ref().is_some_and(is_here)).map(|it| TaskId(it.0)).collect()
        });
        left.into_iter().for_each(abort);
    }
}

/// The process whose task is being polled, unless a timer is firing.
pub(super) fn running_process() -> Option<Process> {
    RUNNING.get().map(|thread| thread.process)
}

/// Names the shard whose task is being polled.
pub(super) fn running_shard() -> Option<QueueId> {
    RUNNING.get()?.shard()
}

pub(super) fn spawn(queue: QueueId, future: impl Future<Output = ()> + 'static) -> TaskId {
    SCHEDULER.with_borrow_mut(|scheduler| {
        let id = TaskId(scheduler.tasks.len());
        let (future, waker) = (Some(Box::pin(future) as _), Arc::new(id).into());
        scheduler.tasks.push(Some(Task {
            future,
            waker,
            queue,
            is_woken: false,
            is_aborted: false,
        }));
        scheduler.wake(id);
        id
    })
}

/// The task is dropped at its next turn, on its own thread.
pub(super) fn abort(id: TaskId) {
    SCHEDULER.with_borrow_mut(|scheduler| {
        if let Some(task) = &mut scheduler.tasks[id.0] {
            task.is_aborted = true;
            scheduler.wake(id);
        }
    });
}

/// Call it when a process may run again.
pub(super) fn resume(process: Process) {
    SCHEDULER.with_borrow_mut(|scheduler| {
        for queue in 0..scheduler.queues.len() {
            if scheduler.queues[queue].thread.process == process {
                scheduler.list(QueueId(queue));
            }
        }
    });
}

/// Steps still run one after another, but take only the time that they would on so many cores.
pub fn set_cores(cores: u32) {
    CORES.set(cores);
}

/// Polls one task, or moves on to the next timer. Returns false if there is neither.
pub(super) fn step() -> bool {
    let Some((thread, id)) = SCHEDULER.with_borrow_mut(Scheduler::choose) else {
        return clock::until_next_timer().map(clock::advance).is_some();
    };
    trace::digest((id.0, clock::elapsed()));
    RUNNING.set(Some(thread));
    poll(id);
    if SCHEDULER.with_borrow(|scheduler| scheduler.is_idle(thread)) {
        counts::add(|counts| &mut counts.sleeps);
    }
    RUNNING.set(None);
    clock::advance(STEP / CORES.get());
    true
}

fn poll(id: TaskId) {
    let taken = SCHEDULER.with_borrow_mut(|scheduler| {
        let task = scheduler.tasks[id.0].as_mut()?;
        task.is_woken = false;
        Some((task.future.take()?, task.waker.clone(), task.is_aborted))
    });
    let Some((mut future, waker, is_aborted)) = taken else { return };
    if is_aborted || future.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
        return SCHEDULER.with_borrow_mut(|scheduler| scheduler.tasks[id.0] = None);
    }
    SCHEDULER.with_borrow_mut(|scheduler| {
        scheduler.tasks[id.0].as_mut().expect("only its poll removes a task").future = Some(future);
    });
}
