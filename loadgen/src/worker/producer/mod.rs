//! An open-loop producer: this file makes the records and accounts for them, `sender` moves them.

mod partitioner;
mod queue;
mod schedule;
mod sender;
mod transaction;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context as _, Result};
use fastrand::Rng;
use kafka_protocol::messages::InitProducerIdRequest;

use self::partitioner::Sticky;
use self::queue::{Queue, Receipts, Record};
use self::schedule::Schedule;
use self::sender::Link;
use self::transaction::Transactor;
use super::{Context, Seat};
use crate::clock::{self, MICROSECOND, MILLISECOND, NEVER, Nanos, SECOND, nanos};
use crate::kafka::batch::Identity;
use crate::kafka::check;
use crate::measure::observation::{Cause, Observation};
use crate::measure::stamp::Stamp;
use crate::plan::content::room_for_record;
use crate::plan::{Plan, Topic};

/// A producer that is behind makes this many records, and then lets the others run.
const RECORDS_PER_STEP: usize = 256;
/// How long after the end overdue records are still sent.
const GRACE: Nanos = 2 * SECOND;

pub struct Producer {
    this: Weak<RefCell<Self>>,
    context: Rc<Context>,
    plan: Arc<Plan>,
    seat: Seat,
    schedule: Option<Schedule>,
    random: Rng,
    /// Turns the monotonic clock into milliseconds since 1970.
    epoch_offset: i64,
    made: usize,
    sticky: Sticky,
    queues: Vec<Queue>,
    /// The partitions whose queues may hold a batch, so that idle ones cost nothing.
    occupied: BTreeSet<usize>,
    last_acks: Vec<Nanos>,
    buffered_bytes: usize,
    /// With more than this buffered, another record might not fit.
    full_bytes: usize,
    /// Records due before this time waited for room in the buffer, which is the broker's doing.
    held_until: Nanos,
    links: BTreeMap<i32, Link>,
    next_dispatch: Nanos,
    next_expiry: Nanos,
    /// By broker, the partition with which its next request begins.
    first_drained: BTreeMap<i32, usize>,
    /// By partition, the broker that has failed it as its leader since its last acknowledgement.
    lost_leaders: BTreeMap<usize, i32>,
    transactor: Option<Transactor>,
}

/// A batch that a leader has acknowledged.
struct Stored {
    broker: i32,
    partition: usize,
    receipts: Receipts,
    start_offset: i64,
    base_offset: i64,
    at: Nanos,
}

impl Producer {
    /// Gets a producer id and connects, so that the first records wait for neither.
    pub async fn open(context: Rc<Context>, seat: Seat) -> Result<Rc<RefCell<Self>>> {
        let plan = context.plan.clone();
        let transactor = match &plan.clients.producer.transactions {
            Some(settings) => Some(Transactor::open(&context, seat, settings).await?),
            None => None,
        };
        let identity = match &transactor {
            Some(transactor) => transactor.identity,
            None if plan.clients.producer.idempotent => identify(&context).await?,
            None => Identity::NONE,
        };
        let links = sender::connect_to_leaders(&context, seat.topic).await?;
        let partitions = plan.topics[seat.topic].shapes.len();
        Ok(Rc::new_cyclic(|this| {
            RefCell::new(Self {
                this: this.clone(),
                context,
                seat,
                schedule: None,
                random: Rng::with_seed(seat.phase.to_bits() ^ plan.part.index as u64),
                epoch_offset: clock::unix_millis(SystemTime::now()) as i64
                    - (clock::now() / MILLISECOND) as i64,
                made: 0,
                sticky: Sticky::default(),
                queues: (0..partitions).map(|_| Queue::new(identity)).collect(),
                occupied: BTreeSet::new(),
                last_acks: vec![0; partitions],
                buffered_bytes: 0,
                full_bytes: plan.clients.producer.buffer_bytes - room_for_record(&plan.workload),
                held_until: 0,
                links,
                next_dispatch: NEVER,
                next_expiry: 0,
                first_drained: BTreeMap::new(),
                lost_leaders: BTreeMap::new(),
                transactor,
                plan,
            })
        }))
    }

    pub fn start(&mut self, at: Nanos, total_rate: Option<f64>) {
        self.watch_leaders();
        let share = |total| total * self.topic().share / self.topic().producers as f64;
        self.schedule = Some(match total_rate.map(share) {
            Some(rate) => Schedule::new(at, rate, self.seat.phase, self.plan.workload.poisson),
            None => Schedule::flat_out(at),
        });
    }

