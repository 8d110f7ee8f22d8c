use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::CreatePartitionsRequest;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;

use crate::groups::wire::Group;
use crate::harness::{Target, eventually, target, text, unique};

#[test]
fn a_member_joins_and_leaves_in_both_versions() {
    let client = target();
    let (mut group, topic) = (Group::new(&client), client.new_topic(3, &[]));
    let named = group.call(0, group.entry_request("", &[&topic]));
    assert_eq!((named.error_code.err(), named.heartbeat_interval_ms), (None, 100));
    assert!(named.member_epoch > 0 && named.assignment.is_some());
    let left = group.call(0, group.beat_request(&named.member_id.unwrap(), -1));
    assert_eq!((left.error_code.err(), left.member_epoch), (None, -1));
    assert_eq!(group.state(), "consumer Empty");

    let member = group.enter(group.entry_request("m", &[&topic]), 3);
    assert_eq!(member.assigned[0].topic_id, topic.id);
    assert_eq!(group.state(), "consumer Stable");
    assert_eq!(group.call(1, group.beat_request("m", member.epoch)).assignment, None);
    let full = group.entry_request("m", &[&topic]).with_member_epoch(member.epoch);
    assert!(group.call(1, full).assignment.is_some());
}

#[test]
fn a_bad_heartbeat_gets_its_own_error_and_creates_nothing() {
    let mut group = Group::new(&target());
    let good = group.entry_request("m", &[]);
    let cases = [
        (good.clone().with_member_id("".into()), InvalidRequest),
        (good.clone().with_group_id(text(" ").into()), InvalidRequest),
        (good.clone().with_instance_id(Some("".into())), InvalidRequest),
        (good.clone().with_rack_id(Some("".into())), InvalidRequest),
        (good.clone().with_rebalance_timeout_ms(-1), InvalidRequest),
        (good.clone().with_topic_partitions(None), InvalidRequest),
        (good.clone().with_subscribed_topic_names(None), InvalidRequest),
        (good.clone().with_member_epoch(-2), InvalidRequest),
        (good.clone().with_member_epoch(-3), InvalidRequest),
        (good.clone().with_server_assignor(Some("other".into())), UnsupportedAssignor),
        (good.clone().with_subscribed_topic_regex(Some("[".into())), InvalidRegularExpression),
        (good.clone().with_member_epoch(1), GroupIdNotFound),
        (good.with_member_epoch(-1), GroupIdNotFound),
    ];
    for (request, error) in cases {
        let refused = group.call(1, request.clone());
        assert_eq!(refused.error_code.err(), Some(error), "{request:?}");
        assert!(refused.error_message.is_some());
    }
    assert_eq!(group.state(), "none");
}

#[test]
fn a_partition_moves_only_after_its_owner_has_let_go() {
    let client = target();
    let (mut group, topic) = (Group::new(&client), client.new_topic(4, &[]));
    let mut first = group.enter(group.entry_request("first", &[&topic]), 4);
    let mut second = group.enter(group.entry_request("second", &[&topic]), 0);
    let before = first.clone();
    group.beat_until(&mut first, 2);
    group.confirm(&mut second);
    assert_eq!((first.epoch, second.partitions().len()), (before.epoch, 0));
    assert_eq!(group.state(), "consumer Reconciling");

    group.confirm(&mut first);
    group.beat_until(&mut second, 2);
    assert!(first.epoch > before.epoch && first.epoch == second.epoch);
    assert!(first.partitions().iter().all(|partition| !second.partitions().contains(partition)));

    // The last epoch will do for a member that missed an answer, unless it uses what it gave up.
    let behind = group.beat_request("first", before.epoch);
    assert_eq!(group.beat(behind.clone().with_topic_partitions(Some(first.assigned))), None);
    assert_eq!(
        group.beat(behind.clone().with_topic_partitions(Some(before.assigned))),
        Some(FencedMemberEpoch)
    );
    assert_eq!(group.beat(behind), Some(FencedMemberEpoch));
    assert_eq!(group.beat(group.beat_request("first", first.epoch + 1)), Some(FencedMemberEpoch));
    assert_eq!(group.beat(group.beat_request("nobody", first.epoch)), Some(UnknownMemberId));
    assert_eq!(group.beat(group.beat_request("nobody", -1)), Some(UnknownMemberId));
    assert_eq!(group.enter(group.entry_request("first", &[&topic]), 2).epoch, first.epoch);
}

