//! What needs several brokers: roles, moves and elections. No broker fails here.

use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;

use super::epochs::{epoch_end, epoch_request};
use super::replicas::{elected, election, listing, reassigned, reassignment};
use super::*;

fn connect(broker: i32) -> Connection {
    Connection::open(&target_cluster().brokers()[&broker])
}

fn call_on<R: kafka_protocol::protocol::Request>(broker: i32, request: &R) -> R::Response {
    connect(broker).call(newest::<R>(), request)
}

fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|broker| broker.0).collect()
}

fn sorted_ids(brokers: &[BrokerId]) -> Vec<i32> {
    let mut ids = ids(brokers);
    ids.sort_unstable();
    ids
}

/// Waits until every broker shows partition 0 with this leader and these replicas, all in sync.
#[track_caller]
fn wait_for(topic: &Topic, leader: i32, replicas: &[i32]) -> MetadataResponsePartition {
    for address in target_cluster().brokers().values() {
        eventually_ok(&format!("{address} shows {replicas:?} led by {leader}"), || {
            let seen = Client::new(address).partition(topic, 0);
            let settled = seen.leader_id == leader
                && ids(&seen.replica_nodes) == replicas
                && sorted_ids(&seen.isr_nodes) == sorted_ids(&seen.replica_nodes);
            settled.then_some(()).ok_or(seen)
        });
    }
    target_cluster().leader(topic, 0);
    target_cluster().partition(topic, 0)
}

/// A topic with one partition on these brokers, which holds "a" and "b".
fn topic_on(replicas: &[i32]) -> Topic {
    let name = unique("placed");
    let assignment = CreatableReplicaAssignment::default().with_broker_ids(broker_ids(replicas));
    let wanted = CreatableTopic::default()
        .with_name(text(&name).into())
        .with_num_partitions(-1)
        .with_replication_factor(-1)
        .with_assignments(vec![assignment]);
    let reply = call_on(replicas[0], &CreateTopicsRequest::default().with_topics(vec![wanted]));
    assert_eq!(reply.topics[0].error_code.err(), None);
    let topic = Topic { name, id: reply.topics[0].topic_id };
    wait_for(&topic, replicas[0], replicas);
    target_cluster().produce(&topic, 0, &Batch::of(["a", "b"]));
    topic
}

/// Hands the partition to the first of the same replicas in a new order. Returns the new epoch.
fn hand_over(topic: &Topic, replicas: &[i32]) -> i32 {
    let leader = target_cluster().partition(topic, 0).leader_id.0;
    assert_eq!(reassigned(call_on(0, &reassignment(topic, 0, Some(replicas)))), Ok(()));
    wait_for(topic, leader, replicas);
    assert_eq!(elected(call_on(2, &election(topic, 0))), Ok(()));
    wait_for(topic, replicas[0], replicas).leader_epoch
}

fn has_replica(broker: i32, topic: &Topic) -> bool {
    let reply = call_on(broker, &DescribeLogDirsRequest::default().with_topics(None));
    let mut listed = reply.results.iter().flat_map(|directory| &directory.topics);
    listed.any(|listed| listed.name == topic.wire_name() && !listed.partitions.is_empty())
}

#[test]
fn every_broker_describes_the_same_cluster() {
    let cluster_id = target_cluster().metadata(&[]).cluster_id.unwrap();
    for broker in 0..3 {
        let reply = call_on(broker, &DescribeClusterRequest::default());
        let mut racks: Vec<_> =
            reply.brokers.iter().map(|broker| (broker.broker_id.0, broker.rack.clone())).collect();
        racks.sort();
        assert_eq!(racks, [0, 1, 2].map(|id| (id, Some(text(&format!("rack-{id}"))))));
        assert_eq!(reply.cluster_id, cluster_id);
        assert!((0..3).contains(&reply.controller_id.0));
    }
}

#[test]
fn any_broker_takes_admin_requests_and_leaders_are_spread() {
    for address in target_cluster().brokers().values() {
        let client = Client::new(address);
        let topic = client.create_topic(&unique("spread"), 3, 3, &[]);
        let partitions = client.metadata(&[&topic.name]).topics.remove(0).partitions;
        let leaders: Vec<_> = partitions.iter().map(|partition| partition.leader_id).collect();
        assert_eq!(sorted_ids(&leaders), [0, 1, 2]);
        for partition in partitions {
            assert_eq!(sorted_ids(&partition.replica_nodes), [0, 1, 2]);
        }
        client.delete_topic(&topic);
        eventually("no replica is left", || !(0..3).any(|broker| has_replica(broker, &topic)));
    }
}

