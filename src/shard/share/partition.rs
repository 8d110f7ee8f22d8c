//! Drives one group's [`SharePartition`] for one leader epoch: reads its state, writes its changes,
//! expires its locks, and wakes the fetches that wait for it.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::ReadShareGroupStateRequest;
use kafka_protocol::messages::read_share_group_state_request::PartitionData as Read;
use kafka_protocol::messages::write_share_group_state_request::PartitionData as Write;
use kring_config::{AutoOffsetReset, IsolationLevel};
use kring_rules::share::{Arrival, Demand, Limits, SharePartition, Wanted};
use kring_runtime::hash::HashMap;
use kring_runtime::{self as runtime, Event};
use kring_wire::ids::{LeaderEpoch, Offset, PartitionId};
use tokio::sync::Mutex;

use crate::shard::fetch::Watchers;
use crate::shard::{OffsetQuery, Partition, Shard, Timers, Visibility, wall_clock_ms};

/// On one shard.
const MAX_LOADED: usize = 100_000;
/// One that has no lock and nothing to write is unloaded after this long without a request.
const IDLE_MS: u64 = 60_000;
/// Only a write shows that the group's offsets have been reset, so a fetch causes one after this long.
const MAX_UNCHECKED_MS: u64 = 10_000;
const FIRST_BACKOFF_MS: u64 = 5;
const MAX_BACKOFF_MS: u64 = 200;
/// A fetch waits this long for a read or a write, and then serves its other partitions.
const PATIENCE_MS: u64 = 500;

/// The share groups that read one partition.
#[derive(Default)]
pub struct GroupPartitions(RefCell<HashMap<Arc<str>, Rc<GroupPartition>>>);

pub(super) struct GroupPartition {
    shard: Rc<Shard>,
    partition: Weak<Partition>,
    id: PartitionId,
    group: Arc<str>,
    pub epoch: LeaderEpoch,
    /// Tells it from those that are loaded in its place later.
    pub serial: u64,
    phase: RefCell<Phase>,
    /// Signalled when a write is stored, or the phase has changed.
    progressed: Event,
    /// Since when calls to the coordinator have been under way without success.
    calling_since_ms: Cell<Option<u64>>,
    /// Wakes its task, which otherwise sleeps until the alarm.
    has_work: Event,
    alarm_ms: Cell<u64>,
    used_ms: Cell<u64>,
    stored_ms: Cell<u64>,
    /// Fetches that take any record are woken one at a time, and pass their turn on.
    pub queue: Watchers,
    /// Those with a `min_bytes` may decline, so all of them are woken.
    pub choosy: Watchers,
    /// Held from choosing records until they are acquired.
    pub acquiring: Mutex<()>,
}

enum Phase {
    Loading,
    Serving(SharePartition),
    /// Requests get this error.
    Ended(ResponseError),
}

/// The group's settings, and what they let it see of the log.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub limits: Limits,
    pub reads_committed: bool,
    pub visible_end: Offset,
}

impl GroupPartitions {
    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub fn on_log_change(&self) {
        self.0.borrow().values().for_each(|it| it.wake_fetches());
    }

    pub fn unload(&self) {
        self.0.take().into_values().for_each(|it| it.end(NotLeaderOrFollower));
    }

    pub(super) fn get(&self, group: &str) -> Option<Rc<GroupPartition>> {
        self.0.borrow().get(group).cloned()
    }
}

impl GroupPartition {
    pub fn find_or_load(
        partition: &Rc<Partition>,
        group: &Arc<str>,
    ) -> Result<Rc<Self>, ResponseError> {
        let (shard, epoch) = (partition.shard(), partition.leading_epoch()?);
        match partition.share_groups.get(group) {
            Some(found) if found.epoch == epoch => return Ok(found),
            Some(former) => former.end(NotLeaderOrFollower),
            None if shard.shares.loaded.get() >= MAX_LOADED => return Err(PolicyViolation),
            None => {}
        }
        shard.shares.loaded.update(|count| count + 1);
        shard.shares.last_serial.update(|serial| serial + 1);
        let now_ms = Timers::now_ms();
        let loaded = Rc::new(Self {
            shard: Rc::clone(shard),
            partition: Rc::downgrade(partition),
            id: partition.id(),
            group: Arc::clone(group),
            epoch,
            serial: shard.shares.last_serial.get(),
            phase: RefCell::new(Phase::Loading),
            progressed: Event::default(),
            calling_since_ms: Cell::new(Some(now_ms)),
            has_work: Event::default(),
            alarm_ms: Cell::new(0),
            used_ms: Cell::new(now_ms),
            stored_ms: Cell::new(now_ms),
            queue: Watchers::default(),
            choosy: Watchers::default(),
            acquiring: Mutex::new(()),
        });
        partition.share_groups.0.borrow_mut().insert(Arc::clone(group), Rc::clone(&loaded));
        // For `latest`: whatever is committed from now on is the group's, however long the load takes.
        let (running, end) = (Rc::clone(&loaded), partition.log().high_watermark());
        runtime::spawn(async move {
            let Err(error) = running.run(end).await;
            running.end(error);
            running.shard.shares.loaded.update(|count| count - 1);
        });
        Ok(loaded)
    }

