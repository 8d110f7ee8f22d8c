use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::{ConsumerProtocolAssignment, JoinGroupResponse};
use kafka_protocol::protocol::Decodable;

use crate::groups::wire::{Group, embed};
use crate::harness::{Topic, target};

fn assignment(topic: &Topic, partitions: &[i32]) -> ConsumerProtocolAssignment {
    let topic = TopicPartition::default()
        .with_topic(topic.wire_name())
        .with_partitions(partitions.to_vec());
    ConsumerProtocolAssignment::default().with_assigned_partitions(vec![topic])
}

/// The partitions that a classic member is given.
fn sync(group: &mut Group, member: &JoinGroupResponse) -> Vec<i32> {
    let synced = group.call(3, group.sync_request(member, &[]));
    assert_eq!(synced.error_code.err(), None);
    let assignment =
        ConsumerProtocolAssignment::decode(&mut synced.assignment.slice(2..), 0).unwrap();
    assignment.assigned_partitions.into_iter().flat_map(|topic| topic.partitions).collect()
}

#[test]
fn an_empty_group_changes_its_protocol_and_keeps_its_offsets() {
    let client = target();
    let (mut group, topic) = (Group::new(&client), client.new_topic(1, &[]));
    assert_eq!(group.commit_as("", -1, &topic, 7), None);
    group.enter(group.entry_request("m", &[&topic]), 1);
    assert_eq!(group.beat(group.beat_request("m", -1)), None);
    assert_eq!(group.state(), "consumer Empty");

    group.settle(&group.subscriber(&topic), b"");
    assert_eq!((group.state().as_str(), group.committed(&topic)), ("classic Stable", 7));
}

#[test]
fn a_running_classic_group_takes_in_a_consumer_and_turns_back_when_it_leaves() {
    let client = target();
    let (mut group, topic) = (Group::new(&client), client.new_topic(2, &[]));
    let classic = group.settle(&group.subscriber(&topic), &embed(&assignment(&topic, &[0, 1])));
    let mut modern = group.enter(group.entry_request("modern", &[&topic]), 0);
    assert_eq!(group.heartbeat(&classic), Some(RebalanceInProgress));
    assert_eq!(group.commit_as(&classic.member_id, classic.generation_id, &topic, 5), None);

    let rejoin = group.subscriber(&topic).with_member_id(classic.member_id.clone());
    let classic_member = group.join(9, &rejoin);
    assert_eq!(
        (classic_member.leader.as_str(), classic_member.protocol_name.as_deref()),
        ("", Some("range"))
    );
    let kept = sync(&mut group, &classic_member);
    group.beat_until(&mut modern, 1);
    assert_eq!(kept, [1 - modern.partitions()[0]]);
    assert_eq!(
        (group.heartbeat(&classic_member), group.heartbeat(&classic)),
        (None, Some(IllegalGeneration))
    );
    assert_eq!(group.state(), "consumer Stable");
    let mut types: Vec<_> =
        group.describe_consumers(1).members.iter().map(|it| it.member_type).collect();
    types.sort_unstable();
    assert_eq!(types, [0, 1]);

    assert_eq!(group.beat(group.beat_request("modern", -1)), None);
    assert_eq!(group.state(), "classic PreparingRebalance");
    assert_eq!(group.heartbeat(&classic_member), Some(RebalanceInProgress));
    assert_eq!(group.join(9, &rejoin).leader, classic.member_id);
}

#[test]
fn a_classic_member_joins_a_running_consumer_group() {
    let client = target();
    let (mut group, topic) = (Group::new(&client), client.new_topic(2, &[]));
    let mut modern = group.enter(group.entry_request("modern", &[&topic]), 2);
    let stranger = group.subscriber(&topic).with_protocol_type("connect".into());
    assert_eq!(group.join(9, &stranger).error_code.err(), Some(InconsistentGroupProtocol));

    let classic_member = group.join(9, &group.subscriber(&topic));
    group.beat_until(&mut modern, 1);
    assert_eq!(sync(&mut group, &classic_member), [0; 0]);
    assert_eq!(group.heartbeat(&classic_member), None);
    group.confirm(&mut modern);
    assert_eq!(group.heartbeat(&classic_member), Some(RebalanceInProgress));
    let classic_member =
        group.join(9, &group.subscriber(&topic).with_member_id(classic_member.member_id));
    assert_eq!(sync(&mut group, &classic_member).len(), 1);

    assert_eq!(group.leave(&[(&classic_member.member_id, None)]), [None]);
    group.beat_until(&mut modern, 2);
}

#[test]
fn a_group_that_the_coordinator_could_not_assign_is_not_converted() {
    let client = target();
    let topic = client.new_topic(1, &[]);
    let custom = embed(&assignment(&topic, &[0]).with_user_data(Some("state".into())));
    for (protocol_type, assigned) in
        [("connect", &b""[..]), ("consumer", &custom), ("consumer", b"?")]
    {
        let mut group = Group::new(&client);
        let member = group
            .settle(&group.subscriber(&topic).with_protocol_type(protocol_type.into()), assigned);
        assert_eq!(group.beat(group.entry_request("m", &[&topic])), Some(GroupIdNotFound));
        assert_eq!(group.heartbeat(&member), None);
    }
}
