//! DescribeShareGroupOffsets, AlterShareGroupOffsets and DeleteShareGroupOffsets.

use uuid::Uuid;

use super::*;

/// Each partition's index, start offset, leader epoch, lag and error.
fn rows(group: &mut ShareGroup, topic: &Topic, indexes: &[i32]) -> Vec<(i32, i64, i32, i64, Code)> {
    let found = group.offsets(Some(&[(topic, indexes)]));
    assert_eq!(found.error_code.err(), None);
    let mut rows: Vec<_> = (found.topics[0].partitions.iter())
        .map(|it| {
            (it.partition_index, it.start_offset, it.leader_epoch, it.lag, it.error_code.err())
        })
        .collect();
    rows.sort_by_key(|row| row.0);
    rows
}

/// The error of the request, and those of its partitions.
fn alter(group: &mut ShareGroup, topic: &Topic, offsets: &[(i32, i64)]) -> (Code, Vec<Code>) {
    let reply = group.coordinator.call(0, group.alter_offsets_request(topic, offsets));
    let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
    (reply.error_code.err(), partitions.map(|it| it.error_code.err()).collect())
}

#[test]
fn the_lag_leaves_out_what_is_done_past_the_start_offset() {
    let (mut group, topic) = queue(&[], &[6]);
    let mut consumer = group.consumer(&topic);
    assert_eq!(consumer.poll(), [(0, 5, 1)]);
    assert_eq!(consumer.acknowledge(&[(1, 3, &[ACCEPT, REJECT, RELEASE])]), None);
    assert_eq!(group.progress(&topic), (0, 4));
    append(&topic, &[10]);
    assert_eq!(rows(&mut group, &topic, &[0]), [(0, 0, 0, 14, None)]);

    let old = group.coordinator.call(0, group.offsets_request(None)).groups.remove(0);
    assert_eq!((old.topics[0].topic_id, &old.topics[0].topic_name), (topic.id, &topic.wire_name()));
    assert_eq!(
        (old.topics[0].partitions[0].start_offset, old.topics[0].partitions[0].lag),
        (0, -1)
    );
}

#[test]
fn the_start_offset_and_the_lag_follow_the_acknowledgements() {
    let (mut group, topic) = queue(&[], &[6]);
    let mut consumer = group.consumer(&topic);
    // Kafka stores no start before the first acknowledgement, and then stays one behind.
    let expected = if is_kafka() { [(-1, -1), (0, 4), (2, 0)] } else { [(0, 6), (2, 4), (6, 0)] };
    assert_eq!(consumer.poll(), [(0, 5, 1)]);
    assert_eq!(group.progress(&topic), expected[0]);
    assert_eq!(consumer.acknowledge(&[(0, 1, &[ACCEPT])]), None);
    assert_eq!(group.progress(&topic), expected[1]);
    assert_eq!(consumer.acknowledge(&[(2, 5, &[ACCEPT])]), None);
    assert_eq!(group.progress(&topic), expected[2]);
}

#[test]
fn what_has_no_offset_is_described_as_minus_one_without_an_error() {
    let (mut group, topic) = queue(&[], &[1]);
    let mut missing = ShareGroup::new(&target(), &[]);
    let none = (0, -1, 0, -1, None);
    assert_eq!(rows(&mut group, &topic, &[0]), [none]);
    assert_eq!(rows(&mut missing, &topic, &[0]), [none]);
    let unknown = Topic::unknown();
    assert_eq!(rows(&mut group, &unknown, &[0]), [none]);
    assert_eq!(group.offsets(Some(&[(&unknown, &[0])])).topics[0].topic_id, Uuid::nil());

    assert_eq!(group.offsets(None).topics[0].partitions[0].start_offset, -1);
    for empty in [missing.offsets(None), group.offsets(Some(&[]))] {
        assert_eq!((empty.error_code.err(), empty.topics.len()), (None, 0));
    }
    assert_eq!(missing.coordinator.state(), "none");
}

