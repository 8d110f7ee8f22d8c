//! Metadata and DescribeCluster.

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;

use super::*;

/// Authorized operations that were not asked for.
const OMITTED: i32 = i32::MIN;

/// With no authorizer, one bit for each operation that the resource has.
const ALL_TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
const ALL_CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

fn by_name(names: &[&str]) -> MetadataRequest {
    let topic = |name: &&str| MetadataRequestTopic::default().with_name(Some(text(name).into()));
    MetadataRequest::default().with_topics(Some(names.iter().map(topic).collect()))
}

fn by_id(id: Uuid) -> MetadataRequest {
    let topic = MetadataRequestTopic::default().with_name(None).with_topic_id(id);
    MetadataRequest::default().with_topics(Some(vec![topic]))
}

fn lists(reply: &MetadataResponse, topic: &Topic) -> bool {
    reply.topics.iter().any(|listed| listed.name == Some(topic.wire_name()))
}

#[test]
fn every_version_describes_the_broker() {
    let client = target();
    let topic = topic_with(&[]);
    for version in versions::<MetadataRequest>() {
        let reply = client.connect().call(version, &by_name(&[&topic.name]));
        let [broker] = &reply.brokers[..] else { panic!("{reply:?}") };
        assert_eq!(format!("{}:{}", broker.host, broker.port), client.bootstrap());
        assert_eq!((&broker.rack, reply.error_code, reply.throttle_time_ms), (&None, 0, 0));
        assert_eq!(reply.controller_id, if version >= 1 { broker.node_id } else { (-1).into() });
        assert_eq!(reply.cluster_id.map(|id| id.len()), (version >= 2).then_some(22));
        assert_eq!(reply.cluster_authorized_operations, OMITTED);
    }
}

#[test]
fn every_version_describes_a_topic() {
    let topic = target().new_topic(3, &[]);
    let broker = BrokerId(broker_id());
    for version in versions::<MetadataRequest>() {
        let reply = target().connect().call(version, &by_name(&[&topic.name]));
        let [listed] = &reply.topics[..] else { panic!("{reply:?}") };
        assert_eq!((listed.error_code.err(), &listed.name), (None, &Some(topic.wire_name())));
        assert_eq!(listed.topic_id, if version >= 10 { topic.id } else { Uuid::nil() });
        assert_eq!((listed.is_internal, listed.topic_authorized_operations), (false, OMITTED));
        let mut indexes = Vec::new();
        for partition in &listed.partitions {
            indexes.push(partition.partition_index);
            assert_eq!((partition.error_code.err(), partition.leader_id), (None, broker));
            assert_eq!(partition.leader_epoch, if version >= 7 { 0 } else { -1 });
            assert_eq!([&partition.replica_nodes[..], &partition.isr_nodes], [[broker]; 2]);
            assert!(partition.offline_replicas.is_empty());
        }
        indexes.sort_unstable();
        assert_eq!(indexes, [0, 1, 2]);
    }
}

#[test]
fn null_means_every_topic_and_so_does_an_empty_list_in_version_zero() {
    let topic = topic_with(&[]);
    let mut connection = target().connect();
    assert!(lists(&connection.call(0, &by_name(&[])), &topic));
    for version in versions::<MetadataRequest>().skip(1) {
        assert!(lists(&connection.call(version, &by_name(&[]).with_topics(None)), &topic));
        assert_eq!(connection.call(version, &by_name(&[])).topics, []);
    }
}

#[test]
fn a_topic_named_twice_is_listed_once() {
    let topic = topic_with(&[]);
    assert_eq!(call(&by_name(&[&topic.name, &topic.name])).topics.len(), 1);
}

#[test]
fn asking_without_auto_creation_creates_nothing() {
    let name = unique("absent");
    for version in versions::<MetadataRequest>().skip(4) {
        let request = by_name(&[&name]).with_allow_auto_topic_creation(false);
        let listed = target().connect().call(version, &request).topics.remove(0);
        assert_eq!(listed.error_code.err(), Some(UnknownTopicOrPartition));
        assert_eq!((listed.name, listed.topic_id), (Some(text(&name).into()), Uuid::nil()));
        assert_eq!(listed.partitions, []);
    }
    settle();
    assert_eq!(listed_partitions(&name), Err(UnknownTopicOrPartition));
}

