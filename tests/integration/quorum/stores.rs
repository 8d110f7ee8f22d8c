//! The voters' files: bounded, lost, damaged, restored or another cluster's.

use std::fs;

use super::{ALL, STORE, describe_where, roles, wait_for_voters};
use crate::cluster::replicas::{topic_on, wait_for_isr};
use crate::control::refusal_of;
use crate::harness::{Backup, Batch, Broker, Cluster, Topic, contents, eventually};

/// The store is apart from the logs, so that it can be lost alone.
const APART: [&str; 2] = ["metadata.log.dir=metadata", "controller.quorum.fetch.timeout.ms=1000"];

fn directory_of(node: &Broker) -> std::path::PathBuf {
    node.log_dir().with_file_name("metadata")
}

fn written_topic(cluster: &Cluster, replicas: &[i32]) -> Topic {
    let topic = topic_on(cluster, replicas, &[]);
    cluster.client().produce(&topic, 0, &Batch::of(["kept"]));
    topic
}

#[test]
fn snapshots_bound_the_file_and_bring_back_a_voter_that_was_away() {
    let mut cluster =
        Cluster::combined(3, &["metadata.log.max.record.bytes.between.snapshots=10000"]).started();
    let [leader, away, other] = roles(&cluster);
    cluster.broker(away).stop();
    let client = cluster.broker(leader).client();
    for _ in 0..100 {
        client.delete_topic(&client.create_topic(&"t".repeat(200), 1, 1, &[]));
    }
    let topic = written_topic(&cluster, &[leader, other]);
    // Their names alone are 20,000 bytes.
    let is_small = |node: &Broker| fs::metadata(node.log_dir().join(STORE)).unwrap().len() < 20_000;
    eventually("the leader's file is small", || is_small(cluster.broker(leader)));

    cluster.broker(away).restart();
    wait_for_voters(&client, &ALL);
    assert!(cluster.broker(away).log().contains("has been sent a snapshot"));
    cluster.kill_all();
    cluster.restart_all();
    assert_eq!(cluster.client().values(&topic, 0), ["kept"]);
}

#[test]
fn an_empty_voter_and_one_that_is_behind_wait_for_the_one_that_knows() {
    let mut cluster = Cluster::combined(3, &APART).started();
    let [witness, wiped, behind] = roles(&cluster);
    cluster.broker(behind).stop();
    let topic = written_topic(&cluster, &[witness, wiped]);
    [witness, wiped].into_iter().for_each(|id| cluster.broker(id).freeze());
    [witness, wiped].into_iter().for_each(|id| cluster.broker(id).kill());
    fs::remove_dir_all(directory_of(cluster.broker(wiped))).unwrap();

    [wiped, behind].into_iter().for_each(|id| cluster.broker(id).spawn());
    let node = cluster.broker(behind);
    eventually("it has waited long", || node.process().stderr().contains("waiting for the quorum"));
    assert!(!node.process().stderr().contains("is now the controller"));

    cluster.broker(witness).restart();
    eventually("it votes again", || {
        cluster.brokers.iter().any(|it| it.log().contains("votes again"))
    });
    wait_for_voters(&cluster.client(), &ALL);
    cluster.broker(witness).kill();
    describe_where(&cluster.client(), |status| status.leader_id != witness);
    wait_for_isr(&cluster.client(), &topic, 0, &[wiped]);
    assert_eq!(cluster.client().values(&topic, 0), ["kept"]);
}

#[test]
fn each_voter_may_be_wiped_as_soon_as_the_last_is_ready() {
    let mut cluster = Cluster::combined(3, &APART).started();
    let topic = written_topic(&cluster, &ALL);
    for node in &mut cluster.brokers {
        node.kill();
        fs::remove_dir_all(directory_of(node)).unwrap();
        node.restart();
    }
    cluster.client().new_topic(1, &[]);
    assert_eq!(cluster.client().values(&topic, 0), ["kept"]);
}

#[test]
fn a_backup_is_refused_while_the_other_voters_have_their_quorum() {
    let mut cluster = Cluster::combined(3, &APART).started();
    let node = cluster.broker(0);
    node.stop();
    let store = directory_of(node).join(STORE);
    fs::rename(&store, store.with_extension("backup")).unwrap();
    assert!(refusal_of(node).contains("there are two stores"));
}

#[test]
fn a_lost_quorum_is_founded_anew_from_a_copy_that_was_made_while_it_ran() {
    let mut cluster = Cluster::combined(3, &APART).started();
    let topic = written_topic(&cluster, &ALL);
    wait_for_voters(&cluster.client(), &ALL);
    cluster.kill_all();
    let backup = fs::read(directory_of(&cluster.brokers[1]).join(STORE)).unwrap();
    cluster.brokers.iter().for_each(|node| fs::remove_dir_all(directory_of(node)).unwrap());

    cluster.brokers.iter_mut().for_each(Broker::spawn);
    eventually("one gives up", || {
        cluster.brokers.iter().any(|it| it.log().contains("no voter has its store"))
    });
    cluster.brokers.iter_mut().for_each(|node| node.process().kill());

    let directory = directory_of(&cluster.brokers[2]);
    fs::create_dir_all(&directory).unwrap();
    fs::write(directory.join("metadata.backup"), backup).unwrap();
    for _ in 0..2 {
        cluster.restart_all();
        wait_for_isr(&cluster.client(), &topic, 0, &ALL);
        assert_eq!(cluster.client().values(&topic, 0), ["kept"]);
    }
    assert!(directory.join("metadata.backup.imported").exists());
}

#[test]
fn a_store_that_is_older_damaged_newer_or_foreign_is_refused_and_no_log_changes() {
    let [mut cluster, mut other] = [(); 2].map(|()| Cluster::combined(1, &APART).started());
    other.broker(0).stop();
    cluster.broker(0).stop();
    let path = directory_of(&cluster.brokers[0]).join(STORE);
    let older = fs::read(&path).unwrap();
    cluster.restart_all();
    let topic = written_topic(&cluster, &[0]);
    let node = cluster.broker(0);
    node.stop();
    let (sound, logs) = (Backup::of(&directory_of(node)), contents(&node.log_dir()));
    let edited = |position: usize| {
        let mut bytes = fs::read(&path).unwrap();
        bytes[position] ^= 1;
        bytes
    };
    for (bytes, reason) in [
        (older, "older than this broker's logs"),
        (edited(200), "is damaged: the frame at byte"),
        (edited(15), "has format version 3, and this build reads version 2"),
        (fs::read(directory_of(&other.brokers[0]).join(STORE)).unwrap(), "holds cluster"),
    ] {
        fs::write(&path, bytes).unwrap();
        let message = refusal_of(node);
        assert!(message.contains(reason), "{message}");
        assert!(contents(&node.log_dir()) == logs, "{reason}");
    }
    sound.restore();
    node.restart();
    assert_eq!(node.client().values(&topic, 0), ["kept"]);
}