    pub fn terms(&self, partition: &Partition) -> Terms {
        let (view, log) = (self.shard.view(), partition.log());
        let config = view.groups.get(&self.group);
        let reads_committed = config.share_isolation_level == IsolationLevel::ReadCommitted;
        let limits = Limits {
            lock_ms: config.share_record_lock_duration_ms as u64,
            max_deliveries: config.share_delivery_count_limit as i16,
            max_in_flight: config.share_partition_max_record_locks.into(),
            may_renew: config.share_renew_acknowledge_enable,
        };
        let visible_end =
            if reads_committed { log.last_stable_offset() } else { log.high_watermark() };
        Terms { limits, reads_committed, visible_end }
    }

    pub fn error(&self) -> Option<ResponseError> {
        match *self.phase.borrow() {
            Phase::Ended(error) => Some(error),
            _ => None,
        }
    }

    /// `None` unless it is serving.
    pub fn look<T>(&self, look: impl FnOnce(&SharePartition) -> T) -> Option<T> {
        match &*self.phase.borrow() {
            Phase::Serving(state) => Some(look(state)),
            _ => None,
        }
    }

    /// The same for a change. The caller wakes the fetches, if it may have freed a record.
    pub fn change<T>(&self, change: impl FnOnce(&mut SharePartition) -> T) -> Option<T> {
        let Phase::Serving(state) = &mut *self.phase.borrow_mut() else { return None };
        let result = change(state);
        let counts = self.shard.counters.share_records.iter().zip(state.tally.take());
        counts.for_each(|(counter, count)| counter.add(count));
        if state.is_write_due() {
            self.has_work.notify();
        }
        Some(result)
    }

    pub fn arrive(&self, partition: &Partition) -> Arrival {
        self.used_ms.set(Timers::now_ms());
        let log = partition.log();
        let arrival = self.change(|state| {
            state.follow_log_start(log.start());
            state.arrive(log.assigned_end())
        });
        arrival.unwrap_or(Arrival::before_load(log.assigned_end()))
    }

    pub fn wanted(&self, demand: Demand, terms: &Terms) -> Option<Wanted> {
        self.look(|state| state.wanted(demand, terms.visible_end, &terms.limits)).flatten()
    }

    /// Whether its state is being read, or has not been compared with the stored one lately.
    pub fn is_in_doubt(&self) -> bool {
        self.look(|_| ()).is_none() || Timers::now_ms() > self.stored_ms.get() + MAX_UNCHECKED_MS
    }

    /// For a new lock.
    pub fn wake_by(&self, deadline_ms: u64) {
        if deadline_ms < self.alarm_ms.get() {
            self.alarm_ms.set(deadline_ms);
            self.has_work.notify();
        }
    }

    /// If there is a record for them.
    pub fn wake_fetches(&self) {
        if !(self.queue.is_empty() && self.choosy.is_empty())
            && let Some(partition) = self.partition.upgrade()
            && self.wanted(Demand::ONE, &self.terms(&partition)).is_some()
        {
            self.queue.notify_one();
            self.choosy.notify();
        }
    }

    /// Until when a fetch waits for the coordinator, which is not at all once that is known to be slow.
    pub fn patience_ms(&self) -> u64 {
        self.calling_since_ms.get().unwrap_or_else(Timers::now_ms) + PATIENCE_MS
    }

    /// Waits for a write that begins after `arrival`.
    pub async fn store_since(
        &self,
        arrival: Arrival,
        deadline_ms: u64,
    ) -> Result<(), ResponseError> {
        self.change(|state| state.request_write(arrival));
        let is_stored = || self.look(|state| state.has_stored_since(arrival)) == Some(true);
        let is_over = self.progressed.until(|| is_stored() || self.error().is_some());
        self.shard.timers.before(deadline_ms, is_over).await;
        if is_stored() { Ok(()) } else { Err(self.error().unwrap_or(CoordinatorNotAvailable)) }
    }

    async fn run(&self, latest: Offset) -> Result<Infallible, ResponseError> {
        self.load(latest).await?;
        let mut backoff_ms = FIRST_BACKOFF_MS;
        loop {
            let Some(write) = self.next_write()? else {
                self.sleep().await?;
                continue;
            };
            self.calling_since_ms.update(|since| since.or(Some(Timers::now_ms())));
            let write = write.with_leader_epoch(self.epoch.0);
            let outcome = self.shard.write_share_state(&self.group, self.id, write).await;
            self.change(|state| state.end_write(outcome.is_ok()));
            match outcome {
                Ok(()) => {
                    backoff_ms = FIRST_BACKOFF_MS;
                    self.calling_since_ms.set(None);
                    self.stored_ms.set(Timers::now_ms());
                    self.progressed.notify();
                    self.wake_fetches();
                }
                // Its state is deleted.
                Err(InvalidRequest) => return Err(NotLeaderOrFollower),
                Err(error) => self.back_off(error, &mut backoff_ms).await?,
            }
        }
    }

