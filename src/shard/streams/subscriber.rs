//! One partition of one follower, at its leader.
//!
//! A follower at the log's end is sent each batch as it is appended. Any other waits for its turn,
//! and gets what is read from the log.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::{Rc, Weak};

use kring_log::Records;
use kring_rules::link::{BrokerIdentity, Flow};
use kring_rules::replication::{
    Ending, FollowerProgress, FromLeader, RateLimit, Stored, Subscribe, SubscriptionId, Watermarks,
};
use kring_runtime::{FileRange, Piece, clock};
use kring_wire::Batch;
use kring_wire::ids::{LogEnd, Offset};

use super::Outbound;
use crate::shard::{Partition, Timers};

pub(in crate::shard) struct Subscriber {
    stream: Rc<Outbound>,
    request: Subscribe,
    /// Absent until it is admitted, and once it is closed.
    partition: RefCell<Weak<Partition>>,
    phase: Cell<Phase>,
    /// Where its next batch begins.
    sent: Cell<Offset>,
    stored: Cell<Stored>,
    in_flight: Cell<usize>,
    told: Cell<Option<Watermarks>>,
    is_uninformed: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Waiting,
    Idle,
    Queued,
    Reading,
    Closed,
}

/// What the stream calls.
impl Subscriber {
    pub(super) fn new(stream: Rc<Outbound>, request: Subscribe) -> Self {
        Self {
            stream,
            request,
            partition: RefCell::default(),
            phase: Cell::new(Phase::Waiting),
            sent: Cell::new(request.end.offset),
            stored: Cell::new(request.stored),
            in_flight: Cell::new(0),
            told: Cell::new(None),
            is_uninformed: Cell::new(false),
        }
    }

    fn partition(&self) -> Option<Rc<Partition>> {
        self.partition.borrow().upgrade()
    }

    /// Admits it, or tells it why not, unless it has to wait for that.
    pub(super) fn must_wait(self: &Rc<Self>) -> bool {
        let (shard, id) = (&self.stream.shard, self.request.partition);
        if self.phase.get() == Phase::Waiting && !shard.is_migrating(id) {
            match shard.view().location_of(id) {
                Ok(location) if location.shard != shard.index => {
                    self.end(Ending::OnShard(location.shard))
                }
                _ => _ = shard.partition(id).inspect(|partition| partition.admit_follower(self)),
            }
        }
        self.phase.get() == Phase::Waiting
    }

    pub(super) fn on_stored(self: &Rc<Self>, stored: Stored, credit: usize) {
        self.stored.set(stored);
        self.return_credit(credit.min(self.in_flight.get()));
        if let Some(partition) = self.partition() {
            self.queue_if_behind(&partition);
            partition.on_follower_stored(self);
        }
    }

    fn return_credit(&self, bytes: usize) {
        self.in_flight.update(|in_flight| in_flight - bytes);
        self.stream.credit.borrow_mut().grant(bytes);
        if let Some(pacer) =
            self.stream.pacer.as_ref().filter(|_| bytes > 0 && !self.has_bytes_in_flight())
        {
            pacer.borrow_mut().on_stored(clock::now());
        }
        self.stream.on_credit();
    }

    pub(super) fn close(&self) {
        self.phase.set(Phase::Closed);
        self.stream.subscribers.borrow_mut().remove(&self.request.id);
        self.return_credit(self.in_flight.get());
        self.partition.take().upgrade().inspect(|partition| partition.forget_follower(self));
    }

    pub(super) fn room(&self) -> usize {
        self.stream.credit.borrow().room(self.request.window.max(1), self.in_flight.get())
    }

    pub(super) fn has_bytes_in_flight(&self) -> bool {
        self.in_flight.get() > 0
    }

    /// Gives the read of up to `room` bytes if one is due, or itself if it is throttled.
    pub(super) fn take_turn(
        self: Rc<Self>,
        room: usize,
    ) -> Result<Option<impl Future<Output = ()>>, Rc<Self>> {
        let Some(partition) = self.partition() else { return Ok(None) };
        if room == 0 || self.sent.get() >= partition.log().readable_end() {
            // Its next acknowledgement, or the next write, queues it again.
            self.phase.set(Phase::Idle);
            return Ok(None);
        }
        let throttle = &self.stream.shard.services.leader_throttle;
        let rate = partition.throttle_rate(self.follower().broker);
        if rate.is_some() && throttle.blocked_until_ms(Timers::now_ms()).is_some() {
            return Err(self);
        }
        let rate_limit = rate.map(|rate| throttle.rate_limit(rate));
        let room = rate_limit.map_or(room, |it| room.min(it.transfer_bytes()));
        self.phase.set(Phase::Reading);
        self.stream.credit.borrow_mut().spend(room);
        Ok(Some(self.read(partition, room, rate_limit)))
    }

