//! A partition on its shard: a log, the [`Replica`] that decides what to do with it, and the
//! requests that wait on it.

mod append;
mod causes;
mod effects;
mod follow;
mod healing;
mod inputs;
mod migration;
mod notices;
mod offsets;
mod read;
mod receipts;
mod refusals;
mod relocation;
mod replicate;
mod share;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub use append::{Acks, Guard, Produced, Receipt};
use kafka_protocol::ResponseError;
use kring_log::{CopyProgress, Log, StorageError};
use kring_rules::replication::{FollowerLag, Input, Leader, Replica, ReplicaPosition};
use kring_runtime::Event;
use kring_wire::ids::{BrokerId, LeaderEpoch, Offset, PartitionId};
pub(super) use migration::MovingPartition;
pub use offsets::{OffsetQuery, Visibility};
pub use receipts::{Outcome, Receipts, Ticket};
pub use refusals::{Refusals, RefusedTopic};
use smallvec::SmallVec;
use tracing::error;

use self::follow::Subscription;
use self::healing::Reuse;
use self::receipts::Waiters;
use self::refusals::Uncommitted;
use super::coordination::Running;
use super::fetch::Watchers;
use super::share::GroupPartitions;
use super::streams::Subscriber;
use super::{Shard, Timers};

pub struct Partition {
    shard: Rc<Shard>,
    log: Rc<Log>,
    replica: RefCell<Replica>,
    /// Appends that wait to be readable, and those that wait to be committed.
    write_waiters: Waiters,
    commit_waiters: Waiters,
    uncommitted: Uncommitted,
    watchers: Watchers,
    /// A leader's followers, one for each broker, and a follower's place at its leader.
    subscribers: RefCell<SmallVec<[Rc<Subscriber>; 2]>>,
    subscription: RefCell<Option<Subscription>>,
    reuse: Cell<Reuse>,
    /// Signalled when a follower has reported, or the subscription, the role or the image has changed.
    replicas_moved: Event,
    /// What the watchers were last told of.
    announced: Cell<Bounds>,
    coordinator: RefCell<Option<Rc<dyn Running>>>,
    pub(super) share_groups: GroupPartitions,
    /// How far a move to another log directory has come.
    relocation_progress: Cell<CopyProgress>,
    /// Signalled when that move may have lost its purpose.
    relocation_changed: Event,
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
        let replica = Replica::new(shard.view().config.node_id, log.id(), directory, log.start());
        Self::unobserved(shard, log, replica).observing_its_log()
    }

    fn observing_its_log(self) -> Rc<Self> {
        let partition = Rc::new(self);
        let weak = Rc::downgrade(&partition);
        partition.log.observe(move || weak.upgrade().into_iter().for_each(|it| it.on_log_change()));
        partition
    }

    fn unobserved(shard: &Rc<Shard>, log: Rc<Log>, replica: Replica) -> Self {
        Self {
            shard: Rc::clone(shard),
            replica: RefCell::new(replica),
            write_waiters: Waiters::default(),
            commit_waiters: Waiters::default(),
            uncommitted: Uncommitted::default(),
            watchers: Watchers::default(),
            subscribers: RefCell::default(),
            subscription: RefCell::default(),
            reuse: Cell::default(),
            replicas_moved: Event::default(),
            announced: Cell::new(Bounds::of(&log)),
            coordinator: RefCell::default(),
            share_groups: GroupPartitions::default(),
            relocation_progress: Cell::default(),
            relocation_changed: Event::default(),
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
        self.replica.borrow().directory()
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

    pub(super) fn visit_lags(&self, mut visit: impl FnMut(BrokerId, FollowerLag)) {
        if let Some(leader) = self.replica.borrow().leader() {
            leader.lags(Timers::now_ms(), self.log.start()).for_each(|(id, lag)| visit(id, lag));
        }
    }

    pub(super) fn is_under_min_isr(&self) -> bool {
        self.as_leader(|leader| leader.is_under_min_isr()).unwrap_or(false)
    }

    pub(super) fn coordinator(&self) -> Option<Rc<dyn Running>> {
        self.coordinator.borrow().clone()
    }

    pub(super) fn position(&self) -> Option<ReplicaPosition> {
        let (end, committed) = (self.log.end(), self.log.committed_end());
        (!self.is_offline()).then_some(ReplicaPosition { partition: self.id(), end, committed })
    }

    pub fn is_offline(&self) -> bool {
        self.log.failure().is_some_and(|failure| !failure.is_shortage())
    }

    fn as_leader<T>(&self, query: impl FnOnce(&Leader) -> T) -> Result<T, ResponseError> {
        self.replica.borrow().leader().map(query).ok_or_else(|| self.not_leader())
    }

    fn not_leader(&self) -> ResponseError {
        match self.is_offline() {
            true => ResponseError::KafkaStorageError,
            false => ResponseError::NotLeaderOrFollower,
        }
    }

    /// Passes on whatever has moved in the log to the appends, the fetches and the followers.
    fn announce(&self) {
        let bounds = Bounds::of(&self.log);
        let former = self.announced.replace(bounds);
        if bounds != former {
            // First, or a fetch on another shard could miss a record that was acknowledged.
            if (Bounds { end: bounds.end, ..former }) != bounds {
                self.watchers.notify();
                self.share_groups.on_log_change();
            }
            self.write_waiters.release_up_to(bounds.end, |issued| self.wait_for_write(issued));
            self.commit_waiters
                .release_up_to(bounds.high_watermark, |issued| self.wait_for_commit(issued));
            self.uncommitted.commit_up_to(bounds.high_watermark);
            self.subscribers.borrow().iter().for_each(|it| it.on_log_change(self));
        }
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

    /// It takes no role from now on.
    pub(super) fn stand_down(self: &Rc<Self>) {
        self.step(Input::Stop);
    }
}
