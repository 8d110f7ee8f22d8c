//! Share groups, whose states are made and deleted by calls that may fail or be cut off.

use kafka_protocol::ResponseError::{
    CoordinatorLoadInProgress, CoordinatorNotAvailable, UnknownMemberId,
};
use kafka_protocol::messages::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};
use kring_wire::ids::{Offset, PartitionId};

use super::rig::*;
use crate::groups::Round;
use crate::groups::name::wire;

impl Rig {
    /// For the topic `a`.
    fn share_beat(&mut self, member: &str, epoch: i32) -> ShareGroupHeartbeatResponse {
        let request = ShareGroupHeartbeatRequest::default()
            .with_group_id(wire(GROUP).into())
            .with_member_id(wire(member))
            .with_member_epoch(epoch)
            .with_subscribed_topic_names(Some(vec![wire("a").into()]));
        self.step(|groups, step| groups.share_heartbeat(&caller(1), &request, step))
    }

    fn assigned(&mut self, member: &str) -> Vec<i32> {
        let topics = self.share_beat(member, 0).assignment.unwrap().topic_partitions;
        topics.into_iter().flat_map(|topic| topic.partitions).collect()
    }

    fn finish_round(&mut self) -> Round {
        let round = self.rounds.pop().expect("a round is under way");
        assert_eq!(self.rounds, []);
        self.step(|groups, step| groups.end_round(&round, None, step));
        assert_eq!(self.replayed().store, self.coordinator.store);
        round
    }
}

#[test]
fn a_partition_is_assigned_once_it_has_a_state() {
    let mut rig = Rig::new(|_| {});
    assert_eq!(rig.assigned("one"), [0; 0]);
    let mut partial = rig.rounds.pop().unwrap();
    let (last, call) = partial.initializations.pop_last().unwrap();
    rig.step(|groups, step| groups.end_round(&partial, Some(CoordinatorNotAvailable), step));
    assert_eq!(rig.assigned("one"), [0, 1, 2]);

    rig.reload();
    assert_eq!(rig.finish_round().initializations, [(last, call)].into());
    assert_eq!(rig.assigned("one"), [0, 1, 2, 3]);
}

#[test]
fn a_silent_member_loses_its_partitions_also_under_a_new_coordinator() {
    let mut rig = Rig::new(|_| {});
    rig.assigned("silent");
    rig.finish_round();
    assert_eq!(rig.assigned("one").len(), 2);
    rig.reload();
    rig.advance(SESSION_MS - 1);
    assert_eq!(rig.assigned("one").len(), 2);
    rig.advance(1);
    assert_eq!(rig.assigned("one").len(), 4);
    assert_eq!(rig.share_beat("silent", 3).error_code, UnknownMemberId.code());
}

#[test]
fn a_deletion_is_finished_before_anybody_joins_and_later_states_have_higher_epochs() {
    let mut rig = Rig::new(|_| {});
    rig.assigned("one");
    let (_, (first_epoch, _)) = rig.finish_round().initializations.pop_first().unwrap();
    rig.share_beat("one", -1);
    assert_eq!(rig.step(|groups, step| groups.delete(GROUP, step)), Ok(true));
    rig.reload();
    assert_eq!(rig.share_beat("two", 0).error_code, CoordinatorLoadInProgress.code());
    assert_eq!(Vec::from_iter(rig.finish_round().deletions.into_values()), [first_epoch; 4]);
    assert_eq!(rig.replayed().store, Default::default());

    rig.assigned("two");
    assert!(rig.finish_round().initializations.values().all(|&(epoch, _)| epoch > first_epoch));
    assert_eq!(rig.assigned("two").len(), 4);
}

#[test]
fn a_reset_waits_for_the_round_under_way_and_a_deletion_overrules_it() {
    let mut rig = Rig::new(|_| {});
    let partition = PartitionId { topic: rig.coordinator.image.topic_ids["a"], index: 0 };
    let reset = |rig: &mut Rig, start| {
        let starts = [(partition, Offset(start))].into();
        rig.step(|groups, step| groups.begin_reset(GROUP, &starts, step)).unwrap();
    };
    reset(&mut rig, 3);
    reset(&mut rig, 5);
    let (epoch, start) = rig.finish_round().initializations[&partition];
    assert_eq!(
        (start, rig.rounds[0].initializations[&partition]),
        (Offset(3), (epoch + 1, Offset(5)))
    );

    reset(&mut rig, 7);
    assert_eq!(rig.step(|groups, step| groups.delete(GROUP, step)), Ok(true));
    rig.finish_round();
    let last = rig.finish_round();
    assert_eq!((last.initializations.len(), last.deletions), (0, [(partition, epoch + 2)].into()));
    assert_eq!(rig.replayed().store, Default::default());
}
