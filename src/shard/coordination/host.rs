//! Runs a coordinator on the shard that leads its partition: loads it from the log, keeps its timers
//! in the wheel, appends what it logs, and lets its replies go when that is committed.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, Abortable, Either, select};
use kafka_protocol::ResponseError;
use kring_rules::coordinator::{Coordinator, Entry, Record, Step, Ticket};
use kring_runtime::hash::HashMap;
use kring_runtime::{self as runtime, Event, clock};
use kring_wire::ids::{LeaderEpoch, Offset, PartitionId, ProducerId};
use kring_wire::{Batch, BatchBuilder};
use tokio::sync::oneshot;
use tracing::error;

use super::Coordinators;
use crate::metrics::Wait;
use crate::shard::{Acks, Partition, Shard, Timers, View, wall_clock_ms};

const LOAD_BYTES: usize = 1 << 20;
/// A request waits this long for a coordinator that is loading, before it is told to come back.
const LOAD_WAIT_MS: u64 = 200;
const SHORTAGE_BACKOFF_MS: u64 = 500;

/// What ties a coordinator to its surroundings.
pub trait Hosted: Coordinator<Reply: Send> {
    const TOPIC: &'static str;

    /// An empty coordinator for partition `index` of its topic.
    fn create(shard: &Shard, index: i32, epoch: LeaderEpoch) -> Self;

    /// How long a reply waits for its records to be committed.
    fn commit_timeout_ms(view: &View) -> i32 {
        view.config.offsets_commit_timeout_ms
    }

    /// Runs once after `on_loaded`, and then for every new view.
    fn on_view(&mut self, _view: &View, _step: &mut Step<Self>) {}

    /// Called once everything that was logged before the effect is committed.
    fn carry_out(host: &Rc<Host<Self>>, effect: Self::Effect);
}

/// Starts the coordinator that belongs to the partition's topic, if there is one.
pub(in crate::shard) fn start(
    partition: &Rc<Partition>,
    epoch: LeaderEpoch,
) -> Option<Rc<dyn Running>> {
    super::KINDS.iter().find_map(|start| start(partition, epoch))
}

/// A [`Host`] of any kind.
pub(in crate::shard) trait Running: Any {
    fn on_view(self: Rc<Self>, view: &View);
    fn on_marker(&self, offset: Offset, producer: ProducerId, committed: bool);
    fn unload(&self);
}

pub struct Host<C: Hosted> {
    shard: Rc<Shard>,
    partition: Weak<Partition>,
    epoch: LeaderEpoch,
    phase: RefCell<Phase<C>>,
    phase_changed: Event,
    last_ticket: Cell<u64>,
    waiting: RefCell<HashMap<Ticket, oneshot::Sender<Outcome<C>>>>,
    /// Oldest first.
    held: RefCell<VecDeque<Held<C>>>,
    is_releasing: Cell<bool>,
    /// The last commit that took long, and when that ended.
    last_wait: Cell<Option<(Wait, Instant)>>,
    timers: RefCell<HashMap<C::Timer, (u64, AbortHandle)>>,
}

type Outcome<C> = Result<<C as Coordinator>::Reply, ResponseError>;

enum Phase<C> {
    Loading,
    Serving(C),
    /// Requests get this error.
    Ended(ResponseError),
}

/// What a step may show once the log is committed up to `until`.
struct Held<C: Coordinator> {
    until: Offset,
    since_ms: u64,
    replies: Vec<(Ticket, C::Reply)>,
    effects: Vec<C::Effect>,
}

