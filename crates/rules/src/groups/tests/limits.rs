//! What is refused for its size or by a setting. A refusal logs nothing.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_delete_request::OffsetDeleteRequestTopic;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    JoinGroupRequest, JoinGroupResponse, OffsetDeleteRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::rig::*;
use crate::groups::Outcome;
use crate::groups::settings::{
    MAX_BATCH_BYTES, MAX_GROUP_ID_BYTES, MAX_PATTERNS, MAX_SUBSCRIPTION_BYTES,
};

fn text(bytes: usize) -> StrBytes {
    StrBytes::from_string("x".repeat(bytes))
}

fn join(rig: &mut Rig, request: &JoinGroupRequest) -> Outcome<()> {
    let ticket = rig.join(3, request);
    rig.reply::<JoinGroupResponse>(ticket).map_or(Ok(()), |reply| reply.map(drop))
}

fn enter(rig: &mut Rig, member: &str) -> Outcome<()> {
    outcome(rig.consumer_heartbeat(&consumer_join(member, &["a"])).error_code)
}

#[test]
fn the_number_of_groups_is_limited() {
    let mut rig = Rig::new(|settings| settings.max_groups = 1);
    let other = commit_request("a", 0, 1).with_group_id(text(1).into());
    rig.commit(&other).unwrap();
    assert_eq!(rig.commit(&commit_request("a", 0, 1)), Err(PolicyViolation));
    assert_eq!(join(&mut rig, &newcomer()), Err(PolicyViolation));
    assert_eq!(enter(&mut rig, "m"), Err(PolicyViolation));
    assert_eq!(rig.commit(&other), Ok(()));
}

#[test]
fn a_full_classic_group_refuses_a_newcomer_and_a_lowered_limit_shrinks_it() {
    let mut rig = Rig::new(|settings| settings.classic_max_size = 2);
    let tickets = [rig.join(3, &newcomer()), rig.join(3, &newcomer())];
    assert_eq!(join(&mut rig, &newcomer()), Err(GroupMaxSizeReached));
    rig.advance(0);
    let [first, second] = tickets.map(|ticket| rig.joined(ticket));
    rig.sync(&sync_request(&first));
    assert_eq!(join(&mut rig, &newcomer()), Err(GroupMaxSizeReached));

    rig.coordinator.settings.classic_max_size = 1;
    rig.reload();
    let ticket = rig.join(3, &newcomer().with_member_id(second.member_id));
    assert_eq!(
        join(&mut rig, &newcomer().with_member_id(first.member_id)),
        Err(GroupMaxSizeReached)
    );
    assert_eq!(rig.joined(ticket).members.len(), 1);
}

#[test]
fn a_full_consumer_group_takes_only_its_own_members_back() {
    let mut rig = Rig::new(|settings| settings.consumer_max_size = 1);
    let as_static = |member| consumer_join(member, &["a"]).with_instance_id(Some("x".into()));
    rig.consumer_heartbeat(&as_static("old"));
    assert_eq!(enter(&mut rig, "other"), Err(GroupMaxSizeReached));
    assert_eq!(join(&mut rig, &newcomer()), Err(GroupMaxSizeReached));
    rig.consumer_heartbeat(&as_static("old").with_member_epoch(-2));
    assert_eq!(rig.consumer_heartbeat(&as_static("new")).error_code, 0);
}

#[test]
fn text_that_a_record_cannot_hold_is_refused() {
    let mut rig = Rig::new(|settings| settings.max_offset_metadata = usize::MAX);
    let long = || text(1 << 15);
    let mut named = newcomer();
    named.protocols[0].name = long();
    for request in [
        named,
        newcomer().with_protocol_type(long()),
        newcomer().with_group_instance_id(Some(text(32_760))),
    ] {
        assert_eq!(join(&mut rig, &request), Err(InvalidRequest));
    }
    let plain = || consumer_join("m", &["a"]);
    for request in [
        plain().with_member_id(long()),
        plain().with_instance_id(Some(long())),
        plain().with_rack_id(Some(long())),
        plain().with_subscribed_topic_regex(Some(long())),
        plain().with_subscribed_topic_names(Some(vec![long().into()])),
        plain().with_subscribed_topic_names(Some(vec![text(249).into(); 20_000])),
    ] {
        assert_eq!(outcome(rig.consumer_heartbeat(&request).error_code), Err(InvalidRequest));
    }
    let mut commit = commit_request("a", 0, 1);
    assert_eq!(
        rig.commit(&commit.clone().with_group_id(text(MAX_GROUP_ID_BYTES + 1).into())),
        Err(InvalidGroupId)
    );
    commit.topics[0].partitions[0].committed_metadata = Some(long());
    assert_eq!(rig.commit(&commit), Err(OffsetMetadataTooLarge));
    assert_eq!((rig.log.len(), rig.state().as_str()), (0, "none"));
}

#[test]
fn subscriptions_assignments_and_commits_are_limited_in_bytes() {
    let mut rig = Rig::new(|_| {});
    let mut commit = commit_request("a", 0, 1);
    commit.topics[0].partitions[0].committed_metadata = Some(text(4096));
    commit.topics = vec![commit.topics[0].clone(); MAX_BATCH_BYTES / 4096];
    assert_eq!(rig.commit(&commit), Err(InvalidCommitOffsetSize));

    let of_size = |bytes| join_request(vec![0; bytes].into());
    assert_eq!(join(&mut rig, &of_size(MAX_SUBSCRIPTION_BYTES)), Err(InvalidRequest));
    let large = of_size(MAX_SUBSCRIPTION_BYTES - 100);
    let tickets = [(); MAX_BATCH_BYTES / MAX_SUBSCRIPTION_BYTES].map(|()| rig.join(3, &large));
    assert_eq!(join(&mut rig, &large), Err(GroupMaxSizeReached));

    rig.advance(0);
    let leader = rig.joined(tickets[0]);
    let huge =
        SyncGroupRequestAssignment::default().with_assignment(vec![0; MAX_BATCH_BYTES + 1].into());
    let ticket = rig.sync(&sync_request(&leader).with_assignments(vec![huge]));
    assert_eq!(rig.reply::<SyncGroupResponse>(ticket), Some(Err(UnknownServerError)));
    assert_eq!((rig.log.len(), rig.heartbeat(&leader)), (0, Err(RebalanceInProgress)));
}

