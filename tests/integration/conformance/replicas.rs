//! ElectLeaders, reassignments and DescribeLogDirs on one broker.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;

use super::*;

const UNCLEAN: i8 = 1;

/// For the preferred leader.
pub fn election(topic: &Topic, partition: i32) -> ElectLeadersRequest {
    let wanted =
        TopicPartitions::default().with_topic(topic.wire_name()).with_partitions(vec![partition]);
    ElectLeadersRequest::default().with_topic_partitions(Some(vec![wanted]))
}

pub fn elected(reply: ElectLeadersResponse) -> Outcome<()> {
    assert_eq!(reply.error_code.err(), None);
    outcome(reply.replica_election_results[0].partition_result[0].error_code, ())
}

/// No replicas cancel a reassignment.
pub fn reassignment(
    topic: &Topic,
    partition: i32,
    replicas: Option<&[i32]>,
) -> AlterPartitionReassignmentsRequest {
    let partition = ReassignablePartition::default()
        .with_partition_index(partition)
        .with_replicas(replicas.map(broker_ids));
    let topic =
        ReassignableTopic::default().with_name(topic.wire_name()).with_partitions(vec![partition]);
    AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])
}

pub fn reassigned(reply: AlterPartitionReassignmentsResponse) -> Outcome<()> {
    assert_eq!(reply.error_code.err(), None);
    outcome(reply.responses[0].partitions[0].error_code, ())
}

pub fn listing(topic: &Topic) -> ListPartitionReassignmentsRequest {
    let topic = ListPartitionReassignmentsTopics::default()
        .with_name(topic.wire_name())
        .with_partition_indexes(vec![0]);
    ListPartitionReassignmentsRequest::default().with_topics(Some(vec![topic]))
}

#[test]
fn in_every_version_a_partition_that_is_led_well_needs_no_election() {
    let (topic, unknown) = (topic_with(&[]), Topic::unknown());
    for version in versions::<ElectLeadersRequest>() {
        let rows = [
            ("the preferred leader", election(&topic, 0), Err(ElectionNotNeeded)),
            ("a partition too high", election(&topic, 1), Err(UnknownTopicOrPartition)),
            ("an unknown topic", election(&unknown, 0), Err(UnknownTopicOrPartition)),
        ];
        check_table(rows, |request| elected(target().connect().call(version, &request)));
    }
    let unclean = election(&topic, 0).with_election_type(UNCLEAN);
    assert_eq!(elected(call(&unclean)), Err(ElectionNotNeeded));
    assert_eq!(target().partition(&topic, 0).leader_epoch, 0);
}

#[test]
fn an_election_everywhere_leaves_out_the_partitions_that_need_none() {
    topic_with(&[]);
    let reply = call(&ElectLeadersRequest::default().with_topic_partitions(None));
    assert_eq!(reply.error_code.err(), None);
    assert!(reply.replica_election_results.iter().all(|topic| topic.partition_result.is_empty()));
}

#[test]
fn an_unknown_kind_of_election_is_an_invalid_request() {
    let reply = call(&election(&topic_with(&[]), 0).with_election_type(9));
    assert_eq!(reply.error_code.err(), Some(InvalidRequest));
}

#[test]
fn every_version_refuses_an_impossible_reassignment() {
    let (topic, unknown, broker) = (topic_with(&[&["a"]]), Topic::unknown(), broker_id());
    let to = |replicas: &[i32]| reassignment(&topic, 0, Some(replicas));
    for version in versions::<AlterPartitionReassignmentsRequest>() {
        let rows = [
            ("the same replicas", to(&[broker]), Ok(())),
            ("no replicas", to(&[]), Err(InvalidReplicaAssignment)),
            ("an unknown broker", to(&[broker, 77]), Err(InvalidReplicaAssignment)),
            ("a negative broker", to(&[-1]), Err(InvalidReplicaAssignment)),
            ("a broker twice", to(&[broker, broker]), Err(InvalidReplicaAssignment)),
            ("nothing to cancel", reassignment(&topic, 0, None), Err(NoReassignmentInProgress)),
            (
                "a partition too high",
                reassignment(&topic, 1, Some(&[broker])),
                Err(UnknownTopicOrPartition),
            ),
            (
                "an unknown topic",
                reassignment(&unknown, 0, Some(&[broker])),
                Err(UnknownTopicOrPartition),
            ),
        ];
        check_table(rows, |request| reassigned(target().connect().call(version, &request)));
    }
    assert_eq!(target().partition(&topic, 0).replica_nodes, [BrokerId(broker)]);
    assert_eq!(target().values(&topic, 0), ["a"]);
}

#[test]
fn without_reassignments_none_are_listed() {
    let everything = ListPartitionReassignmentsRequest::default().with_topics(None);
    for request in [everything, listing(&topic_with(&[])), listing(&Topic::unknown())] {
        let reply = call(&request);
        assert_eq!((reply.error_code.err(), reply.topics), (None, vec![]));
    }
}

/// Each listed partition of a topic with its size, sorted.
fn sizes(reply: &DescribeLogDirsResponse, topic: &Topic) -> Vec<(i32, i64)> {
    let listed = reply.results[0].topics.iter().filter(|listed| listed.name == topic.wire_name());
    let mut sizes = Vec::new();
    for partition in listed.flat_map(|listed| &listed.partitions) {
        assert_eq!((partition.offset_lag, partition.is_future_key), (0, false));
        sizes.push((partition.partition_index, partition.partition_size));
    }
    sizes.sort_unstable();
    sizes
}

#[test]
fn every_version_describes_the_log_directory_and_the_sizes_in_it() {
    let (topic, batch) = (target().new_topic(4, &[]), Batch::of(["a", "b"]));
    target().produce(&topic, 1, &batch);
    let size = i64::try_from(batch.encode().len()).unwrap();
    let chosen = DescribableLogDirTopic::default()
        .with_topic(topic.wire_name())
        .with_partitions(vec![1, 3, 9]);
    for version in versions::<DescribeLogDirsRequest>() {
        let describe = |topics| {
            target().connect().call(version, &DescribeLogDirsRequest::default().with_topics(topics))
        };
        assert_eq!(sizes(&describe(None), &topic), [(0, 0), (1, size), (2, 0), (3, 0)]);
        assert_eq!(describe(Some(Vec::new())).results[0].topics, []);

        let reply = describe(Some(vec![chosen.clone()]));
        assert_eq!(sizes(&reply, &topic), [(1, size), (3, 0)]);
        let [directory] = &reply.results[..] else { panic!("{reply:?}") };
        assert_eq!((reply.error_code, directory.error_code, directory.topics.len()), (0, 0, 1));
        assert!(directory.log_dir.starts_with('/') && directory.log_dir.ends_with("/data"));
        let has_space = (1..=directory.total_bytes).contains(&directory.usable_bytes);
        assert_eq!(has_space, version >= 4, "{directory:?}");
    }
}