#[test]
fn other_brokers_refuse_a_produce_and_name_the_leader() {
    let topic = topic_on(&[1, 2]);
    let request = topic.produce_request(0, Batch::of(["c"]).encode());
    for broker in [2, 0] {
        let reply = connect(broker).call(10, &request);
        let [endpoint] = &reply.node_endpoints[..] else { panic!("{reply:?}") };
        assert_eq!(format!("{}:{}", endpoint.host, endpoint.port), target_cluster().brokers()[&1]);
        assert_eq!((endpoint.node_id.0, endpoint.rack.as_deref()), (1, Some("rack-1")));
        let answer = only_answer(reply);
        assert_eq!(appended(&answer), Err(NotLeaderOrFollower));
        assert_eq!((answer.current_leader.leader_id.0, answer.current_leader.leader_epoch), (1, 0));

        let older = connect(broker).call(9, &request);
        assert_eq!(appended(&only_answer(older)), Err(NotLeaderOrFollower));
    }
}

#[test]
fn only_the_leader_lists_offsets_and_deletes_records() {
    let topic = topic_on(&[0, 1]);
    for broker in [1, 2] {
        let listed = call_on(broker, &topic.list_offsets_request(0, LATEST));
        let deleted = call_on(broker, &delete_records_request(&topic, 0, 1));
        assert_eq!(listed.topics[0].partitions[0].error_code.err(), Some(NotLeaderOrFollower));
        assert_eq!(deleted.topics[0].partitions[0].error_code.err(), Some(NotLeaderOrFollower));
        let end = epoch_end(call_on(broker, &epoch_request(&topic, 0, 0, 0)));
        assert_eq!(end, Err(NotLeaderOrFollower));
    }
}

#[test]
fn a_follower_serves_consumers_from_version_11() {
    let topic = topic_on(&[2, 0]);
    let request = topic.fetch_request(&[(0, 0)]);
    let fetch = |broker, version| only_partition(connect(broker).call(version, &request));
    eventually("the follower serves", || fetched(&fetch(0, 11)) == values(&["a", "b"]));
    assert_eq!(fetched(&fetch(0, 10)), Err(NotLeaderOrFollower));

    let elsewhere = fetch(1, 16);
    assert_eq!(fetched(&elsewhere), Err(NotLeaderOrFollower));
    assert_eq!(elsewhere.current_leader.leader_id, 2);
}

#[test]
fn the_leader_sends_a_consumer_to_the_replica_in_its_rack() {
    let topic = topic_on(&[0, 1]);
    let fetch = |rack| {
        let request = topic.fetch_request(&[(0, 0)]).with_max_wait_ms(FOR_EVER_MS);
        let answer = only_partition(call_on(0, &request.with_rack_id(text(rack))));
        (answer.preferred_read_replica.0, fetched(&answer))
    };
    let rows = [
        ("the follower's rack", "rack-1", (1, values(&[]))),
        ("the leader's rack", "rack-0", (-1, values(&["a", "b"]))),
        ("a rack without a replica", "rack-2", (-1, values(&["a", "b"]))),
        ("no rack", "", (-1, values(&["a", "b"]))),
    ];
    check_table(rows, fetch);
}

#[test]
fn delete_records_is_acknowledged_once_the_followers_have_deleted_too() {
    let topic = topic_on(&[1, 0, 2]);
    let reply = call_on(1, &delete_records_request(&topic, 0, 2));
    assert_eq!(reply.topics[0].partitions[0].low_watermark, 2);
    for follower in [0, 2] {
        let reply = call_on(follower, &topic.fetch_request(&[(0, 1)]));
        assert_eq!(fetched(&only_partition(reply)), Err(OffsetOutOfRange));
    }
}

