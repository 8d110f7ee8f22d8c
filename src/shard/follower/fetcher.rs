//! One connection's loop: fetch, store, and fetch again from what is now readable.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, join_all, select};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use kring_client::Connection;
use kring_rules::replication::{RateLimit, Source};
use kring_runtime::hash::{HashMap, HashSet};
use kring_runtime::{self as runtime, Event};
use kring_wire::ids::{LeaderEpoch, Offset, PartitionId, TopicId};
use tracing::{debug, warn};

use super::exchange::{Exchange, FETCH_VERSION};
use super::rate_of;
use crate::shard::partition::CopyError;
use crate::shard::peers::PeerStream;
use crate::shard::{Partition, Position, Shard, Timers};

const FIRST_BACKOFF_MS: u64 = 10;
/// A fetch that the leader has held this long is given up for a partition that is new to it.
const INTERRUPTIBLE_AFTER_MS: u64 = 5;

pub(super) struct Fetcher {
    shard: Rc<Shard>,
    source: Source,
    partitions: RefCell<HashMap<PartitionId, Rc<Partition>>>,
    /// Those whose position the leader may not know.
    moved: RefCell<BTreeSet<PartitionId>>,
    /// Those that are left out for a while, after an answer that could not be stored.
    paused: RefCell<HashSet<PartitionId>>,
    /// Something was added since the last request, or nothing is left.
    is_outdated: Cell<bool>,
    outdated: Event,
    is_finished: Cell<bool>,
    is_answered: Rc<Cell<bool>>,
}

impl Fetcher {
    pub fn new(shard: Rc<Shard>, source: Source) -> Self {
        Self {
            shard,
            source,
            partitions: RefCell::default(),
            moved: RefCell::default(),
            paused: RefCell::default(),
            is_outdated: Cell::new(false),
            outdated: Event::default(),
            is_finished: Cell::new(false),
            is_answered: Rc::default(),
        }
    }

    pub fn add(&self, partition: &Rc<Partition>) {
        self.partitions.borrow_mut().insert(partition.id(), Rc::clone(partition));
        self.hurry(partition.id());
    }

    /// Returns how many partitions are left. With none, the fetcher ends.
    pub fn remove(&self, id: PartitionId) -> usize {
        self.partitions.borrow_mut().remove(&id);
        self.moved.borrow_mut().insert(id);
        let left = self.partitions.borrow().len();
        if left == 0 {
            self.is_finished.set(true);
            self.hurry(id);
        }
        left
    }

    fn hurry(&self, id: PartitionId) {
        self.moved.borrow_mut().insert(id);
        self.is_outdated.set(true);
        self.outdated.notify();
    }

    async fn until_outdated(&self) {
        self.outdated.until(|| self.is_outdated.get()).await;
    }

    pub async fn run(self: Rc<Self>) {
        let mut backoff_ms = FIRST_BACKOFF_MS;
        while !self.is_finished.get() {
            let Err(error) = self.connect_and_copy(&mut backoff_ms).await else { continue };
            let leader = self.source.leader.0;
            let longest_ms = self.shard.config().replica_fetch_backoff_ms as u64;
            if backoff_ms < longest_ms && backoff_ms * 2 >= longest_ms {
                warn!(leader, "cannot fetch from a leader: {error}");
            }
            self.is_outdated.set(self.is_finished.get());
            let retry_ms = Timers::deadline_in(backoff_ms);
            self.shard.timers.before(retry_ms, self.until_outdated()).await;
            backoff_ms = (backoff_ms * 2).min(longest_ms).max(FIRST_BACKOFF_MS);
        }
    }