    async fn load(&self, latest: Offset) -> Result<(), ResponseError> {
        let (coordinators, mut backoff_ms) = (self.shard.coordinators(), FIRST_BACKOFF_MS);
        let timeout_ms = self.shard.config().share_coordinator_write_timeout_ms as u64;
        let stored = loop {
            let asked = vec![(self.id, Read::default().with_leader_epoch(self.epoch.0))];
            let read = coordinators
                .call_share_coordinators::<ReadShareGroupStateRequest>(&self.group, asked);
            match read.await.pop().map_or(Err(CoordinatorNotAvailable), |(_, result)| result) {
                Ok(stored) => break stored,
                Err(error) => self.back_off(error, &mut backoff_ms).await?,
            }
            // The next load would have a later `latest`, so this one goes on while fetches come.
            if Timers::now_ms() >= self.used_ms.get() + timeout_ms {
                return Err(CoordinatorNotAvailable);
            }
        };
        let partition = self.partition()?;
        let start = match Offset::from_wire(stored.start_offset) {
            Some(start) => start,
            None => self.first_position(&partition, latest).await?,
        };
        let mut state = SharePartition::load(&stored, start);
        state.follow_log_start(partition.log().start());
        self.partition()?;
        self.phase.replace(Phase::Serving(state));
        Ok(())
    }

    async fn first_position(
        &self,
        partition: &Partition,
        latest: Offset,
    ) -> Result<Offset, ResponseError> {
        match self.shard.view().groups.get(&self.group).share_auto_offset_reset {
            AutoOffsetReset::Earliest => Ok(partition.log().start()),
            AutoOffsetReset::Latest => Ok(latest),
            AutoOffsetReset::ByDuration(age) => {
                let age_ms = i64::try_from(age.as_millis()).unwrap_or(i64::MAX);
                let query = OffsetQuery::Time(wall_clock_ms().saturating_sub(age_ms).max(0));
                let found = partition.find_offset(query, Visibility::Committed, Some(self.epoch));
                Ok(found.await.or(Err(NotLeaderOrFollower))?.map_or(latest, |found| found.offset))
            }
        }
    }

    fn partition(&self) -> Result<Rc<Partition>, ResponseError> {
        self.error().map_or(Ok(()), Err)?;
        self.partition.upgrade().ok_or(NotLeaderOrFollower)
    }

    /// Gives what Kafka tells a client, if the coordinator's `error` will not pass.
    async fn back_off(
        &self,
        error: ResponseError,
        backoff_ms: &mut u64,
    ) -> Result<(), ResponseError> {
        match error {
            // The coordinator may have yet to learn of the partition.
            NotCoordinator
            | CoordinatorNotAvailable
            | CoordinatorLoadInProgress
            | UnknownTopicOrPartition => {}
            FencedLeaderEpoch | FencedStateEpoch => return Err(NotLeaderOrFollower),
            _ => return Err(UnknownServerError),
        }
        self.shard.timers.sleep(*backoff_ms).await;
        *backoff_ms = (*backoff_ms * 2).min(MAX_BACKOFF_MS);
        self.partition().map(drop)
    }

    fn next_write(&self) -> Result<Option<Write>, ResponseError> {
        let limits = self.terms(&*self.partition()?).limits;
        let write = self.change(|state| {
            state.expire_locks(Timers::now_ms(), &limits);
            state.is_write_due().then(|| state.begin_write())
        });
        Ok(write.flatten())
    }

    async fn sleep(&self) -> Result<(), ResponseError> {
        let expiry_ms = self.look(SharePartition::next_expiry_ms).flatten();
        let alarm_ms = expiry_ms.unwrap_or(self.used_ms.get() + IDLE_MS);
        if expiry_ms.is_none() && alarm_ms <= Timers::now_ms() {
            return Err(NotLeaderOrFollower);
        }
        self.alarm_ms.set(alarm_ms);
        let has_work = || {
            self.look(SharePartition::is_write_due) != Some(false)
                || self.alarm_ms.get() != alarm_ms
        };
        self.shard.timers.before(alarm_ms, self.has_work.until(has_work)).await;
        Ok(())
    }

    fn end(&self, error: ResponseError) {
        if self.error().is_some() {
            return;
        }
        self.phase.replace(Phase::Ended(error));
        if let Some(partition) = self.partition.upgrade() {
            partition.share_groups.0.borrow_mut().remove(&self.group);
        }
        [&self.progressed, &self.has_work].into_iter().for_each(Event::notify);
        [&self.queue, &self.choosy].into_iter().for_each(Watchers::notify);
    }
}
