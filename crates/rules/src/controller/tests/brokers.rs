//! Fencing, restarts and elections.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kring_wire::ids::{BrokerId, LeaderEpoch, LogEnd, Offset};

use super::scenario::{OWN, PARTITION, Scenario, ids};
use crate::controller::{Input, awaited_positions};
use crate::link::{BrokerRegistration, Command, Election, Reply, Request, SettingsOf};
use crate::replication::{Found, ReplicaPosition};

impl Scenario {
    pub(super) fn report(&mut self, broker: i32, last_epoch: i32, end: i64) {
        self.report_committed(broker, last_epoch, end, 0);
    }

    pub(super) fn report_committed(&mut self, broker: i32, epoch: i32, end: i64, committed: i64) {
        let end = LogEnd { epoch: LeaderEpoch(epoch), offset: Offset(end) };
        let log = ReplicaPosition { partition: PARTITION, end, committed: Offset(committed) };
        let positions = awaited_positions(&self.stored, BrokerId(broker), &[log]);
        self.ask(Request::Positions {
            broker: BrokerId(broker),
            epoch: self.epoch(broker),
            positions,
        });
    }

    fn elect(&mut self, election: Election) -> Result<(), ResponseError> {
        self.command(Command::Elect { topic: "t".into(), partition: 0, election })
    }
}

#[test]
fn a_silent_leader_is_replaced_from_the_isr_after_the_session_timeout() {
    let mut cluster = Scenario::with_topic(2);
    cluster.run(5, &[OWN, 2, 3]);
    cluster.expect(Some(1), &[1, 2, 3], &[]);
    cluster.run(1, &[OWN, 2, 3]);
    cluster.expect(Some(2), &[2, 3], &[]);
    assert_eq!(cluster.state().leader_epoch, LeaderEpoch(1));
}

#[test]
fn only_a_heartbeat_that_has_seen_the_fence_lifts_it() {
    let mut cluster = Scenario::with_topic(2);
    let have = Some(cluster.controller.image().version);
    cluster.kill(&[1]);
    cluster.ask(Request::Poll {
        broker: BrokerId(1),
        epoch: cluster.epoch(1),
        have,
        silent: Vec::new(),
    });
    assert!(cluster.is_fenced(1));
    cluster.heartbeat(1);
    assert!(!cluster.is_fenced(1));
}

#[test]
fn news_of_an_earlier_process_fences_nobody() {
    let mut cluster = Scenario::with_topic(2);
    let epoch = cluster.epoch(1);
    cluster.restart(1, true);
    cluster.step(Input::Unreachable { broker: BrokerId(1), epoch });
    cluster.ask(Request::Stop { broker: BrokerId(1), epoch });
    cluster.expect(Some(1), &[1, 2, 3], &[]);
}

#[test]
fn a_controller_that_was_frozen_blames_nobody_for_the_silence() {
    let mut cluster = Scenario::with_topic(2);
    cluster.now += Duration::from_secs(60);
    cluster.step(Input::Tick);
    assert!(cluster.operations.is_empty());
}

#[test]
fn a_restarted_leader_that_lost_nothing_keeps_its_place_in_a_new_epoch() {
    let mut cluster = Scenario::with_topic(2);
    cluster.restart(1, true);
    cluster.expect(Some(1), &[1, 2, 3], &[]);
    assert_eq!(cluster.state().leader_epoch, LeaderEpoch(1));
}

#[test]
fn a_replica_that_may_have_lost_data_or_is_missing_leaves_the_isr() {
    let mut cluster = Scenario::with_topic(1);
    cluster.restart(1, false);
    cluster.expect(Some(2), &[2, 3], &[]);

    let mut registration = cluster.registration(2, true);
    registration.recovery.directories[0].logs.clear();
    cluster.ask(Request::Register(registration));
    cluster.expect(Some(3), &[3], &[]);
}

#[test]
fn a_registration_counts_once_and_never_after_a_later_one() {
    let mut cluster = Scenario::with_topic(2);
    let registration = Request::Register(cluster.registration(3, false));
    cluster.ask(registration.clone());
    cluster.propose(&[1, 2, 3]);
    cluster.ask(registration.clone());
    cluster.expect(Some(1), &[1, 2, 3], &[]);
    cluster.restart(3, true);
    assert_eq!(cluster.ask(registration), Reply::Replaced);
}

