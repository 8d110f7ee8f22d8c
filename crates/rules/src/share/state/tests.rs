use std::sync::Arc;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::*;
use kring_wire::ids::{ClusterId, Offset, PartitionId, TopicId};
use uuid::Uuid;

use super::requests::{MAX_KEY_BYTES, MAX_RUNS};
use super::{Prune, Settings, ShareCoordinator, StateCall, Step};
use crate::coordinator::{Coordinator, Entry, Record};
use crate::metadata::{Image, PartitionState, Topic};

const SETTINGS: Settings = Settings { updates_per_snapshot: 7, prune_bytes: 2000 };
const PARTITION: PartitionId = PartitionId { topic: TopicId(Uuid::from_u128(1)), index: 0 };

/// A coordinator, with what is left of its partition.
pub struct Log {
    coordinator: ShareCoordinator,
    records: Vec<(Offset, Record)>,
    end: Offset,
    group: &'static str,
}

impl Log {
    pub fn new() -> Self {
        let mut image = Image::empty(ClusterId::from(Uuid::nil()));
        let (id, partitions) = (PARTITION.topic, vec![PartitionState::default()]);
        image.topics.insert(
            id,
            Arc::new(Topic { id, name: "t".into(), partitions, overrides: Default::default() }),
        );
        let coordinator = ShareCoordinator::new(SETTINGS, Arc::new(image));
        Self { coordinator, records: Vec::new(), end: Offset(0), group: "g" }
    }

    /// A sweep goes on after every step.
    fn step<T>(&mut self, run: impl FnOnce(&mut ShareCoordinator, &mut Step) -> T) -> T {
        let mut step = Step::new(0, self.end);
        let result = run(&mut self.coordinator, &mut step);
        self.coordinator.on_timer((), &mut step);
        for record in step.records {
            self.records.push((self.end, record));
            self.end = self.end.next();
        }
        for Prune(start) in step.effects {
            self.records.retain(|&(offset, _)| offset >= start);
        }
        result
    }

    /// The new coordinator must have what the old one had.
    pub fn reload(&mut self) {
        let mut new = ShareCoordinator::new(SETTINGS, Arc::clone(&self.coordinator.image));
        for (offset, record) in self.records.iter().cloned() {
            new.replay(offset, Entry::Record { record, transaction: None }).unwrap();
        }
        assert_eq!(
            (&new.states, new.key_bytes),
            (&self.coordinator.states, self.coordinator.key_bytes)
        );
        self.coordinator = new;
    }

    pub fn call<R: StateCall>(&mut self, part: R::Part) -> Result<R::Result, ResponseError> {
        let key = (self.group.into(), PARTITION);
        self.step(|coordinator, step| R::run(coordinator, key, &part, step))
            .map_err(|refusal| refusal.0)
    }

    pub fn initialize(&mut self, epoch: i32, start: i64) -> Result<(), ResponseError> {
        let part = initialize_share_group_state_request::PartitionData::default();
        self.call::<InitializeShareGroupStateRequest>(
            part.with_state_epoch(epoch).with_start_offset(start),
        )
        .map(drop)
    }

    pub fn read(
        &mut self,
        leader_epoch: i32,
    ) -> Result<read_share_group_state_response::PartitionResult, ResponseError> {
        let part = read_share_group_state_request::PartitionData::default();
        self.call::<ReadShareGroupStateRequest>(part.with_leader_epoch(leader_epoch))
    }

    pub fn summary(&mut self) -> read_share_group_state_summary_response::PartitionResult {
        self.call::<ReadShareGroupStateSummaryRequest>(Default::default()).unwrap()
    }

    fn write(
        &mut self,
        (state_epoch, leader_epoch): (i32, i32),
        start: i64,
    ) -> Result<(), ResponseError> {
        let part =
            write_share_group_state_request::PartitionData::default().with_start_offset(start);
        self.call::<WriteShareGroupStateRequest>(
            part.with_state_epoch(state_epoch).with_leader_epoch(leader_epoch),
        )
        .map(drop)
    }
}

#[test]
fn an_initialization_that_comes_again_keeps_the_groups_position() {
    let mut log = Log::new();
    log.initialize(3, -1).unwrap();
    log.write((3, 0), 40).unwrap();
    assert_eq!([log.initialize(3, -1), log.initialize(2, -1)], [Ok(()), Err(FencedStateEpoch)]);
    assert_eq!(log.summary().start_offset, 40);
}

#[test]
fn former_leaders_and_those_of_a_deleted_group_are_fenced() {
    let mut log = Log::new();
    log.initialize(9, 0).unwrap();
    log.read(2).unwrap();
    assert_eq!(log.write((9, 1), 40), Err(FencedLeaderEpoch));
    log.initialize(10, 5).unwrap();
    assert_eq!(log.write((9, 2), 40), Err(FencedStateEpoch));
    log.call::<DeleteShareGroupStateRequest>(Default::default()).unwrap();
    log.initialize(4, 6).unwrap();
    assert_eq!(log.write((10, 2), 40), Err(FencedStateEpoch));
    log.call::<DeleteShareGroupStateRequest>(ShareCoordinator::deletion_up_to(3)).unwrap();
    assert_eq!(log.summary().start_offset, 6);
}

#[test]
fn pruning_bounds_the_log_and_keeps_an_idle_group() {
    let mut log = Log::new();
    log.initialize(1, 17).unwrap();
    log.group = "busy";
    log.initialize(1, 0).unwrap();
    for start in 0..1000 {
        log.write((1, 0), start).unwrap();
        assert!(log.records.len() < 30);
        log.reload();
    }
    log.group = "g";
    assert_eq!(log.summary().start_offset, 17);
}

#[test]
fn a_deleted_topic_leaves_no_state() {
    let mut log = Log::new();
    log.initialize(1, 17).unwrap();
    log.step(|coordinator, step| {
        coordinator.follow(Arc::new(Image::empty(ClusterId::from(Uuid::nil()))), step)
    });
    log.reload();
    assert_eq!((log.coordinator.states.len(), log.coordinator.key_bytes), (0, 0));
}

#[test]
fn states_and_batches_beyond_their_limits_are_refused() {
    let mut log = Log::new();
    log.initialize(1, 0).unwrap();
    let batches = vec![Default::default(); MAX_RUNS + 1];
    let write = write_share_group_state_request::PartitionData::default().with_state_epoch(1);
    assert_eq!(
        log.call::<WriteShareGroupStateRequest>(write.with_state_batches(batches)).err(),
        Some(InvalidRequest)
    );
    log.coordinator.key_bytes = MAX_KEY_BYTES;
    assert_eq!(log.initialize(2, 0), Ok(()));
    log.group = "another";
    assert_eq!(log.initialize(1, 0), Err(PolicyViolation));
}
