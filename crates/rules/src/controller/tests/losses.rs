//! Replicas that are known to have lost records, and the operator's part in it.

use std::sync::Arc;

use kring_wire::ids::{BrokerEpoch, BrokerId, DirectoryId, LeaderEpoch, LogEnd, Offset};

use super::scenario::{OWN, Scenario};
use crate::link::{Command, Condition, Election, Reply, Request};
use crate::metadata::Image;
use crate::replication::{Found, RecoveredDirectory, Shutdown};

fn end(offset: i64) -> LogEnd {
    LogEnd { epoch: LeaderEpoch(0), offset: Offset(offset) }
}

fn wipe(directory: &mut RecoveredDirectory) {
    let id = DirectoryId::random();
    *directory = RecoveredDirectory { id, last_run: None, lists_every_log: false, logs: vec![] };
}

fn shorten(directory: &mut RecoveredDirectory) {
    directory.logs[0].written = Some(end(100));
    directory.logs[0].found = Found::Open { end: end(50), lost_data: true };
}

fn outdate(directory: &mut RecoveredDirectory) {
    directory.last_run = Some(BrokerEpoch::NONE);
}

impl Scenario {
    fn restart_after(&mut self, broker: i32, harm: impl Fn(&mut RecoveredDirectory)) {
        let mut registration = self.registration(broker, true);
        harm(&mut registration.recovery.directories[0]);
        self.ask(Request::Register(registration));
    }

    fn with_only_copy() -> Self {
        let mut cluster = Self::with_topic(1);
        let (topic, target) = ("t".into(), Some(vec![BrokerId(1)]));
        cluster.command(Command::Move { topic, partition: 0, target, may_resize: true }).unwrap();
        cluster
    }

