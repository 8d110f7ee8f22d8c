//! Describing, listing and deleting share groups, among groups of other kinds.

use super::*;
use crate::conformance::steps::{SET, alter_request, describe_request};

#[test]
fn a_description_has_the_epochs_and_each_member() {
    let client = target();
    let (mut group, topic) = (ShareGroup::new(&client, &[]), client.new_topic(2, &[]));
    let epoch = group.join("m", &[&topic], 2).epoch;
    group.beat(group.beat_request("m", epoch).with_rack_id(Some(text("rack"))));

    let found = group.describe();
    assert_eq!((found.error_code.err(), &found.group_id), (None, &group.id));
    assert_eq!((&*found.group_state, &*found.assignor_name), ("Stable", "simple"));
    assert_eq!((found.group_epoch, found.assignment_epoch), (epoch, epoch));
    assert_eq!((found.members.len(), found.authorized_operations), (1, i32::MIN));
    let member = &found.members[0];
    assert_eq!((&*member.member_id, member.member_epoch), ("m", epoch));
    assert_eq!((&*member.client_id, &*member.client_host), ("kring-tests", "/127.0.0.1"));
    assert_eq!(member.rack_id.as_deref(), Some("rack"));
    assert_eq!(member.subscribed_topic_names, [topic.wire_name()]);
    let assigned = &member.assignment.topic_partitions[0];
    assert_eq!((assigned.topic_id, &assigned.topic_name), (topic.id, &topic.wire_name()));
    assert_eq!(assigned.partitions.len(), 2);

    group.leave("m");
    let empty = group.describe();
    assert_eq!((&*empty.group_state, empty.members.len()), ("Empty", 0));
    assert_eq!((empty.group_epoch, empty.assignment_epoch), (epoch + 1, epoch + 1));
}

#[test]
fn a_group_that_does_not_exist_is_not_found() {
    let mut group = ShareGroup::new(&target(), &[]);
    let found = group.describe();
    assert_eq!((found.error_code.err(), &found.group_id), (Some(GroupIdNotFound), &group.id));
    assert_eq!(found.error_message, Some(text(&format!("Group {} not found.", *group.id))));

    let nameless = ShareGroupDescribeRequest::default().with_group_ids(vec![text("").into()]);
    assert_eq!(
        group.coordinator.call(1, nameless).groups[0].error_code.err(),
        Some(InvalidGroupId)
    );
}

#[test]
fn listings_filter_share_groups_by_type_and_state() {
    let mut group = ShareGroup::new(&target(), &[]);
    group.join("m", &[&Topic::unknown()], 0);
    assert_eq!(group.coordinator.state(), "share Stable");
    let mut protocol = |version, types: &[&str], states: &[&str]| {
        let request = ListGroupsRequest::default()
            .with_types_filter(types.iter().copied().map(text).collect())
            .with_states_filter(states.iter().copied().map(text).collect());
        let mut all = group.coordinator.call(version, request).groups.into_iter();
        all.find(|it| it.group_id == group.id).map(|it| it.protocol_type.to_string())
    };
    assert_eq!(protocol(0, &[], &[]).as_deref(), Some("share"));
    assert_eq!(protocol(5, &["SHARE"], &["stable"]).as_deref(), Some("share"));
    assert_eq!(protocol(5, &["classic", "consumer"], &[]), None);
    assert_eq!(protocol(5, &["share"], &["Empty"]), None);
}

#[test]
fn a_share_group_refuses_the_requests_of_consumer_groups_even_when_empty() {
    let (mut share, topic) = queue(&[], &[]);
    let group = &mut share.coordinator;
    let member = JoinGroupResponse::default().with_member_id(text("m"));
    let joined = group.join(9, &group.subscriber(&topic));
    assert_eq!(joined.error_code.err(), Some(InconsistentGroupProtocol));
    assert_eq!(group.heartbeat(&member), Some(UnknownMemberId));
    let synced = group.call(3, group.sync_request(&member, &[]));
    assert_eq!(synced.error_code.err(), Some(UnknownMemberId));
    assert_eq!(group.beat(group.entry_request("m", &[&topic])), Some(GroupIdNotFound));
    assert_eq!(group.commit(8, group.commit_request(&topic, 1)), Some(GroupIdNotFound));
    assert_eq!(group.commit_as("", -1, &topic, 1), Some(GroupIdNotFound));
    let fetched = group.fetch(group.fetch_request(&topic));
    let offset = fetched.topics[0].partitions[0].committed_offset;
    assert_eq!((fetched.error_code.err(), offset), (None, -1));
    let request = OffsetDeleteRequest::default().with_group_id(group.id.clone());
    assert_eq!(group.call(0, request).error_code.err(), Some(GroupIdNotFound));

    let (old, new) = (group.describe(5), group.describe(6));
    assert_eq!((old.error_code.err(), &*old.group_state), (None, "Dead"));
    assert_eq!(new.error_code.err(), Some(GroupIdNotFound));
    let not_a = |kind, id: &str| Some(text(&format!("Group {id} is not a {kind} group.")));
    assert_eq!(new.error_message, not_a("classic", &group.id));
    let modern = group.describe_consumers(1);
    assert_eq!(modern.error_code.err(), Some(GroupIdNotFound));
    assert_eq!(modern.error_message, not_a("consumer", &group.id));
    assert_eq!(group.state(), "share Empty");
}

