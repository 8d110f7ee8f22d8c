use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest};

use crate::groups::wire::{Code, Group};
use crate::harness::{Topic, eventually, frame, target, text, versions};

/// The group's error, and each topic's error for its partition 0.
fn delete(group: &mut Group, topics: &[&Topic]) -> (Code, Vec<Code>) {
    let first = |topic: &&Topic| {
        OffsetDeleteRequestTopic::default()
            .with_name(topic.wire_name())
            .with_partitions(vec![OffsetDeleteRequestPartition::default()])
    };
    let request = OffsetDeleteRequest::default().with_group_id(group.id.clone());
    let response = group.call(0, request.with_topics(topics.iter().map(first).collect()));
    let code = |topic: &&Topic| {
        let answer = response.topics.iter().find(|answer| answer.name == topic.wire_name())?;
        Some(answer.partitions[0].error_code.err())
    };
    (response.error_code.err(), topics.iter().filter_map(code).collect())
}

#[test]
fn an_offset_is_committed_in_every_version() {
    let client = target();
    let (mut group, topic) = (Group::new(&client), client.new_topic(1, &[]));
    for version in versions::<OffsetCommitRequest>() {
        let mut request = group.commit_request(&topic, version.into());
        request.topics[0].partitions[0].committed_leader_epoch = 3;
        request.topics[0].partitions[0].committed_metadata = (version % 2 == 0).then(|| "é".into());
        assert_eq!(group.commit(version, request), None);

        let fetched = group.fetch(group.fetch_request(&topic)).topics[0].partitions.remove(0);
        assert_eq!(fetched.committed_offset, i64::from(version));
        assert_eq!(fetched.committed_leader_epoch, if version < 6 { -1 } else { 3 });
        assert_eq!(fetched.metadata.as_deref(), Some(if version % 2 == 0 { "é" } else { "" }));
    }
}

#[test]
fn bytes_that_are_not_utf8_are_replaced_in_any_string() {
    let client = target();
    let topic = client.new_topic(1, &[]);
    for version in versions::<OffsetCommitRequest>() {
        let mut group = Group::named(&client, &format!("{}-{version}\u{fffd}", topic.name));
        let id = text(&group.id.replace('\u{fffd}', "~"));
        let mut request = group.commit_request(&topic, 5).with_group_id(id.into());
        request.topics[0].partitions[0].committed_metadata = Some("~\x01".into());
        group.connection.client_id = "client~".into();
        let (mut bytes, pending) = group.connection.encode(version, &request);
        bytes.iter_mut().filter(|byte| **byte == b'~').for_each(|byte| *byte = 0xff);
        group.connection.write(&frame(&bytes));
        assert_eq!(group.connection.receive(pending).topics[0].partitions[0].error_code, 0);

        let fetched = group.fetch(group.fetch_request(&topic)).topics[0].partitions.remove(0);
        assert_eq!((fetched.committed_offset, fetched.metadata), (5, Some("\u{fffd}\x01".into())));
    }
}

#[test]
fn offsets_are_fetched_in_the_versions_for_one_group() {
    let client = target();
    let (mut group, topic) = (Group::new(&client), client.new_topic(2, &[]));
    group.commit_as("", -1, &topic, 7);
    let both = OffsetFetchRequestTopic::default()
        .with_name(topic.wire_name())
        .with_partition_indexes(vec![0, 1]);
    let request = OffsetFetchRequest::default().with_group_id(group.id.clone());
    for version in 1..=7 {
        let mut fetch = |topics| -> Vec<_> {
            let response = group.call(version, request.clone().with_topics(topics));
            let partitions = response.topics.into_iter().flat_map(|topic| topic.partitions);
            partitions.map(|it| (it.partition_index, it.committed_offset, it.error_code)).collect()
        };
        assert_eq!(fetch(Some(vec![both.clone()])), [(0, 7, 0), (1, -1, 0)]);
        assert_eq!(fetch(Some(Vec::new())), []);
        if version > 1 {
            assert_eq!(fetch(None), [(0, 7, 0)]);
        }
    }
}

