//! A caller with some rights is served as far as they reach.

use super::requests::*;
use super::*;
use crate::transactions::producer::is_final;

const DENIED: [ResponseError; 1] = [TopicAuthorizationFailed];

#[test]
fn a_denial_takes_one_topic_out_of_a_prefix_and_the_rest_is_served() {
    let (root, team) = (stage().root(), unique("team") + ".");
    let [open, closed] =
        ["open", "closed"].map(|it| root.create_topic(&format!("{team}{it}"), 1, 1, &[]));
    let all = allow(All, Kind::Topic, &format!("{team}+"));
    let mut user = stage().user(&[all, deny(All, Kind::Topic, &closed.name)]).connect();

    for version in [12, 13] {
        let [mut both, second] =
            [&closed, &open].map(|it| it.produce_request(0, Batch::of(["a"]).encode()));
        both.topic_data.extend(second.topic_data);
        assert_eq!(errors(&user.call(version, &both)), DENIED);
    }
    assert_eq!([&open, &closed].map(|topic| root.values(topic, 0).len()), [2, 0]);

    let [mut both, second] = [&closed, &open].map(|topic| topic.fetch_request(&[(0, 0)]));
    both.topics.extend(second.topics);
    let reply = user.call(13, &both);
    let of = |topic: &Topic| reply.responses.iter().find(|it| it.topic_id == topic.id).unwrap();
    assert_eq!(fetched(&of(&open).partitions[0]), values(&["a", "a"]));
    assert_eq!(fetched(&of(&closed).partitions[0]), Err(TopicAuthorizationFailed));
}

#[test]
fn a_rule_holds_only_for_its_hosts() {
    let user = stage().user(&[]);
    let hosts = [
        ("127.0.0.1", true),
        ("127.0.0.2", false),
        ("127.0.0.0/30", true),
        ("127.0.0.2/31", false),
    ];
    for (host, is_served) in hosts {
        let topic = topic();
        user.add(&[allow(Read, Kind::Topic, &topic.name).at(host)]);
        let reply = user.connect().call(12, &topic.fetch_request(&[(0, 0)]));
        assert_eq!(errors(&reply).is_empty(), is_served, "{host}");
    }
    for host in ["127.0.0.0/33", "localhost/8", "::ffff:127.0.0.0/104"] {
        let creations = vec![deny(Read, Kind::Topic, "*").at(host).of(&user.name)];
        let request = CreateAclsRequest::default().with_creations(creations);
        assert_eq!(errors(&stage().root().connect().call(3, &request)), [InvalidRequest], "{host}");
    }
}

#[test]
fn a_fetch_session_ends_with_the_right_to_read() {
    let topic = topic();
    let user = stage().user(&[allow(Read, Kind::Topic, &topic.name)]);
    let mut connection = user.connect();
    let opened = connection.call(12, &topic.fetch_request(&[(0, 1)]).with_session_epoch(0));
    assert!(opened.session_id != 0 && errors(&opened).is_empty(), "{opened:?}");

    user.lose_all_rules();
    stage().root().produce(&topic, 0, &Batch::of(["secret"]));
    let next = FetchRequest::default()
        .with_session_id(opened.session_id)
        .with_session_epoch(1)
        .with_min_bytes(1)
        .with_max_wait_ms(FOR_EVER_MS);
    assert_eq!(fetched(&only_partition(connection.call(12, &next))), Err(TopicAuthorizationFailed));
}

#[test]
fn a_reader_cannot_pose_as_a_follower() {
    let topic = topic();
    let mut user = stage().user(&[allow(All, Kind::Topic, &topic.name)]).connect();
    let request = topic.fetch_request(&[(0, 0)]);
    assert_eq!(fetched(&only_partition(user.call(12, &request))), values(&["a"]));
    let follower = fetch_request::ReplicaState::default().with_replica_id(7.into());
    assert_eq!(errors(&user.call(12, &request.clone().with_replica_id(7.into()))), DENIED);
    assert_eq!(errors(&user.call(15, &request.with_replica_state(follower))), DENIED);
}

#[test]
fn a_member_of_a_group_needs_its_topics_too() {
    let (own, foreign, mut group) = (topic(), topic(), Group::new(&stage().root()));
    assert_eq!(group.commit(8, group.commit_request(&foreign, 1)), None);
    let rules = [allow(All, Kind::Group, &group.id), allow(Read, Kind::Topic, &own.name)];
    let mut user = stage().user(&rules).connect();

    let mut both = group.commit_request(&foreign, 7);
    both.topics.extend(group.commit_request(&own, 7).topics);
    assert_eq!(errors(&user.call(8, &both)), DENIED);
    assert_eq!(errors(&user.call(0, &delete_offsets(&group, &foreign))), DENIED);
    assert_eq!([group.committed(&own), group.committed(&foreign)], [7, 1]);

    let asked = group.fetch_request(&foreign);
    let mut fetch = |asked| user.call(9, &OffsetFetchRequest::default().with_groups(vec![asked]));
    let refused = fetch(asked.clone());
    assert_eq!(errors(&refused), DENIED);
    assert_eq!(refused.groups[0].topics[0].partitions[0].committed_offset, -1);
    let all = fetch(asked.with_topics(None)).groups.remove(0).topics;
    assert_eq!(Vec::from_iter(all.into_iter().map(|it| it.name)), [own.wire_name()]);

    assert_eq!(errors(&user.call(1, &group.entry_request("member", &[&own, &foreign]))), DENIED);
    assert_eq!(errors(&user.call(1, &group.entry_request("member", &[&own]))), []);
}

