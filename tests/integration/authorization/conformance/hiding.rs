//! What a caller may not describe does not show, and what it may do is told truly.

use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;

use super::requests::*;
use super::*;

fn bits(operations: &[Operation]) -> i32 {
    operations.iter().map(|operation| 1 << operation.code()).sum()
}

#[test]
fn listings_have_only_what_the_caller_may_describe() {
    let root = stage().root();
    let [own, _foreign] = [(); 2].map(|()| {
        let (topic, mut group) = (topic(), Group::new(&root));
        assert_eq!(group.commit(8, group.commit_request(&topic, 1)), None);
        (topic.wire_name(), group.id, Producer::start(&root).wire_id())
    });
    let user = stage().user(&[
        allow(Write, Kind::Topic, &own.0),
        allow(Read, Kind::Group, &own.1),
        allow(Write, Kind::TransactionalId, &own.2),
    ]);
    let mut connection = user.connect();

    let topics = connection.call(12, &MetadataRequest::default().with_topics(None)).topics;
    assert_eq!(Vec::from_iter(topics.into_iter().map(|it| it.name)), [Some(own.0.clone())]);
    let first = DescribeTopicPartitionsRequest::default().with_response_partition_limit(1);
    let page = connection.call(0, &first);
    assert_eq!(page.next_cursor, None);
    assert_eq!(Vec::from_iter(page.topics.into_iter().map(|it| it.name)), [Some(own.0)]);
    let states = connection.call(1, &ListTransactionsRequest::default()).transaction_states;
    assert_eq!(Vec::from_iter(states.into_iter().map(|it| it.transactional_id)), [own.2]);

    let mut groups = || connection.call(5, &ListGroupsRequest::default()).groups;
    assert_eq!(Vec::from_iter(groups().into_iter().map(|it| it.group_id)), [own.1]);
    user.add(&[allow_on_cluster(Describe)]);
    assert!(groups().len() >= 2);
}

#[test]
fn a_hidden_topic_looks_like_one_that_does_not_exist() {
    let mut user = stage().user(&[]).connect();
    let [hidden, missing] = [topic(), Topic::unknown()].map(|topic| {
        let replies = (
            user.call(12, &metadata(&topic.name)).topics,
            user.call(0, &describe_partitions(&topic.name)),
            user.call(12, &topic.fetch_request(&[(0, 0)])),
            user.call(12, &topic.produce_request(0, Batch::of(["a"]).encode())),
            user.call(7, &topic.list_offsets_request(0, LATEST)),
            user.call(7, &create_topic(&topic.name)),
            user.call(6, &delete_topic(&topic.name, 6)),
        );
        assert_eq!(errors(&replies), [TopicAuthorizationFailed; 7]);
        format!("{replies:?}").replace(&topic.name, "NAME")
    });
    assert_eq!(hidden, missing);
}

#[test]
fn an_id_gives_its_name_only_to_who_may_describe_the_topic() {
    let (topic, user) = (topic(), stage().user(&[]));
    let asked = MetadataRequestTopic::default().with_name(None).with_topic_id(topic.id);
    let look_up = MetadataRequest::default().with_topics(Some(vec![asked]));
    let delete =
        delete_topic("", 6).with_topics(vec![DeleteTopicState::default().with_topic_id(topic.id)]);
    let answers = || {
        let found = user.connect().call(12, &look_up).topics.remove(0);
        let deleted = user.connect().call(6, &delete).responses.remove(0);
        [(found.error_code.err(), found.name), (deleted.error_code.err(), deleted.name)]
    };
    let (denied, name) = (Some(TopicAuthorizationFailed), Some(topic.wire_name()));
    assert_eq!(answers(), [(denied, None), (denied, None)]);
    user.add(&[allow(Describe, Kind::Topic, &topic.name)]);
    assert_eq!(answers(), [(None, name.clone()), (denied, name)]);
}

#[test]
fn asking_for_a_topic_creates_it_only_with_both_rights() {
    let [unseen, seen, made] = ["unseen", "seen", "made"].map(unique);
    let user = stage().user(&[
        allow(Create, Kind::Topic, &unseen),
        allow(Describe, Kind::Topic, &seen),
        allow(All, Kind::Topic, &made),
    ]);
    let mut connection = user.connect();
    for name in [&unseen, &seen] {
        assert_eq!(errors(&connection.call(12, &metadata(name))), [TopicAuthorizationFailed]);
    }
    let only_look = metadata(&seen).with_allow_auto_topic_creation(false);
    assert_eq!(errors(&connection.call(12, &only_look)), [UnknownTopicOrPartition]);
    eventually("it is made", || errors(&connection.call(12, &metadata(&made))).is_empty());
    assert_eq!(errors(&stage().root().metadata(&[&unseen, &seen])), [UnknownTopicOrPartition; 2]);
}

#[test]
fn authorized_operations_are_those_that_the_rules_allow() {
    let (topic, mut group) = (topic(), Group::new(&stage().root()));
    assert_eq!(group.commit(8, group.commit_request(&topic, 1)), None);
    let user = stage().user(&[
        allow(Write, Kind::Topic, &topic.name),
        allow(AlterConfigs, Kind::Topic, &topic.name),
        allow(Read, Kind::Group, &group.id),
        allow_on_cluster(Create),
    ]);
    let mut connection = user.connect();
    let request = metadata(&topic.name)
        .with_include_topic_authorized_operations(true)
        .with_include_cluster_authorized_operations(true);
    let (reply, on_topic) =
        (connection.call(10, &request), bits(&[Write, Describe, DescribeConfigs, AlterConfigs]));
    assert_eq!(reply.topics[0].topic_authorized_operations, on_topic);
    assert_eq!(reply.cluster_authorized_operations, 0, "without Describe nothing is told");
    let reply = connection.call(0, &describe_partitions(&topic.name));
    assert_eq!(reply.topics[0].topic_authorized_operations, on_topic);

    let request = DescribeGroupsRequest::default()
        .with_groups(vec![group.id])
        .with_include_authorized_operations(true);
    assert_eq!(
        connection.call(5, &request).groups[0].authorized_operations,
        bits(&[Read, Describe])
    );

    user.add(&[allow_on_cluster(Alter)]);
    let request =
        DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);
    let on_cluster = connection.call(1, &request).cluster_authorized_operations;
    assert_eq!(on_cluster, bits(&[Create, Alter, Describe]));
}

#[test]
fn a_pattern_matches_only_the_topics_that_its_subscriber_may_describe() {
    let (root, team) = (stage().root(), unique("team") + "-");
    let [seen, hidden] =
        ["seen", "hidden"].map(|it| root.create_topic(&format!("{team}{it}"), 1, 1, &[]));
    let mut group = Group::new(&root);
    let user =
        stage().user(&[allow(Read, Kind::Group, &group.id), allow(Read, Kind::Topic, &seen.name)]);
    group.connection = user.connect();
    let pattern = Some(text(&format!("{team}.*")));
    let member =
        group.enter(group.entry_request("member", &[]).with_subscribed_topic_regex(pattern), 1);
    assert_eq!(member.assigned[0].topic_id, seen.id);
    assert_eq!(errors(&group.describe_consumers(1)), []);

    group.again().enter(group.entry_request("other", &[&hidden]), 1);
    let described = group.describe_consumers(1);
    assert_eq!((errors(&described), described.members), (vec![TopicAuthorizationFailed], vec![]));
}
