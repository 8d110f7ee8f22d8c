//! A follower's end of a stream. It connects again for as long as a partition needs it.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::io;
use std::rc::Rc;

use bytes::BytesMut;
use kring_rules::replication::{
    FromFollower, FromLeader, Lane, RateLimit, Source, StreamRequest, Subscribe, SubscriptionId,
};
use kring_runtime::hash::HashMap;
use kring_runtime::{self as runtime, Event, Socket};
use kring_wire::ids::BrokerEpoch;
use tracing::warn;

use super::channel::{Channel, Receiver};
use crate::link;
use crate::shard::peers::PeerStream;
use crate::shard::{Partition, Shard, Timers, View};

const FIRST_BACKOFF_MS: u64 = 10;
/// A stream without a partition is kept so long, since leaders tend to change in bursts.
const UNUSED_MS: u64 = 10_000;
/// A throttle's rate may be changed during a long wait.
const RECHECK_MS: u64 = 100;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Route {
    source: Source,
    /// A restarted leader gets new streams, since the old ones may never learn that it was gone.
    leader_run: Option<BrokerEpoch>,
    leader_shard: usize,
}

pub(in crate::shard) struct Inbound {
    shard: Rc<Shard>,
    route: Route,
    channel: Channel,
    partitions: RefCell<HashMap<SubscriptionId, Rc<Partition>>>,
    is_connected: Cell<bool>,
    was_connected: Cell<bool>,
    /// What the leader was last told.
    window: Cell<usize>,
    /// A new subscription cuts a long back-off short.
    has_newcomer: Cell<bool>,
    joined: Event,
}

impl Shard {
    pub(in crate::shard) fn stream_from(
        self: &Rc<Self>,
        source: Source,
        leader_shard: usize,
    ) -> Rc<Inbound> {
        let leader_run = self.view().image.brokers.get(&source.leader).map(|it| it.epoch);
        let route = Route { source, leader_run, leader_shard };
        let start = || {
            let stream = Rc::new(Inbound::new(Rc::clone(self), route));
            match source.lane {
                Lane::InSync => runtime::spawn(Rc::clone(&stream).run()),
                _ => runtime::spawn_background(Rc::clone(&stream).run()),
            }
            stream
        };
        Rc::clone(self.streams.inbound.borrow_mut().entry(route).or_insert_with(start))
    }
}

impl Inbound {
    fn new(shard: Rc<Shard>, route: Route) -> Self {
        let (channel, partitions, window, has_newcomer, joined) = Default::default();
        let (is_connected, was_connected) = Default::default();
        Self {
            shard,
            route,
            channel,
            partitions,
            is_connected,
            was_connected,
            window,
            has_newcomer,
            joined,
        }
    }

    pub fn is_in_sync(&self) -> bool {
        self.route.source.lane == Lane::InSync
    }

    pub fn leader_shard(&self) -> usize {
        self.route.leader_shard
    }

    pub fn subscribe(&self, partition: &Rc<Partition>, request: Subscribe) {
        self.partitions.borrow_mut().insert(request.id, Rc::clone(partition));
        self.send(&FromFollower::Subscribe(request));
        if !self.has_newcomer.replace(true) {
            self.joined.notify();
        }
    }

    pub fn unsubscribe(&self, id: SubscriptionId) {
        self.partitions.borrow_mut().remove(&id);
        self.send(&FromFollower::Unsubscribe(id));
    }

    /// Without a connection it is dropped, since the next begins with new subscriptions.
    pub fn send(&self, message: &FromFollower) {
        if self.is_connected.get() {
            self.channel.put(message);
        }
    }

    async fn run(self: Rc<Self>) {
        let (mut backoff_ms, leader) = (FIRST_BACKOFF_MS, self.route.source.leader);
        loop {
            self.has_newcomer.set(false);
            let Err(error) = self.connect_and_copy(&mut backoff_ms).await else { break };
            if self.partitions.borrow().is_empty() {
                break;
            }
            let longest_ms = self.shard.config().replica_fetch_backoff_ms as u64;
            if backoff_ms < longest_ms && backoff_ms * 2 >= longest_ms {
                warn!(leader = leader.0, "cannot copy from a leader: {error}");
            }
            self.while_unconnected(self.back_off(backoff_ms)).await;
            backoff_ms = (backoff_ms * 2).min(longest_ms).max(FIRST_BACKOFF_MS);
        }
        self.shard.streams.inbound.borrow_mut().remove(&self.route);
    }

    async fn back_off(&self, backoff_ms: u64) {
        let (timers, retry_ms) = (&self.shard.timers, Timers::deadline_in(backoff_ms));
        timers.sleep(FIRST_BACKOFF_MS).await;
        timers.before(retry_ms, self.joined.until(|| self.has_newcomer.get())).await;
    }

    /// A leader that cannot be reached again is silent too. A first connection says less, since it
    /// waits for the same thread as the leader's heartbeats.
    async fn while_unconnected<T>(&self, work: impl Future<Output = T>) -> T {
        if !self.was_connected.get() {
            return work.await;
        }
        let ticks = async {
            loop {
                self.channel.tick(&self.shard, self.route.source.leader).await;
            }
        };
        tokio::select! {
            biased;
            output = work => output,
            never = ticks => never,
        }
    }

