//! What a leader does for its followers.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kring_log::{Records, Shortage};
use kring_rules::replication::{Ending, Input, Watermarks};
use kring_wire::ids::{BrokerId, LeaderEpoch, LogEnd, Offset};

use super::Partition;
use super::read::Misfit;
use crate::shard::Timers;
use crate::shard::streams::Subscriber;

impl Partition {
    /// It stays waiting unless this replica leads it in its epoch.
    pub(in crate::shard) fn admit_follower(self: &Rc<Self>, subscriber: &Rc<Subscriber>) {
        if !self.serves(subscriber) {
            return;
        }
        let rank = |it: &Subscriber| (it.follower().epoch, it.id().serial);
        let is_same = |it: &&Rc<Subscriber>| it.follower().broker == subscriber.follower().broker;
        let other = self.subscribers.borrow().iter().find(is_same).cloned();
        match other {
            // It comes late, on a stream that the follower has left.
            Some(other) if rank(&other) > rank(subscriber) => {
                return subscriber.end(Ending::Unreadable);
            }
            Some(other) => other.end(Ending::Unreadable),
            None => {}
        }
        let LogEnd { epoch: last_epoch, offset } = subscriber.log_end();
        match self.misfit(offset, LeaderEpoch::from_wire(last_epoch.0), subscriber.id().epoch) {
            Some(Misfit::OutOfRange) => subscriber.end(self.out_of_range()),
            Some(Misfit::Diverged(end)) => {
                subscriber.end(Ending::Diverged { end, high_watermark: self.log.high_watermark() });
            }
            None => {
                self.subscribers.borrow_mut().push(Rc::clone(subscriber));
                subscriber.begin(self);
                self.on_follower_stored(subscriber);
            }
        }
    }

    fn serves(&self, subscriber: &Subscriber) -> bool {
        let replica = self.replica.borrow();
        replica.replicating_epoch() == Some(subscriber.id().epoch)
            && replica.leader().is_some_and(|it| it.has_follower(subscriber.follower().broker))
    }

    pub(in crate::shard) fn forget_follower(&self, subscriber: &Subscriber) {
        self.subscribers.borrow_mut().retain(|it| !std::ptr::eq(&**it, subscriber));
    }

    pub(super) fn review_followers(self: &Rc<Self>) {
        let subscribers = self.subscribers.borrow().clone();
        for subscriber in subscribers {
            match self.serves(&subscriber) {
                true => self.on_follower_stored(&subscriber),
                false => subscriber.dismiss(self),
            }
        }
        // A view that is being adopted admits them all at its end.
        if self.leader_epoch().is_some() && self.shard.outdated.borrow().is_empty() {
            self.shard.streams.admit_waiting();
        }
        self.replicas_moved.notify();
    }

    pub(super) fn dismiss_followers(&self) {
        self.subscribers.take().iter().for_each(|subscriber| subscriber.dismiss(self));
    }

    pub(in crate::shard) fn on_follower_stored(self: &Rc<Self>, subscriber: &Subscriber) {
        if self.leader_epoch() == Some(subscriber.id().epoch) {
            let (now_ms, progress) = (Timers::now_ms(), subscriber.progress());
            self.step(Input::FollowerStored { now_ms, progress });
            self.replicas_moved.notify();
        }
    }

    /// One that is outside the ISR gets only what is read for it, which a throttle can hold back.
    pub(in crate::shard) fn may_send_unwritten(&self, follower: BrokerId) -> bool {
        let replica = self.replica.borrow();
        replica.may_send_unwritten() && replica.leader().is_some_and(|it| it.is_in_sync(follower))
    }

    pub(in crate::shard) fn watermarks(&self) -> Watermarks {
        // A damaged log may have lost its oldest segments, and followers must not delete theirs.
        let log_start = if self.is_damaged() { Offset(0) } else { self.log.start() };
        Watermarks { log_start, high: self.log.high_watermark() }
    }

    fn out_of_range(&self) -> Ending {
        if self.is_damaged() { Ending::Unreadable } else { Ending::OutOfRange(self.watermarks()) }
    }

    pub(in crate::shard) async fn read_for_follower(
        self: &Rc<Self>,
        epoch: LeaderEpoch,
        from: Offset,
        max_bytes: usize,
    ) -> Result<Records, Ending> {
        match self
            .read(epoch, from..self.log.readable_end(), max_bytes, true, Shortage::CopyEarly)
            .await
        {
            Ok(records) if records.until > from => Ok(records),
            Err(ResponseError::OffsetOutOfRange) => Err(self.out_of_range()),
            _ => Err(Ending::Unreadable),
        }
    }

    pub(in crate::shard) fn throttle_rate(&self, follower: BrokerId) -> Option<u64> {
        if self.as_leader(|leader| leader.waits_for(follower, Timers::now_ms())).ok()? {
            return None;
        }
        let (view, id) = (self.shard.view(), self.id());
        let replicas = &view.topic(id.topic).ok()?.config.leader_replication_throttled_replicas;
        let rate = view.config.leader_replication_throttled_rate;
        let is_set = rate < i64::MAX && replicas.contains(id.index, view.config.node_id);
        is_set.then_some(rate as u64).into_iter().chain(view.image.pace_of(id, follower)).min()
    }

    /// A leader commits what it has taken, and a follower in sync helps it to, until it is dismissed.
    pub(in crate::shard) async fn hand_over(self: Rc<Self>) {
        self.step(Input::HandOver);
        let is_over = || self.replica.borrow().replicating_epoch().is_none() && !self.is_tailing();
        self.replicas_moved.until(is_over).await;
    }

    /// A coordinator's client gets no hint, so it must not be refused by the old leader and the new.
    pub(in crate::shard) async fn await_succession(&self) {
        self.replicas_moved.until(|| !self.replica.borrow().is_handing_over()).await;
        if self.replica.borrow().following().is_some() {
            self.shard.catch_up(|| self.leader_epoch().is_some()).await;
        }
    }
}
