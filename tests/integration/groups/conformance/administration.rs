use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::*;

use crate::groups::wire::Group;
use crate::harness::{Coordinator, eventually, target, text, versions};

/// Read, delete and describe a group; describe and alter its settings.
const ALL_OPERATIONS: i32 = 1 << 3 | 1 << 6 | 1 << 8 | 1 << 10 | 1 << 11;

#[test]
fn a_coordinator_is_found_in_every_version() {
    let client = target();
    let (id, address) = client.brokers().pop_first().unwrap();
    for kind in [Coordinator::Group, Coordinator::Transaction] {
        let mut connection = client.coordinator(kind, "key");
        let request = FindCoordinatorRequest::default().with_key_type(kind as i8);
        for version in kind as i16..4 {
            let found = connection.call(version, &request.clone().with_key("key".into()));
            assert_eq!((found.error_code, found.node_id.0), (0, id));
            assert_eq!(format!("{}:{}", found.host, found.port), address);
        }
        for version in 4..=6 {
            let found = connection
                .call(version, &request.clone().with_coordinator_keys(vec!["a".into(), "".into()]));
            let found =
                found.coordinators.iter().map(|it| (it.key.as_str(), it.error_code, it.node_id.0));
            assert_eq!(Vec::from_iter(found), [("a", 0, id), ("", 0, id)]);
        }
    }
    let topic = client.metadata(&["__consumer_offsets"]).topics.remove(0);
    assert_eq!((topic.is_internal, topic.partitions.len()), (true, 4));
}

#[test]
fn an_unknown_kind_of_coordinator_is_refused() {
    let request = FindCoordinatorRequest::default().with_key_type(9).with_key("key".into());
    let refused = target().connect().call(3, &request);
    assert_eq!((refused.error_code.err(), refused.node_id.0), (Some(InvalidRequest), -1));
}

#[test]
fn groups_are_listed_in_every_version_and_filtered() {
    let client = target();
    let topic = client.new_topic(1, &[]);
    let [mut simple, mut classic, mut consumer] = [(); 3].map(|()| Group::new(&client));
    simple.commit_as("", -1, &topic, 1);
    classic.settle(&classic.subscriber(&topic).with_protocol_type("connect".into()), b"");
    consumer.enter(consumer.entry_request("m", &[&topic]), 1);
    eventually("all groups are loaded", || simple.state() == "classic Empty");

    let list = |version, states: &[&str], types: &[&str]| -> Vec<String> {
        let request = ListGroupsRequest::default()
            .with_states_filter(states.iter().copied().map(text).collect())
            .with_types_filter(types.iter().copied().map(text).collect());
        let listed = client.connect().call(version, &request).groups;
        let find = |group: &Group| listed.iter().find(|it| it.group_id == group.id);
        [&simple, &classic, &consumer]
            .into_iter()
            .filter_map(find)
            .map(|it| it.protocol_type.to_string())
            .collect()
    };
    for version in versions::<ListGroupsRequest>() {
        assert_eq!(list(version, &[], &[]), ["", "connect", "consumer"]);
    }
    assert_eq!(list(4, &["STABLE"], &[]), ["connect", "consumer"]);
    assert_eq!(list(5, &[], &["Classic"]), ["", "connect"]);
    assert_eq!(list(5, &["empty", "Stable"], &["consumer", "share"]), ["consumer"]);
    assert_eq!(list(5, &["other"], &[]), [""; 0]);
}

