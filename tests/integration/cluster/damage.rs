//! Damaged replicas are copied anew from a sound one.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::replicas::{NO_FENCING_BY_TIME, identical_logs, roles, topic_on, values, wait_for_isr};
use crate::harness::{Batch, Broker, Cluster, Topic, eventually};
use crate::storage::rig::edit;

const VALUES: [&str; 3] = ["a", "b", "c"];

fn start(settings: &[&str]) -> Cluster {
    let steady = ["auto.leader.rebalance.enable=false"];
    Cluster::start(3, &[&NO_FENCING_BY_TIME[..], &steady, settings].concat())
}

/// Each value is a segment.
fn filled_topic(cluster: &Cluster, replicas: &[i32]) -> Topic {
    let topic = topic_on(cluster, replicas, &[("segment.bytes", "100")]);
    VALUES.iter().for_each(|value| _ = cluster.client().produce(&topic, 0, &Batch::of([*value])));
    topic
}

fn file(broker: &Broker, topic: &Topic, name: &str) -> PathBuf {
    broker.log_dir().join(format!("{}-0", topic.name)).join(name)
}

fn segment(broker: &Broker, topic: &Topic, base: i64) -> PathBuf {
    file(broker, topic, &format!("{base:020}.log"))
}

/// In place, since the broker may be reading.
fn flip(segment: &Path, byte: u64) {
    let flipped = fs::read(segment).unwrap()[byte as usize] ^ 1;
    fs::File::options().write(true).open(segment).unwrap().write_all_at(&[flipped], byte).unwrap();
}

/// A replica keeps its damaged files until it is back in the ISR.
#[track_caller]
fn wait_until_healed(cluster: &Cluster, topic: &Topic, damaged: i32, sound: i32) {
    assert_eq!(values(&identical_logs(cluster, topic, 0, &[sound, damaged])), VALUES);
    let kept = file(&cluster.brokers[damaged as usize], topic, "damaged");
    eventually("the damaged files are gone", || !kept.exists());
}

#[test]
fn a_replica_that_starts_with_a_missing_or_short_segment_heals_and_can_lead() {
    let mut cluster = start(&[]);
    let [controller, damaged, sound] = roles(&cluster);
    let remove: fn(&Path) = |segment| fs::remove_file(segment).unwrap();
    let shorten: fn(&Path) = |segment| edit(segment, |file| file.truncate(10));
    let harms = [(0, remove), (1, remove), (2, remove), (1, shorten), (2, shorten)];
    let topics = harms.map(|_| filled_topic(&cluster, &[damaged, sound]));
    cluster.broker(damaged).stop();
    for (topic, (base, harm)) in topics.iter().zip(harms) {
        harm(&segment(cluster.broker(damaged), topic, base));
    }

    cluster.broker(damaged).restart();
    topics.iter().for_each(|topic| wait_until_healed(&cluster, topic, damaged, sound));
    assert_eq!(cluster.broker(damaged).metric("kring_damaged_replicas", &[]), 0.0);
    cluster.broker(sound).kill();
    let client = cluster.broker(controller).client();
    for topic in &topics {
        wait_for_isr(&client, topic, 0, &[damaged]);
        assert_eq!(client.values(topic, 0), VALUES);
    }
}

#[test]
fn a_running_leader_and_a_running_follower_heal_once_they_are_scrubbed() {
    let cluster = start(&["kring.log.scrub.interval.ms=10", "kring.shards=1"]);
    let [_, damaged, sound] = roles(&cluster);
    let topics = [[damaged, sound], [sound, damaged]].map(|it| filled_topic(&cluster, &it));
    for topic in &topics {
        flip(&segment(&cluster.brokers[damaged as usize], topic, 1), 65);
    }
    topics.iter().for_each(|topic| wait_until_healed(&cluster, topic, damaged, sound));
    assert!(!cluster.brokers[sound as usize].log().contains("is damaged"));
}