impl Coordinators<'_> {
    /// Runs one step of the coordinator for partition `index`, from any shard, and waits for the
    /// reply to the ticket, which this or a later step gives.
    pub async fn coordinate<C, F>(self, index: i32, step: F) -> Outcome<C>
    where
        C: Hosted,
        F: FnOnce(&mut C, Ticket, &mut Step<C>) + Send + 'static,
    {
        let ask = move |host: Rc<Host<C>>| {
            let (asked, reply) = (clock::recent(), host.ask(step));
            async move { Ok((reply.await, host.wait_since(asked))) }
        };
        let (outcome, wait) = self.with_host(index, ask).await?;
        self.waits.inspect(|waits| waits.note(wait));
        outcome
    }

    /// Runs `job` on the shard that has the coordinator for partition `index`, once it is loaded.
    pub async fn with_host<C, J, F, T>(self, index: i32, job: J) -> F::Output
    where
        C: Hosted,
        J: FnOnce(Rc<Host<C>>) -> F + Send + 'static,
        F: Future<Output = Result<T, ResponseError>> + 'static,
        T: Send + 'static,
    {
        let id = self
            .shard
            .view()
            .partition_named(C::TOPIC, index)
            .or(Err(ResponseError::NotCoordinator))?;
        let outcome = self.shard.with_partition(id, async move |partition| {
            partition.await_succession().await;
            let running: Rc<dyn Any> =
                partition.coordinator().ok_or(ResponseError::NotCoordinator)?;
            let host = running.downcast::<Host<C>>().expect("a topic has one kind of coordinator");
            host.loaded().await;
            Ok(job(host).await)
        });
        outcome.await.unwrap_or(Err(ResponseError::NotCoordinator))
    }

    /// The partitions of a coordinator's topic that this broker leads.
    pub fn coordinated<C: Hosted>(self) -> Vec<i32> {
        let view = self.shard.view();
        let states = view.topic_named(C::TOPIC).map_or(&[][..], |topic| &topic.topic.partitions);
        let led = (0..).zip(states).filter(|(_, state)| state.leader == Some(view.config.node_id));
        led.map(|(index, _)| index).collect()
    }

    pub fn show_image(self) {
        let view = self.shard.view();
        for topic in super::TOPICS.iter().flat_map(|name| view.topic_named(name)) {
            let ids = (0..topic.locations.len() as i32)
                .map(|index| PartitionId { topic: topic.topic.id, index });
            let coordinators = ids.filter_map(|id| self.shard.partition(id).ok()?.coordinator());
            coordinators.for_each(|coordinator| coordinator.on_view(&view));
        }
    }
}

impl<C: Hosted> Host<C> {
    pub(in crate::shard) fn start(
        partition: &Rc<Partition>,
        epoch: LeaderEpoch,
    ) -> Option<Rc<dyn Running>> {
        if *partition.log().stored().name.topic != *C::TOPIC {
            return None;
        }
        let host = Rc::new(Self {
            shard: Rc::clone(partition.shard()),
            partition: Rc::downgrade(partition),
            epoch,
            phase: RefCell::new(Phase::Loading),
            phase_changed: Event::default(),
            last_ticket: Cell::new(0),
            waiting: RefCell::default(),
            held: RefCell::default(),
            is_releasing: Cell::new(false),
            last_wait: Cell::new(None),
            timers: RefCell::default(),
        });
        let (loading, partition) = (Rc::clone(&host), Rc::clone(partition));
        runtime::spawn_background(async move {
            if let Err(fault) = loading.load(&partition).await
                && loading.is_current()
            {
                error!(partition = %partition.log().stored().name, "cannot load a coordinator: {fault}");
                loading.end(ResponseError::CoordinatorNotAvailable);
            }
        });
        Some(host)
    }

    pub fn shard(&self) -> &Rc<Shard> {
        &self.shard
    }

    /// The leader epoch of its partition, which is the coordinator's epoch.
    pub fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    /// False once it is unloaded; work that it started should then stop.
    pub fn is_current(&self) -> bool {
        !matches!(*self.phase.borrow(), Phase::Ended(_))
    }

    pub fn partition(&self) -> Result<Rc<Partition>, ResponseError> {
        self.partition.upgrade().filter(|_| self.is_current()).ok_or(ResponseError::NotCoordinator)
    }

    async fn loaded(&self) {
        let is_over = || !matches!(*self.phase.borrow(), Phase::Loading);
        if !is_over() {
            let deadline_ms = Timers::deadline_in(LOAD_WAIT_MS);
            self.shard.timers.before(deadline_ms, self.phase_changed.until(is_over)).await;
        }
    }

    /// Replays up to the log's end, committed or not, since no reply leaves before that is committed.
    async fn load(
        self: &Rc<Self>,
        partition: &Partition,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let log = partition.log();
        let inflate_limit = self.shard.config().max_decompressed_batch_bytes;
        let mut coordinator = C::create(&self.shard, partition.id().index, self.epoch);
        let mut next = log.start();
        while next < log.assigned_end() && self.is_current() {
            log.settled().await?;
            let end = log.readable_end();
            let batches = match log.read_batches(next..end, LOAD_BYTES).await {
                Err(error) if error.is_shortage() => {
                    self.shard.timers.sleep(SHORTAGE_BACKOFF_MS).await;
                    continue;
                }
                batches => batches?,
            };
            next = batches.last().map_or(end, |batch| batch.header.next_offset());
            for batch in batches {
                replay(&mut coordinator, &batch, inflate_limit)?;
                runtime::yield_if_needed().await;
            }
        }
        if self.is_current() {
            self.phase.replace(Phase::Serving(coordinator));
            self.phase_changed.notify();
            _ = self.step(C::on_loaded);
            Rc::clone(self).on_view(&self.shard.view());
        }
        Ok(())
    }