/// Versions below 4 cannot say no.
#[test]
fn asking_with_auto_creation_creates_the_topic_and_answers_that_it_is_unknown() {
    for version in [0, 3, 4, newest::<MetadataRequest>()] {
        let name = unique("automatic");
        let listed = target().connect().call(version, &by_name(&[&name])).topics.remove(0);
        assert_eq!(listed.error_code.err(), Some(UnknownTopicOrPartition));
        assert_eq!((listed.topic_id, listed.partitions), (Uuid::nil(), Vec::new()));
        eventually("the topic exists", || listed_partitions(&name) == Ok(1));
    }
}

#[test]
fn an_illegal_name_is_refused_with_or_without_auto_creation() {
    for name in ["", ".", "..", "../outside", "a/b", "a b", "é", "a\0b", &"x".repeat(250)] {
        for allowed in [false, true] {
            let reply = call(&by_name(&[name]).with_allow_auto_topic_creation(allowed));
            assert_eq!(reply.topics[0].error_code.err(), Some(InvalidTopicException), "{name:?}");
            assert_eq!(reply.topics[0].name, Some(text(name).into()));
        }
    }
}

#[test]
fn a_topic_is_found_by_its_id_from_version_12() {
    let (topic, unknown) = (topic_with(&[]), Topic::unknown());
    for version in 12..=newest::<MetadataRequest>() {
        let found = target().connect().call(version, &by_id(topic.id)).topics.remove(0);
        assert_eq!((found.error_code.err(), found.name), (None, Some(topic.wire_name())));
        assert_eq!((found.topic_id, found.partitions.len()), (topic.id, 1));

        let missing = target().connect().call(version, &by_id(unknown.id)).topics.remove(0);
        assert_eq!((missing.error_code.err(), missing.name), (Some(UnknownTopicId), None));
        assert_eq!(missing.topic_id, unknown.id);
    }
}

#[test]
fn an_id_before_version_12_is_an_invalid_request() {
    let topic = topic_with(&[]);
    for version in [10, 11] {
        let reply = target().connect().call(version, &by_id(topic.id));
        assert_eq!(reply.topics[0].error_code.err(), Some(InvalidRequest));
    }
}

#[test]
fn without_an_authorizer_every_operation_is_authorized() {
    let topic = topic_with(&[]);
    let request = by_name(&[&topic.name])
        .with_include_cluster_authorized_operations(true)
        .with_include_topic_authorized_operations(true);
    let reply = target().connect().call(10, &request);
    assert_eq!(reply.cluster_authorized_operations, ALL_CLUSTER_OPERATIONS);
    assert_eq!(reply.topics[0].topic_authorized_operations, ALL_TOPIC_OPERATIONS);

    let request =
        DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);
    assert_eq!(call(&request).cluster_authorized_operations, ALL_CLUSTER_OPERATIONS);
}

#[test]
fn the_offsets_topic_is_internal() {
    target().coordinator(Coordinator::Group, &unique("group"));
    let listed = target().metadata(&["__consumer_offsets"]).topics.remove(0);
    assert_eq!((listed.is_internal, listed.partitions.len()), (true, 4));
}

#[test]
fn every_version_of_describe_cluster_agrees_with_metadata() {
    let metadata = target().metadata(&[]);
    let listed = &metadata.brokers[0];
    for version in versions::<DescribeClusterRequest>() {
        let reply = target().connect().call(version, &DescribeClusterRequest::default());
        assert_eq!((reply.error_code.err(), reply.endpoint_type), (None, 1));
        assert_eq!(Some(&reply.cluster_id), metadata.cluster_id.as_ref());
        assert_eq!(reply.controller_id, listed.node_id);
        assert_eq!(reply.cluster_authorized_operations, OMITTED);
        let [broker] = &reply.brokers[..] else { panic!("{reply:?}") };
        assert_eq!((broker.broker_id, &broker.host), (listed.node_id, &listed.host));
        assert_eq!((broker.port, &broker.rack, broker.is_fenced), (listed.port, &None, false));
    }
}

#[test]
fn describe_cluster_serves_only_the_brokers_endpoint_type() {
    let rows = [
        ("controllers", 2, Some(MismatchedEndpointType)),
        ("no type", 0, Some(UnsupportedEndpointType)),
        ("an unknown type", 9, Some(UnsupportedEndpointType)),
    ];
    check_table(rows, |endpoint_type| {
        call(&DescribeClusterRequest::default().with_endpoint_type(endpoint_type)).error_code.err()
    });
}
