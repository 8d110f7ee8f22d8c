//! ShareGroupHeartbeat.

use std::collections::BTreeMap;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;

use super::*;

#[test]
fn a_member_joins_is_assigned_every_partition_and_leaves() {
    let client = target();
    let (mut group, topic) = (ShareGroup::new(&client, &[]), client.new_topic(3, &[]));
    let joined = group.beat(group.join_request("m", &[&topic]));
    assert_eq!((joined.error_code.err(), joined.heartbeat_interval_ms), (None, 100));
    assert_eq!(joined.member_id.as_deref(), Some("m"));
    assert!(joined.member_epoch > 0 && joined.assignment.is_some());

    let mut member = Member { id: "m".into(), epoch: 0, assigned: Vec::new() };
    member.hear(joined);
    group.beat_until(&mut member, 3);
    assert_eq!(member.assigned, [0, 1, 2].map(|index| (topic.id, index)));
    assert_eq!(group.coordinator.state(), "share Stable");

    let left = group.beat(group.beat_request("m", FINAL));
    assert_eq!((left.error_code.err(), left.member_id.as_deref()), (None, Some("m")));
    assert_eq!((left.member_epoch, left.heartbeat_interval_ms, left.assignment), (-1, 0, None));
    assert_eq!(group.coordinator.state(), "share Empty");
}

#[test]
fn an_unchanged_assignment_is_sent_only_to_a_request_that_names_its_topics() {
    let client = target();
    let (mut group, topic) = (ShareGroup::new(&client, &[]), client.new_topic(1, &[]));
    let member = group.join("m", &[&topic], 1);
    let plain = group.beat(group.beat_request("m", member.epoch));
    assert_eq!((plain.member_epoch, plain.assignment), (member.epoch, None));
    for epoch in [member.epoch, 0] {
        let full = group.beat(group.join_request("m", &[&topic]).with_member_epoch(epoch));
        assert_eq!((full.member_epoch, full.assignment.is_some()), (member.epoch, true));
    }

    let other = group.join("other", &[&topic], 1);
    let later = group.beat(group.beat_request("m", member.epoch));
    assert_eq!(other.epoch, member.epoch + 1);
    assert_eq!((later.member_epoch, later.assignment), (other.epoch, None));
}

#[test]
fn a_bad_heartbeat_gets_its_own_error_and_creates_nothing() {
    let mut group = ShareGroup::new(&target(), &[]);
    let good = group.join_request("m", &[&Topic::unknown()]);
    let cases = [
        (good.clone().with_member_id("".into()), InvalidRequest),
        (good.clone().with_member_id(text(&"m".repeat(37))), InvalidRequest),
        (good.clone().with_group_id(text(" ").into()), InvalidRequest),
        (good.clone().with_rack_id(Some("".into())), InvalidRequest),
        (good.clone().with_subscribed_topic_names(None), InvalidRequest),
        (good.clone().with_subscribed_topic_names(Some(Vec::new())), InvalidRequest),
        (good.clone().with_member_epoch(-2), InvalidRequest),
        (good.clone().with_member_epoch(1), GroupIdNotFound),
        (good.with_member_epoch(FINAL), GroupIdNotFound),
    ];
    for (request, error) in cases {
        let reply = group.beat(request.clone());
        assert_eq!(reply.error_code.err(), Some(error), "{request:?}");
    }
    assert_eq!(group.coordinator.state(), "none");
}

#[test]
fn only_a_members_current_and_previous_epochs_are_taken() {
    let client = target();
    let (mut group, topic) = (ShareGroup::new(&client, &[]), client.new_topic(1, &[]));
    let mut member = group.join("m", &[&topic], 1);
    let oldest = member.epoch;
    for other in ["second", "third"] {
        group.join(other, &[&topic], 1);
        group.refresh(&mut member);
    }
    assert_eq!(member.epoch, oldest + 2);

    let mut beat = |id, epoch| {
        let reply = group.beat(group.beat_request(id, epoch));
        (reply.error_code.err(), reply.member_epoch)
    };
    assert_eq!(beat("m", oldest), (Some(FencedMemberEpoch), 0));
    assert_eq!(beat("m", oldest + 3), (Some(FencedMemberEpoch), 0));
    assert_eq!(beat("m", oldest + 1), (None, member.epoch));
    assert_eq!(beat("stranger", member.epoch), (Some(UnknownMemberId), 0));
    assert_eq!(beat("stranger", FINAL), (Some(UnknownMemberId), 0));
    assert_eq!(beat("m", FINAL), (None, FINAL));
    assert_eq!(beat("m", member.epoch), (Some(UnknownMemberId), 0));
}

