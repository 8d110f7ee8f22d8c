//! CreateTopics and CreatePartitions.

use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};

use super::*;

fn counted(partitions: i32, replicas: i16) -> CreatableTopic {
    CreatableTopic::default()
        .with_name(text(&unique("created")).into())
        .with_num_partitions(partitions)
        .with_replication_factor(replicas)
}

fn named(name: &str) -> CreatableTopic {
    counted(1, 1).with_name(text(name).into())
}

fn assigned(partitions: &[(i32, &[i32])]) -> CreatableTopic {
    let assignment = |&(index, brokers): &(i32, &[i32])| {
        CreatableReplicaAssignment::default()
            .with_partition_index(index)
            .with_broker_ids(broker_ids(brokers))
    };
    counted(-1, -1).with_assignments(partitions.iter().map(assignment).collect())
}

fn configured(key: &str, value: Option<&str>) -> CreatableTopic {
    let config = CreatableTopicConfig::default().with_name(text(key)).with_value(value.map(text));
    counted(1, 1).with_configs(vec![config])
}

fn request(topics: &[&CreatableTopic]) -> CreateTopicsRequest {
    CreateTopicsRequest::default().with_topics(topics.iter().copied().cloned().collect())
}

/// The numbers of partitions and replicas that were created. A refusal must give a reason.
fn create(topic: CreatableTopic) -> Outcome<(i32, i16)> {
    let result = call(&request(&[&topic])).topics.remove(0);
    assert_eq!(result.name, topic.name);
    outcome(result.error_code, (result.num_partitions, result.replication_factor)).inspect_err(
        |_| {
            assert_eq!((result.topic_id, result.num_partitions), (Uuid::nil(), -1));
            assert!(result.error_message.is_some_and(|message| !message.is_empty()));
        },
    )
}

#[test]
fn every_version_creates_a_topic() {
    for version in versions::<CreateTopicsRequest>() {
        let wanted = counted(2, 1);
        let result = target().connect().call(version, &request(&[&wanted])).topics.remove(0);
        assert_eq!((result.error_code.err(), &result.name), (None, &wanted.name));
        assert_eq!(result.error_message, None);
        let counts = if version >= 5 { (2, 1) } else { (-1, -1) };
        assert_eq!((result.num_partitions, result.replication_factor), counts);
        let topic = target().topic(&wanted.name);
        assert_eq!(result.topic_id, if version >= 7 { topic.id } else { Uuid::nil() });
        assert_eq!(target().produce(&topic, 1, &Batch::of(["a"])), 0);
    }
}

#[test]
fn the_reply_lists_the_settings_with_their_sources() {
    let wanted = configured("retention.ms", Some("1234567"));
    let configs = call(&request(&[&wanted])).topics.remove(0).configs.unwrap();
    let setting = |key: &str| {
        let config = configs.iter().find(|config| config.name == *key).unwrap();
        (config.value.as_deref(), config.config_source, config.read_only, config.is_sensitive)
    };
    assert_eq!(setting("retention.ms"), (Some("1234567"), 1, false, false));
    assert_eq!(setting("cleanup.policy"), (Some("delete"), 5, false, false));
}

#[test]
fn counts_must_be_possible_and_minus_one_means_the_default() {
    let rows = [
        ("both defaults", counted(-1, -1), Ok((1, 1))),
        ("default partitions", counted(-1, 1), Ok((1, 1))),
        ("default replicas", counted(3, -1), Ok((3, 1))),
        ("no partitions", counted(0, 1), Err(InvalidPartitions)),
        ("negative partitions", counted(-2, 1), Err(InvalidPartitions)),
        ("no replicas", counted(1, 0), Err(InvalidReplicationFactor)),
        ("negative replicas", counted(1, -2), Err(InvalidReplicationFactor)),
        ("more replicas than brokers", counted(1, 2), Err(InvalidReplicationFactor)),
    ];
    check_table(rows, create);
}

#[test]
fn two_billion_partitions_are_refused() {
    assert_eq!(create(counted(i32::MAX, 1)), Err(PolicyViolation));
}

