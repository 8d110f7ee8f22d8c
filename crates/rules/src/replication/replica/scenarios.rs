//! A replica's life, one rule to a scenario.

use kafka_protocol::ResponseError::{KafkaStorageError, NotLeaderOrFollower};
use kring_wire::ids::{LeaderEpoch, Offset};

use super::phase::{Phase, Role};
use super::scene::{ME, OTHER, Scene};
use super::{Cut, Effect, Failure, Input, Lane, Remedy, Source};
use crate::link::Condition;

const FULL_DISK: Failure = Failure::Shortage { is_full_disk: true };

fn follow(lane: Lane) -> Effect {
    Effect::Follow(Source { leader: OTHER, lane })
}

fn reported(effects: &[Effect]) -> Option<Condition> {
    effects.iter().find_map(|effect| match effect {
        Effect::Report(report) => Some(report.condition),
        _ => None,
    })
}

/// The write of two records fails.
fn roll_back(scene: &mut Scene) -> Vec<Effect> {
    scene.log.ends.assigned = scene.log.ends.readable + 2;
    scene.fail(FULL_DISK);
    (scene.log.failure, scene.log.ends.assigned) = (None, scene.log.ends.readable);
    scene.step(Input::RepairEnded)
}

#[test]
fn a_replica_takes_no_role_until_its_broker_is_registered() {
    let mut scene = Scene::opened();
    let registration = scene.registration.take();
    scene.elect(Some(ME));
    assert!(matches!(scene.replica.phase, Phase::Idle));
    scene.registration = registration;
    scene.reconcile();
    assert!(matches!(scene.replica.phase, Phase::Leading(_)));
}

#[test]
fn waiting_appends_outlast_a_new_epoch_but_not_a_new_leader() {
    let mut scene = Scene::led_by(ME);
    let refusal = Effect::FailAppends(NotLeaderOrFollower);
    assert!(!scene.elect(Some(ME)).contains(&refusal));
    assert!(scene.elect(Some(OTHER)).contains(&refusal));
}

#[test]
fn a_follower_that_has_caught_up_changes_lanes_before_it_is_in_the_isr() {
    let mut scene = Scene::led_by(OTHER);
    assert!(scene.publish(|state| state.isr = vec![OTHER]).contains(&follow(Lane::CatchUp)));
    assert!(!scene.copied(10, 0).contains(&follow(Lane::InSync)), "the leader may be far ahead");
    assert_eq!(scene.step(Input::CaughtUp(LeaderEpoch(0))), []);
    assert!(scene.step(Input::CaughtUp(LeaderEpoch(1))).contains(&follow(Lane::InSync)));
    assert!(scene.elect(Some(OTHER)).contains(&follow(Lane::CatchUp)));
}

#[test]
fn an_answer_from_a_former_epoch_commits_nothing() {
    let mut scene = Scene::led_by(OTHER);
    let (epoch, high_watermark, log_start) = (LeaderEpoch(0), Offset(10), Offset(0));
    assert_eq!(scene.step(Input::Copied { epoch, high_watermark, log_start }), []);
    assert_eq!(scene.copied(10, 0), [Effect::RaiseHighWatermark(Offset(10))]);
}

#[test]
fn a_follower_tells_of_a_new_start_once_that_is_durable() {
    let mut scene = Scene::led_by(OTHER);
    assert_eq!(scene.copied(5, 3), [Effect::RaiseStart]);
    assert_eq!(scene.replica.durable_start(), Offset(0));
    scene.log.start = Offset(3);
    scene.step(Input::StartStored(Offset(3)));
    assert_eq!(scene.step(Input::RaisingStartEnded), [Effect::Acknowledge]);
    assert_eq!(scene.replica.durable_start(), Offset(3));
}

#[test]
fn a_follower_that_is_elected_during_a_cut_leads_after_it() {
    let mut scene = Scene::led_by(OTHER);
    assert!(scene.diverge_at(7).contains(&Effect::Cut(Cut::Truncate(Offset(7)))));
    scene.elect(Some(ME));
    assert!(matches!(scene.replica.phase, Phase::Truncating(None)));
    scene.step(Input::Truncated);
    assert!(matches!(scene.replica.phase, Phase::Leading(_)));
}

#[test]
fn a_cut_at_the_start_empties_the_log() {
    let mut scene = Scene::led_by(OTHER);
    scene.log.start = Offset(5);
    assert!(scene.diverge_at(5).contains(&Effect::Cut(Cut::RestartAt(Offset(5)))));
}

