//! A partition on its shard: a log, this broker's role for it, and the requests that wait on it.

mod append;
mod follow;
mod handover;
mod healing;
mod offsets;
mod read;
mod refusals;
mod relocation;
mod role;
mod waiters;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub use append::{Acks, Appended, Guard, Produced, Receipt};
pub(super) use follow::CopyError;
pub(super) use handover::MovingPartition;
use kafka_protocol::ResponseError;
use kring_log::{Log, StorageError};
use kring_rules::replication::{Leader, ReplicaPosition};
use kring_runtime::{self as runtime, Event};
use kring_wire::ids::{LeaderEpoch, LogEnd, Offset, PartitionId};
pub use offsets::{OffsetQuery, Visibility};
pub use refusals::{Refusals, RefusedTopic};
use tracing::{error, info, warn};

use self::healing::Healing;
use self::refusals::FirstBatches;
use self::relocation::Relocation;
use self::role::Role;
use self::waiters::Waiters;
use super::coordination::Running;
use super::fetch::Watchers;
use super::{Shard, Timers};

const REPAIR_BACKOFF_MS: u64 = 500;

pub struct Partition {
    shard: Rc<Shard>,
    log: Rc<Log>,
    directory: Cell<usize>,
    relocation: Relocation,
    healing: Healing,
    role: RefCell<Role>,
    /// Appends that wait to be readable, and those that wait to be committed.
    write_waiters: Waiters,
    commit_waiters: Waiters,
    first_batches: FirstBatches,
    watchers: Watchers,
    /// Signalled when a follower has fetched, or the role or the image has changed.
    replicas_moved: Event,
    /// What the watchers were last told of.
    announced: Cell<Bounds>,
    coordinator: RefCell<Option<Rc<dyn Running>>>,
    flush_ms: Cell<i64>,
    flush_is_scheduled: Cell<bool>,
    /// When the leader's next review runs.
    review_ms: Cell<u64>,
    /// The log is being cut, so it takes no append and no new role.
    is_rebuilding: Cell<bool>,
    /// The log's start when it was last known to be on disk.
    durable_start: Cell<Offset>,
    /// The start that a follower is moving its own to.
    leader_start: Cell<Offset>,
    is_raising_start: Cell<bool>,
    /// The epoch in which a follower outside the ISR has caught up. Its leader then waits for it.
    caught_up_in: Cell<Option<LeaderEpoch>>,
    /// Decides which part of `segment.jitter.ms` this partition gets.
    jitter: f64,
}

#[derive(Clone, Copy, PartialEq)]
struct Bounds {
    start: Offset,
    high_watermark: Offset,
    end: Offset,
}

impl Bounds {
    fn of(log: &Log) -> Self {
        Self { start: log.start(), high_watermark: log.high_watermark(), end: log.readable_end() }
    }
}

impl Partition {
    pub(super) fn new(shard: &Rc<Shard>, log: Rc<Log>, directory: usize) -> Rc<Self> {
        Self::idle(shard, log, directory).observing_its_log()
    }

    fn observing_its_log(self) -> Rc<Self> {
        let partition = Rc::new(self);
        let weak = Rc::downgrade(&partition);
        partition.log.observe(move || weak.upgrade().into_iter().for_each(|it| it.on_log_change()));
        partition
    }

    fn idle(shard: &Rc<Shard>, log: Rc<Log>, directory: usize) -> Self {
        Self {
            shard: Rc::clone(shard),
            directory: Cell::new(directory),
            relocation: Relocation::default(),
            healing: Healing::default(),
            role: RefCell::new(Role::Idle),
            write_waiters: Waiters::default(),
            commit_waiters: Waiters::default(),
            first_batches: FirstBatches::default(),
            watchers: Watchers::default(),
            replicas_moved: Event::default(),
            announced: Cell::new(Bounds::of(&log)),
            coordinator: RefCell::default(),
            flush_ms: Cell::new(i64::MAX),
            flush_is_scheduled: Cell::new(false),
            review_ms: Cell::new(u64::MAX),
            is_rebuilding: Cell::new(false),
            durable_start: Cell::new(log.start()),
            leader_start: Cell::new(Offset(0)),
            is_raising_start: Cell::new(false),
            caught_up_in: Cell::new(None),
            jitter: fastrand::f64(),
            log,
        }
    }

    pub fn id(&self) -> PartitionId {
        self.log.id()
    }

    pub fn log(&self) -> &Rc<Log> {
        &self.log
    }

    pub fn shard(&self) -> &Rc<Shard> {
        &self.shard
    }

    /// Its place in `log.dirs`.
    pub fn directory(&self) -> usize {
        self.directory.get()
    }

    /// The epoch in which this broker leads, if it does.
    pub fn leader_epoch(&self) -> Option<LeaderEpoch> {
        self.as_leader(|leader| leader.epoch()).ok()
    }

    pub(super) fn is_under_replicated(&self) -> bool {
        self.as_leader(|leader| leader.is_under_replicated()).unwrap_or(false)
    }

