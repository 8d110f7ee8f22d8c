//! A pinned thread with its own producers and consumers, which reports to the conductor.

mod alarm;
mod consumer;
mod context;
mod producer;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use rustix::thread::{CpuSet, sched_setaffinity};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{MissedTickBehavior, interval, timeout};

pub use self::consumer::Member;
use self::context::Context;
use self::producer::Producer;
use crate::clock::{self, MICROSECOND, MILLISECOND, NEVER, Nanos};
use crate::kafka::connection;
use crate::measure::distribution::Samples;
use crate::measure::observation::{Cause, Observation};
use crate::measure::slot::{Grid, Slot};
use crate::plan::Plan;

pub const REPORT_EVERY: Nanos = 100 * MILLISECOND;
/// At high rates the records that fall due within this time share one wake-up.
const SHORTEST_NAP: Nanos = 50 * MICROSECOND;
const SHORTEST_STALL: Nanos = 5 * MILLISECOND;
const LEAVE_PATIENCE: Duration = Duration::from_secs(2);

pub enum Command {
    /// `rate` is that of the whole run, over all parts. `None` is flat out.
    Start {
        at: Nanos,
        grid: Grid,
        rate: Option<f64>,
    },
    Join(Member),
    Leave(Member),
    /// Counts every record that is not yet acknowledged as failed or unsent.
    Abandon,
}

pub struct Report {
    pub worker: usize,
    pub at: Nanos,
    pub cpu: Nanos,
    /// Every record due before this time is acknowledged or given up. It is 0 until the start.
    pub settled_until: Nanos,
    /// What was measured since the last report.
    pub slots: BTreeMap<i64, Slot<Samples>>,
    pub troubles: BTreeMap<String, u64>,
    /// Why the run cannot go on.
    pub failure: Option<String>,
}

pub struct Assignment {
    pub index: usize,
    pub cpu: usize,
    pub bootstrap: Vec<String>,
    pub producers: Vec<Seat>,
}

/// A producer's place in the plan.
#[derive(Clone, Copy)]
pub struct Seat {
    pub topic: usize,
    pub index: usize,
    /// The fraction of its interval by which it starts late, so that producers take turns.
    pub phase: f64,
}

/// Starts a worker. Its first report says that it is ready, and it ends when its commands do.
pub fn spawn(
    plan: Arc<Plan>,
    assignment: Assignment,
    reports: mpsc::UnboundedSender<Result<Report>>,
) -> Result<mpsc::UnboundedSender<Command>> {
    let (commands, received) = mpsc::unbounded_channel();
    std::thread::Builder::new().name(format!("worker-{}", assignment.index)).spawn(move || {
        let runtime = pin(&[assignment.cpu]).and_then(|()| connection::runtime());
        if let Err(error) =
            runtime.and_then(|runtime| runtime.block_on(work(plan, assignment, received, &reports)))
        {
            reports.send(Err(error)).ok();
        }
    })?;
    Ok(commands)
}

/// Confines the calling thread, and what it starts later, to `cpus`.
pub fn pin(cpus: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|cpu| set.set(*cpu));
    sched_setaffinity(None, &set).with_context(|| format!("cannot run on CPUs {cpus:?}"))
}

async fn work(
    plan: Arc<Plan>,
    assignment: Assignment,
    mut commands: mpsc::UnboundedReceiver<Command>,
    reports: &mpsc::UnboundedSender<Result<Report>>,
) -> Result<()> {
    let context = Context::open(plan, &assignment.bootstrap).await?;
    let mut worker = Worker {
        index: assignment.index,
        context,
        producers: Vec::new(),
        consumers: BTreeMap::new(),
    };
    for seat in assignment.producers {
        worker.producers.push(Producer::open(worker.context.clone(), seat).await?);
    }
    tokio_uring::spawn(pace(worker.context.clone(), worker.producers.clone()));
    let mut ticks = interval(Duration::from_nanos(REPORT_EVERY));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = ticks.tick() => drop(reports.send(Ok(worker.report()))),
            command = commands.recv() => match command {
                Some(command) => worker.obey(command),
                None => break,
            },
        }
    }
    let leaving: Vec<_> =
        std::mem::take(&mut worker.consumers).into_values().map(|(_, task)| task).collect();
    // A member that cannot leave in time expires by itself.
    timeout(LEAVE_PATIENCE, futures_util::future::join_all(leaving)).await.ok();
    reports.send(Ok(worker.report())).ok();
    Ok(())
}

struct Worker {
    index: usize,
    context: Rc<Context>,
    producers: Vec<Rc<RefCell<Producer>>>,
    /// A consumer leaves when its sender is dropped.
    consumers: BTreeMap<Member, (oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Worker {
    fn obey(&mut self, command: Command) {
        match command {
            Command::Start { at, grid, rate } => {
                self.context.start(grid);
                self.producers.iter().for_each(|producer| producer.borrow_mut().start(at, rate));
                self.context.alarm.ring_by(at);
            }
            Command::Join(member) => {
                let (stay, leave) = oneshot::channel();
                let task = tokio_uring::spawn(consumer::run(self.context.clone(), member, leave));
                self.consumers.insert(member, (stay, task));
            }
            Command::Leave(member) => drop(self.consumers.remove(&member)),
            Command::Abandon => {
                self.producers.iter().for_each(|producer| producer.borrow_mut().abandon())
            }
        }
    }

    fn report(&self) -> Report {
        let settled = self.producers.iter().map(|producer| producer.borrow().settled_until());
        let (slots, troubles, failure) = self.context.harvest();
        let settled_until = settled.min().unwrap_or(NEVER);
        Report {
            worker: self.index,
            at: clock::now(),
            cpu: clock::thread_cpu(),
            settled_until,
            slots,
            troubles,
            failure,
        }
    }
}

/// Steps the producers whenever one has something to do.
///
/// It waits for the alarm even when it is behind: tokio-uring submits only when its thread parks.
async fn pace(context: Rc<Context>, producers: Vec<Rc<RefCell<Producer>>>) {
    let mut latest = NEVER;
    loop {
        if let Err(error) = context.alarm.wait().await {
            return context.fail(&error.into());
        }
        let woken = clock::now();
        if woken.saturating_sub(latest) >= SHORTEST_STALL {
            context.plan.observe(Observation::new(Cause::Generator, None, latest, woken));
        }
        let next = producers.iter().map(|producer| producer.borrow_mut().step(woken)).min();
        latest = next.unwrap_or(NEVER).clamp(woken + SHORTEST_NAP, woken + REPORT_EVERY);
        context.alarm.ring_by(latest);
        context.paced.notify_waiters();
    }
}
