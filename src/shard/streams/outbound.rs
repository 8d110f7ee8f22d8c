//! A leader's end of a stream: it hears the follower, and shares the credit among its partitions.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::rc::Rc;

use bytes::BytesMut;
use kring_config::ReplicaSelector;
use kring_rules::link::BrokerIdentity;
use kring_rules::replication::{
    Credit, FromFollower, FromLeader, Pacer, StreamRequest, Subscribe, SubscriptionId,
};
use kring_runtime::hash::HashMap;
use kring_runtime::{self as runtime, Event, Socket, clock};
use kring_wire::ids::MAX_PARTITIONS;

use super::Subscriber;
use super::channel::{Channel, Receiver, malformed};
use crate::shard::{Shard, Timers};

/// A throttle's rate may be changed during a long wait.
const RECHECK_MS: u64 = 100;

pub(super) struct Outbound {
    pub shard: Rc<Shard>,
    pub follower: BrokerIdentity,
    pub channel: Channel,
    pub credit: RefCell<Credit>,
    /// Absent on a stream that is in sync.
    pub pacer: Option<RefCell<Pacer>>,
    /// Consumers on a follower see a record only once that follower has the watermark.
    pub hurries_watermarks: bool,
    pub subscribers: RefCell<HashMap<SubscriptionId, Rc<Subscriber>>>,
    /// Those that have come before their image, or during a move between shards.
    waiting: RefCell<Vec<Rc<Subscriber>>>,
    /// It stays set while they are looked at.
    has_waiting: Cell<bool>,
    may_admit: Cell<bool>,
    /// Those whose next batches have to be read from the log, in the order of their turns.
    queue: RefCell<VecDeque<Rc<Subscriber>>>,
    /// Those that get the high watermark at the next tick, unless a batch takes it along.
    pub uninformed: RefCell<Vec<Rc<Subscriber>>>,
    has_work: Cell<bool>,
    changed: Event,
}

/// Ends the stream's subscriptions, however the stream ends.
struct Registration(Rc<Outbound>, usize);

impl Shard {
    pub async fn serve_stream(
        self: Rc<Self>,
        socket: Rc<Socket>,
        unread: BytesMut,
        follower: BrokerIdentity,
        request: StreamRequest,
    ) -> io::Error {
        let serve = async move {
            let stream = Rc::new(Outbound::new(Rc::clone(&self), follower, request));
            let key = self.streams.outbound.borrow_mut().insert(Rc::clone(&stream));
            let Registration(stream, _) = &Registration(stream, key);
            let receiver = Receiver { channel: &stream.channel, socket: &socket, unread };
            let Err(error) = tokio::select! {
                biased;
                outcome = stream.receive(receiver) => outcome,
                never = stream.read_logs() => match never {},
                outcome = stream.keep_alive() => outcome,
                outcome = stream.channel.send(&self, &socket) => outcome,
            };
            error
        };
        if request.is_in_sync { serve.await } else { runtime::in_background(serve).await }
    }

    /// Of producers, and of followers in sync.
    pub(in crate::shard) fn live_bytes(&self) -> u64 {
        self.counters.produced_bytes.get() + self.streams.in_sync_bytes.get()
    }
}

impl Outbound {
    fn new(shard: Rc<Shard>, follower: BrokerIdentity, request: StreamRequest) -> Self {
        let pacer = || RefCell::new(Pacer::new(clock::now(), shard.live_bytes()));
        let selector = shard.config().replica_selector_class;
        Self {
            follower,
            channel: Channel::default(),
            credit: RefCell::default(),
            pacer: (!request.is_in_sync).then(pacer),
            hurries_watermarks: request.is_in_sync && selector == ReplicaSelector::RackAware,
            subscribers: RefCell::default(),
            waiting: RefCell::default(),
            has_waiting: Cell::new(false),
            may_admit: Cell::new(false),
            queue: RefCell::default(),
            uninformed: RefCell::default(),
            has_work: Cell::new(false),
            changed: Event::default(),
            shard,
        }
    }

    pub fn is_in_sync(&self) -> bool {
        self.pacer.is_none()
    }

    async fn receive(self: &Rc<Self>, mut receiver: Receiver<'_>) -> io::Result<Infallible> {
        let subscriber = |id| self.subscribers.borrow().get(&id).cloned();
        loop {
            match receiver.message().await? {
                FromFollower::Alive => {}
                FromFollower::Window(window) => {
                    self.credit.borrow_mut().set_window(window);
                    self.on_credit();
                }
                FromFollower::Subscribe(request) => self.subscribe(request)?,
                FromFollower::Stored { id, stored, credit } => {
                    subscriber(id).inspect(|it| it.on_stored(stored, credit));
                }
                FromFollower::Unsubscribe(id) => _ = subscriber(id).inspect(|it| it.close()),
            }
            runtime::yield_after(0).await;
        }
    }