#[test]
fn offsets_of_several_groups_are_fetched_at_once() {
    let client = target();
    let (mut group, unknown, topic) =
        (Group::new(&client), Group::new(&client), client.new_topic(1, &[]));
    group.commit_as("", -1, &topic, 7);
    let groups = vec![group.fetch_request(&topic).with_topics(None), unknown.fetch_request(&topic)];
    for version in [8, 9] {
        let response =
            group.call(version, OffsetFetchRequest::default().with_groups(groups.clone()));
        let answers = response.groups.iter().map(|it| {
            (it.group_id.clone(), it.error_code, it.topics[0].partitions[0].committed_offset)
        });
        assert_eq!(
            Vec::from_iter(answers),
            [(group.id.clone(), 0, 7), (unknown.id.clone(), 0, -1)]
        );
    }
    assert_eq!(group.committed(&Topic::unknown()), -1);
}

#[test]
fn each_partition_of_a_commit_gets_its_own_error() {
    let client = target();
    let (mut group, topic) = (Group::new(&client), client.new_topic(2, &[]));
    assert_eq!(group.commit_as("", -1, &Topic::unknown(), 1), Some(UnknownTopicOrPartition));
    assert_eq!(group.state(), "none");

    let mut request = group.commit_request(&topic, 7);
    let model = request.topics[0].partitions.remove(0);
    request.topics[0].partitions = [(-1, 0), (0, 4096), (1, 4097), (2, 0)]
        .map(|(index, length)| {
            model
                .clone()
                .with_partition_index(index)
                .with_committed_metadata(Some(text(&"é".repeat(length))))
        })
        .into();
    let mut partitions = group.call(9, request).topics.remove(0).partitions;
    partitions.sort_by_key(|partition| partition.partition_index);
    let unknown = Some(UnknownTopicOrPartition);
    assert_eq!(
        Vec::from_iter(partitions.iter().map(|it| it.error_code.err())),
        [unknown, None, Some(OffsetMetadataTooLarge), unknown]
    );
    assert_eq!(group.committed(&topic), 7);
}

#[test]
fn a_member_of_no_group_is_refused_as_its_version_expects() {
    let client = target();
    let (mut group, topic) = (Group::new(&client), client.new_topic(1, &[]));
    let request = group.commit_request(&topic, 1).with_generation_id_or_member_epoch(1);
    assert_eq!(group.commit(8, request.clone()), Some(IllegalGeneration));
    assert_eq!(group.commit(9, request), Some(GroupIdNotFound));
}

#[test]
fn the_empty_group_id_holds_offsets_too() {
    let client = target();
    let (mut group, topic) = (Group::named(&client, ""), client.new_topic(1, &[]));
    assert_eq!(group.commit_as("", -1, &topic, 7), None);
    assert_eq!(group.committed(&topic), 7);
    assert_eq!(delete(&mut group, &[&topic]).0, Some(InvalidGroupId));
    assert_eq!(&group.describe(6).group_state, "Empty");
    assert_eq!(group.delete(2), None);
}

#[test]
fn offsets_go_with_their_topic() {
    let client = target();
    let (mut group, topic) = (Group::new(&client), client.new_topic(1, &[]));
    group.commit_as("", -1, &topic, 7);
    client.delete_topic(&topic);
    eventually("the offset is gone", || {
        group.fetch(group.fetch_request(&topic).with_topics(None)).topics.is_empty()
    });
    assert_eq!(group.committed(&client.create_topic(&topic.name, 1, 1, &[])), -1);
    assert_eq!(group.state(), "classic Empty");
}

#[test]
fn only_offsets_that_no_member_subscribes_to_are_deleted() {
    let client = target();
    let (used, unused) = (client.new_topic(1, &[]), client.new_topic(1, &[]));
    for is_classic in [true, false] {
        let mut group = Group::new(&client);
        assert_eq!(delete(&mut group, &[&used]), (Some(GroupIdNotFound), vec![]));
        group.commit_as("", -1, &used, 1);
        group.commit_as("", -1, &unused, 2);
        if is_classic {
            group.settle(&group.subscriber(&used), b"");
        } else {
            group.enter(group.entry_request("m", &[&used]), 1);
        }
        let expected = vec![Some(GroupSubscribedToTopic), None, Some(UnknownTopicOrPartition)];
        assert_eq!(delete(&mut group, &[&used, &unused, &Topic::unknown()]), (None, expected));
        assert_eq!((group.committed(&used), group.committed(&unused)), (1, -1));
    }
    let mut group = Group::new(&client);
    group.settle(&group.subscriber(&used).with_protocol_type("connect".into()), b"");
    assert_eq!(delete(&mut group, &[&unused]).0, Some(NonEmptyGroup));
}