#[test]
fn an_assignment_must_be_whole_and_name_real_brokers() {
    let (broker, invalid) = (broker_id(), Err(InvalidReplicaAssignment));
    let one: &[i32] = &[broker];
    let rows = [
        ("two partitions, in any order", assigned(&[(1, one), (0, one)]), Ok((2, 1))),
        ("an unknown broker", assigned(&[(0, &[77])]), invalid),
        ("a negative broker", assigned(&[(0, &[-1])]), invalid),
        ("a broker twice", assigned(&[(0, &[broker, broker])]), invalid),
        ("no replicas", assigned(&[(0, &[])]), invalid),
        ("a partition twice", assigned(&[(0, one), (0, one)]), invalid),
        ("a gap", assigned(&[(0, one), (2, one)]), invalid),
        ("no partition 0", assigned(&[(1, one)]), invalid),
        ("a count too", assigned(&[(0, one)]).with_num_partitions(1), Err(InvalidRequest)),
        ("a factor too", assigned(&[(0, one)]).with_replication_factor(1), Err(InvalidRequest)),
    ];
    check_table(rows, create);
}

#[test]
fn a_name_must_be_legal_and_new() {
    let taken = topic_with(&[]).name;
    let invalid = Err(InvalidTopicException);
    let rows = [
        ("every legal kind of character", "Az09._-", Ok((1, 1))),
        ("three dots", "...", Ok((1, 1))),
        ("249 characters", &"n".repeat(249), Ok((1, 1))),
        ("250 characters", &"n".repeat(250), invalid),
        ("empty", "", invalid),
        ("a dot", ".", invalid),
        ("two dots", "..", invalid),
        ("a relative path", "../outside", invalid),
        ("an absolute path", "/outside", invalid),
        ("a backslash", "a\\b", invalid),
        ("a space", "a b", invalid),
        ("a line break", "a\nb", invalid),
        ("a zero byte", "a\0b", invalid),
        ("a letter outside ASCII", "é", invalid),
        ("a name that is taken", &taken, Err(TopicAlreadyExists)),
        ("the same in capitals", &taken.to_uppercase(), Ok((1, 1))),
        ("a dot inside", "twin.name", Ok((1, 1))),
        ("an underscore in its place", "twin_name", invalid),
    ];
    check_table(rows, |name| create(named(name)));
}

#[test]
fn a_topic_with_the_longest_name_can_be_written_and_deleted() {
    let topic = target().create_topic(&"l".repeat(249), 11, 1, &[]);
    assert_eq!(target().produce(&topic, 10, &Batch::of(["a"])), 0);
    target().delete_topic(&topic);
    let again = target().create_topic(&topic.name, 11, 1, &[]);
    assert_eq!(target().produce(&again, 10, &Batch::of(["a"])), 0);
}

#[test]
fn settings_are_checked() {
    let rows = [
        ("an unknown key", ("no.such.key", Some("1"))),
        ("a broker's key", ("log.retention.ms", Some("1"))),
        ("no value", ("retention.ms", None)),
        ("not a number", ("retention.ms", Some("soon"))),
        ("a number too small", ("segment.bytes", Some("13"))),
        ("a number too large", ("max.message.bytes", Some("2147483648"))),
        ("an unknown choice", ("compression.type", Some("brotli"))),
        ("an unknown item", ("cleanup.policy", Some("delete,shred"))),
    ];
    let rows = rows.map(|(description, setting)| (description, setting, Err(InvalidConfig)));
    check_table(rows, |(key, value)| create(configured(key, value)));
}

#[test]
fn validate_only_checks_and_creates_nothing() {
    let (good, bad) = (counted(3, 1), counted(1, 2));
    let results = call(&request(&[&good, &bad]).with_validate_only(true)).topics;
    let result = |topic: &CreatableTopic| {
        let result = results.iter().find(|result| result.name == topic.name).unwrap();
        outcome(result.error_code, result.num_partitions)
    };
    assert_eq!([result(&good), result(&bad)], [Ok(3), Err(InvalidReplicationFactor)]);
    settle();
    assert_eq!(listed_partitions(&good.name), Err(UnknownTopicOrPartition));
}