#[test]
fn a_group_of_another_kind_refuses_the_requests_of_share_groups_even_with_only_offsets() {
    let client = target();
    let topic = client.new_topic(1, &[]);
    let [mut classic, mut modern, mut offsets] = [(); 3].map(|()| Group::new(&client));
    classic.settle(&classic.subscriber(&topic), b"");
    modern.enter(modern.entry_request("m", &[&topic]), 1);
    assert_eq!(offsets.commit_as("", -1, &topic, 1), None);

    for other in [classic, modern, offsets] {
        let mut group = ShareGroup::named(&client, &other.id);
        let message = Some(text(&format!("Group {} is not a share group.", *group.id)));
        let joined = group.beat(group.join_request("m", &[&topic]));
        let described = group.describe();
        let altered = group.coordinator.call(0, group.alter_offsets_request(&topic, &[(0, 0)]));
        let deleted = group.coordinator.call(0, group.delete_offsets_request(&[&topic]));
        let refusals = [
            (joined.error_code, joined.error_message),
            (described.error_code, described.error_message),
            (altered.error_code, altered.error_message),
            (deleted.error_code, deleted.error_message),
        ];
        assert_eq!(refusals, [(); 4].map(|()| (GroupIdNotFound.code(), message.clone())));
        let all = group.offsets(None);
        assert_eq!((all.error_code.err(), all.topics.len()), (None, 0));
    }
}

#[test]
fn only_an_empty_group_is_deleted_and_its_state_goes_with_it() {
    let (mut group, topic) = queue(&[], &[3]);
    let mut consumer = group.consumer(&topic);
    assert_eq!(consumer.poll(), [(0, 2, 1)]);
    assert_eq!(consumer.acknowledge(&[(0, 2, &[ACCEPT])]), None);
    group.join("m", &[&topic], 1);
    assert_eq!(group.coordinator.delete(2), Some(NonEmptyGroup));
    assert_eq!(group.progress(&topic).1, 0);

    group.leave("m");
    assert_eq!(group.coordinator.delete(2), None);
    assert_eq!(group.coordinator.state(), "none");
    assert_eq!(stored(&group, &topic).summary(), Ok(NO_STATE));
    assert_eq!(group.coordinator.delete(2), Some(GroupIdNotFound));

    // Kafka's leader keeps its copy of the state until the group's last connection closes.
    drop(consumer);
    group.initialize(&topic);
    assert_eq!(afresh(&group, &topic), [(0, 2, 1)]);
}

#[test]
fn a_groups_settings_stay_within_the_brokers_bounds() {
    let group = ShareGroup::new(&target(), &[]);
    let mut connection = group.client.connect();
    let refused = [
        ("share.auto.offset.reset", "none"),
        ("share.auto.offset.reset", "by_duration:-PT1H"),
        ("share.isolation.level", "serializable"),
        ("share.record.lock.duration.ms", "999"),
        ("share.record.lock.duration.ms", "600001"),
        ("share.delivery.count.limit", "1"),
        ("share.delivery.count.limit", "11"),
        ("share.partition.max.record.locks", "99"),
        ("share.partition.max.record.locks", "4001"),
        ("share.heartbeat.interval.ms", "49"),
        ("share.session.timeout.ms", "600001"),
    ];
    for (key, value) in refused {
        let request = alter_request(GROUP_RESOURCE, &group.id, &[(SET, key, Some(value))]);
        let code = connection.call(1, &request).responses[0].error_code;
        assert_eq!(code.err(), Some(InvalidConfig), "{key}={value}");
    }

    let defaults = [
        ("share.auto.offset.reset", "latest"),
        ("share.delivery.count.limit", "5"),
        ("share.isolation.level", "read_uncommitted"),
        ("share.partition.max.record.locks", "2000"),
        ("share.record.lock.duration.ms", "600000"),
        ("share.renew.acknowledge.enable", "true"),
    ];
    for (key, value) in defaults {
        let reply = connection.call(4, &describe_request(GROUP_RESOURCE, &group.id, Some(&[key])));
        assert_eq!(reply.results[0].configs[0].value.as_deref(), Some(value), "{key}");
    }
}