#[test]
fn an_empty_log_starts_again_before_a_batch_that_straddles_its_start() {
    let mut scene = Scene::led_by(OTHER);
    scene.cut(Cut::RestartAt(Offset(20)));
    assert_eq!(scene.step(Input::FirstBatch(Offset(20)..Offset(25))), []);
    let effects = scene.step(Input::FirstBatch(Offset(18)..Offset(25)));
    assert_eq!(effects, [Effect::StopFollowing, Effect::Cut(Cut::RestartAt(Offset(18)))]);
}

#[test]
fn committed_records_are_cut_only_after_an_unclean_election() {
    let mut scene = Scene::led_by(OTHER);
    let ahead = Condition::AheadOfLeader { conflicts: false };
    assert_eq!(reported(&scene.diverge_at(3)), Some(ahead));
    scene.reconcile();
    assert!(matches!(scene.replica.phase, Phase::Idle));
    scene.elect_uncleanly(OTHER);
    assert!(scene.diverge_at(3).contains(&Effect::Cut(Cut::Truncate(Offset(3)))));
}

#[test]
fn a_leader_that_is_out_of_room_keeps_its_role_and_tries_until_there_is_some() {
    let mut scene = Scene::led_by(ME);
    assert!(scene.fail(FULL_DISK).contains(&Effect::FailAppends(KafkaStorageError)));
    assert!(matches!(scene.replica.phase, Phase::OutOfRoom(Role::Leader(_))));
    assert_eq!(scene.step(Input::RepairEnded), [Effect::Repair]);
    scene.log.failure = None;
    assert!(scene.step(Input::RepairEnded).contains(&Effect::LoadCoordinator(LeaderEpoch(1))));
    assert!(matches!(scene.replica.phase, Phase::Leading(_)));
}

#[test]
fn a_leader_that_rolls_back_what_it_has_sent_appends_again_only_in_a_new_epoch() {
    let mut scene = Scene::led_by(ME);
    assert_eq!(reported(&roll_back(&mut scene)), Some(Condition::RolledBack));
    assert!(scene.replica.leader().is_some() && scene.replica.is_rolling_back());
    scene.elect(Some(ME));
    assert!(!scene.replica.is_rolling_back());
}

#[test]
fn a_leader_that_goes_on_with_a_damaged_log_asks_for_a_new_epoch_too() {
    let mut scene = Scene::led_by(ME);
    scene.publish(|state| (state.isr, state.awaits_acceptance) = (vec![ME], true));
    assert_eq!(reported(&scene.damage()), None);
    assert_eq!(reported(&roll_back(&mut scene)), Some(Condition::RolledBack));
}

#[test]
fn a_disk_that_stays_full_costs_one_epoch() {
    let mut scene = Scene::led_by(ME);
    roll_back(&mut scene);
    scene.elect(Some(ME));
    scene.step(Input::Reported);
    assert!(!scene.replica.may_send_unwritten());
    assert_eq!(reported(&roll_back(&mut scene)), None);
    scene.step(Input::Written { now_ms: 0 });
    assert!(scene.replica.may_send_unwritten());
}

#[test]
fn a_leader_that_hands_over_dismisses_its_followers_once_all_is_committed() {
    let mut scene = Scene::led_by(ME);
    assert_eq!(scene.step(Input::HandOver), []);
    assert!(scene.replica.is_handing_over() && scene.replica.replicating_epoch().is_some());
    let committed = [Effect::RaiseHighWatermark(Offset(10)), Effect::ReviewFollowers];
    assert_eq!(scene.follower_stores(10), committed);
    assert_eq!(scene.replica.replicating_epoch(), None);
}

#[test]
fn damaged_files_make_room_only_on_a_full_disk() {
    let no_descriptors = Failure::Shortage { is_full_disk: false };
    assert!(!Scene::led_by(OTHER).fail(no_descriptors).contains(&Effect::MakeRoom));
    assert!(Scene::led_by(OTHER).fail(FULL_DISK).contains(&Effect::MakeRoom));
}

#[test]
fn a_failed_disk_is_reported_once_and_ends_every_role() {
    let mut scene = Scene::led_by(ME);
    assert!(scene.fail(Failure::Disk).contains(&Effect::ReportFailedDisk));
    assert!(!scene.fail(Failure::Disk).contains(&Effect::ReportFailedDisk));
    assert_eq!(scene.elect(Some(ME)), []);
}