#[test]
fn with_migration_disabled_only_an_empty_group_changes_its_protocol() {
    let mut rig = Rig::new(|settings| (settings.upgrade, settings.downgrade) = (false, false));
    rig.commit(&commit_request("a", 0, 7)).unwrap();
    rig.settle(&newcomer());
    assert_eq!(enter(&mut rig, "m"), Err(GroupIdNotFound));
    rig.advance(SESSION_MS);
    assert_eq!(enter(&mut rig, "m"), Ok(()));
    assert_eq!(join(&mut rig, &newcomer()), Err(InconsistentGroupProtocol));
    rig.advance(SESSION_MS);
    rig.settle(&newcomer());
    rig.reload();
    assert_eq!((rig.state().as_str(), rig.fetch("a", 0)), ("classic Stable", Ok(7)));
}

#[test]
fn a_consumer_group_has_few_patterns() {
    let mut rig = Rig::new(|_| {});
    let mut subscribe = |member: usize, pattern: usize| {
        let request = consumer_join(&format!("m{member}"), &[])
            .with_subscribed_topic_regex(Some(format!("t{pattern}").into()));
        outcome(rig.consumer_heartbeat(&request).error_code)
    };
    (0..MAX_PATTERNS).for_each(|member| subscribe(member, member).unwrap());
    assert_eq!(subscribe(MAX_PATTERNS, MAX_PATTERNS), Err(InvalidRequest));
    assert_eq!(subscribe(MAX_PATTERNS, 0), Ok(()));
}

#[test]
fn the_subscriptions_of_a_consumer_group_are_limited_in_bytes() {
    let mut rig = Rig::new(|_| {});
    let names = (0..130).map(|number| format!("{number:030000}"));
    let names: Vec<_> = names.map(|name| StrBytes::from_string(name).into()).collect();
    let large =
        |member| consumer_join(member, &[]).with_subscribed_topic_names(Some(names.clone()));
    let mut send = |request| outcome(rig.consumer_heartbeat(&request).error_code);
    for member in ["a", "b", "c", "d", "a"] {
        assert_eq!(send(large(member)), Ok(()));
    }
    assert_eq!(send(large("e")), Err(GroupMaxSizeReached));
    assert_eq!(send(consumer_beat("a", -1)), Ok(()));
    assert_eq!(send(large("e")), Ok(()));
}

/// Offsets whose tombstones fill more than one batch.
fn with_a_huge_group() -> (Rig, StrBytes) {
    let (mut rig, group) = (Rig::new(|_| {}), text(MAX_GROUP_ID_BYTES));
    rig.set_topic("a", 5000);
    for partition in 0..5000 {
        rig.commit(&commit_request("a", partition, 1).with_group_id(group.clone().into())).unwrap();
    }
    (rig, group)
}

#[test]
fn a_huge_group_is_deleted_in_bounded_batches() {
    let (mut rig, group) = with_a_huge_group();
    for is_last in [false, true] {
        let (is_gone, bytes) = rig.step(|groups, step| {
            let is_gone = groups.delete(&group, step);
            (is_gone, step.records.iter().map(|record| record.key.len()).sum::<usize>())
        });
        assert_eq!((is_gone, bytes <= MAX_BATCH_BYTES), (Ok(is_last), true));
    }
    assert_eq!(rig.replayed().store, Default::default());
}

#[test]
fn a_huge_group_is_swept_in_bounded_batches_and_not_cleared_by_one_request() {
    let (mut rig, group) = with_a_huge_group();
    let topic = OffsetDeleteRequestTopic::default()
        .with_name(StrBytes::from("a").into())
        .with_partitions(vec![Default::default(); 5000]);
    let request =
        OffsetDeleteRequest::default().with_group_id(group.into()).with_topics(vec![topic]);
    assert_eq!(rig.step(|groups, step| groups.delete_offsets(&request, step)), Err(InvalidRequest));

    rig.set_topic("a", 0);
    rig.advance(0);
    assert!((5001..10_000).contains(&rig.log.len()));
    rig.advance(2);
    assert_eq!(rig.replayed().store, Default::default());
}

#[test]
fn the_ids_that_records_repeat_count_towards_the_size_of_a_group() {
    let mut rig = Rig::new(|settings| {
        for_all_groups(settings, |it| it.consumer_assignment_interval_ms = i32::MAX)
    });
    let admitted =
        (0..200).take_while(|number| enter(&mut rig, &format!("{number:030000}")).is_ok());
    assert_eq!(admitted.count(), MAX_BATCH_BYTES / 90_000);
}

#[test]
fn a_classic_group_whose_conversion_would_not_fit_a_batch_stays_classic() {
    let mut rig = Rig::new(|_| {});
    for number in 0..150 {
        rig.join(5, &newcomer().with_group_instance_id(Some(format!("{number:030000}").into())));
    }
    rig.advance(0);
    let logged = rig.log.len();
    assert_eq!(enter(&mut rig, "m"), Err(GroupMaxSizeReached));
    assert_eq!((rig.log.len(), rig.state().starts_with("classic")), (logged, true));
}
