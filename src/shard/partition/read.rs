//! One partition's part of a fetch.

use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kring_config::ReplicaSelector;
use kring_rules::link::Flow;
use kring_rules::replication::{
    EpochEnd, FollowerFetch, Input, check_leader_epoch, divergence, end_of_epoch,
};
use kring_wire::ids::{BrokerId, LeaderEpoch, Offset};

use super::Partition;
use crate::shard::fetch::{Fetched, Interest, Position, Reader};
use crate::shard::{Timers, View, wall_clock_ms};

impl Partition {
    /// Reads at most `max_bytes`, or one batch with `at_least_one`, and reports the next change to
    /// `interest`.
    pub(in crate::shard) async fn fetch(
        self: &Rc<Self>,
        reader: &Reader,
        position: Position,
        interest: &Arc<Interest>,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Fetched, ResponseError> {
        self.watchers.watch(interest);
        let epoch = self.serving_epoch(position.leader_epoch, reader.may_use_follower())?;
        if let Some(ended) = self.check_position(reader, position, epoch)? {
            return Ok(ended);
        }
        let (until, throttle_rate) = match *reader {
            Reader::Follower { broker, broker_epoch } => {
                let Position { offset, log_start, .. } = position;
                let fetch = FollowerFetch { broker, broker_epoch, offset, log_start };
                self.on_follower_fetch(fetch, position.leader_epoch)?;
                (self.log.readable_end(), self.throttle_rate(broker))
            }
            Reader::Consumer { read_committed, ref rack } => {
                if let Some(replica) =
                    rack.as_deref().and_then(|it| self.nearer_replica(it, position))
                {
                    return Ok(Fetched { preferred_replica: Some(replica), ..self.bounds() });
                }
                let log = &self.log;
                (if read_committed { log.last_stable_offset() } else { log.high_watermark() }, None)
            }
        };
        let throttle = &self.shard.services.leader_throttle;
        let rate_limit = throttle_rate.map(|rate| throttle.rate_limit(rate));
        let mut fetched = Fetched { rate_limit, ..self.bounds() };
        if matches!(reader, Reader::Follower { .. }) && self.is_damaged() {
            // Its oldest segments may be lost, and a follower must not delete its own to match.
            fetched.log_start = Offset(0);
        }
        fetched.has_more = position.offset < until;
        fetched.retry_ms = rate_limit.and_then(|_| throttle.blocked_until_ms(Timers::now_ms()));
        if !fetched.has_more || fetched.retry_ms.is_some() {
            return Ok(fetched);
        }

        let max_bytes = rate_limit.map_or(max_bytes, |it| max_bytes.min(it.transfer_bytes()));
        // Not every client looks at checksums, so a log that is known to be damaged does it for them.
        let sound_until = match self.is_damaged() {
            true => {
                kring_runtime::boxed(|| self.verify(position.offset, max_bytes)).await?.min(until)
            }
            false => until,
        };
        let read =
            self.log.read(position.offset..sound_until, max_bytes, at_least_one, wall_clock_ms());
        fetched.records = read.await.map_err(|error| self.read_failed(&error))?;
        self.note_if_cold(position.offset, &fetched.records);
        // A replica that lost its role during the read may have cut what was read.
        self.serving_epoch(Some(epoch), true)?;
        // If the start has passed the reader meanwhile, the records would follow a gap.
        if position.offset < self.log.start() {
            return self.out_of_range(reader);
        }
        fetched.has_more = fetched.records.until < until;
        fetched.counts_as = Some((self.id(), self.flow_to(reader)));
        if matches!(reader, Reader::Consumer { read_committed: true, .. }) {
            fetched.aborted =
                self.log.producers().aborted_within(position.offset, fetched.records.until);
        }
        Ok(fetched)
    }

    fn flow_to(&self, reader: &Reader) -> Flow {
        match (reader, self.replica.borrow().leader()) {
            (Reader::Consumer { .. }, Some(_)) => Flow::Consume,
            (Reader::Consumer { .. }, _) => Flow::ConsumeFromFollower,
            (Reader::Follower { broker, .. }, Some(leader)) if leader.is_in_sync(*broker) => {
                Flow::FollowerFetch
            }
            (Reader::Follower { .. }, _) => Flow::CatchUpFetch,
        }
    }

    /// The current leader epoch, if this replica may serve a request that names `named`.
    pub(super) fn serving_epoch(
        &self,
        named: Option<LeaderEpoch>,
        follower_may_serve: bool,
    ) -> Result<LeaderEpoch, ResponseError> {
        let replica = self.replica.borrow();
        let (epoch, may_serve) = match replica.leader() {
            Some(leader) => (leader.epoch(), true),
            None => {
                (replica.following().ok_or_else(|| self.not_leader())?.epoch, follower_may_serve)
            }
        };
        check_leader_epoch(named, epoch)?;
        may_serve.then_some(epoch).ok_or(ResponseError::NotLeaderOrFollower)
    }

    /// Returns an answer if the reader cannot go on from where it is.
    fn check_position(
        &self,
        reader: &Reader,
        position: Position,
        epoch: LeaderEpoch,
    ) -> Result<Option<Fetched>, ResponseError> {
        let out_of_range = || self.out_of_range(reader).map(Some);
        if position.offset < self.log.start() {
            return out_of_range();
        }
        if let Some(last_epoch) = position.last_epoch {
            let Some(end) = self.end_of_epoch(epoch, last_epoch) else { return out_of_range() };
            if let Some(diverging) = divergence(end, last_epoch, position.offset) {
                return Ok(Some(Fetched { diverging: Some(diverging), ..self.bounds() }));
            }
        }
        if position.offset > self.log.assigned_end() { out_of_range() } else { Ok(None) }
    }

    /// A follower needs the log's start to recover; a consumer gets Kafka's bare error.
    fn out_of_range(&self, reader: &Reader) -> Result<Fetched, ResponseError> {
        match reader {
            // It would drop its own oldest records, which may be those that this log has lost.
            Reader::Follower { .. } if self.is_damaged() => Err(ResponseError::KafkaStorageError),
            Reader::Follower { .. } => Ok(Fetched { is_out_of_range: true, ..self.bounds() }),
            Reader::Consumer { .. } => Err(ResponseError::OffsetOutOfRange),
        }
    }

    pub(super) fn end_of_epoch(
        &self,
        current: LeaderEpoch,
        asked: LeaderEpoch,
    ) -> Option<EpochEnd> {
        end_of_epoch(&self.log.epochs(), self.log.assigned_end(), current, asked)
    }

    fn bounds(&self) -> Fetched {
        Fetched {
            log_start: self.log.start(),
            high_watermark: self.log.high_watermark(),
            last_stable_offset: self.log.last_stable_offset(),
            ..Fetched::default()
        }
    }

    fn on_follower_fetch(
        self: &Rc<Self>,
        fetch: FollowerFetch,
        epoch: Option<LeaderEpoch>,
    ) -> Result<(), ResponseError> {
        if !self.as_leader(|leader| leader.has_follower(fetch.broker))? {
            // One that knows the epoch may be a replica in an image that has not come here yet.
            return Err(epoch.map_or(ResponseError::NotLeaderOrFollower, |_| {
                ResponseError::UnknownLeaderEpoch
            }));
        }
        self.step(Input::FollowerFetched { now_ms: Timers::now_ms(), fetch });
        self.replicas_moved.notify();
        Ok(())
    }

    fn throttle_rate(&self, follower: BrokerId) -> Option<u64> {
        if self.as_leader(|leader| leader.waits_for(follower, Timers::now_ms())).ok()? {
            return None;
        }
        let (view, id) = (self.shard.view(), self.id());
        let replicas = &view.topic(id.topic).ok()?.config.leader_replication_throttled_replicas;
        let rate = view.config.leader_replication_throttled_rate;
        let is_set = rate < i64::MAX && replicas.contains(id.index, view.config.node_id);
        is_set.then_some(rate as u64).into_iter().chain(view.image.pace_of(id, follower)).min()
    }

    /// The follower in the consumer's rack that is furthest ahead, unless the leader is there too.
    fn nearer_replica(&self, rack: &str, position: Position) -> Option<BrokerId> {
        let view = self.shard.view();
        let is_near = |broker| is_in_rack(&view, broker, rack);
        if view.config.replica_selector_class != ReplicaSelector::RackAware
            || is_near(view.config.node_id)
        {
            return None;
        }
        let furthest = self.as_leader(|leader| {
            let near = leader.followers_holding(position.offset).filter(|&(id, _)| is_near(id));
            near.max_by_key(|&(_, end): &(_, Offset)| end)
        });
        furthest.ok()?.map(|(broker, _)| broker)
    }
}

fn is_in_rack(view: &View, broker: BrokerId, rack: &str) -> bool {
    view.image.brokers.get(&broker).is_some_and(|broker| broker.rack.as_deref() == Some(rack))
}