    fn subscribe(self: &Rc<Self>, request: Subscribe) -> io::Result<()> {
        let subscriber = Rc::new(Subscriber::new(Rc::clone(self), request));
        let mut subscribers = self.subscribers.borrow_mut();
        if subscribers.len() == MAX_PARTITIONS || subscribers.contains_key(&request.id) {
            return Err(malformed("a subscription too many"));
        }
        subscribers.insert(request.id, Rc::clone(&subscriber));
        drop(subscribers);
        self.admit(subscriber);
        Ok(())
    }

    fn admit(&self, subscriber: Rc<Subscriber>) {
        if subscriber.must_wait() {
            self.waiting.borrow_mut().push(subscriber);
            self.has_waiting.set(true);
        }
    }

    pub fn admit_soon(&self) {
        if self.has_waiting.get() {
            self.may_admit.set(true);
            self.wake();
        }
    }

    pub fn enqueue(&self, subscriber: Rc<Subscriber>) {
        self.queue.borrow_mut().push_back(subscriber);
        self.wake();
    }

    pub fn on_credit(&self) {
        if !self.queue.borrow().is_empty() {
            self.wake();
        }
    }

    fn wake(&self) {
        if !self.has_work.replace(true) {
            self.changed.notify();
        }
    }

    async fn keep_alive(&self) -> io::Result<Infallible> {
        loop {
            self.channel.tick(&self.shard, self.follower.broker).await;
            self.uninformed.take().iter().for_each(|subscriber| subscriber.inform());
            self.admit_soon();
            self.channel.keep_alive(&self.shard, &FromLeader::Alive)?;
        }
    }

    async fn read_logs(&self) -> Infallible {
        let mut throttled = Vec::new();
        loop {
            if self.may_admit.take() {
                for subscriber in self.waiting.take() {
                    self.admit(subscriber);
                    runtime::yield_after(0).await;
                }
                self.has_waiting.set(!self.waiting.borrow().is_empty());
            }
            let rest_ms = self.take_turns(&mut throttled).await;
            let now_ms = Timers::now_ms();
            let throttle_ms = (!throttled.is_empty()).then(|| {
                let until_ms = self.shard.services.leader_throttle.blocked_until_ms(now_ms);
                until_ms.unwrap_or(now_ms).min(now_ms + RECHECK_MS)
            });
            let changed = self.changed.until(|| self.has_work.take());
            match rest_ms.into_iter().chain(throttle_ms).min() {
                Some(deadline_ms) => _ = self.shard.timers.before(deadline_ms, changed).await,
                None => changed.await,
            }
            if throttle_ms.is_some_and(|due_ms| Timers::now_ms() >= due_ms) {
                let mut queue = self.queue.borrow_mut();
                throttled.drain(..).rev().for_each(|subscriber| queue.push_front(subscriber));
            }
        }
    }

    /// Returns the end of the pacer's rest, if that is what holds up the queue.
    async fn take_turns(&self, throttled: &mut Vec<Rc<Subscriber>>) -> Option<u64> {
        loop {
            let subscriber = self.queue.borrow().front().cloned()?;
            let (room, now) = (subscriber.room(), clock::now());
            let pacer = self.pacer.as_ref().map(RefCell::borrow_mut);
            let paced =
                pacer.map_or(Ok(room), |mut it| match it.room(now, self.shard.live_bytes()) {
                    0 => Err(it.rest(now).unwrap_or_default()),
                    allowed => Ok(room.min(allowed)),
                });
            let room = match paced {
                Err(rest) => return Some(Timers::deadline_after(rest)),
                Ok(0) if !subscriber.has_bytes_in_flight() => return None,
                Ok(room) => room,
            };
            self.queue.borrow_mut().pop_front();
            match subscriber.take_turn(room) {
                Err(subscriber) => throttled.push(subscriber),
                // A read may have to wait for the disk, and the other partitions must not.
                Ok(Some(read)) if self.is_in_sync() => runtime::spawn(read),
                Ok(Some(read)) => read.await,
                Ok(None) => {}
            }
            runtime::yield_if_needed().await;
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let Self(stream, key) = self;
        stream.shard.streams.outbound.borrow_mut().remove(*key);
        stream.subscribers.take().values().for_each(|subscriber| subscriber.close());
        drop((stream.waiting.take(), stream.queue.take(), stream.uninformed.take()));
    }
}
