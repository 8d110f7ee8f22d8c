//! DescribeTopicPartitions.

use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};

use super::*;

type Place<'a> = (&'a str, i32);

fn request(names: &[&str], from: Option<Place>, limit: i32) -> DescribeTopicPartitionsRequest {
    let named = |name: &&str| TopicRequest::default().with_name(text(name).into());
    let cursor = |(name, index): Place| {
        Cursor::default().with_topic_name(text(name).into()).with_partition_index(index)
    };
    DescribeTopicPartitionsRequest::default()
        .with_topics(names.iter().map(named).collect())
        .with_cursor(from.map(cursor))
        .with_response_partition_limit(limit)
}

/// Each topic with its partitions or its error, then the next cursor.
fn summary(reply: &DescribeTopicPartitionsResponse) -> String {
    let topics = reply.topics.iter().map(|topic| {
        let name = topic.name.as_ref().unwrap().as_str();
        let indexes = Vec::from_iter(topic.partitions.iter().map(|it| it.partition_index));
        match topic.error_code.err() {
            None => format!("{name} {indexes:?}"),
            Some(error) => format!("{name} {error:?}"),
        }
    });
    let next = reply.next_cursor.iter();
    let next = next.map(|it| format!("next {} {}", it.topic_name.as_str(), it.partition_index));
    topics.chain(next).collect::<Vec<_>>().join(", ")
}

#[test]
fn a_partition_is_described_as_metadata_describes_it() {
    let topic = topic_with(&[]);
    let described = call(&request(&[&topic.name], None, 10)).topics.remove(0);
    assert_eq!((described.topic_id, described.is_internal), (topic.id, false));
    assert_eq!(described.topic_authorized_operations, 0b1101_1111_1000);
    let [partition] = &described.partitions[..] else { panic!("{described:?}") };
    let listed = target().partition(&topic, 0);
    assert_eq!(
        (partition.error_code, partition.leader_id, partition.leader_epoch),
        (0, listed.leader_id, listed.leader_epoch)
    );
    assert_eq!([&partition.replica_nodes, &partition.isr_nodes], [&listed.replica_nodes; 2]);
    assert_eq!(partition.offline_replicas.len(), 0);
    assert_eq!(partition.eligible_leader_replicas, Some(Vec::new()));
    assert_eq!(partition.last_known_elr, Some(Vec::new()));
}

#[test]
fn pages_run_by_name_and_index_from_the_cursor_to_the_limit() {
    let prefix = unique("paged") + "-";
    let [a, b, c, illegal] = ["a", "b", "c", "d!"].map(|name| format!("{prefix}{name}"));
    target().create_topic(&a, 3, 1, &[]);
    target().create_topic(&c, 2, 1, &[]);
    let (a, b, c) = (a.as_str(), b.as_str(), c.as_str());
    let rows = [
        ("out of order and twice", (vec![c, a, c], None, 9), "a [0, 1, 2], c [0, 1]"),
        ("a limit inside a topic", (vec![a, c], None, 4), "a [0, 1, 2], c [0], next c 1"),
        ("a limit between topics", (vec![a, c], None, 3), "a [0, 1, 2], next c 0"),
        ("a limit at the end", (vec![a, c], None, 5), "a [0, 1, 2], c [0, 1]"),
        ("a limit below one", (vec![a], None, -1), "a [0], next a 1"),
        ("a cursor", (vec![a, c], Some((a, 2)), 2), "a [2], c [0], next c 1"),
        ("a cursor in a later topic", (vec![a, c], Some((c, 1)), 9), "c [1]"),
        ("a cursor past its topic", (vec![a, c], Some((a, 7)), 9), "a [], c [0, 1]"),
        ("a cursor outside the list", (vec![c], Some((a, 0)), 9), "c InvalidRequest"),
        ("a negative cursor", (vec![a], Some((a, -1)), 9), "a InvalidRequest"),
        ("an unknown topic", (vec![b, c], None, 2), "b UnknownTopicOrPartition, c [0, 1]"),
        ("an illegal name", (vec![&illegal], None, 9), "d! InvalidTopicException"),
        ("every topic", (vec![], Some((a, 1)), 3), "a [1, 2], c [0], next c 1"),
        ("every topic after a missing one", (vec![], Some((b, 1)), 1), "c [0], next c 1"),
    ];
    let rows = rows.map(|(description, input, expected)| (description, input, expected.to_owned()));
    check_table(rows, |(names, from, limit)| {
        summary(&call(&request(&names, from, limit))).replace(&prefix, "")
    });
}
