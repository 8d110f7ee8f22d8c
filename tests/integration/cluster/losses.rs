//! One copy loses acknowledged records while its broker is down, and the others must not follow it.

use std::fs;
use std::ops::Range;
use std::path::Path;

use super::replicas::{NO_FENCING_BY_TIME, identical_logs, roles, topic_on, values, wait_for_isr};
use crate::harness::{Backup, Batch, Broker, Cluster, Topic, eventually};
use crate::storage::rig::edit;

const MIN_ISR_2: &str = "min.insync.replicas=2";
const RECORDS: usize = 100;

fn start(settings: &[&str]) -> Cluster {
    Cluster::start(3, &[&NO_FENCING_BY_TIME[..], settings].concat())
}

fn value(number: usize) -> String {
    format!("{number:03}")
}

/// Ten batches make a hundred records.
fn produce(cluster: &Cluster, topic: &Topic, numbers: Range<usize>) {
    for first in numbers.step_by(10) {
        cluster.client().produce(topic, 0, &Batch::of((first..first + 10).map(value)));
    }
}

#[track_caller]
fn assert_whole(cluster: &Cluster, topic: &Topic) {
    let expected: Vec<_> = (0..RECORDS).map(value).collect();
    eventually("all copies have every record", || {
        values(&identical_logs(cluster, topic, 0, &[0, 1, 2])) == expected
    });
    wait_for_isr(&cluster.client(), topic, 0, &[0, 1, 2]);
    assert_eq!(cluster.client().values(topic, 0), expected);
}

/// Each leaves the next to stop alone in the ISR.
fn stop_in_turn(cluster: &mut Cluster, brokers: [i32; 3]) {
    brokers.into_iter().for_each(|id| cluster.broker(id).stop());
}

type Harm = fn(&Path);

const SHORTENINGS: [Harm; 2] = [
    |segment| edit(segment, |file| file.truncate(file.len() / 2)),
    |segment| fs::remove_file(segment).unwrap(),
];

/// `kill` must end at least the leader, which with ZooKeeper is also the controller.
fn harm_the_leaders_tails(harms: &[Harm], kill: fn(&mut Cluster, i32), revive: fn(&mut Broker)) {
    let mut cluster = start(&[MIN_ISR_2]);
    let replicas @ [leader, others @ ..] = roles(&cluster);
    let topics: Vec<_> = harms.iter().map(|_| topic_on(&cluster, &replicas, &[])).collect();
    topics.iter().for_each(|topic| produce(&cluster, topic, 0..RECORDS));
    kill(&mut cluster, leader);
    for (topic, harm) in topics.iter().zip(harms) {
        harm(&cluster.broker(leader).log_dir().join(format!("{}-0/{:020}.log", topic.name, 0)));
    }
    cluster.broker(leader).restart();
    others.into_iter().for_each(|id| revive(cluster.broker(id)));
    topics.iter().for_each(|topic| assert_whole(&cluster, topic));
    assert!(cluster.broker(leader).log().contains("have lost records"));
}

fn flip_in_last_batch(segment: &Path, byte: usize) {
    edit(segment, |file| {
        let last = file.len() / 10 * 9;
        file[last + byte] ^= 1;
    });
}

#[test]
fn a_leader_whose_tail_is_shortened_after_all_were_killed_heals() {
    harm_the_leaders_tails(&SHORTENINGS, |cluster, _| cluster.kill_all(), Broker::restart);
}

#[test]
fn a_leader_whose_last_batch_has_a_flipped_offset_or_epoch_heals() {
    let offset: Harm = |segment| flip_in_last_batch(segment, 6);
    let epoch: Harm = |segment| flip_in_last_batch(segment, 15);
    for flip in [offset, epoch] {
        harm_the_leaders_tails(&[flip], |cluster, _| cluster.kill_all(), Broker::restart);
    }
}

#[test]
fn a_leader_whose_tail_is_shortened_and_that_is_back_before_anyone_notices_heals() {
    let kill_unnoticed = |cluster: &mut Cluster, leader| {
        cluster.brokers.iter_mut().for_each(Broker::freeze);
        cluster.broker(leader).kill();
    };
    harm_the_leaders_tails(&SHORTENINGS, kill_unnoticed, Broker::thaw);
}