    pub(super) fn replica_lag_ms(&self) -> u64 {
        self.as_leader(|leader| leader.in_sync_lag_ms(Timers::now_ms())).unwrap_or(0)
    }

    pub(super) fn is_under_min_isr(&self) -> bool {
        self.as_leader(|leader| leader.is_under_min_isr()).unwrap_or(false)
    }

    pub(super) fn coordinator(&self) -> Option<Rc<dyn Running>> {
        self.coordinator.borrow().clone()
    }

    pub(super) fn position(&self) -> Option<ReplicaPosition> {
        let end = LogEnd { epoch: self.log.last_epoch(), offset: self.log.assigned_end() };
        let committed = self.log.committed_end();
        (!self.is_offline()).then_some(ReplicaPosition { partition: self.id(), end, committed })
    }

    pub fn is_offline(&self) -> bool {
        self.log.failure().is_some_and(|failure| !failure.is_shortage())
    }

    fn as_leader<T>(&self, step: impl FnOnce(&mut Leader) -> T) -> Result<T, ResponseError> {
        match &mut *self.role.borrow_mut() {
            Role::Leader(leader) => Ok(step(leader)),
            _ => Err(self.not_leader()),
        }
    }

    fn not_leader(&self) -> ResponseError {
        match self.is_offline() {
            true => ResponseError::KafkaStorageError,
            false => ResponseError::NotLeaderOrFollower,
        }
    }

    fn on_log_change(self: &Rc<Self>) {
        let end = self.log.readable_end();
        if end != self.announced.get().end
            && let Role::Leader(leader) = &mut *self.role.borrow_mut()
        {
            leader.on_log_end(Timers::now_ms(), end);
        }
        self.announce();
        if let Some(failure) = self.log.failure() {
            self.on_failure(failure);
        }
        if self.is_damaged() {
            self.heal_if_needed();
        }
    }

    /// Passes on whatever has moved: to the log, to waiting appends, and to waiting fetches.
    fn announce(self: &Rc<Self>) {
        if let Role::Leader(leader) = &*self.role.borrow() {
            self.log.raise_high_watermark(leader.high_watermark());
        }
        let bounds = Bounds::of(&self.log);
        let former = self.announced.replace(bounds);
        if bounds != former {
            self.write_waiters.release_up_to(bounds.end);
            self.commit_waiters.release_up_to(bounds.high_watermark);
            self.first_batches.commit_up_to(bounds.high_watermark);
            let only_followers_care = Bounds { end: bounds.end, ..former } == bounds;
            self.watchers.notify(only_followers_care);
            self.schedule_review();
        }
    }

    fn fail_appends(&self, error: ResponseError) {
        self.write_waiters.fail_all(error);
        self.commit_waiters.fail_all(error);
        self.first_batches.refuse_all(self.id());
    }

    fn on_failure(self: &Rc<Self>, failure: StorageError) {
        self.fail_appends(ResponseError::KafkaStorageError);
        if failure.is_shortage() {
            return self.repair_soon(&failure);
        }
        self.relocation.changed.notify();
        if matches!(*self.role.borrow(), Role::Stopped) {
            return;
        }
        if failure.is_damage() {
            return self.take(Role::Idle);
        }
        self.stand_down();
        if failure.is_disk_failure() {
            self.shard.report_failure(self.directory(), failure);
        } else if !matches!(failure, StorageError::Closed) {
            error!(partition = %self.log.stored().name, "the replica is offline: {failure}");
            self.shard.control().replicas_failed(vec![self.id()]);
        }
    }

    /// Reads go on meanwhile, and appends are refused.
    fn repair_soon(self: &Rc<Self>, failure: &StorageError) {
        if self.is_rebuilding.replace(true) {
            return;
        }
        warn!(partition = %self.log.stored().name, "refusing writes for now: {failure}");
        if failure.is_full_disk() && self.log.discard_damaged_files() {
            warn!(partition = %self.log.stored().name, "deleting its damaged files to make room");
        }
        self.unload_coordinator();
        let partition = Rc::clone(self);
        runtime::spawn_background(async move {
            let log = &partition.log;
            while log.failure().is_some_and(|failure| failure.is_shortage()) {
                partition.shard.timers.sleep(REPAIR_BACKOFF_MS).await;
                if log.repair().await.is_ok() {
                    info!(partition = %log.stored().name, "taking writes again");
                }
            }
            if let Role::Leader(leader) = &mut *partition.role.borrow_mut() {
                leader.on_rollback();
            }
            partition.is_rebuilding.set(false);
            partition.reconcile();
        });
    }

    /// A failed read fails the log only if the device says so; the rest may still be readable.
    fn read_failed(&self, error: &StorageError) -> ResponseError {
        if error.is_device_error() {
            self.log.fail(error.clone());
        } else if self.log.failure().is_none() && !error.is_damage() {
            error!(partition = %self.log.stored().name, "a read failed: {error}");
        }
        ResponseError::KafkaStorageError
    }

    pub(super) async fn close(self: &Rc<Self>) -> Result<(), StorageError> {
        self.stand_down();
        self.log.close().await
    }
}
