//! Who is dropped from a group, and when.

use kafka_protocol::ResponseError::{FencedInstanceId, RebalanceInProgress, UnknownMemberId};
use kafka_protocol::messages::{HeartbeatRequest, JoinGroupResponse, SyncGroupResponse};

use super::rig::*;
use crate::coordinator::Entry;

/// Lets time pass while a member sends heartbeats.
fn keep_beating(rig: &mut Rig, member: &JoinGroupResponse, duration_ms: i32) {
    for _ in 0..duration_ms / 1000 {
        assert_ne!(rig.heartbeat(member), Err(UnknownMemberId));
        rig.advance(1000);
    }
}

/// A leader and a follower that have joined and not synced.
fn joined_pair(rig: &mut Rig) -> (JoinGroupResponse, JoinGroupResponse) {
    let tickets = (rig.join(3, &newcomer()), rig.join(3, &newcomer()));
    rig.advance(0);
    (rig.joined(tickets.0), rig.joined(tickets.1))
}

#[test]
fn the_first_rebalance_waits_while_members_keep_arriving() {
    let mut rig = Rig::new(|settings| settings.initial_rebalance_delay_ms = 3000);
    let first = rig.join(3, &newcomer());
    rig.advance(2000);
    rig.join(3, &newcomer());
    rig.advance(3999);
    assert_eq!(rig.state(), "classic PreparingRebalance");
    rig.advance(1);
    assert_eq!(rig.joined(first).members.len(), 2);
}

#[test]
fn arrivals_put_off_the_first_rebalance_no_longer_than_its_timeout() {
    let mut rig = Rig::new(|settings| settings.initial_rebalance_delay_ms = 4000);
    for _ in 0..REBALANCE_MS / 1000 {
        rig.join(3, &newcomer());
        assert_eq!(rig.state(), "classic PreparingRebalance");
        rig.advance(1000);
    }
    assert_eq!(rig.state(), "classic CompletingRebalance");
}

#[test]
fn a_member_waiting_to_join_outlives_its_session_and_one_that_does_not_join_is_dropped() {
    let mut rig = Rig::new(|_| {});
    let busy = rig.settle(&newcomer());
    let waiting = rig.join(3, &newcomer());
    keep_beating(&mut rig, &busy, REBALANCE_MS);
    assert_eq!(rig.joined(waiting).members.len(), 1);
    assert_eq!(rig.heartbeat(&busy), Err(UnknownMemberId));
}

#[test]
fn a_member_waiting_to_sync_outlives_its_session_and_a_leader_that_does_not_sync_is_dropped() {
    let mut rig = Rig::new(|_| {});
    let (leader, follower) = joined_pair(&mut rig);
    let waiting = rig.sync(&sync_request(&follower));
    keep_beating(&mut rig, &leader, REBALANCE_MS);
    assert_eq!(rig.reply::<SyncGroupResponse>(waiting), Some(Err(RebalanceInProgress)));
    assert_eq!(rig.heartbeat(&follower), Err(RebalanceInProgress));
    assert_eq!(rig.heartbeat(&leader), Err(UnknownMemberId));
}

#[test]
fn a_commit_renews_a_session() {
    let mut rig = Rig::new(|_| {});
    let member = rig.settle(&newcomer());
    rig.advance(SESSION_MS - 1);
    let request =
        commit_request("a", 0, 1).with_generation_id_or_member_epoch(member.generation_id);
    rig.commit(&request.with_member_id(member.member_id)).unwrap();
    rig.advance(SESSION_MS - 1);
    assert_eq!(rig.state(), "classic Stable");
    rig.advance(1);
    assert_eq!(rig.state(), "classic Empty");
}

