//! Brokers with two log directories each, under a real producer.

use std::fs;

use kafka_protocol::ResponseError::{KafkaStorageError, ReplicaNotAvailable};
use kafka_protocol::messages::AlterPartitionReassignmentsRequest;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};

use super::replicas::{NO_FENCING_BY_TIME, topic_on, wait_for_isr};
use super::writer::Writer;
use crate::harness::{Cluster, Topic, eventually};

const ALL: [i32; 3] = [0, 1, 2];
const PARTITIONS: i32 = 6;

fn start() -> Cluster {
    let settings = ["log.dirs=one,two", "auto.leader.rebalance.enable=false"];
    Cluster::start(3, &[NO_FENCING_BY_TIME, settings].concat())
}

/// Each broker leads two partitions. Small segments roll all the time.
fn start_writing(cluster: &Cluster) -> (Topic, Writer) {
    let settings = ["min.insync.replicas=2", "segment.bytes=100000"];
    let topic = cluster.client().create_topic("steady", PARTITIONS, 3, &settings);
    let writer = Writer::start(cluster, &topic, PARTITIONS);
    (topic, writer)
}

#[test]
fn when_one_directory_fails_only_its_partitions_move_and_nothing_is_lost() {
    let mut cluster = start();
    let ((topic, mut writer), client) = (start_writing(&cluster), cluster.client());
    let state = |partition| client.partition(&topic, partition);
    // Each directory of broker 0 gets one of its leaders and two of its followers.
    let (led, followed): (Vec<_>, Vec<_>) =
        (0..PARTITIONS).partition(|&it| state(it).leader_id == 0);
    let (failing, healthy) =
        ([led[0], followed[0], followed[1]], [led[1], followed[2], followed[3]]);
    let mut connection = cluster.brokers[0].connect();
    for (place, partitions) in [failing, healthy].into_iter().enumerate() {
        for partition in partitions {
            assert_eq!(connection.start_move(&topic, partition, place), Ok(()));
            assert_eq!(connection.directory_of(&topic, partition), place);
        }
    }
    let before: Vec<_> = (0..PARTITIONS).map(state).collect();

    // With a file in the directory's place, no path in it can be opened.
    let path = cluster.brokers[0].log_dirs().remove(0);
    fs::rename(&path, path.with_extension("away")).unwrap();
    fs::write(&path, "").unwrap();
    failing.into_iter().for_each(|partition| wait_for_isr(&client, &topic, partition, &[1, 2]));
    writer.wait_for_progress();
    for partition in 0..PARTITIONS {
        let (before, after) = (&before[partition as usize], state(partition));
        assert_eq!(after.offline_replicas == [0], failing.contains(&partition), "{after:?}");
        assert_eq!(after.leader_epoch != before.leader_epoch, partition == led[0], "{after:?}");
        assert!(failing.contains(&partition) || after == *before, "{after:?}");
    }
    let errors: Vec<_> = connection.log_dirs().into_iter().map(|(_, error)| error).collect();
    assert_eq!(errors, [Some(KafkaStorageError), None]);
    assert_eq!(connection.start_move(&topic, healthy[0], 0), Err(KafkaStorageError));
    assert_eq!(connection.start_move(&topic, failing[0], 1), Err(KafkaStorageError));
    let new = client.create_topic("new", 2, 3, &[]);
    assert_eq!([0, 1].map(|partition| connection.directory_of(&new, partition)), [1, 1]);

    cluster.broker(0).stop();
    fs::remove_file(&path).unwrap();
    fs::rename(path.with_extension("away"), &path).unwrap();
    cluster.broker(0).restart();
    writer.verify(&cluster, &ALL);
}

#[test]
fn leaders_and_followers_move_back_and_forth_under_load_and_through_a_crash() {
    let mut cluster = start();
    let ((topic, mut writer), client) = (start_writing(&cluster), cluster.client());
    let states = || (0..PARTITIONS).map(|it| client.partition(&topic, it)).collect::<Vec<_>>();
    let before = states();
    let mut connection = cluster.brokers[0].connect();
    for _ in 0..2 {
        (0..PARTITIONS).for_each(|partition| _ = connection.move_across(&topic, partition));
        writer.wait_for_progress();
    }
    assert_eq!(states(), before, "a move changes neither leader nor ISR");

    for partition in 0..PARTITIONS {
        let to = 1 - connection.directory_of(&topic, partition);
        assert_eq!(connection.start_move(&topic, partition, to), Ok(()));
    }
    cluster.broker(0).restart();
    let mut connection = cluster.brokers[0].connect();
    (0..PARTITIONS).for_each(|partition| _ = connection.directory_of(&topic, partition));
    writer.verify(&cluster, &ALL);
}

#[test]
fn a_replica_that_comes_from_another_broker_goes_to_the_directory_that_was_asked_for() {
    let cluster = start();
    let (topic, mut connection) = (topic_on(&cluster, &[0], &[]), cluster.brokers[1].connect());
    eventually("broker 1 knows the topic", || {
        connection.start_move(&topic, 0, 1) == Err(ReplicaNotAvailable)
    });
    let partition = ReassignablePartition::default().with_replicas(Some(vec![1.into()]));
    let topics = vec![
        ReassignableTopic::default().with_name(topic.wire_name()).with_partitions(vec![partition]),
    ];
    connection.call(0, &AlterPartitionReassignmentsRequest::default().with_topics(topics));
    assert_eq!(connection.directory_of(&topic, 0), 1);
}