#[test]
fn a_topic_named_twice_is_refused_once_and_the_others_created() {
    let (twice, once) = (counted(1, 1), counted(1, 1));
    let results = call(&request(&[&twice, &once, &twice])).topics;
    let mut errors: Vec<_> =
        results.iter().map(|result| (&result.name, result.error_code.err())).collect();
    errors.sort_by_key(|&(name, _)| *name == once.name);
    assert_eq!(errors, [(&twice.name, Some(InvalidRequest)), (&once.name, None)]);
    target().topic(&once.name);
    assert_eq!(listed_partitions(&twice.name), Err(UnknownTopicOrPartition));
}

#[test]
fn of_several_clients_that_create_one_topic_only_one_succeeds() {
    let request = request(&[&counted(1, 1)]);
    let mut connections: Vec<_> = (0..8).map(|_| target().connect()).collect();
    let pending: Vec<_> =
        connections.iter_mut().map(|connection| connection.send(7, &request)).collect();
    let replies = connections
        .iter_mut()
        .zip(pending)
        .map(|(connection, pending)| connection.receive(pending));
    let errors: Vec<_> = replies.filter_map(|reply| reply.topics[0].error_code.err()).collect();
    assert_eq!(errors, [TopicAlreadyExists; 7]);
}

fn growth(topic: &Topic, count: i32, assignments: Option<&[&[i32]]>) -> CreatePartitionsRequest {
    let assignment = |brokers: &&[i32]| {
        CreatePartitionsAssignment::default().with_broker_ids(broker_ids(brokers))
    };
    let topic = CreatePartitionsTopic::default()
        .with_name(topic.wire_name())
        .with_count(count)
        .with_assignments(assignments.map(|all| all.iter().map(assignment).collect()));
    CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000)
}

#[test]
fn every_version_adds_partitions_and_keeps_the_old_ones() {
    let topic = topic_with(&[&["old"]]);
    for (count, version) in (2..).zip(versions::<CreatePartitionsRequest>()) {
        let result =
            target().connect().call(version, &growth(&topic, count, None)).results.remove(0);
        assert_eq!((result.error_code.err(), result.name), (None, topic.wire_name()));
        assert_eq!(target().produce(&topic, count - 1, &Batch::of(["new"])), 0);
    }
    assert_eq!(listed_partitions(&topic.name), Ok(5));
    assert_eq!(target().topic(&topic.name).id, topic.id);
    assert_eq!(target().values(&topic, 0), ["old"]);
}

#[test]
fn a_topic_only_grows_and_only_by_a_fitting_assignment() {
    let (topic, broker) = (target().new_topic(2, &[]), broker_id());
    let invalid = Some(InvalidReplicaAssignment);
    let mut twice = growth(&topic, 3, None);
    twice.topics.push(twice.topics[0].clone());
    let rows = [
        ("the same count", growth(&topic, 2, None), Some(InvalidPartitions)),
        ("a lower count", growth(&topic, 1, None), Some(InvalidPartitions)),
        ("a negative count", growth(&topic, -1, None), Some(InvalidPartitions)),
        ("an unknown topic", growth(&Topic::unknown(), 3, None), Some(UnknownTopicOrPartition)),
        ("a topic twice", twice, Some(InvalidRequest)),
        ("too few assignments", growth(&topic, 4, Some(&[&[broker]])), invalid),
        ("an empty list of assignments", growth(&topic, 3, Some(&[])), invalid),
        ("an unknown broker", growth(&topic, 3, Some(&[&[77]])), invalid),
        ("a broker twice", growth(&topic, 3, Some(&[&[broker, broker]])), invalid),
        ("validation alone", growth(&topic, 9, None).with_validate_only(true), None),
        ("a fitting assignment", growth(&topic, 3, Some(&[&[broker]])), None),
    ];
    check_table(rows, |request| call(&request).results[0].error_code.err());
    eventually("there are three partitions", || listed_partitions(&topic.name) == Ok(3));
}
