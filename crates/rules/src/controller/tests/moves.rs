//! Reassignment.

use kafka_protocol::ResponseError::{self, InvalidReplicaAssignment, InvalidReplicationFactor};

use super::scenario::{Scenario, ids};
use crate::link::Command;

impl Scenario {
    fn reassign(&mut self, target: Option<&[i32]>) -> Result<(), ResponseError> {
        let target = target.map(ids);
        self.command(Command::Move { topic: "t".into(), partition: 0, target, may_resize: true })
    }

    /// The replicas, and those being added and removed.
    #[track_caller]
    fn expect_assignment(&self, expected: [&[i32]; 3]) {
        let state = self.state();
        assert_eq!([state.replicas, state.adding, state.removing], expected.map(ids));
    }
}

#[test]
fn a_move_ends_when_all_new_replicas_are_in_sync_also_under_another_controller() {
    let mut cluster = Scenario::with_topic(2);
    cluster.reassign(Some(&[4, 5, 3])).unwrap();
    cluster.propose(&[1, 2, 3, 4]);
    cluster.expect_assignment([&[4, 5, 3, 1, 2], &[4, 5], &[1, 2]]);
    cluster.replace_controller();
    cluster.propose(&[1, 2, 3, 4, 5]);
    cluster.expect_assignment([&[4, 5, 3], &[], &[]]);
    cluster.expect(Some(4), &[3, 4, 5], &[]);
}

#[test]
fn a_dead_replica_that_stays_blocks_a_move_only_below_the_minimum() {
    for (minimum, blocked) in [(2, false), (3, true)] {
        let mut cluster = Scenario::with_topic(minimum);
        cluster.kill(&[2]);
        cluster.reassign(Some(&[1, 2, 4])).unwrap();
        cluster.propose(&[1, 3, 4]);
        assert_eq!(cluster.state().is_moving(), blocked);
    }
}

#[test]
fn a_move_leaves_no_lone_copy_while_a_live_replica_that_stays_lags() {
    for dies in [false, true] {
        let mut cluster = Scenario::with_topic(1);
        cluster.propose(&[1, 2]);
        cluster.reassign(Some(&[4, 3])).unwrap();
        cluster.propose(&[1, 2, 4]);
        cluster.expect_assignment([&[4, 3, 1, 2], &[4], &[1, 2]]);
        if dies {
            cluster.kill(&[3]);
        } else {
            cluster.propose(&[1, 2, 3, 4]);
        }
        cluster.expect_assignment([&[4, 3], &[], &[]]);
    }
}

#[test]
fn replicas_in_sync_are_not_removed_in_favour_of_ones_that_lag() {
    let mut cluster = Scenario::with_topic(2);
    cluster.propose(&[1, 2]);
    cluster.reassign(Some(&[2, 3])).unwrap();
    cluster.expect_assignment([&[2, 3, 1], &[], &[1]]);
    cluster.propose(&[1, 2, 3]);
    cluster.expect(Some(2), &[2, 3], &[]);
}

#[test]
fn cancelling_removes_the_added_replicas_in_a_new_leader_epoch() {
    let mut cluster = Scenario::with_topic(2);
    cluster.reassign(Some(&[1, 4, 5])).unwrap();
    cluster.propose(&[1, 2, 3, 4]);
    let epoch = cluster.state().leader_epoch;
    cluster.reassign(None).unwrap();
    cluster.expect_assignment([&[1, 2, 3], &[], &[]]);
    cluster.expect(Some(1), &[1, 2, 3], &[]);
    assert_eq!(cluster.state().leader_epoch, epoch.next());
}

#[test]
fn the_last_complete_replica_survives_a_cancel_and_a_new_target() {
    let mut cluster = Scenario::with_topic(1);
    cluster.reassign(Some(&[4, 5])).unwrap();
    cluster.propose(&[1, 2, 3, 4]);
    cluster.kill(&[1, 2, 3]);
    assert_eq!(cluster.reassign(None), Err(InvalidReplicaAssignment));
    cluster.kill(&[4]);
    assert_eq!(cluster.reassign(None), Err(InvalidReplicaAssignment));

    cluster.reassign(Some(&[1, 2, 3])).unwrap();
    cluster.expect_assignment([&[1, 2, 3, 4], &[], &[4]]);
}

#[test]
fn the_replica_count_changes_only_where_that_is_allowed() {
    let mut cluster = Scenario::with_topic(1);
    let target = Some(ids(&[1, 2]));
    let command = Command::Move { topic: "t".into(), partition: 0, target, may_resize: false };
    assert_eq!(cluster.command(command), Err(InvalidReplicationFactor));
}
