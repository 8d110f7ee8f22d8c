//! Requests that reach the wrong broker, and state that outlives a leader.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};

use super::*;

/// A connection to a broker other than the one at the end of `connection`.
fn elsewhere(client: &Client, connection: &Connection) -> Connection {
    let taken = connection.stream.peer_addr().unwrap().to_string();
    Connection::open(&client.brokers().into_values().find(|address| *address != taken).unwrap())
}

/// A group that starts at offset 0 of a partition with four records, which every broker knows.
fn replicated(replicas: i16) -> (ShareGroup, Topic) {
    let client = target_cluster();
    let topic = client.create_topic(&unique("topic"), 1, replicas, &[]);
    let mut group = ShareGroup::new(&client, &[FROM_THE_START]);
    client.produce(&topic, 0, &Batch::of(["a", "b", "c", "d"]));
    group.initialize(&topic);
    (group, topic)
}

#[test]
fn a_broker_that_does_not_lead_names_the_leader_in_a_fetch() {
    for replicas in [3, 1] {
        let (group, topic) = replicated(replicas);
        let client = &group.client;
        let leader = client.partition(&topic, 0);
        let mut consumer = group.consumer_on(elsewhere(client, &client.leader(&topic, 0)), &topic);
        let reply = consumer.call_fetch(consumer.fetch_request().with_max_wait_ms(FOR_EVER_MS));
        assert_eq!(listed(&reply), [(0, Some(NotLeaderOrFollower))]);
        let hint = &partitions(&reply)[0].current_leader;
        assert_eq!((hint.leader_id, hint.leader_epoch), (leader.leader_id.0, leader.leader_epoch));
        let endpoints: Vec<_> = (reply.node_endpoints.iter())
            .map(|it| (it.node_id.0, format!("{}:{}", it.host, it.port), it.rack.clone()))
            .collect();
        let (id, rack) = (leader.leader_id.0, text(&format!("rack-{}", leader.leader_id.0)));
        assert_eq!(endpoints, [(id, client.brokers()[&id].clone(), Some(rack))]);

        let reply =
            consumer.call_acknowledge(consumer.acknowledge_request(0, &[(0, 0, &[ACCEPT])]));
        assert_eq!(
            reply.responses[0].partitions[0].error_code.err(),
            Some(UnknownTopicOrPartition)
        );
        assert_eq!(reply.node_endpoints, []);
    }
}

#[test]
fn a_new_leader_knows_what_was_acknowledged_but_not_what_was_acquired() {
    let (group, topic) = replicated(1);
    let client = &group.client;
    let mut old = group.consumer(&topic);
    assert_eq!(old.poll(), [(0, 3, 1)]);
    assert_eq!(old.acknowledge(&[(0, 2, &[ACCEPT, RELEASE, REJECT])]), None);

    let next = (client.partition(&topic, 0).leader_id.0 + 1) % 3;
    let partition = ReassignablePartition::default().with_replicas(Some(vec![next.into()]));
    let moved = ReassignableTopic::default().with_name(topic.wire_name());
    let request = AlterPartitionReassignmentsRequest::default()
        .with_topics(vec![moved.with_partitions(vec![partition])]);
    assert_eq!(client.connect().call(0, &request).responses[0].partitions[0].error_code, 0);
    for address in client.brokers().values() {
        let leads = || Client::new(address).partition(&topic, 0).leader_id.0 == next;
        eventually("every broker knows the new leader", leads);
    }

    let mut new = ShareConsumer { id: old.id.clone(), epoch: old.epoch, ..group.consumer(&topic) };
    assert_eq!(new.acknowledge(&[(3, 3, &[ACCEPT])]), Some(ShareSessionNotFound));
    new.epoch = 0;
    assert_eq!(new.poll(), [(1, 1, 2), (3, 3, 1)]);
    let leader_epoch = client.partition(&topic, 0).leader_epoch;
    assert_eq!(stored(&group, &topic).summary().unwrap().leader_epoch, leader_epoch);
}

#[test]
fn a_broker_that_is_not_the_groups_coordinator_refuses_all_but_named_offsets() {
    let (mut group, topic) = replicated(3);
    let mut consumer = group.consumer(&topic);
    assert_eq!(consumer.poll(), [(0, 3, 1)]);
    assert_eq!(consumer.acknowledge(&[(1, 1, &[ACCEPT])]), None);
    group.coordinator.connection = elsewhere(&group.client, &group.coordinator.connection);
    let codes = [
        group.beat(group.join_request("m", &[&topic])).error_code,
        group.describe().error_code,
        group.offsets(None).error_code,
        group.coordinator.call(0, group.alter_offsets_request(&topic, &[(0, 0)])).error_code,
        group.coordinator.call(0, group.delete_offsets_request(&[&topic])).error_code,
    ];
    assert_eq!(codes, [NotCoordinator.code(); 5]);
    assert_eq!(group.coordinator.delete(2), Some(NotCoordinator));
    assert_eq!(group.progress(&topic), (0, 3));
}

#[test]
fn a_broker_that_is_not_the_share_coordinator_refuses_every_request() {
    let (group, topic) = replicated(3);
    let mut stored = stored(&group, &topic);
    stored.connection = elsewhere(&group.client, &stored.connection);
    let codes = [
        stored.initialize(99, 0),
        stored.read(0).err(),
        stored.write(Summary::default(), &[]),
        stored.delete(),
        stored.summary().err(),
    ];
    assert_eq!(codes, [Some(NotCoordinator); 5]);
}
