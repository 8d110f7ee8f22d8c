//! Share groups, for callers who may use the group and only some of its topics.

use super::*;
use crate::share::state::{Key, Stored};
use crate::share::wire::*;

/// A group with state for two topics, whose records it has not fetched.
fn two_topics() -> (ShareGroup, Topic, Topic) {
    let (mut group, open, closed) =
        (ShareGroup::new(&stage().root(), &[FROM_THE_START]), topic(), topic());
    group.initialize(&open);
    group.initialize(&closed);
    (group, open, closed)
}

#[test]
fn a_member_needs_to_describe_every_topic_that_it_subscribes_to() {
    let (mut group, open, closed) = two_topics();
    let rules = [allow(Read, Kind::Group, &group.id), allow(Describe, Kind::Topic, &open.name)];
    group.coordinator.connection = stage().user(&rules).connect();
    for hidden in [&closed, &Topic::unknown()] {
        let refused = group.beat(group.join_request("m", &[&open, hidden]));
        assert_eq!(errors(&refused), [TopicAuthorizationFailed]);
    }
    assert_eq!(group.join("m", &[&open], 1).assigned, [(open.id, 0)]);
}

#[test]
fn fetching_and_acknowledging_need_to_read_the_topic() {
    let (group, open, closed) = two_topics();
    let user = stage().user(&[
        allow(Read, Kind::Group, &group.id),
        allow(Read, Kind::Topic, &open.name),
        allow(Describe, Kind::Topic, &closed.name),
    ]);
    let mut refused = group.consumer_on(user.connect(), &closed);
    assert_eq!(errors(&refused.call_fetch(refused.fetch_request())), [TopicAuthorizationFailed]);
    assert_eq!(refused.acknowledge(&[(0, 0, &[ACCEPT])]), Some(TopicAuthorizationFailed));
    let carried = refused.call_fetch(refused.piggyback_request(&[(0, 0, &[ACCEPT])]));
    assert_eq!(errors(&carried), [TopicAuthorizationFailed; 2]);

    let mut consumer = group.consumer_on(user.connect(), &open);
    assert_eq!(consumer.poll(), [(0, 0, 1)]);
    assert_eq!(consumer.acknowledge(&[(0, 0, &[ACCEPT])]), None);
    user.lose_all_rules();
    assert_eq!(errors(&consumer.call_fetch(consumer.fetch_request())), [GroupAuthorizationFailed]);
}

#[test]
fn a_group_is_described_only_to_those_who_may_describe_its_assigned_topics() {
    let (mut group, open, closed) = two_topics();
    group.join("m", &[&open, &closed], 2);
    let user = stage()
        .user(&[allow(Describe, Kind::Group, &group.id), allow(Describe, Kind::Topic, &open.name)]);
    group.coordinator.connection = user.connect();
    let hidden = group.describe();
    assert_eq!((errors(&hidden), hidden.members.len()), (vec![TopicAuthorizationFailed], 0));

    user.add(&[allow(Describe, Kind::Topic, &closed.name)]);
    let request = ShareGroupDescribeRequest::default()
        .with_group_ids(vec![group.id.clone()])
        .with_include_authorized_operations(true);
    let shown = group.coordinator.call(1, request).groups.remove(0);
    assert_eq!((shown.members.len(), shown.authorized_operations), (1, 1 << Describe.code()));
}

#[test]
fn offsets_of_a_hidden_topic_are_left_out_or_refused_by_name() {
    let (mut group, open, closed) = two_topics();
    let rules = [allow(Describe, Kind::Group, &group.id), allow(Describe, Kind::Topic, &open.name)];
    group.coordinator.connection = stage().user(&rules).connect();
    let all = group.offsets(None).topics;
    assert_eq!(Vec::from_iter(all.iter().map(|it| it.topic_id)), [open.id]);

    let named = group.offsets(Some(&[(&closed, &[0]), (&open, &[0])]));
    assert_eq!(errors(&named), [TopicAuthorizationFailed]);
    let refused = named.topics.iter().find(|it| it.topic_name == closed.wire_name()).unwrap();
    assert_eq!((refused.topic_id.is_nil(), refused.partitions[0].start_offset), (true, -1));
}

#[test]
fn changing_offsets_needs_to_read_each_topic() {
    let (mut group, open, closed) = two_topics();
    let user = stage().user(&[
        allow(Read, Kind::Group, &group.id),
        allow(Delete, Kind::Group, &group.id),
        allow(Read, Kind::Topic, &open.name),
        allow(Describe, Kind::Topic, &closed.name),
    ]);
    let mut connection = user.connect();
    let mut change = group.alter_offsets_request(&open, &[(0, 1)]);
    change.topics.extend(group.alter_offsets_request(&closed, &[(0, 1)]).topics);
    assert_eq!(errors(&connection.call(0, &change)), [TopicAuthorizationFailed]);
    assert_eq!((group.progress(&open).0, group.progress(&closed).0), (1, -1));

    let deleted = connection.call(0, &group.delete_offsets_request(&[&open, &closed]));
    assert_eq!(errors(&deleted), [TopicAuthorizationFailed]);
    let left = group.offsets(None).topics;
    assert_eq!(Vec::from_iter(left.iter().map(|it| it.topic_id)), [closed.id]);
}

#[test]
fn the_share_coordinator_serves_only_those_who_may_act_as_the_cluster() {
    let (root, topic) = (stage().root(), topic());
    let mut stored = Stored::find(&root, Key::new(&unique("share"), &topic, 0));
    let find = FindCoordinatorRequest::default()
        .with_key_type(Coordinator::Share as i8)
        .with_coordinator_keys(vec![text(&stored.key.text())]);
    let user = stage().user(&[allow(All, Kind::Group, &stored.key.group)]);
    stored.connection = user.connect();
    assert_eq!(errors(&stored.connection.call(6, &find)), [ClusterAuthorizationFailed]);
    assert_eq!(stored.initialize(0, 0), Some(ClusterAuthorizationFailed));

    user.add(&[allow_on_cluster(ClusterAction)]);
    assert_eq!(errors(&stored.connection.call(6, &find)), []);
    assert_eq!(stored.initialize(0, 0), None);
}