#[test]
fn a_new_leader_fences_the_old_epoch_and_knows_where_it_ended() {
    let topic = topic_on(&[0, 1, 2]);
    let epoch = hand_over(&topic, &[1, 2, 0]);
    assert_eq!(target_cluster().produce(&topic, 0, &Batch::of(["c"])), 2);
    let epochs = target_cluster().batches(&topic, 0).into_iter().map(|batch| batch.leader_epoch);
    assert_eq!(epochs.collect::<Vec<_>>(), [0, epoch]);

    let end = |current, wanted| epoch_end(call_on(1, &epoch_request(&topic, 0, current, wanted)));
    assert_eq!([end(epoch, 0), end(epoch, epoch)], [Ok((0, 2)), Ok((epoch, 3))]);
    assert_eq!(end(0, 0), Err(FencedLeaderEpoch));

    let mut list = topic.list_offsets_request(0, LATEST);
    assert_eq!(call_on(1, &list).topics[0].partitions[0].leader_epoch, epoch);
    list.topics[0].partitions[0].current_leader_epoch = 0;
    assert_eq!(call_on(1, &list).topics[0].partitions[0].error_code.err(), Some(FencedLeaderEpoch));

    let mut fetch = topic.fetch_request(&[(0, 3)]);
    fetch.topics[0].partitions[0].last_fetched_epoch = 0;
    let diverging = only_partition(call_on(1, &fetch)).diverging_epoch;
    assert_eq!((diverging.epoch, diverging.end_offset), (0, 2));
    fetch.topics[0].partitions[0].current_leader_epoch = 0;
    let fenced = only_partition(call_on(1, &fetch));
    assert_eq!(fetched(&fenced), Err(FencedLeaderEpoch));
    assert_eq!((fenced.current_leader.leader_id.0, fenced.current_leader.leader_epoch), (1, epoch));
}

#[test]
fn a_new_leader_recognises_a_resent_batch() {
    let topic = topic_on(&[2, 1]);
    let batch = Batch::of(["once"]).by(7, 0, 0);
    assert_eq!(target_cluster().produce(&topic, 0, &batch), 2);
    hand_over(&topic, &[1, 2]);
    assert_eq!(target_cluster().produce(&topic, 0, &batch), 2);
    assert_eq!(target_cluster().values(&topic, 0), ["a", "b", "once"]);
}

#[test]
fn a_fetch_waiting_on_a_leader_is_released_when_it_is_deposed() {
    let topic = topic_on(&[0, 2]);
    let mut request = topic.fetch_request(&[(0, 2)]).with_max_wait_ms(FOR_EVER_MS);
    request.topics[0].partitions[0].current_leader_epoch = 0;
    let mut connection = connect(0);
    let pending = connection.send(12, &request);
    assert!(connection.is_silent_for(A_MOMENT));
    hand_over(&topic, &[2, 0]);
    assert_eq!(fetched(&only_partition(connection.receive(pending))), Err(FencedLeaderEpoch));
}

#[test]
fn a_move_carries_the_records_and_the_leadership_and_removes_the_old_replica() {
    let topic = topic_on(&[0]);
    assert_eq!(reassigned(call_on(1, &reassignment(&topic, 0, Some(&[2, 1])))), Ok(()));
    wait_for(&topic, 2, &[2, 1]);
    assert_eq!(target_cluster().values(&topic, 0), ["a", "b"]);
    assert_eq!(call_on(0, &listing(&topic)).topics, []);
    eventually("the old replica is gone", || !has_replica(0, &topic));
}

#[test]
fn a_move_may_be_forbidden_to_change_the_number_of_replicas() {
    let topic = topic_on(&[0]);
    let strictly = |replicas: &[i32]| {
        let request = reassignment(&topic, 0, Some(replicas));
        reassigned(call_on(2, &request.with_allow_replication_factor_change(false)))
    };
    assert_eq!(strictly(&[0, 1]), Err(InvalidReplicationFactor));
    assert_eq!(strictly(&[1]), Ok(()));
    wait_for(&topic, 1, &[1]);
}

#[test]
fn a_producer_goes_on_where_it_was_once_refused_after_its_records_are_deleted() {
    let topic = topic_on(&[0]);
    let (mut first, mut second) = (connect(0), connect(1));
    let send = |connection: &mut Connection, sequence| {
        let request = topic.produce_request(0, Batch::of(["c"]).by(77, 0, sequence).encode());
        appended(&only_answer(connection.call(9, &request)))
    };
    let move_to = |broker| {
        assert_eq!(reassigned(call_on(2, &reassignment(&topic, 0, Some(&[broker])))), Ok(()));
        wait_for(&topic, broker, &[broker]);
        eventually("one replica is left", || !has_replica(1 - broker, &topic));
    };
    assert_eq!(send(&mut first, 0), Ok(2));
    move_to(1);
    assert_eq!([send(&mut first, 1), send(&mut second, 1)], [Err(NotLeaderOrFollower), Ok(3)]);
    target_cluster().delete_records(&topic, 4);
    move_to(0);
    assert_eq!(send(&mut first, 2), Ok(4));
}