    /// Returns `Ok` when the stream is not needed any more.
    async fn connect_and_copy(&self, backoff_ms: &mut u64) -> io::Result<()> {
        let deadline_ms = Timers::deadline_in(self.shard.config().replica_socket_timeout_ms as u64);
        let connecting = self.shard.timers.before(deadline_ms, runtime::boxed(|| self.connect()));
        let stream = self.while_unconnected(connecting).await.ok_or(io::ErrorKind::TimedOut)??;
        let socket = &stream.socket;
        *backoff_ms = FIRST_BACKOFF_MS;
        self.channel.clear();
        self.channel.note_heard();
        self.subscribe_anew();
        let outcome = tokio::select! {
            biased;
            Err(error) = self.receive(socket) => Err(error),
            Err(error) = self.channel.send(&self.shard, socket) => Err(error),
            outcome = self.keep_alive() => outcome,
        };
        self.is_connected.set(false);
        self.partitions.borrow().values().for_each(|partition| partition.on_stream_lost());
        self.has_newcomer.set(false);
        outcome
    }

    async fn connect(&self) -> io::Result<PeerStream> {
        let request =
            StreamRequest { shard: self.route.leader_shard, is_in_sync: self.is_in_sync() };
        let too_many =
            || io::Error::other("streams have used up their descriptors; raise `ulimit -n`");
        let slot = self.shard.services.streams.try_take().ok_or_else(too_many)?;
        let mut stream = self.shard.connect(self.route.source.leader, slot).await?.into_stream();
        link::replicate(&mut stream, request).await.map_err(io::Error::other)?;
        Ok(stream)
    }

    fn subscribe_anew(&self) {
        let partitions = self.partitions.take();
        partitions.values().for_each(|partition| partition.unsubscribe());
        self.is_connected.set(true);
        self.was_connected.set(true);
        self.window.set(0);
        self.announce_window(self.rate_limit());
        partitions.values().for_each(|partition| partition.subscribe(self.route.leader_shard));
    }

    async fn keep_alive(&self) -> io::Result<()> {
        let mut used_ms = Timers::now_ms();
        loop {
            self.channel.tick(&self.shard, self.route.source.leader).await;
            if !self.partitions.borrow().is_empty() {
                used_ms = Timers::now_ms();
            } else if Timers::now_ms() >= used_ms + UNUSED_MS {
                return Ok(());
            }
            self.announce_window(self.rate_limit());
            self.channel.keep_alive(&self.shard, &FromFollower::Alive)?;
        }
    }

    async fn receive(&self, socket: &Socket) -> io::Result<Infallible> {
        let mut receiver = Receiver { channel: &self.channel, socket, unread: BytesMut::new() };
        let subscriber = |id| self.partitions.borrow().get(&id).cloned();
        loop {
            match receiver.message().await? {
                FromLeader::Alive => {}
                FromLeader::Records { id, size, until, watermarks } => {
                    let records = receiver.records(size).await?;
                    if self.is_in_sync() {
                        self.shard.streams.in_sync_bytes.update(|bytes| bytes + size as u64);
                    } else if size > 0 {
                        runtime::boxed(|| self.wait_for_throttle(id, size)).await;
                    }
                    if let Some(partition) = subscriber(id) {
                        partition.copy(id, records, until, watermarks).await;
                    }
                }
                FromLeader::AtEnd(id) => _ = subscriber(id).inspect(|it| it.on_leaders_end(id)),
                FromLeader::Ended(id, ending) => {
                    subscriber(id).inspect(|partition| partition.on_subscription_ended(ending));
                }
            }
            runtime::yield_after(0).await;
        }
    }

    /// What waits here gets no credit, so the leader waits too.
    async fn wait_for_throttle(&self, id: SubscriptionId, bytes: usize) {
        let (throttle, timers) = (&self.shard.services.follower_throttle, &self.shard.timers);
        while let Some(rate_limit) = self.rate_limit()
            && self.partitions.borrow().contains_key(&id)
        {
            let now_ms = Timers::now_ms();
            let Some(until_ms) = throttle.blocked_until_ms(now_ms) else {
                throttle.charge(now_ms, bytes, rate_limit);
                return self.shard.counters.follower_throttled_bytes.add(bytes);
            };
            timers.sleep_until(until_ms.min(now_ms + RECHECK_MS)).await;
            self.channel.note_heard();
        }
    }

    fn rate_limit(&self) -> Option<RateLimit> {
        let rate = rate_of(self.route.source.lane, &self.shard.view())?;
        Some(self.shard.services.follower_throttle.rate_limit(rate))
    }

    fn announce_window(&self, rate_limit: Option<RateLimit>) {
        let most = (self.shard.config().replica_fetch_response_max_bytes as usize).max(1);
        let window = rate_limit.map_or(most, |it| most.min(it.transfer_bytes()));
        if self.window.replace(window) != window {
            self.send(&FromFollower::Window(window));
        }
    }
}

/// What `lane` is held to, in bytes a second.
fn rate_of(lane: Lane, view: &View) -> Option<u64> {
    let Lane::Throttled { by_setting, by_plan } = lane else { return None };
    let set = view.config.follower_replication_throttled_rate;
    let set = (by_setting && set < i64::MAX).then_some(set as u64);
    let paced = view.image.balancing.running().filter(|_| by_plan);
    set.into_iter().chain(paced.map(|run| run.bytes_per_sec)).min()
}
