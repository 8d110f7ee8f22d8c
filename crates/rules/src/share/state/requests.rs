//! What the coordinator does with one partition of a request.

use std::ops::Range;
use std::sync::Arc;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::{
    delete_share_group_state_request as delete, delete_share_group_state_response as deleted,
    initialize_share_group_state_request as initialize,
    initialize_share_group_state_response as initialized, read_share_group_state_request as read,
    read_share_group_state_response as found, read_share_group_state_summary_request as summarize,
    read_share_group_state_summary_response as summary, write_share_group_state_request as write,
    write_share_group_state_response as written,
};
use kring_wire::ids::{LeaderEpoch, Offset, PartitionId};

use super::record::{Change, Key, Outcome, Snapshot, State, Update};
use super::{ShareCoordinator, Step};
use crate::groups::MAX_GROUP_ID_BYTES;
use crate::share::Refusal;

/// What the states of one coordinator may take, beside their runs.
pub(super) const MAX_KEY_BYTES: usize = 64 << 20;
/// Of one state and of one write. A leader's locks end far below it.
pub(super) const MAX_RUNS: usize = 1 << 17;

/// Kafka's deletion has no field for an epoch.
const EPOCH_TAG: i32 = 10_000;

type Result<T> = std::result::Result<T, Refusal>;

fn require(condition: bool, error: ResponseError, message: &'static str) -> Result<()> {
    if condition { Ok(()) } else { Err(Refusal::new(error, message)) }
}

fn require_epoch(epoch: i32) -> Result<()> {
    require(epoch >= 0, InvalidRequest, "An epoch is negative.")
}

impl ShareCoordinator {
    /// One that spares a state with a higher epoch, which a later group of the same name has made.
    pub fn deletion_up_to(epoch: i32) -> delete::PartitionData {
        delete::PartitionData::default()
            .with_unknown_tagged_field(EPOCH_TAG, epoch.to_be_bytes().to_vec().into())
    }

    /// A call that is repeated changes nothing, since members may have begun meanwhile.
    pub(super) fn initialize(
        &mut self,
        key: &Key,
        asked: &initialize::PartitionData,
        step: &mut Step,
    ) -> Result<initialized::PartitionResult> {
        require_epoch(asked.state_epoch)?;
        self.check_partition(key)?;
        let old = self.states.get(key);
        let has_room = old.is_some() || self.key_bytes + key.bytes() <= MAX_KEY_BYTES;
        require(has_room, PolicyViolation, "The coordinator has too many share partitions.")?;
        if old.is_some_and(|old| old.state_epoch > asked.state_epoch) {
            return Err(FencedStateEpoch.into());
        }
        if old.is_none_or(|old| old.state_epoch < asked.state_epoch) {
            let content = Update {
                snapshot_epoch: old.map_or(0, |old| old.snapshot_epoch.wrapping_add(1)),
                leader_epoch: old.map_or(LeaderEpoch(0), |old| old.leader_epoch),
                start: Offset(asked.start_offset.max(-1)),
                batches: Vec::new(),
            };
            let snapshot =
                Snapshot { state_epoch: asked.state_epoch, timestamp_ms: step.now_ms, content };
            self.store(key, Change::Snapshot(snapshot), step)?;
        }
        Ok(Default::default())
    }

    /// It is logged like a write. That fences former leaders, and a deposed coordinator cannot answer.
    pub(super) fn read(
        &mut self,
        key: &Key,
        asked: &read::PartitionData,
        step: &mut Step,
    ) -> Result<found::PartitionResult> {
        let start = self.state_for(key, asked.leader_epoch)?.runs.start();
        self.update(key, LeaderEpoch(asked.leader_epoch), start, Vec::new(), step)?;
        let state = &self.states[key];
        let batches = state.batches().map(|(offsets, outcome)| {
            found::StateBatch::default()
                .with_first_offset(offsets.start.0.max(0))
                .with_last_offset(offsets.end.0 - 1)
                .with_delivery_state(outcome.delivery as i8)
                .with_delivery_count(outcome.deliveries)
        });
        Ok(found::PartitionResult::default()
            .with_state_epoch(state.state_epoch)
            .with_start_offset(start.0)
            .with_state_batches(batches.collect()))
    }