#[test]
fn altering_offsets_needs_an_empty_group_and_forgets_all_deliveries() {
    let (mut group, topic) = queue(&[], &[6]);
    let mut consumer = group.consumer(&topic);
    assert_eq!(consumer.poll(), [(0, 5, 1)]);
    assert_eq!(consumer.acknowledge(&[(0, 5, &[ACCEPT])]), None);
    group.join("m", &[&topic], 1);
    assert_eq!(alter(&mut group, &topic, &[(0, 2)]), (Some(NonEmptyGroup), vec![]));

    group.leave("m");
    drop(consumer);
    assert_eq!(alter(&mut group, &topic, &[(0, 2)]), (None, vec![None]));
    assert_eq!(group.progress(&topic), (2, 4));
    assert_eq!(afresh(&group, &topic), [(2, 5, 1)]);
}

#[test]
fn altering_offsets_creates_the_group_and_checks_partitions_but_not_offsets() {
    let client = target();
    let (mut group, topic) = (ShareGroup::new(&client, &[]), client.new_topic(2, &[]));
    append(&topic, &[3]);
    stored(&group, &topic);
    Stored::find(&client, Key::new(&group.id, &topic, 1));
    let unknown = Some(UnknownTopicOrPartition);
    let altered = alter(&mut group, &topic, &[(0, 1), (1, 50), (2, 0)]);
    assert_eq!(altered, (None, vec![None, None, unknown]));
    assert_eq!(alter(&mut group, &Topic::unknown(), &[(0, 0)]), (None, vec![unknown]));
    assert_eq!(group.coordinator.state(), "share Empty");
    assert_eq!(rows(&mut group, &topic, &[0, 1]), [(0, 1, 0, 2, None), (1, 50, 0, -50, None)]);

    group.join("m", &[&topic], 2);
    assert_eq!(group.consumer(&topic).poll(), [(1, 2, 1)]);
}

#[test]
fn deleting_offsets_needs_an_empty_group_and_answers_for_each_topic() {
    let (mut group, topic) = queue(&[], &[2]);
    let (unread, unknown) = (group.client.new_topic(1, &[]), Topic::unknown());
    stored(&group, &unread);
    assert_eq!(alter(&mut group, &topic, &[(0, 1)]), (None, vec![None]));
    let request = group.delete_offsets_request(&[&topic, &unread, &unknown]);
    group.join("m", &[&topic], 1);
    let refused = group.coordinator.call(0, request.clone());
    assert_eq!((refused.error_code.err(), refused.responses.len()), (Some(NonEmptyGroup), 0));

    group.leave("m");
    let answers = group.coordinator.call(0, request).responses;
    let answer = |topic: &Topic| {
        let found = answers.iter().find(|it| it.topic_name == topic.wire_name()).unwrap();
        (found.topic_id, found.error_code.err(), found.error_message.as_deref())
    };
    let error = Some(UnknownTopicOrPartition);
    assert_eq!(answer(&topic), (topic.id, None, None));
    let message = "There is no offset information to delete.";
    assert_eq!(answer(&unread), (Uuid::nil(), error, Some(message)));
    let message = "This server does not host this topic-partition.";
    assert_eq!(answer(&unknown), (Uuid::nil(), error, Some(message)));
    assert_eq!(group.offsets(None).topics, []);
    assert_eq!(stored(&group, &topic).summary(), Ok(NO_STATE));

    group.initialize(&topic);
    assert_eq!(group.consumer(&topic).poll(), [(0, 1, 1)]);
}

#[test]
fn changes_need_a_group_id_and_deleting_needs_a_group() {
    let (mut group, topic) = (ShareGroup::new(&target(), &[]), Topic::unknown());
    let deletion = group.delete_offsets_request(&[&topic]);
    assert_eq!(group.coordinator.call(0, deletion.clone()).error_code.err(), Some(GroupIdNotFound));
    let deleted = group.coordinator.call(0, deletion.with_group_id(text("").into()));
    assert_eq!(deleted.error_code.err(), Some(InvalidGroupId));
    let change = group.alter_offsets_request(&topic, &[(0, 0)]).with_group_id(text("").into());
    assert_eq!(group.coordinator.call(0, change).error_code.err(), Some(InvalidGroupId));
}