#[test]
fn a_member_that_does_not_let_go_in_time_is_dropped() {
    let client = target();
    let (mut group, topic) = (Group::new(&client), client.new_topic(2, &[]));
    let slow =
        group.enter(group.entry_request("slow", &[&topic]).with_rebalance_timeout_ms(100), 2);
    let mut other = group.enter(group.entry_request("other", &[&topic]), 0);
    eventually("it is dropped", || {
        group.beat(group.beat_request("slow", slow.epoch)) == Some(UnknownMemberId)
    });
    group.beat_until(&mut other, 2);
}

#[test]
fn the_range_assignor_gives_a_member_the_same_partitions_of_each_topic() {
    let client = target();
    let (mut group, left, right) =
        (Group::new(&client), client.new_topic(4, &[]), client.new_topic(4, &[]));
    let entry = |group: &Group, id| {
        group.entry_request(id, &[&left, &right]).with_server_assignor(Some("range".into()))
    };
    let mut first = group.enter(entry(&group, "a"), 8);
    let mut second = group.enter(entry(&group, "b"), 0);
    group.beat_until(&mut first, 4);
    group.confirm(&mut first);
    group.beat_until(&mut second, 4);
    assert_eq!((first.partitions(), second.partitions()), (vec![0, 0, 1, 1], vec![2, 2, 3, 3]));
    assert_eq!(&group.describe_consumers(1).assignor_name, "range");
}

#[test]
fn a_pattern_follows_topics_that_come_grow_and_go() {
    let client = target();
    let (mut group, prefix) = (Group::new(&client), unique("pattern"));
    let first = client.create_topic(&format!("{prefix}.1"), 1, 1, &[]);
    client.create_topic(&format!("{prefix}.1x"), 8, 1, &[]);
    let pattern = text(&format!(r"\Q{prefix}.\E\d"));
    let mut member =
        group.enter(group.entry_request("m", &[]).with_subscribed_topic_regex(Some(pattern)), 1);

    let grow = CreatePartitionsTopic::default()
        .with_name(first.wire_name())
        .with_count(2)
        .with_assignments(None);
    let request =
        CreatePartitionsRequest::default().with_topics(vec![grow]).with_timeout_ms(60_000);
    assert_eq!(client.connect().call(3, &request).results[0].error_code.err(), None);
    group.beat_until(&mut member, 2);

    let second = client.create_topic(&format!("{prefix}.2"), 3, 1, &[]);
    group.beat_until(&mut member, 5);
    client.delete_topic(&first);
    group.beat_until(&mut member, 3);
    assert_eq!(member.assigned[0].topic_id, second.id);
}

#[test]
fn a_pattern_has_the_syntax_of_re2() {
    let (client, prefix) = (target(), unique("orders"));
    let topic = client.create_topic(&format!("{prefix}-eu.1"), 1, 1, &[]);
    let entry = |group: &Group, tail: &str| {
        let pattern = text(&format!("{prefix}-{tail}"));
        group.entry_request("m", &[]).with_subscribed_topic_regex(Some(pattern))
    };
    for tail in [r"[\w-.]*", r"[eu&&.1]+", r"[[a-z]+\0561", r"eu.1|{", r"(?ii)EU\.1\<?"] {
        let mut group = Group::new(&client);
        assert_eq!(group.enter(entry(&group, tail), 1).assigned[0].topic_id, topic.id, "{tail}");
    }
    let mut group = Group::new(&client);
    for tail in ["a**", "a++", "a{1001}", "(?x)a", r"\u0041", r"\p{Alpha}", "[[:any:]]"] {
        assert_eq!(group.beat(entry(&group, tail)), Some(InvalidRegularExpression), "{tail}");
    }
}