#[test]
fn a_damaged_replica_is_emptied_once_it_is_listed_and_another_leads() {
    let mut scene = Scene::led_by(ME);
    assert_eq!(reported(&scene.damage()), Some(Condition::Damaged));
    scene.elect(None);
    scene.publish(|state| (state.isr, state.offline) = (vec![OTHER], vec![ME]));
    assert_eq!(scene.step(Input::Reported), []);
    assert!(scene.elect(Some(OTHER)).contains(&Effect::Heal(Remedy::StartAfresh)));
    scene.log.is_damaged = false;
    let effects = scene.step(Input::RemedyEnded { has_succeeded: true });
    assert_eq!(reported(&effects), Some(Condition::Emptied));
    assert!(scene.publish(|state| state.offline.clear()).contains(&follow(Lane::CatchUp)));
}

#[test]
fn a_damaged_replica_outside_the_isr_does_not_catch_up() {
    let mut scene = Scene::led_by(OTHER);
    scene.damage();
    scene.publish(|state| state.isr = vec![OTHER]);
    assert!(matches!(scene.replica.phase, Phase::Idle));
}

#[test]
fn a_damaged_only_copy_serves_on_until_the_loss_is_accepted() {
    let mut scene = Scene::led_by(ME);
    scene.publish(|state| (state.isr, state.awaits_acceptance) = (vec![ME], true));
    scene.damage();
    assert!(matches!(scene.replica.phase, Phase::Leading(_)));
    assert!(scene.elect_uncleanly(ME).contains(&Effect::Heal(Remedy::Salvage)));
    scene.log.is_damaged = false;
    scene.step(Input::RemedyEnded { has_succeeded: true });
    assert!(matches!(scene.replica.phase, Phase::Leading(_)));
}

#[test]
fn an_accepted_loss_does_not_cover_later_damage() {
    let mut scene = Scene::opened();
    scene.elect_uncleanly(ME);
    assert_eq!(reported(&scene.damage()), Some(Condition::Damaged));
}

#[test]
fn a_damaged_log_on_a_disk_that_stays_full_is_still_emptied() {
    let mut scene = Scene::led_by(OTHER);
    scene.fail(FULL_DISK);
    scene.damage();
    scene.publish(|state| (state.isr, state.offline) = (vec![OTHER], vec![ME]));
    scene.step(Input::Reported);
    assert!(scene.step(Input::RepairEnded).contains(&Effect::Heal(Remedy::StartAfresh)));
}

#[test]
fn a_report_that_changes_nothing_is_repeated_after_a_pause() {
    let mut scene = Scene::led_by(OTHER);
    scene.fail(Failure::Damage);
    assert_eq!(scene.step(Input::Reported), [Effect::BackOff]);
    assert_eq!(reported(&scene.step(Input::BackoffEnded)), Some(Condition::Unreadable));
}

#[test]
fn cold_records_that_are_asked_for_again_are_checked() {
    let (mut scene, from, size) = (Scene::led_by(ME), Offset(2), 100);
    let mut read_at = |now_ms, from| scene.step(Input::ColdRead { now_ms, from, size });
    assert_eq!(read_at(0, from), []);
    assert_eq!(read_at(499, from), []);
    assert_eq!(read_at(500, Offset(0)), [], "another reader changes nothing");
    assert_eq!(read_at(500, from), [Effect::Verify { from, size }]);
    assert_eq!(read_at(1000, from), []);
}

#[test]
fn a_move_to_another_disk_outlasts_a_role_and_binds_the_replica_to_its_shard() {
    let mut scene = Scene::led_by(ME);
    assert_eq!(scene.step(Input::Relocate { to: 1 }), [Effect::StartRelocation]);
    scene.elect(Some(OTHER));
    assert_eq!(scene.replica.destination(&scene.log), Some(1));
    scene.step(Input::Switched { to: 1 });
    assert_eq!(scene.replica.destination(&scene.log), None);
    assert!(!scene.replica.can_depart(&scene.log));
    scene.step(Input::RelocationEnded);
    assert!(scene.replica.can_depart(&scene.log));
}

#[test]
fn a_replica_that_changes_shards_makes_up_for_what_stayed_behind() {
    let mut scene = Scene::led_by(OTHER);
    assert_eq!(scene.step(Input::Appended), [Effect::ScheduleFlush { delay_ms: 100 }]);
    scene.step(Input::Depart);
    assert!(scene.step(Input::Arrive).starts_with(&[Effect::Flush, follow(Lane::InSync)]));
}