    /// Does what is due, and says when to come back.
    pub fn step(&mut self, woken: Nanos) -> Nanos {
        if self.transactor.is_some() {
            self.close_transaction_if_due(woken);
        }
        if self.next_due().min(self.next_dispatch) <= woken {
            let now = clock::now();
            self.make_records(now);
            if self.next_dispatch <= now {
                self.dispatch(now);
            }
        }
        self.wake_at()
    }

    pub fn settled_until(&self) -> Nanos {
        let unsent = if self.schedule.is_some() { self.next_due() } else { 0 };
        self.occupied
            .iter()
            .map(|partition| self.queues[*partition].oldest_due())
            .chain(self.transactor.as_ref().map(Transactor::oldest_due))
            .fold(unsent, Nanos::min)
    }

    pub fn abandon(&mut self) {
        self.skip_to(self.plan.end());
        let now = clock::now();
        (0..self.queues.len()).for_each(|partition| self.abandon_batches(partition, now));
        self.abandon_transaction(now);
    }

    fn abandon_batches(&mut self, partition: usize, now: Nanos) {
        while let Some(receipts) = self.queues[partition].abandon_oldest() {
            self.on_failed(&receipts, now);
        }
    }

    fn topic(&self) -> &Topic {
        &self.plan.topics[self.seat.topic]
    }

    fn next_due(&self) -> Nanos {
        self.schedule
            .as_ref()
            .map(Schedule::due)
            .filter(|due| *due < self.plan.end())
            .unwrap_or(NEVER)
    }

    fn wake_at(&self) -> Nanos {
        if self.is_full() { self.next_dispatch } else { self.next_dispatch.min(self.next_due()) }
    }

    /// Whether a Java application would be held in a call of its producer.
    fn is_full(&self) -> bool {
        self.buffered_bytes > self.full_bytes
            || self.transactor.as_ref().is_some_and(Transactor::is_closed)
    }

    fn make_records(&mut self, now: Nanos) {
        let plan = self.plan.clone();
        self.schedule.iter_mut().for_each(|schedule| schedule.keep_up(now));
        if self.is_full() {
            self.skip_to(now.saturating_sub(nanos(plan.clients.producer.max_block)));
        }
        for _ in 0..RECORDS_PER_STEP {
            let due = self.next_due();
            if due > now || self.is_full() {
                break;
            }
            self.make_record(&plan, due, now);
            if self.is_full() {
                self.next_dispatch = now;
            }
        }
        if now > plan.end().saturating_add(GRACE) {
            self.skip_to(plan.end());
        }
    }

    fn make_record(&mut self, plan: &Plan, due: Nanos, now: Nanos) {
        let settings = &plan.clients.producer;
        let key = plan.content.key(self.made, &mut self.random);
        let key = key.as_ref().map(|key| key.as_slice());
        let partition = self.choose_partition(plan, key);
        let timestamp = (now / MILLISECOND) as i64 + self.epoch_offset;
        let filler = plan.content.filler(&mut self.random);
        let is_aborted = self.enter_transaction(partition, due, now);
        let producer = if is_aborted { Stamp::TO_BE_ABORTED } else { self.seat.index as u32 };
        let record = Record { producer, due, timestamp, key, filler };
        let queue = &mut self.queues[partition];
        let (bytes, begun) = queue.append(&record, now, settings);
        if begun {
            self.occupied.insert(partition);
            let linger = if queue.batches() > 1 { 0 } else { nanos(settings.linger) };
            self.next_dispatch = self.next_dispatch.min(now + linger);
        }
        self.buffered_bytes += bytes;
        self.sticky.spend(bytes);
        self.made += 1;
        if let Some(schedule) = &mut self.schedule {
            schedule.advance(&mut self.random);
        }
        let mut slot = self.context.slot(due);
        slot.counts.offered += 1;
        slot.counts.wanted += if is_aborted { 0 } else { self.topic().rosters.len() as u64 };
        if plan.has_due_times() {
            slot.send_delay.record(now - due);
            if due >= self.held_until {
                slot.lateness.record(now - due);
            }
        }
    }