#[test]
fn a_member_that_joins_an_empty_group_has_its_partitions_at_once() {
    let broker = Target::single(&["group.consumer.assignment.interval.ms=15000"]);
    let (mut group, topic) = (Group::new(&broker.client()), broker.client().new_topic(2, &[]));
    group.enter(group.entry_request("first", &[&topic]), 2);
    assert_eq!(group.beat(group.beat_request("first", -1)), None);
    let joined = group.call(1, group.entry_request("second", &[&topic]));
    let assigned = joined.assignment.unwrap().topic_partitions;
    assert_eq!(assigned.iter().map(|it| it.partitions.len()).sum::<usize>(), 2);
}

#[test]
fn an_empty_pattern_means_no_pattern() {
    let client = target();
    let (mut group, named, matched) =
        (Group::new(&client), client.new_topic(1, &[]), client.new_topic(2, &[]));
    let none = || Some("".into());
    let mut member =
        group.enter(group.entry_request("m", &[&named]).with_subscribed_topic_regex(none()), 1);

    let request = group.beat_request("m", member.epoch);
    member.hear(group.call(1, request.with_subscribed_topic_regex(Some(text(&matched.name)))));
    group.beat_until(&mut member, 3);
    member.hear(
        group.call(1, group.beat_request("m", member.epoch).with_subscribed_topic_regex(none())),
    );
    group.beat_until(&mut member, 1);
}

#[test]
fn offsets_are_guarded_by_the_member_epoch() {
    let client = target();
    let (mut group, old, new) =
        (Group::new(&client), client.new_topic(1, &[]), client.new_topic(1, &[]));
    let mut member = group.enter(group.entry_request("m", &[&old]), 1);
    let earlier = member.epoch;
    let names = Some(vec![old.wire_name(), new.wire_name()]);
    member.hear(group.call(1, group.beat_request("m", earlier).with_subscribed_topic_names(names)));
    group.beat_until(&mut member, 2);

    assert_eq!(group.commit_as("m", member.epoch, &new, 1), None);
    assert_eq!(group.commit_as("m", earlier, &old, 2), None);
    assert_eq!(group.commit_as("m", earlier, &new, 3), Some(StaleMemberEpoch));
    assert_eq!(group.commit_as("m", member.epoch + 1, &old, 3), Some(StaleMemberEpoch));
    assert_eq!(group.commit_as("nobody", member.epoch, &old, 3), Some(UnknownMemberId));
    assert_eq!(group.commit_as("", -1, &old, 3), Some(UnknownMemberId));
    let request = group.commit_request(&old, 3).with_member_id("m".into());
    assert_eq!(
        group.commit(8, request.with_generation_id_or_member_epoch(member.epoch)),
        Some(UnsupportedVersion)
    );
    assert_eq!((group.committed(&new), group.committed(&old)), (1, 2));

    let mut fetch = |id: &str, epoch| {
        let request =
            group.fetch_request(&old).with_member_id(Some(text(id))).with_member_epoch(epoch);
        group.fetch(request).error_code.err()
    };
    assert_eq!(fetch("m", member.epoch), None);
    assert_eq!(fetch("m", earlier), Some(StaleMemberEpoch));
    assert_eq!(fetch("nobody", member.epoch), Some(UnknownMemberId));
}

#[test]
fn a_groups_own_settings_reach_its_members() {
    let (mut group, topic) = (Group::new(&target()), target().new_topic(1, &[]));
    let settings = ["consumer.heartbeat.interval.ms=150", "consumer.session.timeout.ms=1000"];
    crate::share::wire::ShareGroup::named(&target(), &group.id).set(&settings);
    assert_eq!(group.call(1, group.entry_request("m", &[&topic])).heartbeat_interval_ms, 150);
    eventually("the silent member is removed", || group.state() == "consumer Empty");
}
