//! ISR proposals and the minimum ISR.

use kring_wire::ids::BrokerId;

use super::scenario::{Scenario, ids};
use crate::controller::policy;
use crate::link::{Alteration, Command, Operation, Request, SettingsOf};
use crate::replication::IsrAnswer;

#[test]
fn the_eligible_set_lasts_while_the_isr_is_below_its_minimum() {
    let mut cluster = Scenario::with_topic(2);
    cluster.propose(&[1]);
    cluster.expect(Some(1), &[1], &[2, 3]);
    cluster.propose(&[1, 3]);
    cluster.expect(Some(1), &[1, 3], &[]);
}

#[test]
fn the_minimum_is_capped_at_the_replica_count() {
    let cluster = Scenario::with_topic(9);
    let minimum = |replicas: &[BrokerId]| {
        policy::min_insync_replicas(
            &cluster.stored,
            cluster.stored.topic_named("t").unwrap(),
            replicas,
        )
    };
    assert_eq!((minimum(&ids(&[1, 2, 3])), minimum(&ids(&[1]))), (3, 1));
}

#[test]
fn the_eligible_set_is_cleared_before_a_new_minimum_is_stored() {
    let mut cluster = Scenario::with_topic(2);
    cluster.propose(&[1]);
    let alteration = Alteration { key: "min.insync.replicas".into(), operation: Operation::Delete };
    let of = SettingsOf::Topic("t".into());
    let commands = vec![Command::AlterSettings { of, alterations: vec![alteration] }];
    cluster.send(Request::Admin { commands, validate_only: false });

    cluster.store_silently();
    cluster.expect(Some(1), &[1], &[]);
    assert!(!cluster.stored.topic_named("t").unwrap().overrides.is_empty());
}

#[test]
fn a_repeated_proposal_changes_nothing() {
    let mut cluster = Scenario::with_topic(1);
    let shrink = cluster.proposal(&[1]);
    cluster.answer_to(&shrink);
    cluster.propose(&[1, 2]);
    assert_eq!(cluster.answer_to(&shrink), IsrAnswer::Superseded);
    cluster.expect(Some(1), &[1, 2], &[]);
}

#[test]
fn a_follower_seen_in_sync_before_its_restart_does_not_join() {
    let mut cluster = Scenario::with_topic(1);
    cluster.propose(&[1]);
    let growth = cluster.proposal(&[1, 2]);
    cluster.restart(2, false);
    assert_eq!(cluster.answer_to(&growth), IsrAnswer::Refused);
    assert_eq!(cluster.state().partition_epoch, growth.partition_epoch);
    cluster.expect(Some(1), &[1], &[]);
}

#[test]
fn a_proposal_turned_down_for_a_fence_cannot_pass_once_that_is_lifted() {
    let mut cluster = Scenario::with_topic(1);
    cluster.kill(&[3]);
    let growth = cluster.proposal(&[1, 2, 3]);
    assert_eq!(cluster.answer_to(&growth), IsrAnswer::Superseded);
    cluster.heartbeat(3);
    cluster.answer_to(&growth);
    cluster.expect(Some(1), &[1, 2], &[]);
}

#[test]
fn a_proposal_must_come_from_the_leader_and_name_it_and_each_replica_once() {
    let mut cluster = Scenario::with_topic(1);
    let mut proposals =
        Vec::from([&[2, 3][..], &[1, 4], &[1, 1], &[]].map(|isr| cluster.proposal(isr)));
    proposals.push_mut(cluster.proposal(&[1, 2])).leader = BrokerId(2);
    proposals.push_mut(cluster.proposal(&[1, 2])).leader_epoch.0 += 1;
    for proposal in proposals {
        assert_eq!(cluster.answer_to(&proposal), IsrAnswer::Refused, "{proposal:?}");
    }
    cluster.expect(Some(1), &[1, 2, 3], &[]);
}