#[test]
fn a_broker_with_an_epoch_that_the_store_lacks_is_refused() {
    let mut cluster = Scenario::with_topic(2);
    let (mut registration, before) = (cluster.registration(1, true), cluster.stored.clone());
    let end = LogEnd { epoch: LeaderEpoch(1), offset: Offset(1) };
    registration.recovery.directories[0].logs[0].found = Found::Open { end, lost_data: false };
    assert!(matches!(cluster.ask(Request::Register(registration)), Reply::StoreTooOld { .. }));
    assert_eq!(cluster.stored, before);
}

#[test]
fn a_registration_that_the_store_could_not_hold_is_refused() {
    let mut cluster = Scenario::new(0);
    let mut long_rack = cluster.registration(1, true);
    long_rack.rack = Some("r".repeat(1 << 20));
    for registration in [long_rack, cluster.registration(-1, true)] {
        assert_eq!(cluster.ask(Request::Register(registration)), Reply::TooLarge);
    }
}

#[test]
fn replicas_dropped_below_the_minimum_may_lead_and_earlier_ones_may_not() {
    let mut cluster = Scenario::with_topic(2);
    cluster.kill(&[3, 2, 1]);
    cluster.expect(None, &[], &[1, 2]);
    cluster.restart(3, true);
    cluster.restart(1, false);
    cluster.expect(None, &[], &[2]);
    cluster.restart(2, true);
    cluster.expect(Some(2), &[2], &[]);
}

#[test]
fn after_a_power_cut_everywhere_the_highest_epoch_and_end_lead() {
    let mut cluster = Scenario::with_topic(3);
    cluster.kill(&[1, 2, 3]);
    cluster.restart(1, false);
    cluster.restart(2, false);
    cluster.expect(None, &[], &[3]);
    cluster.restart(3, false);
    cluster.report(1, 0, 90);
    cluster.replace_controller();
    cluster.report(2, 1, 40);
    cluster.report(3, 1, 50);
    cluster.expect(None, &[], &[]);
    cluster.report(1, 0, 90);
    cluster.expect(Some(3), &[3], &[]);
}

#[test]
fn the_last_known_members_are_all_waited_for() {
    let mut cluster = Scenario::with_topic(3);
    (1..=2).for_each(|broker| cluster.restart(broker, false));
    cluster.kill(&[1]);
    cluster.restart(3, false);
    (2..=3).for_each(|broker| cluster.report(broker, 0, 10));
    cluster.expect(None, &[], &[]);
}

#[test]
fn a_wiped_last_member_yields_to_a_straggler_with_records() {
    let mut cluster = Scenario::with_topic(1);
    cluster.propose(&[1]);
    cluster.restart(1, false);
    for (broker, last_epoch, end) in [(1, -1, 0), (2, 0, 5), (3, 0, 7)] {
        cluster.report(broker, last_epoch, end);
    }
    cluster.expect(Some(3), &[3], &[]);
}

#[test]
fn a_new_controller_hears_its_own_broker_before_it_fences_the_others() {
    let mut cluster = Scenario::new(1);
    Arc::make_mut(&mut cluster.stored).brokers.get_mut(&BrokerId(OWN)).unwrap().epoch.0 = 0;
    cluster.replace_controller();
    cluster.kill(&[1]);
    assert!(!cluster.is_fenced(1));
    cluster.restart(OWN, false);
    assert!(cluster.is_fenced(1));
}

#[test]
fn an_incomplete_replica_leads_only_when_switched_on_or_asked_for() {
    let leaderless = || {
        let mut cluster = Scenario::with_topic(1);
        cluster.propose(&[1]);
        cluster.kill(&[1]);
        cluster.expect(None, &[], &[1]);
        cluster
    };
    let mut cluster = leaderless();
    cluster.set("unclean.leader.election.enable", "TRUE");
    cluster.expect(Some(2), &[2], &[]);

    let mut cluster = leaderless();
    assert_eq!(cluster.elect(Election::Unclean), Ok(()));
    cluster.expect(Some(2), &[2], &[]);
    cluster.kill(&[3, 2]);
    assert_eq!(cluster.elect(Election::Unclean), Err(ResponseError::EligibleLeadersNotAvailable));
}

