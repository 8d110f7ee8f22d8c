//! One partition's part of a fetch, and the reading that followers share with it.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kring_config::ReplicaSelector;
use kring_log::{Records, Shortage};
use kring_rules::link::Flow;
use kring_rules::replication::{EpochEnd, check_leader_epoch, divergence, end_of_epoch};
use kring_wire::ids::{BrokerId, LeaderEpoch, Offset};

use super::Partition;
use crate::shard::fetch::{Fetched, Interest, Position, Reader};
use crate::shard::{View, wall_clock_ms};

/// Why a reader cannot go on from where it is.
pub(super) enum Misfit {
    OutOfRange,
    Diverged(EpochEnd),
}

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
        shortage: Shortage,
    ) -> Result<Fetched, ResponseError> {
        self.watchers.watch(interest);
        let epoch = self.serving_epoch(position.leader_epoch, reader.rack.is_some())?;
        match self.misfit(position.offset, position.last_epoch, epoch) {
            Some(Misfit::OutOfRange) => return Err(ResponseError::OffsetOutOfRange),
            Some(Misfit::Diverged(end)) => {
                return Ok(Fetched { diverging: Some(end), ..self.bounds() });
            }
            None => {}
        }
        let mut fetched = self.bounds();
        fetched.preferred_replica =
            reader.rack.as_deref().and_then(|it| self.nearer_replica(it, position));
        let until =
            if reader.read_committed { fetched.last_stable_offset } else { fetched.high_watermark };
        if fetched.preferred_replica.is_some() || position.offset >= until {
            return Ok(fetched);
        }

        fetched.records =
            self.read(epoch, position.offset..until, max_bytes, at_least_one, shortage).await?;
        fetched.has_more = fetched.records.until < until;
        let flow = self.leader_epoch().map_or(Flow::ConsumeFromFollower, |_| Flow::Consume);
        fetched.counts_as = Some((self.id(), flow));
        if reader.read_committed {
            fetched.aborted =
                self.log.producers().aborted_within(position.offset, fetched.records.until);
        }
        Ok(fetched)
    }

    pub(super) async fn read(
        self: &Rc<Self>,
        epoch: LeaderEpoch,
        Range { start: from, mut end }: Range<Offset>,
        max_bytes: usize,
        at_least_one: bool,
        shortage: Shortage,
    ) -> Result<Records, ResponseError> {
        // Not every client looks at checksums, so a log that is known to be damaged does it for them.
        if self.is_damaged() {
            end = kring_runtime::boxed(|| self.verify(from, max_bytes)).await?.min(end);
        }
        let read = self.log.read_or(shortage, from..end, max_bytes, at_least_one, wall_clock_ms());
        let records = read.await.map_err(|error| self.read_failed(&error))?;
        self.note_if_cold(from, &records);
        // A replica that lost its role during the read may have cut what was read.
        self.serving_epoch(Some(epoch), true)?;
        // If the start has passed the reader meanwhile, the records would follow a gap.
        if from < self.log.start() { Err(ResponseError::OffsetOutOfRange) } else { Ok(records) }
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

    /// For a reader at `offset`, whose last batch has `last_epoch`.
    pub(super) fn misfit(
        &self,
        offset: Offset,
        last_epoch: Option<LeaderEpoch>,
        epoch: LeaderEpoch,
    ) -> Option<Misfit> {
        if offset < self.log.start() {
            return Some(Misfit::OutOfRange);
        }
        if let Some(last_epoch) = last_epoch {
            let Some(end) = self.end_of_epoch(epoch, last_epoch) else {
                return Some(Misfit::OutOfRange);
            };
            if let Some(end) = divergence(end, last_epoch, offset) {
                return Some(Misfit::Diverged(end));
            }
        }
        (offset > self.log.assigned_end()).then_some(Misfit::OutOfRange)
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
