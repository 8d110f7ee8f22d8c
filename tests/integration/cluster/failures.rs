//! No acknowledged record is lost, duplicated or reordered, whatever fails under a real producer.

use super::replicas::{NO_FENCING_BY_TIME, roles};
use super::writer::Writer;
use crate::control::tree::Tree;
use crate::harness::{Broker, Cluster, ZooKeeper};

const ALL: [i32; 3] = [0, 1, 2];

/// Each broker leads one of three partitions at first. Small segments roll during the failures.
fn start_writing(cluster: &Cluster) -> Writer {
    let settings = ["min.insync.replicas=2", "segment.bytes=100000"];
    Writer::start(cluster, &cluster.client().create_topic("steady", 3, 3, &settings), 3)
}

fn others(id: i32) -> [i32; 2] {
    [(id + 1) % 3, (id + 2) % 3]
}

/// Takes a broker away, sees writes go on without it, and brings it back.
fn do_without(cluster: &mut Cluster, writer: &mut Writer, id: i32, end: fn(&mut Broker)) {
    end(cluster.broker(id));
    writer.wait_for_isr(cluster, &others(id));
    writer.wait_for_progress();
    cluster.broker(id).restart();
    writer.wait_for_isr(cluster, &ALL);
}

#[test]
fn killing_a_leader_then_the_controller_then_all_three() {
    let mut cluster = Cluster::start(3, &[]);
    let mut writer = start_writing(&cluster);
    let [_, leader, _] = roles(&cluster);
    do_without(&mut cluster, &mut writer, leader, Broker::kill);
    let [controller, ..] = roles(&cluster);
    do_without(&mut cluster, &mut writer, controller, Broker::kill);

    writer.wait_for_progress();
    cluster.brokers.iter_mut().for_each(Broker::kill);
    cluster.brokers.iter_mut().for_each(Broker::spawn);
    writer.verify(&cluster, &ALL);
}

#[test]
fn killing_and_restarting_each_broker_before_anybody_waits_for_it() {
    let mut cluster = Cluster::start(3, &[]);
    let mut writer = start_writing(&cluster);
    for id in [0, 1, 2, 1, 0, 2] {
        cluster.broker(id).restart();
        writer.wait_for_progress();
    }
    writer.verify(&cluster, &ALL);
}

#[test]
fn freezing_a_leader_then_the_controller_past_the_zookeeper_timeout() {
    let timeouts = [
        "zookeeper.session.timeout.ms=3000",
        "broker.session.timeout.ms=2000",
        "broker.heartbeat.interval.ms=200",
    ];
    let mut cluster = Cluster::on_zookeeper(3, &timeouts);
    let mut writer = start_writing(&cluster);
    for role in [1, 0] {
        let id = roles(&cluster)[role];
        cluster.broker(id).freeze();
        Tree::at(&cluster.zookeeper_connect).wait_until_gone(&format!("/brokers/ids/{id}"));
        writer.wait_for_progress();
        cluster.broker(id).thaw();
        writer.wait_for_progress();
        writer.wait_for_isr(&cluster, &ALL);
    }
    writer.verify(&cluster, &ALL);
}

#[test]
fn a_frozen_leader_or_controller_is_found_out_by_its_silent_streams() {
    let silence = "kring.broker.silence.timeout.ms=2000";
    let mut cluster = Cluster::start(3, &[&NO_FENCING_BY_TIME[..], &[silence]].concat());
    let mut writer = start_writing(&cluster);
    for role in [1, 0] {
        let id = roles(&cluster)[role];
        cluster.broker(id).freeze();
        writer.wait_for_progress();
        cluster.broker(id).thaw();
        writer.wait_for_isr(&cluster, &ALL);
    }
    writer.verify(&cluster, &ALL);
}

#[test]
fn restarting_zookeeper_and_then_failing_over() {
    let mut zookeeper = ZooKeeper::start();
    let mut cluster = Cluster::start_on(&zookeeper.address(), 3, &[]);
    let mut writer = start_writing(&cluster);
    zookeeper.process.kill();
    writer.wait_for_progress();
    zookeeper.restart();
    writer.wait_for_progress();

    let [_, leader, _] = roles(&cluster);
    do_without(&mut cluster, &mut writer, leader, Broker::kill);
    writer.verify(&cluster, &ALL);
}

#[test]
fn a_rolling_restart() {
    let mut cluster = Cluster::start(3, &[]);
    let mut writer = start_writing(&cluster);
    for id in ALL {
        do_without(&mut cluster, &mut writer, id, Broker::stop);
    }
    writer.verify(&cluster, &ALL);
}