    pub(super) fn write(
        &mut self,
        key: &Key,
        asked: &write::PartitionData,
        step: &mut Step,
    ) -> Result<written::PartitionResult> {
        require_epoch(asked.state_epoch)?;
        let state = self.state_for(key, asked.leader_epoch)?;
        // Even a higher one, which can only be of a group that was deleted.
        if state.state_epoch != asked.state_epoch {
            return Err(FencedStateEpoch.into());
        }
        let most_runs = state.runs.count().max(asked.state_batches.len());
        require(most_runs <= MAX_RUNS, InvalidRequest, "The state has too many batches.")?;
        let batches = asked.state_batches.iter().map(|it| {
            Outcome::batch(it.first_offset, it.last_offset, it.delivery_state, it.delivery_count)
                .ok_or(Refusal::new(InvalidRequest, "A batch of states is not valid."))
        });
        let start = state.runs.start().max(Offset(asked.start_offset));
        self.update(key, state.leader_epoch, start, batches.collect::<Result<_>>()?, step)?;
        Ok(Default::default())
    }

    pub(super) fn summarize(
        &mut self,
        key: &Key,
        _: &summarize::PartitionData,
        _: &mut Step,
    ) -> Result<summary::PartitionResult> {
        self.summary((Arc::clone(&key.group), key.partition))
    }

    pub fn summary(
        &self,
        (group, partition): (Arc<str>, PartitionId),
    ) -> Result<summary::PartitionResult> {
        let key = &Key { partition, group };
        self.check_partition(key)?;
        let absent = summary::PartitionResult::default().with_start_offset(-1);
        let Some(state) = self.states.get(key) else { return Ok(absent) };
        let done = state.batches().filter(|(_, outcome)| outcome.delivery.is_done());
        let done: i64 = done.map(|(offsets, _)| offsets.end - offsets.start).sum();
        let has_start = state.runs.start() != Offset::NONE;
        Ok(absent
            .with_state_epoch(state.state_epoch)
            .with_leader_epoch(state.leader_epoch.0)
            .with_start_offset(state.runs.start().0)
            .with_delivery_complete_count(if has_start {
                done.min(i32::MAX.into()) as i32
            } else {
                -1
            }))
    }

    pub(super) fn delete(
        &mut self,
        key: &Key,
        asked: &delete::PartitionData,
        step: &mut Step,
    ) -> Result<deleted::PartitionResult> {
        self.check_partition(key)?;
        let tag = asked.unknown_tagged_fields.get(&EPOCH_TAG).and_then(|it| it.first_chunk());
        let last_epoch = tag.map_or(i32::MAX, |&bytes| i32::from_be_bytes(bytes));
        if self.states.get(key).is_some_and(|state| state.state_epoch <= last_epoch) {
            self.store(key, Change::Deletion, step)?;
        }
        Ok(Default::default())
    }

    fn check_partition(&self, key: &Key) -> Result<()> {
        require(
            key.group.len() <= MAX_GROUP_ID_BYTES,
            InvalidGroupId,
            "The group id is too long.",
        )?;
        require(key.partition.index >= 0, InvalidRequest, "The partition is negative.")?;
        self.image.partition(key.partition).map(drop).ok_or(UnknownTopicOrPartition.into())
    }

    fn state_for(&self, key: &Key, leader_epoch: i32) -> Result<&State> {
        require_epoch(leader_epoch)?;
        let absent = Refusal::new(InvalidRequest, "The share partition is not initialized.");
        let state = self.states.get(key).ok_or(absent)?;
        if state.leader_epoch.0 > leader_epoch {
            return Err(FencedLeaderEpoch.into());
        }
        self.check_partition(key).map(|()| state)
    }

    fn update(
        &mut self,
        key: &Key,
        leader_epoch: LeaderEpoch,
        start: Offset,
        batches: Vec<(Range<Offset>, Outcome)>,
        step: &mut Step,
    ) -> Result<()> {
        let state = &self.states[key];
        let update = Update { snapshot_epoch: state.snapshot_epoch, leader_epoch, start, batches };
        if state.updates < self.settings.updates_per_snapshot {
            return self.store(key, Change::Update(update), step);
        }
        let mut state = state.clone();
        state.apply(&update);
        self.store(key, Change::Snapshot(state.snapshot(step.now_ms)), step)
    }

    /// Callers try again and again, and their records would pile up.
    fn store(&mut self, key: &Key, change: Change, step: &mut Step) -> Result<()> {
        require(step.can_commit, CoordinatorNotAvailable, "Too few replicas are in sync.")?;
        self.log(key, &change, step);
        Ok(())
    }
}