    /// Returns how many partitions it was for.
    fn accept_loss(&mut self) -> usize {
        match self.ask(Request::AcceptLoss { topic: Some("t".into()) }) {
            Reply::LossesAccepted { partitions, .. } => partitions.len(),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn an_only_copy_that_has_lost_records_leads_only_once_that_is_accepted() {
    for harm in [wipe, shorten, outdate] {
        let mut cluster = Scenario::with_only_copy();
        assert_eq!(cluster.accept_loss(), 0);
        cluster.restart_after(1, harm);
        cluster.replace_controller();
        cluster.expect(None, &[], &[]);
        assert_eq!(cluster.accept_loss(), 1);
        cluster.expect(Some(1), &[1], &[]);
        assert_eq!(cluster.state().unclean_epoch, cluster.state().leader_epoch);
    }
}

#[test]
fn a_restart_ends_a_loss_only_with_the_log_that_was_lost() {
    for harm in [wipe, shorten, outdate] {
        let mut cluster = Scenario::with_only_copy();
        let last_run = Some(cluster.epoch(1));
        cluster.restart_after(1, harm);
        cluster.restart_after(1, outdate);
        cluster.expect(None, &[], &[]);
        cluster.restart(1, true);
        cluster.expect(None, &[], &[]);
        cluster.restart_after(1, |directory| {
            directory.last_run = last_run;
            directory.logs[0].found = Found::Open { end: end(100), lost_data: false };
        });
        cluster.expect(Some(1), &[1], &[]);
    }
}

#[test]
fn a_log_that_was_never_made_or_never_written_is_no_loss() {
    let never_written = |directory: &mut RecoveredDirectory| {
        (directory.logs[0].found, directory.logs[0].written) =
            (Found::Missing, Some(LogEnd::EMPTY));
    };
    for harm in [|directory: &mut RecoveredDirectory| directory.logs.clear(), never_written] {
        let mut cluster = Scenario::with_only_copy();
        cluster.restart_after(1, harm);
        cluster.expect(Some(1), &[1], &[]);
    }
}

#[test]
fn a_copy_of_a_running_broker_does_not_pass_for_one_that_then_stopped() {
    let mut cluster = Scenario::with_topic(3);
    cluster.ask(Request::Stop { broker: BrokerId(1), epoch: cluster.epoch(1) });
    let mut registration = cluster.registration(1, true);
    registration.recovery.shutdown = Shutdown::Killed;
    registration.recovery.directories[0].logs[0].written = Some(LogEnd::EMPTY);
    cluster.ask(Request::Register(registration));
    cluster.expect(Some(2), &[2, 3], &[]);
}

#[test]
fn the_last_member_waits_for_every_replica_once_it_may_have_lost_records() {
    let mut cluster = Scenario::with_topic(1);
    cluster.kill(&[2, 3, 1]);
    cluster.restart(1, false);
    cluster.restart(2, true);
    [(1, 20), (2, 50)].into_iter().for_each(|(broker, end)| cluster.report(broker, 0, end));
    assert_eq!((cluster.state().leader, cluster.accept_loss()), (None, 0));
    cluster.restart(3, true);
    cluster.report(3, 0, 100);
    cluster.expect(Some(3), &[3], &[]);
}

#[test]
fn a_replica_that_was_behind_leads_by_itself_only_if_it_has_what_was_lost() {
    for (reach, leader) in [(100, Some(2)), (99, None)] {
        let mut cluster = Scenario::with_topic(1);
        cluster.propose(&[1]);
        cluster.restart_after(1, shorten);
        [(1, 50), (2, reach), (3, 0)].into_iter().for_each(|(id, end)| cluster.report(id, 0, end));
        cluster.expect(leader, leader.as_slice(), &[]);
        assert_eq!(cluster.accept_loss(), usize::from(leader.is_none()));
        cluster.expect(Some(2), &[2], &[]);
    }
}

#[test]
fn a_later_epoch_beats_the_last_member_only_with_records_that_were_committed() {
    for (committed, leader) in [(40, 1), (60, 2)] {
        let mut cluster = Scenario::with_topic(1);
        cluster.propose(&[1]);
        cluster.restart(1, false);
        cluster.report(1, 0, 50);
        cluster.report(3, 0, 0);
        cluster.report_committed(2, 1, 70, committed);
        cluster.expect(Some(leader), &[leader], &[]);
    }
}

#[test]
fn a_leader_is_replaced_by_a_complete_follower_that_has_more() {
    let mut cluster = Scenario::with_topic(2);
    cluster.tell(2, Condition::AheadOfLeader { conflicts: false });
    cluster.expect(Some(2), &[2, 3], &[]);

    cluster.propose(&[2, 3]);
    cluster.tell(1, Condition::AheadOfLeader { conflicts: true });
    cluster.expect(Some(2), &[2, 3], &[]);
    assert_eq!(cluster.accept_loss(), 1);
    assert_eq!(cluster.state().unclean_epoch, cluster.state().leader_epoch);
    assert_eq!(cluster.accept_loss(), 0);
}

#[test]
fn an_isr_gives_way_to_an_outsider_that_has_more_unless_it_has_written_since() {
    for (last_epoch, leader) in [(0, Some(2)), (1, None)] {
        let mut cluster = Scenario::with_topic(1);
        cluster.propose(&[1]);
        cluster.tell(2, Condition::AheadOfLeader { conflicts: false });
        cluster.report(1, last_epoch, 60);
        cluster.report_committed(2, 0, 100, 100);
        cluster.report(3, 0, 0);
        cluster.expect(leader, leader.as_slice(), &[]);
    }
}

#[test]
fn a_leader_that_an_outsider_shows_to_be_short_gives_way_to_an_eligible_replica() {
    let mut cluster = Scenario::with_topic(2);
    cluster.propose(&[1, 3]);
    cluster.propose(&[1]);
    cluster.tell(2, Condition::AheadOfLeader { conflicts: false });
    cluster.expect(Some(3), &[3], &[]);
}

#[test]
fn uncommitted_records_of_a_short_leader_never_replace_committed_ones() {
    let mut cluster = Scenario::with_topic(1);
    cluster.propose(&[1]);
    cluster.tell(2, Condition::AheadOfLeader { conflicts: false });
    cluster.report_committed(1, 1, 120, 60);
    cluster.report_committed(2, 0, 100, 100);
    cluster.report(3, 0, 0);
    assert_eq!(cluster.accept_loss(), 1);
    cluster.expect(Some(2), &[2], &[]);
}

#[test]
fn a_move_does_not_replace_a_lost_only_copy_with_an_empty_one() {
    let (topic, target) = ("t".into(), Some(vec![BrokerId(2)]));
    let start = Command::Move { topic, partition: 0, target, may_resize: false };
    for begins_first in [true, false] {
        let mut cluster = Scenario::with_only_copy();
        if begins_first {
            cluster.command(start.clone()).unwrap();
        }
        cluster.restart_after(1, wipe);
        cluster.command(start.clone()).unwrap();
        [1, 2].into_iter().for_each(|broker| cluster.report(broker, -1, 0));
        cluster.expect(None, &[], &[]);
        assert_eq!(cluster.accept_loss(), 1);
    }
}

#[test]
fn an_unclean_election_takes_the_longest_of_the_logs_that_may_be_complete() {
    let mut cluster = Scenario::with_topic(3);
    cluster.kill(&[3, 2, 1]);
    (1..=3).for_each(|broker| cluster.restart(broker, false));
    cluster.kill(&[3]);
    [(1, 0), (2, 100)].into_iter().for_each(|(broker, end)| cluster.report(broker, 0, end));
    let election = Election::Unclean;
    cluster.command(Command::Elect { topic: "t".into(), partition: 0, election }).unwrap();
    cluster.expect(Some(2), &[2], &[]);
}

#[test]
fn a_log_that_has_moved_away_since_the_stores_backup_is_missed() {
    let mut cluster = Scenario::with_only_copy();
    let mut registration = cluster.registration(1, true);
    registration.recovery.has_forgotten_store = true;
    registration.recovery.directories[0].logs.clear();
    cluster.ask(Request::Register(registration));
    cluster.expect(None, &[], &[]);
}

#[test]
fn a_store_from_a_backup_gives_no_producer_id_again() {
    let mut cluster = Scenario::new(1);
    let mut grant_later = |backup: &Arc<Image>| {
        cluster.stored = backup.clone();
        cluster.run(1, &[OWN, 1]);
        cluster.replace_controller();
        match cluster.ask(Request::ProducerIds { broker: BrokerId(1) }) {
            Reply::ProducerIds { first, count, .. } => first.0..first.0 + count,
            other => panic!("{other:?}"),
        }
    };
    let backup = Scenario::new(1).stored;
    assert!(grant_later(&backup).end <= grant_later(&backup).start);
}

#[test]
fn a_member_stays_last_known_when_a_loss_is_accepted() {
    let mut cluster = Scenario::with_topic(3);
    (1..=3).for_each(|broker| cluster.restart_after(broker, shorten));
    (1..=3).for_each(|broker| cluster.report(broker, 0, 50));
    assert_eq!(cluster.accept_loss(), 1);
    assert_eq!(cluster.state().last_known, [BrokerId(2), BrokerId(3)]);
}