#[test]
fn the_new_id_of_a_static_member_is_known_to_the_next_coordinator() {
    let mut rig = Rig::new(|_| {});
    let request = newcomer().with_group_instance_id(Some("x".into()));
    let old = rig.settle(&request);
    let ticket = rig.join(9, &request);
    let new = rig.joined(ticket);
    rig.reload();
    assert_eq!(rig.heartbeat(&new), Ok(()));
    let zombie = HeartbeatRequest::default()
        .with_group_id(group_id())
        .with_member_id(old.member_id)
        .with_group_instance_id(request.group_instance_id);
    assert_eq!(rig.step(|groups, step| groups.heartbeat(&zombie, step)), Err(FencedInstanceId));
}

#[test]
fn a_static_member_that_misses_a_rebalance_stays_until_its_session_ends() {
    let mut rig = Rig::new(|_| {});
    let patient = newcomer().with_session_timeout_ms(REBALANCE_MS + 5000);
    rig.settle(&patient.with_group_instance_id(Some("x".into())));
    let ticket = rig.join(3, &newcomer());
    rig.advance(REBALANCE_MS);
    let leader = rig.joined(ticket);
    assert_eq!((leader.members.len(), rig.heartbeat(&leader)), (2, Ok(())));
    rig.advance(5000);
    assert_eq!(rig.heartbeat(&leader), Err(RebalanceInProgress));
}

#[test]
fn a_consumer_that_does_not_let_go_is_dropped_also_by_the_next_coordinator() {
    let mut rig = Rig::new(|_| {});
    rig.commit(&commit_request("a", 0, 1)).unwrap();
    let epoch = rig.consumer_heartbeat(&consumer_join("greedy", &["a"])).member_epoch;
    rig.consumer_heartbeat(&consumer_join("other", &["a"]));
    rig.consumer_heartbeat(&consumer_beat("greedy", epoch));
    rig.reload();
    for _ in 0..REBALANCE_MS / 1000 {
        assert_eq!(rig.consumer_heartbeat(&consumer_beat("greedy", epoch)).error_code, 0);
        rig.advance(1000);
    }
    let code = rig.consumer_heartbeat(&consumer_beat("greedy", epoch)).error_code;
    assert_eq!(outcome(code), Err(UnknownMemberId));
}

#[test]
fn a_classic_member_that_does_not_rejoin_is_dropped() {
    let mut rig = Rig::new(|_| {});
    let classic_member = rig.settle(&newcomer());
    let epoch = rig.consumer_heartbeat(&consumer_join("modern", &["a"])).member_epoch;
    for _ in 0..REBALANCE_MS / 1000 {
        assert_eq!(rig.heartbeat(&classic_member), Err(RebalanceInProgress));
        rig.consumer_heartbeat(&consumer_beat("modern", epoch));
        rig.advance(1000);
    }
    assert_eq!(rig.heartbeat(&classic_member), Err(UnknownMemberId));
}

#[test]
fn members_that_join_together_share_one_run_of_the_assignor() {
    let mut rig = Rig::new(|settings| {
        for_all_groups(settings, |it| it.consumer_assignment_interval_ms = 1000)
    });
    let epoch = rig.consumer_heartbeat(&consumer_join("first", &["a"])).member_epoch;
    rig.advance(999);
    assert_eq!(rig.consumer_heartbeat(&consumer_join("second", &["a"])).member_epoch, epoch);
    assert_eq!(rig.state(), "consumer Assigning");
    rig.advance(1);
    assert_eq!(rig.consumer_heartbeat(&consumer_beat("second", epoch)).member_epoch, epoch + 1);
}

#[test]
fn a_member_is_dropped_from_a_group_whose_log_has_lost_all_other_records() {
    let mut rig = Rig::new(|_| {});
    rig.consumer_heartbeat(&consumer_join("m", &["a"]));
    rig.log.retain(
        |(_, entry)| matches!(entry, Entry::Record { record, .. } if record.key.ends_with(b"m")),
    );
    rig.reload();
    assert_ne!(rig.state(), "none");
    rig.advance(SESSION_MS + CHECK_MS);
    assert_eq!(rig.state(), "none");
}