    /// Returns `Ok` when a fetch was given up, which ends the connection and its session.
    async fn connect_and_copy(self: &Rc<Self>, backoff_ms: &mut u64) -> io::Result<()> {
        let timeout_ms = self.shard.config().replica_socket_timeout_ms as u64;
        let timers = &self.shard.timers;
        let connecting = self.shard.connect(self.source.leader, Rc::clone(&self.is_answered));
        let connected = timers.before(Timers::deadline_in(timeout_ms), connecting).await;
        // A batch may be of any size, and the first one is sent whole.
        let mut connection =
            connected.ok_or(io::ErrorKind::TimedOut)??.with_reply_limit(i32::MAX as usize);
        let mut exchange = Exchange::default();
        while !self.is_finished.get() {
            let rate_limit = self.wait_for_throttle().await;
            let mut request = self.next_request(&mut exchange);
            if exchange.is_empty() {
                self.until_outdated().await;
                break;
            }
            let transfer_bytes = rate_limit.map_or(usize::MAX, RateLimit::transfer_bytes);
            request.max_bytes =
                request.max_bytes.min(transfer_bytes.try_into().unwrap_or(i32::MAX));
            let deadline_ms = Timers::deadline_in(timeout_ms + request.max_wait_ms as u64);
            let reply = timers.before(deadline_ms, self.call(&mut connection, &request)).await;
            let Some(reply) = reply.ok_or(io::ErrorKind::TimedOut)?? else { break };
            *backoff_ms = FIRST_BACKOFF_MS;
            exchange.on_reply(reply.session_id);
            let bytes = self.store(&exchange, reply).await;
            if let Some(rate_limit) = rate_limit {
                self.shard.services.follower_throttle.charge(Timers::now_ms(), bytes, rate_limit);
                self.shard.counters.follower_throttled_bytes.add(bytes);
            }
        }
        Ok(())
    }

    /// Returns the rate that applies to this lane.
    async fn wait_for_throttle(&self) -> Option<RateLimit> {
        const RECHECK_MS: u64 = 100;
        loop {
            let rate = rate_of(self.source.lane, &self.shard.view())
                .filter(|_| !self.is_finished.get())?;
            let (throttle, now_ms) = (&self.shard.services.follower_throttle, Timers::now_ms());
            match throttle.blocked_until_ms(now_ms) {
                // The rate may be changed during a long wait.
                Some(until_ms) => {
                    self.shard.timers.sleep_until(until_ms.min(now_ms + RECHECK_MS)).await
                }
                None => return Some(throttle.rate_limit(rate)),
            }
        }
    }

    fn next_request(self: &Rc<Self>, exchange: &mut Exchange) -> FetchRequest {
        self.is_outdated.set(self.is_finished.get());
        let view = self.shard.view();
        let partitions = self.partitions.borrow();
        let mut moved = self.moved.take();
        if exchange.needs_everything() {
            moved.extend(partitions.keys());
        }
        let position = |id| {
            let partition = partitions.get(&id).filter(|_| !self.paused.borrow().contains(&id))?;
            let position = partition.fetch_position(view.config.replica_fetch_max_bytes as usize);
            if position.is_none() {
                self.pause(partition, FIRST_BACKOFF_MS);
            }
            position
        };
        let changes: BTreeMap<_, _> = moved.into_iter().map(|id| (id, position(id))).collect();
        exchange.request(&view, changes)
    }

    fn pause(self: &Rc<Self>, partition: &Partition, delay_ms: u64) {
        let id = partition.id();
        if self.paused.borrow_mut().insert(id) {
            let (fetcher, over) = (Rc::clone(self), self.shard.timers.sleep(delay_ms));
            runtime::spawn(async move {
                over.await;
                // Hurrying gives up the fetch in flight, so it waits until there is a position to send.
                while fetcher.lacks_position(id) {
                    fetcher.shard.timers.sleep(FIRST_BACKOFF_MS).await;
                }
                fetcher.paused.borrow_mut().remove(&id);
                fetcher.hurry(id);
            });
        }
    }

    fn lacks_position(&self, id: PartitionId) -> bool {
        let partitions = self.partitions.borrow();
        partitions.get(&id).is_some_and(|partition| partition.fetch_position(0).is_none())
    }

