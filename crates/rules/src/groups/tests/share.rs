//! Share groups, whose states are made and deleted by calls that may fail or be cut off.

use kafka_protocol::ResponseError::{CoordinatorNotAvailable, UnknownMemberId};
use kafka_protocol::messages::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};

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
    partial.initializations.truncate(3);
    rig.step(|groups, step| groups.end_round(&partial, Some(CoordinatorNotAvailable), step));
    assert_eq!(rig.assigned("one"), [0, 1, 2]);

    rig.reload();
    let (rest, epoch) = (rig.finish_round().initializations, partial.initializations[0].1);
    assert_eq!(Vec::from_iter(rest.iter().map(|(id, epoch, _)| (id.index, *epoch))), [(3, epoch)]);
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
fn a_member_that_joins_during_a_deletion_gets_new_states_after_it() {
    let mut rig = Rig::new(|_| {});
    rig.assigned("one");
    let first = rig.finish_round().initializations;
    rig.share_beat("one", -1);
    assert_eq!(rig.step(|groups, step| groups.delete(GROUP, step)), Ok(false));
    rig.reload();
    assert_eq!(rig.assigned("two"), [0; 0]);
    assert_eq!(rig.finish_round().deletions.len(), 4);
    rig.assigned("two");
    assert_ne!(rig.finish_round().initializations, first);
    assert_eq!(rig.assigned("two").len(), 4);

    rig.share_beat("two", -1);
    assert_eq!(rig.step(|groups, step| groups.delete(GROUP, step)), Ok(false));
    rig.finish_round();
    assert_eq!(rig.step(|groups, step| groups.delete(GROUP, step)), Ok(true));
    assert_eq!(rig.replayed().store, Default::default());
}