    fn choose_partition(&mut self, plan: &Plan, key: Option<&[u8]>) -> usize {
        let settings = &plan.clients.producer;
        if let Some(weights) = &plan.topics[self.seat.topic].weights {
            return if plan.workload.poisson {
                weights.draw(&mut self.random)
            } else {
                weights.deal(self.made, self.seat.phase)
            };
        }
        if settings.round_robin {
            return self.made % self.queues.len();
        }
        if let Some(key) = key.filter(|_| !settings.ignore_keys) {
            return partitioner::by_key(key, self.queues.len());
        }
        self.sticky.choose(settings.batch_bytes, &mut self.random, || {
            let view = self.context.cluster.view();
            let partitions = view.topics[self.seat.topic].partitions.iter().zip(&self.queues);
            partitions
                .map(|(view, queue)| {
                    view.leader.map(|_| if settings.adaptive { queue.batches() } else { 0 })
                })
                .collect()
        })
    }

    /// Counts the records due before `time` as unsent.
    fn skip_to(&mut self, time: Nanos) {
        let (grid, time, subscriptions) =
            (self.context.grid(), time.min(self.plan.end()), self.topic().rosters.len());
        self.schedule.iter_mut().for_each(|schedule| schedule.keep_up(time));
        while let Some(schedule) = self.schedule.as_mut().filter(|schedule| schedule.due() < time) {
            let due = schedule.due();
            let count = schedule.skip_to(time.min(grid.end_of(grid.index(due))));
            let counts = &mut self.context.slot(due).counts;
            counts.offered += count;
            counts.unsent += count;
            counts.wanted += count * subscriptions as u64;
        }
    }

    /// A transaction's batches count once it has ended.
    fn on_stored(&mut self, stored: Stored) {
        let Stored { broker, partition, at, .. } = stored;
        let first_due = stored.receipts.times[0].0;
        let waiting_since = std::mem::replace(&mut self.last_acks[partition], at).max(first_due);
        if let Some(former) = self.lost_leaders.remove(&partition) {
            let cause = if former == broker { Cause::Unavailable } else { Cause::Leader };
            self.plan.observe(Observation::new(cause, Some(former), waiting_since, at));
        }
        self.release(&stored.receipts, at);
        let mut traffic = self.context.traffic(at);
        traffic.brokers.entry(broker).or_default().produced += stored.receipts.wire_bytes as u64;
        traffic.longest_gap_us = traffic.longest_gap_us.max((at - waiting_since) / MICROSECOND);
        drop(traffic);
        self.topic().accounts[partition].written().bytes += stored.receipts.wire_bytes as u64;
        match &mut self.transactor {
            Some(transactor) => transactor.hold(stored),
            None => self.count_stored(&stored, false),
        }
    }

    fn count_stored(&self, stored: &Stored, is_aborted: bool) {
        let &Stored { partition, ref receipts, start_offset, base_offset, at, .. } = stored;
        for &(due, sent) in &receipts.times {
            let mut slot = self.context.slot(due);
            slot.counts.acked += u64::from(!is_aborted);
            slot.counts.aborted += u64::from(is_aborted);
            if self.plan.has_due_times() {
                slot.produce.record(at - due);
            }
            slot.produce_since_send.record(at - sent);
        }
        let (count, first_due) = (receipts.times.len() as u64, receipts.times[0].0);
        let mut traffic = self.context.traffic(at);
        traffic.counts.published += count;
        let mut written = self.topic().accounts[partition].written();
        written.start_offset = written.start_offset.max(start_offset);
        if !is_aborted {
            written.add(self.seat.index, receipts.sequences(), base_offset, first_due);
            traffic.counts.owed += count * self.topic().rosters.len() as u64;
        }
    }

    fn on_failed(&mut self, receipts: &Receipts, now: Nanos) {
        self.count_failed(receipts);
        self.release(receipts, now);
        self.transactor.iter_mut().for_each(|transactor| transactor.fail(now));
    }

    fn count_failed(&self, receipts: &Receipts) {
        receipts.times.iter().for_each(|(due, _)| self.context.slot(*due).counts.failed += 1);
    }

    fn release(&mut self, receipts: &Receipts, now: Nanos) {
        if self.is_full() {
            self.held_until = now;
        }
        self.buffered_bytes -= receipts.buffered_bytes;
    }
}

async fn identify(context: &Context) -> Result<Identity> {
    let request = InitProducerIdRequest::default()
        .with_transactional_id(None)
        .with_transaction_timeout_ms(i32::MAX);
    let ask = async || {
        let reply = context.cluster.ask_any(&request).await?;
        check(reply.error_code)?;
        let (producer_id, epoch) = (reply.producer_id.0, reply.producer_epoch);
        Ok(Identity { producer_id, epoch, sequence: 0, is_transactional: false })
    };
    context.cluster.persist(ask).await.context("cannot get a producer id")
}