    /// Runs the step at once; the future is for the reply to its ticket.
    pub fn ask<F>(self: &Rc<Self>, step: F) -> impl Future<Output = Outcome<C>> + use<C, F>
    where
        F: FnOnce(&mut C, Ticket, &mut Step<C>),
    {
        self.last_ticket.update(|last| last + 1);
        let ticket = Ticket(self.last_ticket.get());
        let (sender, reply) = oneshot::channel();
        self.waiting.borrow_mut().insert(ticket, sender);
        if let Err(error) = self.step(|coordinator, output| step(coordinator, ticket, output)) {
            self.deliver(ticket, Err(error));
        }
        async move { reply.await.unwrap_or(Err(ResponseError::NotCoordinator)) }
    }

    /// Runs a step, and gives its result once all that it rests on is committed. `reply` is any.
    pub async fn commit<T>(
        self: &Rc<Self>,
        run: impl FnOnce(&mut C, &mut Step<C>) -> T,
        reply: C::Reply,
    ) -> Result<T, ResponseError> {
        let mut result = None;
        let committed = self.ask(|coordinator, ticket, step| {
            result = Some(run(coordinator, step));
            step.reply(ticket, reply);
        });
        committed.await.and_then(|_| result.ok_or(ResponseError::NotCoordinator))
    }

    /// Runs a step that answers no request of its own.
    pub fn step(
        self: &Rc<Self>,
        run: impl FnOnce(&mut C, &mut Step<C>),
    ) -> Result<(), ResponseError> {
        let partition = self.partition.upgrade().ok_or(ResponseError::NotCoordinator)?;
        let mut step = Step::new(wall_clock_ms(), partition.log().assigned_end());
        step.can_commit = !partition.is_under_min_isr();
        match &mut *self.phase.borrow_mut() {
            Phase::Serving(coordinator) => run(coordinator, &mut step),
            Phase::Loading => return Err(ResponseError::CoordinatorLoadInProgress),
            Phase::Ended(error) => return Err(*error),
        }
        if let Some(batch) = batch_of(&step)
            && partition.append(batch, step.now_ms).is_err()
        {
            self.end(ResponseError::NotCoordinator);
            return Err(ResponseError::NotCoordinator);
        }
        let Step { replies, effects, timers, .. } = step;
        timers.into_iter().for_each(|(timer, delay_ms)| self.set_timer(timer, delay_ms));
        if !(replies.is_empty() && effects.is_empty()) {
            let (until, since_ms) = (partition.log().assigned_end(), Timers::now_ms());
            self.held.borrow_mut().push_back(Held { until, since_ms, replies, effects });
            self.start_releasing(partition);
        }
        Ok(())
    }

    fn start_releasing(self: &Rc<Self>, partition: Rc<Partition>) {
        if self.is_releasing.replace(true) {
            return;
        }
        let host = Rc::clone(self);
        runtime::spawn(async move {
            while let Some(until) = host.oldest_held() {
                let receipt = partition.receipt(until, Acks::All);
                let (committed, timeouts) =
                    (pin!(receipt.outcome()), pin!(host.time_out_replies()));
                let outcome = select(committed, timeouts).await;
                receipt.cause().inspect(|&wait| host.last_wait.set(Some((wait, clock::recent()))));
                match outcome {
                    Either::Left((Ok(()), _)) => host.release(partition.log().high_watermark()),
                    _ => host.end(ResponseError::NotCoordinator),
                }
            }
            host.is_releasing.set(false);
        });
    }

    fn wait_since(&self, asked: Instant) -> Option<Wait> {
        let (wait, ended) = self.last_wait.get()?;
        Some(Wait { time: wait.time.min(ended.checked_duration_since(asked)?), ..wait })
    }

    fn oldest_held(&self) -> Option<Offset> {
        self.held.borrow().front().map(|held| held.until)
    }

    fn release(self: &Rc<Self>, committed: Offset) {
        let next = || self.held.borrow_mut().pop_front_if(|held| held.until <= committed);
        while let Some(Held { replies, effects, .. }) = next() {
            replies.into_iter().for_each(|(ticket, reply)| self.deliver(ticket, Ok(reply)));
            effects.into_iter().for_each(|effect| C::carry_out(self, effect));
        }
    }