#[test]
fn healing_copies_little_more_than_the_damaged_batch() {
    let mut cluster = start(&["replica.fetch.max.bytes=1", "kring.log.scrub.interval.ms=10"]);
    let [_, sound, damaged] = roles(&cluster);
    let (topic, client) = (topic_on(&cluster, &[sound, damaged], &[]), cluster.client());
    (0..100).for_each(|number| _ = client.produce(&topic, 0, &Batch::of([[number; 1000]])));
    let batches = identical_logs(&cluster, &topic, 0, &[sound, damaged]);
    cluster.broker(damaged).stop();
    flip(&segment(cluster.broker(damaged), &topic, 0), 50_000);

    cluster.broker(damaged).restart();
    assert_eq!(identical_logs(&cluster, &topic, 0, &[sound, damaged]), batches);
    let copied = cluster.broker(damaged).metric("kring_replicated_bytes_total", &[]);
    assert!((1000.0..10_000.0).contains(&copied), "{copied} bytes were copied");
}

#[test]
fn a_leader_whose_batch_a_follower_refuses_hands_over_and_heals() {
    // With this nothing is served from memory.
    let mut cluster = start(&["kring.fetch.path=splice"]);
    let [sound, damaged, late] = roles(&cluster);
    let topic = topic_on(&cluster, &[damaged, sound, late], &[]);
    cluster.broker(late).stop();
    VALUES.iter().for_each(|value| _ = cluster.client().produce(&topic, 0, &Batch::of([*value])));
    flip(&segment(cluster.broker(damaged), &topic, 0), 65);

    cluster.broker(late).restart();
    wait_until_healed(&cluster, &topic, damaged, sound);
    assert_eq!(values(&identical_logs(&cluster, &topic, 0, &[sound, late])), VALUES);
    assert!(cluster.broker(late).log().contains("the leader sent a bad batch"));
}

#[test]
fn a_leader_that_has_lost_its_oldest_segment_gets_it_back_even_after_restarts() {
    let mut cluster = start(&[]);
    let [_, damaged, sound] = roles(&cluster);
    let topic = filled_topic(&cluster, &[damaged, sound]);
    cluster.broker(sound).stop();
    cluster.broker(damaged).stop();
    fs::remove_file(segment(cluster.broker(damaged), &topic, 0)).unwrap();
    for _ in 0..3 {
        cluster.broker(damaged).restart();
        assert_eq!(cluster.broker(damaged).client().partition(&topic, 0).leader_id, -1);
    }

    cluster.broker(sound).restart();
    eventually("it is back", || segment(&cluster.brokers[damaged as usize], &topic, 0).exists());
    wait_until_healed(&cluster, &topic, damaged, sound);
}

#[test]
fn an_unreadable_only_copy_is_not_given_up_for_a_replica_that_is_behind() {
    let mut cluster = start(&[]);
    let [controller, damaged, behind] = roles(&cluster);
    let topic = filled_topic(&cluster, &[damaged, behind]);
    cluster.broker(behind).stop();
    let client = cluster.broker(controller).client();
    wait_for_isr(&client, &topic, 0, &[damaged]);
    client.produce(&topic, 0, &Batch::of(["d"]));
    cluster.broker(damaged).stop();
    cluster.broker(behind).restart();
    let harmed = segment(cluster.broker(damaged), &topic, 1);
    let whole = fs::read(&harmed).unwrap();
    edit(&harmed, |file| file.truncate(10));

    for _ in 0..3 {
        cluster.broker(damaged).restart();
        eventually("it is offline", || client.partition(&topic, 0).offline_replicas == [damaged]);
        cluster.broker(damaged).stop();
        assert_eq!(client.partition(&topic, 0).leader_id, -1);
    }
    fs::write(harmed, whole).unwrap();
    cluster.broker(damaged).restart();
    assert_eq!(
        values(&identical_logs(&cluster, &topic, 0, &[damaged, behind])),
        ["a", "b", "c", "d"]
    );
}