/// The first broker's directory is put back as it was at half of the records, and starts first.
fn restore_a_backup(
    back_up: fn(&mut Broker) -> Backup,
    end: fn(&mut Cluster, [i32; 3]),
    settings: &[&str],
) {
    let mut cluster = start(settings);
    let replicas @ [restored, second, third] = roles(&cluster);
    let topic = topic_on(&cluster, &replicas, &[]);
    produce(&cluster, &topic, 0..RECORDS / 2);
    let backup = back_up(cluster.broker(restored));
    wait_for_isr(&cluster.client(), &topic, 0, &replicas);
    produce(&cluster, &topic, RECORDS / 2..RECORDS);
    end(&mut cluster, [third, second, restored]);

    backup.restore();
    replicas.into_iter().for_each(|id| cluster.broker(id).restart());
    assert_whole(&cluster, &topic);
}

fn while_stopped(broker: &mut Broker) -> Backup {
    broker.stop();
    let backup = Backup::of(&broker.log_dir());
    broker.restart();
    backup
}

fn while_running(broker: &mut Broker) -> Backup {
    broker.freeze();
    let backup = Backup::of(&broker.log_dir());
    broker.thaw();
    backup
}

#[test]
fn a_backup_from_an_earlier_run_does_not_lead() {
    restore_a_backup(while_stopped, stop_in_turn, &[MIN_ISR_2]);
    restore_a_backup(while_stopped, stop_in_turn, &[]);
}

#[test]
fn a_backup_from_the_last_run_does_not_lead() {
    restore_a_backup(while_running, stop_in_turn, &[MIN_ISR_2]);
    restore_a_backup(while_running, stop_in_turn, &[]);
}

/// Nothing on that broker tells such a copy from what `kill -9` leaves.
#[test]
fn followers_replace_a_leader_that_lacks_what_they_know_to_be_committed() {
    restore_a_backup(while_running, |cluster, _| cluster.kill_all(), &[MIN_ISR_2]);
    restore_a_backup(while_running, stop_followers_and_kill, &[]);
}

fn stop_followers_and_kill(cluster: &mut Cluster, [first, second, leader]: [i32; 3]) {
    cluster.broker(first).stop();
    cluster.broker(second).stop();
    cluster.broker(leader).kill();
}

#[test]
fn the_last_to_stop_waits_for_the_others_when_it_comes_back_empty() {
    let mut cluster = start(&[]);
    let replicas @ [wiped, second, third] = roles(&cluster);
    let topic = topic_on(&cluster, &replicas, &[]);
    produce(&cluster, &topic, 0..RECORDS);
    stop_in_turn(&mut cluster, [third, second, wiped]);
    fs::remove_dir_all(cluster.broker(wiped).log_dir()).unwrap();

    for id in [wiped, third] {
        cluster.broker(id).restart();
        assert_eq!(cluster.broker(id).client().partition(&topic, 0).leader_id, -1);
    }
    cluster.broker(second).restart();
    assert_whole(&cluster, &topic);
}

#[test]
fn an_only_copy_on_an_empty_mount_point_waits_for_the_operator() {
    let mut cluster = start(&[]);
    let [controller, unmounted, _] = roles(&cluster);
    let [given_up, awaited] = [(); 2].map(|()| topic_on(&cluster, &[unmounted], &[]));
    [&given_up, &awaited].into_iter().for_each(|topic| produce(&cluster, topic, 0..RECORDS));
    let client = cluster.broker(controller).client();
    let broker = cluster.broker(unmounted);
    let start_unmounted = |broker: &mut Broker| {
        fs::remove_dir_all(broker.log_dir()).unwrap();
        fs::create_dir(broker.log_dir()).unwrap();
        broker.restart();
        assert_eq!(client.partition(&awaited, 0).leader_id, -1);
    };
    broker.stop();
    let disk = Backup::of(&broker.log_dir());
    start_unmounted(broker);
    broker.stop();
    disk.restore();
    broker.restart();
    assert_eq!(client.values(&awaited, 0).len(), RECORDS);

    broker.stop();
    start_unmounted(broker);
    broker.accept_loss_of(&format!("{}-0", given_up.name));
    assert_eq!(client.produce(&given_up, 0, &Batch::of(["new"])), 0);
}