#[test]
fn a_silent_member_is_removed_after_the_groups_own_timeout() {
    let settings = ["share.session.timeout.ms=200", "share.heartbeat.interval.ms=60"];
    let mut group = ShareGroup::new(&target(), &settings);
    let joined = group.beat(group.join_request("m", &[&Topic::unknown()]));
    assert_eq!(joined.heartbeat_interval_ms, 60);
    eventually("the member is gone", || group.coordinator.state() == "share Empty");
    let late = group.beat(group.beat_request("m", joined.member_epoch));
    assert_eq!(late.error_code.err(), Some(UnknownMemberId));
}

#[test]
fn the_assignment_follows_the_subscription() {
    let client = target();
    let mut group = ShareGroup::new(&client, &[]);
    let (old, new) = (client.new_topic(1, &[]), client.new_topic(2, &[]));
    let mut member = group.join("m", &[&old], 1);
    let before = member.epoch;
    member.hear(group.beat(group.join_request("m", &[&new]).with_member_epoch(before)));
    assert!(member.epoch > before && !member.assigned.contains(&(old.id, 0)));
    group.beat_until(&mut member, 2);
    assert_eq!(member.assigned, [(new.id, 0), (new.id, 1)]);

    member.hear(group.beat(group.join_request("m", &[]).with_member_epoch(member.epoch)));
    assert_eq!(member.assigned, []);
    assert_eq!(group.offsets(None).topics.len(), 2, "state outlives a subscription");
}

#[test]
fn the_assignment_follows_a_topic_that_is_created_grown_and_deleted() {
    let client = target();
    let (mut group, wanted) = (ShareGroup::new(&client, &[]), Topic::unknown());
    let mut member = group.join("m", &[&wanted], 0);
    assert_eq!(group.coordinator.state(), "share Stable");

    let topic = client.create_topic(&wanted.name, 1, 1, &[]);
    group.beat_until(&mut member, 1);

    let grown = CreatePartitionsTopic::default().with_name(topic.wire_name()).with_count(2);
    let request = CreatePartitionsRequest::default().with_timeout_ms(60_000);
    client.connect().call(3, &request.with_topics(vec![grown.with_assignments(None)]));
    group.beat_until(&mut member, 2);
    assert_eq!(member.assigned, [(topic.id, 0), (topic.id, 1)]);

    client.delete_topic(&topic);
    group.beat_until(&mut member, 0);
    eventually("its offsets are gone", || group.offsets(None).topics.is_empty());

    let again = client.create_topic(&wanted.name, 1, 1, &[]);
    group.beat_until(&mut member, 1);
    assert_eq!(member.assigned, [(again.id, 0)]);
}

#[test]
fn members_get_even_shares_and_each_partition_as_many_members_as_it_takes() {
    let client = target();
    for partitions in [1, 3, 4, 7_usize] {
        let topic = client.new_topic(partitions as i32, &[]);
        let mut group = ShareGroup::new(&client, &[]);
        let mut members = vec![group.join("m1", &[&topic], partitions)];
        for count in 2..=9_usize {
            let mut joiner = Member { id: format!("m{count}"), epoch: 0, assigned: Vec::new() };
            joiner.hear(group.beat(group.join_request(&joiner.id, &[&topic])));
            members.push(joiner);
            members.iter_mut().for_each(|member| group.refresh(member));

            let mut sharers = BTreeMap::new();
            for &(_, index) in members.iter().flat_map(|member| &member.assigned) {
                *sharers.entry(index).or_insert(0) += 1;
            }
            let shares: Vec<_> = members.iter().map(|member| member.assigned.len()).collect();
            let (least, most) = (shares.iter().min().unwrap(), shares.iter().max().unwrap());
            let spread = format!("{count} members on {partitions}: {shares:?}, {sharers:?}");
            assert!(*least >= 1 && most - least <= 1, "{spread}");
            let expected = vec![count.div_ceil(partitions); partitions];
            assert_eq!(Vec::from_iter(sharers.into_values()), expected, "{spread}");
        }
    }
}

#[test]
fn members_with_different_subscriptions_get_only_their_own_topics() {
    let client = target();
    let mut group = ShareGroup::new(&client, &[]);
    let (common, own) = (client.new_topic(2, &[]), client.new_topic(2, &[]));
    let mut both = group.join("both", &[&common, &own], 4);
    let one = group.join("one", &[&common], 1);
    group.beat_until(&mut both, 3);
    assert_eq!(one.assigned[0].0, common.id);
    assert!(!both.assigned.contains(&one.assigned[0]));

    group.leave("one");
    group.beat_until(&mut both, 4);
}