#[test]
fn a_classic_group_is_described_in_every_version() {
    let client = target();
    let (mut group, topic) = (Group::new(&client), client.new_topic(1, &[]));
    let request = group.subscriber(&topic).with_group_instance_id(Some("x".into()));
    let joined = group.join(9, &request);
    let unsettled = group.describe(6);
    assert_eq!((&*unsettled.group_state, &*unsettled.protocol_data), ("CompletingRebalance", ""));
    assert!(unsettled.members[0].member_metadata.is_empty());

    group.call(3, group.sync_request(&joined, &[(&joined.member_id, b"mine")]));
    for version in versions::<DescribeGroupsRequest>() {
        let described = group.describe(version);
        assert_eq!(
            (&*described.group_state, &*described.protocol_type, &*described.protocol_data),
            ("Stable", "consumer", "range")
        );
        assert_eq!(described.authorized_operations, i32::MIN);
        let [member] = &described.members[..] else { panic!("{described:?}") };
        assert_eq!((&*member.client_id, &*member.client_host), ("kring-tests", "/127.0.0.1"));
        assert_eq!(member.group_instance_id.as_deref(), (version >= 4).then_some("x"));
        assert_eq!(member.member_metadata, request.protocols[0].metadata);
        assert_eq!(member.member_assignment, &b"mine"[..]);
    }
    let request = DescribeGroupsRequest::default()
        .with_groups(vec![group.id.clone()])
        .with_include_authorized_operations(true);
    assert_eq!(group.call(3, request).groups[0].authorized_operations, ALL_OPERATIONS);
    assert_eq!(group.describe_consumers(1).error_code.err(), Some(GroupIdNotFound));
}

#[test]
fn a_consumer_group_is_described_in_both_versions() {
    let client = target();
    let (mut group, topic) = (Group::new(&client), client.new_topic(1, &[]));
    let consumer =
        group.enter(group.entry_request("m", &[&topic]).with_rack_id(Some("r".into())), 1);
    for version in versions::<ConsumerGroupDescribeRequest>() {
        let described = group.describe_consumers(version);
        assert_eq!((&*described.group_state, &*described.assignor_name), ("Stable", "uniform"));
        assert_eq!(
            (described.group_epoch, described.assignment_epoch),
            (consumer.epoch, consumer.epoch)
        );
        let [member] = &described.members[..] else { panic!("{described:?}") };
        assert_eq!((&*member.member_id, member.member_epoch), ("m", consumer.epoch));
        assert_eq!((member.rack_id.as_deref(), member.instance_id.as_deref()), (Some("r"), None));
        assert_eq!((&*member.client_id, &*member.client_host), ("kring-tests", "/127.0.0.1"));
        assert_eq!(member.subscribed_topic_names, [topic.wire_name()]);
        assert_eq!(member.subscribed_topic_regex.as_deref(), Some(""));
        assert_eq!(member.assignment, member.target_assignment);
        let assigned = &member.assignment.topic_partitions[0];
        assert_eq!((assigned.topic_id, &assigned.topic_name), (topic.id, &topic.wire_name()));
    }
    let request = ConsumerGroupDescribeRequest::default()
        .with_group_ids(vec![group.id.clone(), text("").into()])
        .with_include_authorized_operations(true);
    let mut described = group.call(1, request).groups;
    described.sort_by_key(|group| group.error_code);
    assert_eq!(described[0].authorized_operations, ALL_OPERATIONS);
    assert_eq!(described[1].error_code.err(), Some(InvalidGroupId));
    assert_eq!(group.describe(6).error_code.err(), Some(GroupIdNotFound));
}

#[test]
fn an_unknown_group_is_dead_and_in_newer_versions_an_error() {
    let mut group = Group::new(&target());
    for (version, error) in [(5, None), (6, Some(GroupIdNotFound))] {
        let described = group.describe(version);
        assert_eq!((described.error_code.err(), &*described.group_state), (error, "Dead"));
        assert_eq!(
            (described.group_id, described.error_message.is_some()),
            (group.id.clone(), error.is_some())
        );
    }
    assert_eq!(group.describe_consumers(1).error_code.err(), Some(GroupIdNotFound));
}

#[test]
fn only_an_empty_group_is_deleted_and_its_offsets_with_it() {
    let client = target();
    let topic = client.new_topic(1, &[]);
    for version in versions::<DeleteGroupsRequest>() {
        let mut group = Group::new(&client);
        group.commit_as("", -1, &topic, 7);
        let member = match version {
            0 => group.enter(group.entry_request("m", &[&topic]), 1).id,
            _ => group.settle(&group.subscriber(&topic), b"").member_id.to_string(),
        };
        assert_eq!(group.delete(version), Some(NonEmptyGroup));
        assert_eq!(group.leave(&[(&member, None)]), [None]);
        assert_eq!((group.delete(version), group.delete(version)), (None, Some(GroupIdNotFound)));
        assert_eq!((group.state().as_str(), group.committed(&topic)), ("none", -1));
    }
}