    async fn call(
        &self,
        connection: &mut Connection<PeerStream>,
        request: &FetchRequest,
    ) -> io::Result<Option<FetchResponse>> {
        let given_up = async {
            self.until_outdated().await;
            self.shard.timers.sleep(INTERRUPTIBLE_AFTER_MS).await;
            if self.is_answered.get() {
                std::future::pending::<()>().await;
            }
        };
        match select(pin!(connection.call(FETCH_VERSION, request)), pin!(given_up)).await {
            Either::Left((reply, _)) => reply.map(Some).map_err(io::Error::other),
            Either::Right(_) => Ok(None),
        }
    }

    /// Returns the size of the reply's records. Every write starts before the first is awaited.
    async fn store(self: &Rc<Self>, exchange: &Exchange, reply: FetchResponse) -> usize {
        let (mut copied, mut redirections, mut bytes) = (Vec::new(), Vec::new(), 0);
        let answers = reply.responses.into_iter().flat_map(|topic| {
            let topic_id = TopicId(topic.topic_id);
            topic.partitions.into_iter().map(move |answer| (topic_id, answer))
        });
        for (topic, answer) in answers {
            runtime::yield_if_needed().await;
            let id = PartitionId { topic, index: answer.partition_index };
            bytes += answer.records.as_ref().map_or(0, |records| records.len());
            let partition = self.partitions.borrow().get(&id).cloned();
            let Some((partition, asked)) = partition.zip(exchange.position_of(id)) else {
                continue;
            };
            self.moved.borrow_mut().insert(id);
            if answer.error_code != 0 || answer.diverging_epoch.end_offset >= 0 {
                redirections.push(self.redirect(partition, asked, answer));
            } else if let Some(epoch) = epoch_if_still_at(&partition, asked) {
                let bounds = (Offset(answer.high_watermark), Offset(answer.log_start_offset));
                match partition.copy(epoch, answer.records.unwrap_or_default()).await {
                    Ok(()) => copied.push((partition, epoch, bounds)),
                    Err(error) => self.back_off(&partition, &error),
                }
            }
        }
        for (partition, epoch, (high_watermark, log_start)) in copied {
            match partition.log().settled().await {
                Ok(()) => partition.track(epoch, high_watermark, log_start),
                Err(error) => self.back_off(&partition, &error.into()),
            }
        }
        join_all(redirections).await;
        bytes
    }

    async fn redirect(
        self: &Rc<Self>,
        partition: Rc<Partition>,
        asked: Position,
        answer: PartitionData,
    ) {
        if epoch_if_still_at(&partition, asked).is_none() {
            return;
        }
        let (log_start, diverging) = (Offset(answer.log_start_offset), answer.diverging_epoch);
        let watermark = Offset(answer.high_watermark);
        let outcome = match ResponseError::try_from_code(answer.error_code) {
            Some(ResponseError::OffsetOutOfRange) if log_start >= Offset(0) => {
                partition.restart_at(log_start, watermark).await
            }
            // The leader holds the partition in the session, and goes on when an image ends the error.
            Some(error) => {
                return debug!(partition = %partition.log().stored().name, "the leader says: {error}");
            }
            None => {
                let end = (LeaderEpoch(diverging.epoch), Offset(diverging.end_offset));
                partition.cut_divergence(end, watermark).await
            }
        };
        if let Err(error) = outcome {
            self.back_off(&partition, &error.into());
        }
    }

    fn back_off(self: &Rc<Self>, partition: &Partition, error: &CopyError) {
        if partition.log().failure().is_none() {
            warn!(partition = %partition.log().stored().name, "cannot copy: {error}");
        }
        self.pause(partition, self.shard.config().replica_fetch_backoff_ms as u64);
    }
}

/// An answer counts only in the epoch, and at the offset, for which it was asked.
fn epoch_if_still_at(partition: &Partition, asked: Position) -> Option<LeaderEpoch> {
    let now = partition.fetch_position(asked.max_bytes)?;
    now.leader_epoch
        .filter(|_| (now.leader_epoch, now.offset) == (asked.leader_epoch, asked.offset))
}
