//! An open-loop producer: this file makes the records and accounts for them, `sender` moves them.

mod partitioner;
mod queue;
mod schedule;
mod sender;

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
use super::{Context, Seat};
use crate::clock::{self, MICROSECOND, MILLISECOND, NEVER, Nanos, SECOND, nanos};
use crate::kafka::batch::Identity;
use crate::kafka::check;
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
}

impl Producer {
    /// Gets a producer id and connects, so that the first records wait for neither.
    pub async fn open(context: Rc<Context>, seat: Seat) -> Result<Rc<RefCell<Self>>> {
        let plan = context.plan.clone();
        let identity = if plan.clients.producer.idempotent {
            identify(&context).await?
        } else {
            Identity::NONE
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
            .fold(unsent, Nanos::min)
    }

    pub fn abandon(&mut self) {
        self.skip_to(self.plan.end());
        for partition in 0..self.queues.len() {
            while let Some(receipts) = self.queues[partition].abandon_oldest() {
                self.count_failed(&receipts);
            }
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

    fn is_full(&self) -> bool {
        self.buffered_bytes > self.full_bytes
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
        let record = Record { producer: self.seat.index as u32, due, timestamp, key, filler };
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
        slot.counts.wanted += self.topic().rosters.len() as u64;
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

    fn count_acked(
        &mut self,
        broker: i32,
        partition: usize,
        receipts: &Receipts,
        (start_offset, base_offset): (i64, i64),
        now: Nanos,
    ) {
        for &(due, sent) in &receipts.times {
            let mut slot = self.context.slot(due);
            slot.counts.acked += 1;
            if self.plan.has_due_times() {
                slot.produce.record(now - due);
            }
            slot.produce_since_send.record(now - sent);
        }
        let (count, first_due) = (receipts.times.len() as u64, receipts.times[0].0);
        let sequences = receipts.first_sequence..receipts.first_sequence + count;
        let mut written = self.topic().accounts[partition].written();
        written.add(self.seat.index, sequences, base_offset, receipts.wire_bytes, first_due);
        written.start_offset = written.start_offset.max(start_offset);
        drop(written);
        let gap = now - std::mem::replace(&mut self.last_acks[partition], now).max(first_due);
        self.release(receipts, now);
        let mut traffic = self.context.traffic(now);
        traffic.counts.published += count;
        traffic.counts.owed += count * self.topic().rosters.len() as u64;
        traffic.brokers.entry(broker).or_default().produced += receipts.wire_bytes as u64;
        traffic.longest_gap_us = traffic.longest_gap_us.max(gap / MICROSECOND);
    }

    fn count_failed(&mut self, receipts: &Receipts) {
        receipts.times.iter().for_each(|(due, _)| self.context.slot(*due).counts.failed += 1);
        self.release(receipts, clock::now());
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
        Ok(Identity { producer_id: reply.producer_id.0, epoch: reply.producer_epoch, sequence: 0 })
    };
    context.cluster.persist(ask).await.context("cannot get a producer id")
}
