//! Replicas that report damage.

use kring_wire::ids::BrokerId;

use super::scenario::{PARTITION, Scenario, ids};
use crate::link::{Condition, ConditionReport, Request};

impl Scenario {
    /// Returns the request, so that it can be repeated.
    pub(super) fn tell(&mut self, broker: i32, condition: Condition) -> Request {
        let request = Request::Condition(ConditionReport {
            broker: BrokerId(broker),
            epoch: self.epoch(broker),
            partition: PARTITION,
            partition_epoch: self.state().partition_epoch,
            condition,
        });
        self.ask(request.clone());
        request
    }
}

#[test]
fn a_damaged_replica_returns_only_when_emptied_and_in_a_new_leader_epoch() {
    let mut cluster = Scenario::with_topic(2);
    let report = cluster.tell(1, Condition::Damaged);
    cluster.propose(&[1, 2, 3]);
    cluster.expect(Some(2), &[2, 3], &[]);

    let leader_epoch = cluster.state().leader_epoch;
    cluster.tell(1, Condition::Emptied);
    assert_eq!(cluster.state().leader_epoch, leader_epoch.next());
    cluster.propose(&[1, 2, 3]);
    cluster.ask(report);
    cluster.expect(Some(2), &[1, 2, 3], &[]);
}

#[test]
fn the_last_replica_in_sync_leads_on_unless_it_is_unreadable() {
    let mut cluster = Scenario::with_topic(1);
    (1..=3).for_each(|broker| _ = cluster.tell(broker, Condition::Damaged));
    cluster.expect(Some(3), &[3], &[]);
    assert_eq!(cluster.state().offline, ids(&[1, 2]));

    cluster.tell(3, Condition::Unreadable);
    cluster.expect(None, &[], &[]);
}

#[test]
fn a_damaged_leader_gives_way_to_an_eligible_replica() {
    let mut cluster = Scenario::with_topic(2);
    cluster.propose(&[1, 2]);
    cluster.propose(&[1]);
    cluster.tell(1, Condition::Damaged);
    cluster.expect(Some(2), &[2], &[]);
    assert!(!cluster.state().awaits_acceptance);
}

#[test]
fn after_a_power_cut_an_unreadable_member_is_passed_over_only_for_copies_that_suffice() {
    for (min_insync_replicas, end, leader) in [(2, 10, Some(2)), (1, 10, None), (2, 0, None)] {
        let mut cluster = Scenario::with_topic(min_insync_replicas);
        (1..=3).for_each(|broker| cluster.restart(broker, false));
        cluster.tell(1, Condition::Unreadable);
        (2..=3).for_each(|broker| cluster.report(broker, 0, end));
        cluster.expect(leader, leader.as_slice(), &[]);
    }
}