    /// Never ends. A step's effects stay held after its replies have timed out.
    async fn time_out_replies(&self) {
        let timeout_ms = C::commit_timeout_ms(&self.shard.view()) as u64;
        loop {
            let now_ms = Timers::now_ms();
            let mut next_ms = now_ms + timeout_ms;
            for held in self.held.borrow_mut().iter_mut().filter(|held| !held.replies.is_empty()) {
                if held.since_ms + timeout_ms > now_ms {
                    next_ms = held.since_ms + timeout_ms;
                    break;
                }
                let fail =
                    |(ticket, _)| self.deliver(ticket, Err(ResponseError::CoordinatorNotAvailable));
                held.replies.drain(..).for_each(fail);
            }
            self.held
                .borrow_mut()
                .retain(|held| !(held.replies.is_empty() && held.effects.is_empty()));
            self.shard.timers.sleep_until(next_ms).await;
        }
    }

    fn deliver(&self, ticket: Ticket, outcome: Outcome<C>) {
        if let Some(waiter) = self.waiting.borrow_mut().remove(&ticket) {
            drop(waiter.send(outcome));
        }
    }

    /// Every heartbeat puts a timer off, so that only notes the time; the timer then sleeps again.
    fn set_timer(self: &Rc<Self>, timer: C::Timer, delay_ms: Option<u64>) {
        let mut timers = self.timers.borrow_mut();
        let due_ms = delay_ms.map(Timers::deadline_in);
        if let (Some((set_ms, _)), Some(due_ms)) = (timers.get_mut(&timer), due_ms)
            && *set_ms <= due_ms
        {
            *set_ms = due_ms;
            return;
        }
        timers.remove(&timer).inspect(|(_, task)| task.abort());
        let Some(due_ms) = due_ms else { return };
        let (task, registration) = AbortHandle::new_pair();
        timers.insert(timer.clone(), (due_ms, task));
        runtime::spawn(Abortable::new(Rc::clone(self).run_timer(timer), registration).map(drop));
    }

    async fn run_timer(self: Rc<Self>, timer: C::Timer) {
        let due_ms = || self.timers.borrow().get(&timer).map(|&(due_ms, _)| due_ms);
        while let Some(due_ms) = due_ms().filter(|&due_ms| due_ms > Timers::now_ms()) {
            self.shard.timers.sleep_until(due_ms).await;
        }
        self.timers.borrow_mut().remove(&timer);
        _ = self.step(|coordinator, step| coordinator.on_timer(timer, step));
    }

    fn end(&self, error: ResponseError) {
        self.phase.replace(Phase::Ended(error));
        self.phase_changed.notify();
        self.held.take();
        self.timers.take().into_values().for_each(|(_, task)| task.abort());
        self.waiting.take().into_values().for_each(|waiter| drop(waiter.send(Err(error))));
    }
}

impl<C: Hosted> Running for Host<C> {
    fn on_view(self: Rc<Self>, view: &View) {
        _ = self.step(|coordinator, step| coordinator.on_view(view, step));
    }

    fn on_marker(&self, offset: Offset, producer: ProducerId, committed: bool) {
        if let Phase::Serving(coordinator) = &mut *self.phase.borrow_mut() {
            let marker = Entry::Marker { producer, committed };
            coordinator.replay(offset, marker).expect("a marker has nothing to decode");
        }
    }

    fn unload(&self) {
        self.end(ResponseError::NotCoordinator);
    }
}

fn batch_of<C: Coordinator>(step: &Step<C>) -> Option<Batch> {
    step.records.first()?;
    let mut builder = match step.transaction {
        Some((producer, epoch)) => {
            BatchBuilder::new().producer(producer, epoch, -1).transactional()
        }
        None => BatchBuilder::new(),
    };
    for Record { key, value } in &step.records {
        builder.push(step.now_ms, Some(key), value.as_deref());
    }
    Some(builder.finish())
}

fn replay<C: Coordinator>(
    coordinator: &mut C,
    batch: &Batch,
    inflate_limit: usize,
) -> Result<(), String> {
    let (base, producer) = (batch.header.base_offset, batch.header.producer_id);
    let at = |offset: Offset, fault: &dyn std::fmt::Display| format!("at offset {offset}, {fault}");
    if batch.header.is_control() {
        let Some(marker) = batch.marker() else { return Ok(()) };
        let entry = Entry::Marker { producer, committed: marker.committed };
        return coordinator.replay(base, entry).map_err(|fault| at(base, &fault));
    }
    let transaction = batch.header.is_transactional().then_some(producer);
    for view in batch.records(inflate_limit).map_err(|fault| at(base, &fault))?.iter() {
        let view = view.map_err(|fault| at(base, &fault))?;
        let key = view.key.ok_or_else(|| at(view.offset, &"a record has no key"))?;
        let copy = bytes::Bytes::copy_from_slice;
        let entry = Entry::Record {
            record: Record { key: copy(key), value: view.value.map(copy) },
            transaction,
        };
        coordinator.replay(view.offset, entry).map_err(|fault| at(view.offset, &fault))?;
    }
    Ok(())
}