    async fn read(
        self: Rc<Self>,
        partition: Rc<Partition>,
        room: usize,
        rate_limit: Option<RateLimit>,
    ) {
        let (stream, started) = (&self.stream, clock::now());
        let (epoch, end) = (self.request.id.epoch, partition.log().readable_end());
        let mut outcome = partition.read_for_follower(epoch, self.sent.get(), room).await;
        if let Some(records) = outcome.as_mut().ok().filter(|_| stream.is_in_sync())
            && load_cold(&mut records.pieces).await.is_err()
        {
            outcome = Err(Ending::Unreadable);
        }
        stream.credit.borrow_mut().grant(room);
        stream.on_credit();
        if self.phase.get() == Phase::Closed {
            return;
        }
        let Records { pieces, size, until } = match outcome {
            Ok(records) => records,
            Err(ending) => return self.end(ending),
        };
        self.announce_records(&partition, size, until);
        stream.channel.put_pieces(pieces);
        self.announce_end(end);
        if let Some(pacer) = stream.pacer.as_ref().filter(|_| size > 0) {
            pacer.borrow_mut().on_sent(started, size);
        }
        if let Some(rate_limit) = rate_limit {
            stream.shard.services.leader_throttle.charge(Timers::now_ms(), size, rate_limit);
            stream.shard.counters.leader_throttled_bytes.add(size);
        }
        self.phase.set(Phase::Idle);
        self.queue_if_behind(&partition);
    }

    pub(super) fn inform(&self) {
        self.is_uninformed.set(false);
        self.partition().inspect(|partition| self.send_watermarks(partition));
    }
}

/// What the partition calls.
impl Subscriber {
    pub fn id(&self) -> SubscriptionId {
        self.request.id
    }

    pub fn follower(&self) -> BrokerIdentity {
        self.stream.follower
    }

    /// Of the follower's log when it subscribed.
    pub fn log_end(&self) -> LogEnd {
        self.request.end
    }

    pub fn progress(&self) -> FollowerProgress {
        let (BrokerIdentity { broker, epoch }, stored) = (self.follower(), self.stored.get());
        FollowerProgress {
            broker,
            broker_epoch: epoch,
            offset: stored.end.min(self.sent.get()),
            log_start: stored.log_start,
            is_tailing: self.stream.is_in_sync(),
        }
    }

    pub fn begin(self: &Rc<Self>, partition: &Rc<Partition>) {
        self.partition.replace(Rc::downgrade(partition));
        self.phase.set(Phase::Idle);
        self.on_log_change(partition);
        self.announce_end(partition.log().readable_end());
    }

    /// For a batch that has just been appended, and is not written yet.
    pub fn offer(&self, partition: &Partition, batch: &Batch) {
        let Outbound { pacer, channel, shard, .. } = &*self.stream;
        if let Some(pacer) = pacer {
            return pacer.borrow_mut().on_append(batch.header.size);
        }
        if self.sent.get() == batch.header.base_offset
            && self.phase.get() != Phase::Reading
            && self.room() > 0
            && partition.may_send_unwritten(self.follower().broker)
        {
            self.announce_records(partition, batch.header.size, batch.header.next_offset());
            channel.put_batch(shard, batch);
        }
    }

    pub fn on_log_change(self: &Rc<Self>, partition: &Partition) {
        self.queue_if_behind(partition);
        let (watermarks, told) = (partition.watermarks(), self.told.get());
        if told.is_none_or(|it| it.log_start != watermarks.log_start)
            || self.stream.hurries_watermarks
        {
            self.send_watermarks(partition);
        } else if told != Some(watermarks) && !self.is_uninformed.replace(true) {
            self.stream.uninformed.borrow_mut().push(Rc::clone(self));
        }
    }

    /// A successor that has the last watermark can serve every request at once.
    pub fn dismiss(&self, partition: &Partition) {
        if partition.leader_epoch() == Some(self.request.id.epoch) {
            self.send_watermarks(partition);
        }
        self.end(Ending::Dismissed);
    }

    pub fn end(&self, ending: Ending) {
        self.stream.channel.put(&FromLeader::Ended(self.request.id, ending));
        self.close();
    }

    fn queue_if_behind(self: &Rc<Self>, partition: &Partition) {
        if self.phase.get() == Phase::Idle && self.sent.get() < partition.log().readable_end() {
            self.phase.set(Phase::Queued);
            self.stream.enqueue(Rc::clone(self));
        }
    }

    fn send_watermarks(&self, partition: &Partition) {
        if self.told.get() != Some(partition.watermarks()) {
            self.announce_records(partition, 0, self.sent.get());
        }
    }

    fn announce_end(&self, end: Offset) {
        if !self.stream.is_in_sync() && self.sent.get() >= end {
            self.stream.channel.put(&FromLeader::AtEnd(self.request.id));
        }
    }

    fn announce_records(&self, partition: &Partition, size: usize, until: Offset) {
        let (stream, id, watermarks) = (&self.stream, self.request.id, partition.watermarks());
        stream.channel.put(&FromLeader::Records { id, size, until, watermarks });
        self.told.set(Some(watermarks));
        self.sent.set(until);
        if size > 0 {
            self.in_flight.update(|bytes| bytes + size);
            stream.credit.borrow_mut().spend(size);
            let flow = if stream.is_in_sync() { Flow::FollowerFetch } else { Flow::CatchUpFetch };
            stream.shard.meter.count_replication(self.request.partition, flow, size);
        }
    }
}

/// A send that had to wait for the disk would hold up the stream's other partitions.
async fn load_cold(pieces: &mut [Piece]) -> io::Result<()> {
    for piece in pieces {
        if let Piece::File(FileRange { file, position, length, resident: false, .. }) = piece {
            *piece = Piece::Memory(file.read_exact_at(*position, *length).await?);
        }
    }
    Ok(())
}