#[test]
fn a_transaction_needs_its_id_its_topics_and_its_group() {
    let (root, own, foreign) = (stage().root(), topic(), topic());
    let (group, mut producer) = (Group::new(&root), Producer::start(&root));
    let user = stage().user(&[allow(Write, Kind::Topic, &own.name)]);
    let mut connection = user.connect();
    let batch = Batch::of(["b"]).by(producer.id, producer.epoch, 0).in_transaction();
    let write =
        own.produce_request(0, batch.encode()).with_transactional_id(Some(producer.wire_id()));
    assert_eq!(errors(&connection.call(12, &write)), [TransactionalIdAuthorizationFailed]);

    user.add(&[allow(Write, Kind::TransactionalId, &producer.transactional_id)]);
    let mut refused = errors(&connection.call(3, &add_partitions(&producer, &[&own, &foreign])));
    refused.sort_by_key(ResponseError::code);
    assert_eq!(refused, [TopicAuthorizationFailed, OperationNotAttempted]);
    let commit = commit_in_transaction(&producer, &group, &own);
    assert_eq!(errors(&connection.call(5, &commit)), [GroupAuthorizationFailed]);
    user.add(&[allow(Read, Kind::Group, &group.id)]);
    assert_eq!(errors(&connection.call(5, &commit)), DENIED);

    let code = eventually_ok("the leader answers", || {
        let code = only_answer(connection.call(12, &write)).error_code;
        is_final(code).map(|()| code)
    });
    assert_eq!(code, 0);
    producer.write(&foreign, 0, Batch::of(["b"]));
    let describe =
        DescribeTransactionsRequest::default().with_transactional_ids(vec![producer.wire_id()]);
    let shown = connection.call(0, &describe).transaction_states.remove(0).topics;
    assert_eq!(Vec::from_iter(shown.into_iter().map(|it| it.topic)), [own.wire_name()]);
    producer.finish(5, true);
}

#[test]
fn whoever_may_write_to_some_topic_gets_a_producer_id() {
    let (user, name) = (stage().user(&[]), unique("unborn"));
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let outcome = || {
        eventually_ok("the broker has ids", || {
            let code = user.connect().call(4, &request).error_code;
            is_final(code).map(|()| code.err())
        })
    };
    assert_eq!(outcome(), Some(ClusterAuthorizationFailed));
    user.add(&[allow(Write, Kind::Topic, &name)]);
    assert_eq!(outcome(), None);
    user.add(&[deny(Write, Kind::Topic, "unborn+")]);
    assert_eq!(outcome(), Some(ClusterAuthorizationFailed));
    user.add(&[allow_on_cluster(IdempotentWrite)]);
    assert_eq!(outcome(), None);
}

#[test]
fn a_right_on_the_cluster_creates_and_deletes_any_topic_but_shows_no_settings() {
    let name = unique("made");
    let mut user = stage().user(&[allow_on_cluster(Create), allow_on_cluster(Delete)]).connect();
    let created = user.call(7, &create_topic(&name)).topics.remove(0);
    assert_eq!((created.error_code, created.num_partitions), (0, -1));
    assert_eq!(created.topic_config_error_code.err(), Some(TopicAuthorizationFailed));
    assert_eq!(created.configs, Some(Vec::new()));
    assert_eq!(stage().root().topic(&name).id, created.topic_id);
    assert_eq!(errors(&user.call(6, &delete_topic(&name, 6))), []);
}

#[test]
fn the_settings_of_brokers_belong_to_the_cluster() {
    let user = stage().user(&[allow(All, Kind::Topic, "*")]);
    let describe = describe_request(BROKER_RESOURCE, "", None);
    let alter = alter_request(BROKER_RESOURCE, "", &[(SET, "log.retention.ms", Some("999999999"))]);
    assert_eq!(errors(&user.connect().call(4, &describe)), [ClusterAuthorizationFailed]);
    user.add(&[allow_on_cluster(DescribeConfigs)]);
    assert_eq!(errors(&user.connect().call(4, &describe)), []);
    assert_eq!(errors(&user.connect().call(1, &alter)), [ClusterAuthorizationFailed]);
}