#[test]
fn the_preferred_leader_returns_once_in_sync_on_request_or_in_time() {
    for on_request in [true, false] {
        let mut cluster = Scenario::with_topic(2);
        cluster.restart(1, false);
        assert_eq!(
            cluster.elect(Election::Preferred),
            Err(ResponseError::PreferredLeaderNotAvailable)
        );
        cluster.propose(&[1, 2, 3]);
        match on_request {
            true => cluster.elect(Election::Preferred).unwrap(),
            false => cluster.run(300, &[OWN, 1, 2, 3]),
        }
        cluster.expect(Some(1), &[1, 2, 3], &[]);
    }
}

#[test]
fn a_stopping_broker_gives_up_its_roles_and_heartbeats_bring_none_back() {
    let mut cluster = Scenario::with_topic(2);
    cluster.ask(Request::Stop { broker: BrokerId(1), epoch: cluster.epoch(1) });
    cluster.heartbeat(1);
    cluster.propose(&[1, 2, 3]);
    cluster.expect(Some(2), &[2, 3], &[]);
}

#[test]
fn a_failed_replica_takes_no_role_until_its_broker_restarts() {
    let mut cluster = Scenario::with_topic(3);
    let (broker, epoch) = (BrokerId(1), cluster.epoch(1));
    cluster.ask(Request::ReplicasFailed { broker, epoch, partitions: vec![PARTITION] });
    cluster.propose(&[1, 2, 3]);
    cluster.expect(Some(2), &[2, 3], &[]);
    assert_eq!(cluster.state().offline, ids(&[1]));

    cluster.restart(1, false);
    cluster.propose(&[1, 2, 3]);
    cluster.expect(Some(2), &[1, 2, 3], &[]);
}

#[test]
fn only_a_broker_that_is_down_is_unregistered() {
    let mut cluster = Scenario::with_topic(2);
    cluster.kill(&[1]);
    let outcomes =
        [2, OWN, 1, 1].map(|id| cluster.command(Command::Unregister(BrokerId(id))).err());
    let running = Some(ResponseError::InvalidRequest);
    assert_eq!(outcomes, [running, running, None, Some(ResponseError::BrokerIdNotRegistered)]);
    assert!(!cluster.stored.brokers.contains_key(&BrokerId(1)));
    assert_eq!(cluster.state().replicas, ids(&[1, 2, 3]));
}

#[test]
fn an_unregistered_broker_with_the_only_complete_replica_leads_when_it_returns() {
    let mut cluster = Scenario::with_topic(1);
    cluster.propose(&[1]);
    cluster.kill(&[1]);
    cluster.command(Command::Unregister(BrokerId(1))).unwrap();
    cluster.expect(None, &[], &[1]);
    cluster.restart(1, true);
    [(1, 9), (2, 5), (3, 5)].into_iter().for_each(|(broker, end)| cluster.report(broker, 0, end));
    cluster.expect(Some(1), &[1], &[]);
}

#[test]
fn an_unregistered_broker_does_not_lower_the_minimum_of_the_others() {
    let mut cluster = Scenario::with_topic(1);
    let of = SettingsOf::Topic("t".into());
    cluster.command(Command::ReplaceSettings { of, overrides: Default::default() }).unwrap();
    for broker in 1..=3 {
        let registration =
            BrokerRegistration { min_insync_replicas: 2, ..cluster.registration(broker, true) };
        cluster.ask(Request::Register(registration));
    }
    cluster.kill(&[3]);
    cluster.command(Command::Unregister(BrokerId(3))).unwrap();
    cluster.kill(&[2]);
    cluster.expect(Some(1), &[1], &[2]);
}

/// Every 100 ms, the `alive` send a heartbeat, and broker 2 says that broker 1's streams are silent.
fn is_fenced_after_silent_streams(milliseconds: u64, alive: &[i32]) -> bool {
    let mut cluster = Scenario::with_topic(2);
    for _ in 0..milliseconds / 100 {
        cluster.now += Duration::from_millis(100);
        alive.iter().for_each(|&broker| _ = cluster.heartbeat(broker));
        let (broker, epoch, silent) = (BrokerId(2), cluster.epoch(2), ids(&[1]));
        cluster.ask(Request::Poll { broker, epoch, have: None, silent });
    }
    cluster.is_fenced(1)
}

#[test]
fn a_broker_is_fenced_after_a_second_only_if_heartbeats_and_streams_both_stop() {
    assert!(is_fenced_after_silent_streams(1000, &[OWN, 3]));
    assert!(!is_fenced_after_silent_streams(900, &[OWN, 3]));
    assert!(!is_fenced_after_silent_streams(10_000, &[OWN, 1, 3]));
}
